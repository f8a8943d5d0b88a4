//! The runtime that runs happen on.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use crate::failure::Failure;

/// The runtime given to the builder, else the one current at `build`, else each caller's.
pub(crate) struct AppRuntime {
    handle: Option<Handle>,
    gone: AtomicBool,
    /// Dropping it ends the task that waits for the runtime to shut down.
    sentinel: Mutex<Option<oneshot::Sender<()>>>,
}

impl AppRuntime {
    pub(super) fn new(given: Option<Handle>) -> Self {
        let handle = given.or_else(|| Handle::try_current().ok());
        Self { handle, gone: AtomicBool::new(false), sentinel: Mutex::new(None) }
    }

    pub(crate) fn is_known(&self) -> bool {
        self.handle.is_some()
    }

    /// Calls `callback` if the runtime shuts down before [`release`](Self::release).
    pub(super) fn on_shutdown(&self, callback: impl FnOnce() + Send + 'static) {
        struct OnDrop<F: FnOnce()>(Option<F>);

        impl<F: FnOnce()> Drop for OnDrop<F> {
            fn drop(&mut self) {
                if let Some(callback) = self.0.take() {
                    callback();
                }
            }
        }

        let Some(handle) = &self.handle else { return };
        let (sender, released) = oneshot::channel();
        *self.sentinel.lock() = Some(sender);
        let guard = OnDrop(Some(callback));
        handle.spawn(async move {
            let mut guard = guard;
            let _ = released.await;
            guard.0.take();
        });
    }

    pub(super) fn release(&self) {
        let _sentinel = self.sentinel.lock().take();
    }

    pub(super) fn mark_gone(&self) {
        self.gone.store(true, SeqCst);
    }

    pub(super) fn is_gone(&self) -> bool {
        self.gone.load(SeqCst)
    }

    /// Why a run could not happen.
    pub(super) fn failure(&self) -> Failure {
        Failure::error().detail(match self.handle {
            Some(_) => "the app's tokio runtime has shut down",
            None => "no tokio runtime: the caller has none, or it has shut down",
        })
    }

    /// With no runtime, or one that has shut down, `task` is dropped. So hold no lock.
    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        if let Some(handle) = self.handle.clone().or_else(|| Handle::try_current().ok()) {
            handle.spawn(task);
        }
    }

    /// Like [`spawn`](Self::spawn), but on the caller's runtime if it has one.
    pub(super) fn spawn_here(&self, task: impl Future<Output = ()> + Send + 'static) {
        if let Some(handle) = Handle::try_current().ok().or_else(|| self.handle.clone()) {
            handle.spawn(task);
        }
    }
}
