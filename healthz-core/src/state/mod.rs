//! The rules about one check. Everything here is a plain function of its input and `now`, with no
//! clock, no task and no lock.
//!
//! A [`State`] collects what a source has said. `judge` works out its [`Verdict`] at one moment, so
//! a verdict needs no event to become true. `excuse` has the one rule that involves other checks.
//! [`wait`] says who waits for a better verdict.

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
