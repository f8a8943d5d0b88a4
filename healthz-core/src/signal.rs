//! The one way to be told of a change.

use std::cell::RefCell;
use std::fmt;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};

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
    fn hear(self: Arc<Self>);
}

impl Signal {
    /// Call it with no lock held, and even if nothing changed: another thread may have made the
    /// change and not yet told. When it returns, every listener has heard.
    #[inline]
    pub(crate) fn raise(&self) {
        if self.audience.load(SeqCst) > 0 {
            self.tell();
        }
    }

    fn tell(&self) {
        self.waiters.notify_waiters();
        let listeners: Vec<_> = self.listeners.lock().iter().filter_map(Weak::upgrade).collect();
        if !listeners.is_empty() {
            let _telling = Telling::begin();
            listeners.into_iter().for_each(Listener::hear);
        }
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

type Work = Box<dyn FnOnce()>;

thread_local! {
    /// What waits for the listeners that this thread is telling, if it is telling any.
    static PUT_OFF: RefCell<Option<Vec<Work>>> = const { RefCell::new(None) };
}

/// Calls `tell`, which raises signals and calls hooks. What is [put off](put_off) meanwhile is done
/// after it, or later still if this thread is raising a signal already.
pub(crate) fn hold_back_logging(tell: impl FnOnce()) {
    let _telling = Telling::begin();
    tell();
}

/// Does `work` when all that this thread is telling have heard. It is for logging, which may block,
/// and so would keep a change from them.
pub(crate) fn put_off(work: impl FnOnce() + 'static) {
    let _telling = Telling::begin();
    // A thread that is ending has no storage, and then the work is lost.
    let _ = PUT_OFF
        .try_with(|put_off| put_off.borrow_mut().get_or_insert_default().push(Box::new(work)));
}

/// Listeners raise signals in turn. The outermost telling does the work that was put off.
struct Telling {
    is_outermost: bool,
}

impl Telling {
    fn begin() -> Self {
        let is_outermost = PUT_OFF.try_with(|put_off| {
            let mut put_off = put_off.borrow_mut();
            let is_outermost = put_off.is_none();
            put_off.get_or_insert_default();
            is_outermost
        });
        Self { is_outermost: is_outermost.unwrap_or(false) }
    }
}

impl Drop for Telling {
    fn drop(&mut self) {
        if self.is_outermost {
            PUT_OFF.take().into_iter().flatten().for_each(|work| work());
        }
    }
}
