//! The one way to be told of a change.

use std::sync::Weak;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::sync::futures::Notified;

/// Says that something may have changed, and nothing more: whoever hears it looks for themselves.
#[derive(Debug, Default)]
pub(crate) struct Notifier {
    listeners: Mutex<Vec<Weak<dyn Listener>>>,
    waiters: Notify,
}

/// Hears a [`Notifier`] on the thread that raises it, with no lock held.
pub(crate) trait Listener: Send + Sync {
    fn hear(&self);
}

impl Notifier {
    /// Call it with no lock held, and even if nothing changed: another thread may have made the
    /// change and not yet told. When it returns, every listener has heard.
    pub(crate) fn raise(&self) {
        self.waiters.notify_waiters();
        // A copy, since a listener may raise this notifier again.
        let listeners = self.listeners.lock().clone();
        listeners.iter().filter_map(Weak::upgrade).for_each(|listener| listener.hear());
    }

    /// For those who must know before the change returns to its caller.
    pub(crate) fn listen(&self, listener: Weak<dyn Listener>) {
        let mut listeners = self.listeners.lock();
        listeners.retain(|listener| listener.strong_count() > 0);
        listeners.push(listener);
    }

    /// Resolves at the first `raise` after this call, even if it is polled only later. So call it
    /// before you read the state, and no change in between is missed.
    pub(crate) fn next(&self) -> Notified<'_> {
        self.waiters.notified()
    }

    /// Waits for a condition whose every change raises this notifier.
    pub(crate) async fn until(&self, mut condition: impl FnMut() -> bool) {
        loop {
            let raised = self.next();
            if condition() {
                return;
            }
            raised.await;
        }
    }
}
