//! Sources that hold state and have no run. The engine reads them, and they tell it when to.

mod flag;
mod heartbeat;
mod runtime;
mod task;

use std::fmt;
use std::sync::{Arc, Weak};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;

pub use self::flag::{Alarm, Flag};
pub use self::heartbeat::Heartbeat;
pub use self::runtime::Watchdog;
pub use self::task::TaskWatchdog;
use crate::clock::Moment;
use crate::failure::Outcome;

pub(crate) trait Handle: Send + Sync {
    /// Called under the lock of a check, so it must neither run user code nor notify.
    fn read(&self, now: Moment) -> Reading;

    fn listeners(&self) -> &Listeners;

    /// Resolves when first evidence that is already on its way has arrived.
    fn first_evidence(&self) -> Option<BoxFuture<'static, ()>> {
        None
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
}

impl Reading {
    /// A reading that stands until the handle notifies.
    pub(crate) fn steady(outcome: Outcome) -> Self {
        Self { outcome, since: None, until: Moment::Never }
    }
}

pub(crate) trait Listener: Send + Sync {
    fn handle_changed(&self);
}

/// The checks that read one handle.
#[derive(Default)]
pub(crate) struct Listeners(Mutex<Vec<Weak<dyn Listener>>>);

impl Listeners {
    pub(crate) fn add(&self, listener: Weak<dyn Listener>) {
        let mut listeners = self.0.lock();
        // Only before growing, so that adding stays O(1) on average.
        if listeners.len() == listeners.capacity() {
            listeners.retain(|listener| listener.strong_count() > 0);
        }
        listeners.push(listener);
    }

    /// When this returns, every later probe sees the handle's state. Call it with no lock held,
    /// and even if nothing changed: another thread may have made the change and not yet told.
    pub(crate) fn notify(&self) {
        let listeners: Vec<_> = self.0.lock().iter().filter_map(Weak::upgrade).collect();
        for listener in listeners {
            listener.handle_changed();
        }
    }
}

impl fmt::Debug for Listeners {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Listeners").finish_non_exhaustive()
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
