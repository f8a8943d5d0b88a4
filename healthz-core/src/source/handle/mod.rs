//! Sources that hold state and have no run. The engine reads them, and they tell it when to.

mod flag;
mod heartbeat;
mod runtime;
mod task;

use std::sync::Arc;

pub(super) use self::flag::Stored;
pub use self::flag::{Alarm, Flag};
pub use self::heartbeat::Heartbeat;
pub use self::runtime::Watchdog;
pub use self::task::TaskWatchdog;
use crate::clock::Moment;
use crate::failure::Outcome;
use crate::signal::Signal;

pub(crate) trait Handle: Send + Sync {
    /// Called under the lock of a check, so it must neither run user code nor raise a signal.
    fn read(&self, now: Moment) -> Reading;

    /// Raised after each change that time alone did not cause.
    fn changed(&self) -> &Signal;

    /// The handles that it reads in turn.
    fn parts(&self) -> Vec<Arc<dyn Handle>> {
        Vec::new()
    }
}

/// Lets the public [`Source`](super::Source) carry a handle that no other crate can name.
#[allow(missing_debug_implementations)]
pub struct HandleRef(pub(crate) Arc<dyn Handle>);

/// What a handle says now.
pub(crate) struct Reading {
    pub(crate) outcome: Outcome,
    /// When the outcome became true, if time alone made it so.
    pub(crate) since: Option<Moment>,
    /// The earliest moment at which time alone could change it.
    pub(crate) until: Moment,
    /// When work began that will end a `PENDING`. Probes wait for it as for a run.
    pub(crate) underway: Option<Moment>,
    /// When a failure was last seen to be true. Never, if it is true for as long as it is read, and
    /// the first moment if it is in doubt.
    pub(crate) confirmed_at: Moment,
}

impl Reading {
    /// A reading that stands until the handle says otherwise.
    pub(crate) fn steady(outcome: Outcome) -> Self {
        Self {
            outcome,
            since: None,
            until: Moment::NEVER,
            underway: None,
            confirmed_at: Moment::NEVER,
        }
    }
}

/// The methods of `Source` for a newtype around an `Arc` of a [`Handle`].
macro_rules! source_is_handle {
    () => {
        async fn check(&self) -> Result<(), $crate::Failure> {
            $crate::source::handle::Handle::read(&*self.0, $crate::clock::Moment::now()).outcome
        }

        fn __handle(&self) -> Option<$crate::source::handle::HandleRef> {
            Some($crate::source::handle::HandleRef(self.0.clone()))
        }
    };
}
pub(crate) use source_is_handle;
