//! The runtime that runs happen on.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use crate::clock::{Moment, SharedMoment};
use crate::failure::{Failure, Kind};
use crate::signal::Signal;

/// The runtime given to the builder, else the one current at `build`, else each caller's.
pub(crate) struct AppRuntime {
    handle: Option<Handle>,
    gone_at: SharedMoment,
    /// Raised when it shuts down.
    pub(crate) gone: Signal,
    /// Dropping it ends the sentinel's task.
    keeps_sentinel: Mutex<Option<oneshot::Sender<()>>>,
}

/// Lives in a task that only a shutdown drops.
struct Sentinel(Option<Arc<AppRuntime>>);

impl Drop for Sentinel {
    fn drop(&mut self) {
        if let Some(runtime) = &self.0 {
            runtime.gone_at.set(Moment::now());
            runtime.gone.raise();
        }
    }
}

impl AppRuntime {
    pub(super) fn new(given: Option<Handle>) -> Arc<Self> {
        let (keeps_sentinel, dismissed) = oneshot::channel();
        let runtime = Arc::new(Self {
            handle: given.or_else(|| Handle::try_current().ok()),
            gone_at: SharedMoment::new(Moment::NEVER),
            gone: Signal::default(),
            keeps_sentinel: Mutex::new(Some(keeps_sentinel)),
        });
        if let Some(handle) = &runtime.handle {
            let sentinel = Sentinel(Some(runtime.clone()));
            handle.spawn(async move {
                let mut sentinel = sentinel;
                let _ = dismissed.await;
                sentinel.0.take();
            });
        }
        runtime
    }

    pub(crate) fn is_known(&self) -> bool {
        self.handle.is_some()
    }

    pub(super) fn stop_watching(&self) {
        let _keeps_sentinel = self.keeps_sentinel.lock().take();
    }

    #[inline]
    pub(super) fn is_gone(&self) -> bool {
        self.gone_at() != Moment::NEVER
    }

    /// Never, while it is there.
    #[inline]
    pub(super) fn gone_at(&self) -> Moment {
        self.gone_at.get()
    }

    /// Why a run could not happen.
    pub(super) fn failure(&self) -> Failure {
        let error = Failure::error();
        match self.handle {
            Some(_) => error.detail("the app's tokio runtime has shut down").of_kind(Kind::Ended),
            None => error.detail("no tokio runtime: the caller has none, or it has shut down"),
        }
    }

    /// With no runtime, or one that has shut down, `task` is dropped. So hold no lock.
    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        match &self.handle {
            Some(handle) => drop(handle.spawn(task)),
            None => self.spawn_here(task),
        }
    }

    /// Like [`spawn`](Self::spawn), but on the caller's runtime if it has one.
    pub(super) fn spawn_here(&self, task: impl Future<Output = ()> + Send + 'static) {
        if let Some(handle) = Handle::try_current().ok().or_else(|| self.handle.clone()) {
            handle.spawn(task);
        }
    }
}
