//! The rules about one check. Everything here is a plain function of its input and `now`, with no
//! clock, no task and no lock.
//!
//! A [`State`], in `evidence.rs`, collects what a source has said. `judge.rs` works out its [`Verdict`]
//! from that and the time, so a result goes stale even if no task or timer ever runs again.
//! `excuse.rs` has the one rule that involves other checks. [`wait`] says who waits for a newer verdict.

mod evidence;
mod excuse;
mod judge;
mod phase;
mod verdict;
mod wait;

pub(crate) use self::evidence::State;
pub(crate) use self::excuse::{Dependencies, Troubles};
pub(crate) use self::phase::Phase;
pub(crate) use self::verdict::{Basis, Verdict};
pub(crate) use self::wait::{Asker, Deadline, Wait, wait};
