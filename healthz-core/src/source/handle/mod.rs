//! Sources that hold state and have no run. The engine reads them, and they tell it when to.

mod flag;
mod heartbeat;
mod runtime;
mod task;

use std::sync::Arc;
use std::time::Duration;

pub(super) use self::flag::Stored;
pub use self::flag::{Alarm, Flag};
pub use self::heartbeat::Heartbeat;
pub use self::runtime::Watchdog;
pub use self::task::TaskWatchdog;
use crate::clock::Moment;
use crate::failure::Outcome;
use crate::measure::Measurement;
use crate::notifier::Notifier;

pub(crate) trait Handle: Send + Sync {
    /// Called under the lock of a check, so it must neither run user code nor raise a `Notifier`.
    fn read(&self, now: Moment) -> Reading;

    /// Raised after each change that time alone did not cause. `None` if its readings are short instead.
    fn changed(&self) -> Option<&Notifier> {
        None
    }

    /// A check that excuses it was in trouble until `back_at`. Called before `read`.
    fn excuse_until(&self, _back_at: Moment, _now: Moment) {}

    /// True for `Backends`, whose `read` takes the locks of its members' handles.
    fn reads_other_handles(&self) -> bool {
        false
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
    pub(crate) confirmed: Confirmed,
    /// How long its source may need to show that it works, if it has a limit or a window.
    pub(crate) limit: Option<Duration>,
    /// When the stuck work that fails it, or will, began to wait.
    pub(crate) waiting_since: Option<Moment>,
    /// When it has had that long since `excuse_until`, if its time stands still while it is idle.
    pub(crate) recovery_ends_at: Option<Moment>,
    /// When a warning will become a failure, unless something changes.
    pub(crate) will_fail_at: Option<Moment>,
    pub(crate) measurements: Vec<Measurement>,
}

/// How recently an outcome was seen to be true, from the weakest evidence to the strongest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Confirmed {
    /// The newest evidence does not show it.
    InDoubt,
    /// A run showed it then. That is the end of a run that failed, and the start of one that passed.
    At(Moment),
    /// It is true for as long as it is read.
    Always,
}

impl Reading {
    /// A reading that stands until the handle says otherwise.
    pub(crate) fn steady(outcome: Outcome) -> Self {
        Self {
            outcome,
            since: None,
            until: Moment::NEVER,
            underway: None,
            confirmed: Confirmed::Always,
            limit: None,
            waiting_since: None,
            recovery_ends_at: None,
            will_fail_at: None,
            measurements: Vec::new(),
        }
    }
}

/// The methods of `Source` for a newtype around an `Arc` of a [`Handle`].
macro_rules! source_is_handle {
    () => {
        async fn check(&self) -> Result<(), $crate::Failure> {
            let reading =
                $crate::source::handle::Handle::read(&*self.0, $crate::clock::Moment::now());
            $crate::measure::adopt(&reading.measurements);
            reading.outcome
        }

        fn __handle(&self) -> Option<$crate::source::handle::HandleRef> {
            Some($crate::source::handle::HandleRef(self.0.clone()))
        }
    };
}
pub(crate) use source_is_handle;
