//! Everything with a lock, a task or a timer. It feeds states, and reads reports from them.
//!
//! Each file uses only those before it in this list:
//!
//! - `runtime` and `context` are what all checks of one owner share.
//! - `record`, `node`, `run`, `task` and `condition` are one live check.
//! - `registry`, `question` and `dependencies` choose checks, and `snapshot` reads them at one moment.
//! - `awaited` waits for runs, and `round` lets probes share that wait.
//! - `checks` is the whole, on which `ask` answers a probe, `watch` keeps asking, and `peek` never
//!   waits.
//! - `memo` keeps what was made of a snapshot for as long as that holds.
//!
//! No user code runs under a lock. That includes sources, hooks, wakers and the log's subscriber.

mod ask;
mod awaited;
mod checks;
mod condition;
mod context;
mod dependencies;
mod memo;
mod node;
mod peek;
mod question;
mod record;
mod registry;
mod round;
mod run;
mod runtime;
mod snapshot;
mod task;
mod watch;

pub(crate) use self::checks::Engine;
pub(crate) use self::context::Context;
pub(crate) use self::memo::Memo;
pub(crate) use self::node::Node;
pub(crate) use self::question::Question;
pub(crate) use self::snapshot::Snapshot;
pub(crate) use self::task::jittered;
pub use self::watch::Watch;
