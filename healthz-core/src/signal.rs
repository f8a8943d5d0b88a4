//! The one way to be told of a change.

use std::fmt;
use std::sync::Weak;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use parking_lot::Mutex;
use tokio::sync::Notify;

/// Says that something may have changed, and nothing more: whoever hears it looks for themselves.
#[derive(Default)]
pub(crate) struct Signal {
    listeners: Mutex<Vec<Weak<dyn Listener>>>,
    waiters: Notify,
    /// Zero only while it has neither, which makes raising it nearly free.
    audience: AtomicUsize,
}

/// Hears a [`Signal`] on the thread that raises it, with no lock held.
pub(crate) trait Listener: Send + Sync {
    fn hear(&self);
}

impl Signal {
    /// Call it with no lock held, and even if nothing changed: another thread may have made the
    /// change and not yet told. When it returns, every listener has heard.
    pub(crate) fn raise(&self) {
        if self.audience.load(SeqCst) == 0 {
            return;
        }
        self.waiters.notify_waiters();
        let listeners: Vec<_> = self.listeners.lock().iter().filter_map(Weak::upgrade).collect();
        listeners.iter().for_each(|listener| listener.hear());
    }

    /// For those who must know before the change returns to its caller.
    pub(crate) fn listen(&self, listener: Weak<dyn Listener>) {
        self.audience.fetch_add(1, SeqCst);
        let mut listeners = self.listeners.lock();
        // Only before growing, so that adding stays O(1) on average.
        if listeners.len() == listeners.capacity() {
            listeners.retain(|listener| listener.strong_count() > 0);
            let alive = listeners.len();
            listeners.reserve(alive);
        }
        listeners.push(listener);
    }

    /// Waits for a condition whose every change raises this signal.
    pub(crate) async fn until(&self, mut condition: impl FnMut() -> bool) {
        struct Leave<'a>(&'a AtomicUsize);

        impl Drop for Leave<'_> {
            fn drop(&mut self) {
                self.0.fetch_sub(1, SeqCst);
            }
        }

        self.audience.fetch_add(1, SeqCst);
        let _leave = Leave(&self.audience);
        loop {
            // Made before looking, so that a change in between is not missed.
            let raised = self.waiters.notified();
            if condition() {
                return;
            }
            raised.await;
        }
    }
}

impl fmt::Debug for Signal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Signal").finish_non_exhaustive()
    }
}
