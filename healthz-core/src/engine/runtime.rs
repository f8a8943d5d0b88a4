//! The runtime that runs happen on.
//!
//! It notices when that runtime shuts down, so that no result from before is served as if its check
//! could still run.

use std::sync::{Arc, OnceLock};

use futures_util::future::BoxFuture;
use tokio::runtime::Handle;
use tokio::sync::Notify;

use crate::clock::Moment;
use crate::failure::{Failure, Kind};
use crate::notifier::Notifier;

/// The runtime given to the builder, else the one current at `build`, else each caller's.
pub(crate) struct AppRuntime {
    handle: Option<Handle>,
    gone_at: OnceLock<Moment>,
    /// Raised when it shuts down.
    pub(crate) gone: Notifier,
    /// Ends the sentinel's task.
    dismiss_sentinel: Notify,
}

/// Lives in a task that only a shutdown drops.
struct Sentinel {
    runtime: Arc<AppRuntime>,
    is_dismissed: bool,
}

impl Sentinel {
    async fn stand(mut self) {
        self.runtime.dismiss_sentinel.notified().await;
        self.is_dismissed = true;
    }
}

impl Drop for Sentinel {
    fn drop(&mut self) {
        if !self.is_dismissed {
            self.runtime.gone_at.get_or_init(Moment::now);
            self.runtime.gone.raise();
        }
    }
}

impl AppRuntime {
    pub(super) fn new(given: Option<Handle>) -> Arc<Self> {
        let runtime = Arc::new(Self {
            handle: given.or_else(|| Handle::try_current().ok()),
            gone_at: OnceLock::new(),
            gone: Notifier::default(),
            dismiss_sentinel: Notify::new(),
        });
        if runtime.is_known() {
            runtime.spawn(Box::pin(
                Sentinel { runtime: runtime.clone(), is_dismissed: false }.stand(),
            ));
        }
        runtime
    }

    pub(crate) fn is_known(&self) -> bool {
        self.handle.is_some()
    }

    pub(super) fn stop_watching(&self) {
        self.dismiss_sentinel.notify_one();
    }

    /// When it shut down, if it has.
    pub(super) fn gone_at(&self) -> Option<Moment> {
        self.gone_at.get().copied()
    }

    /// Why a run could not happen.
    pub(super) fn failure(&self) -> Failure {
        let error = Failure::error();
        match self.handle {
            Some(_) => error.detail("the app's tokio runtime has shut down").of_kind(Kind::Stopped),
            None => error.detail("no tokio runtime: the caller has none, or it has shut down"),
        }
    }

    /// With no runtime, or one that has shut down, `task` is dropped. So hold no lock.
    /// The task is boxed so that tokio's code for a task is compiled only once.
    pub(crate) fn spawn(&self, task: BoxFuture<'static, ()>) {
        match &self.handle {
            Some(handle) => drop(handle.spawn(task)),
            None => self.spawn_here(task),
        }
    }

    /// Like [`spawn`](Self::spawn), but on the caller's runtime if it has one.
    pub(super) fn spawn_here(&self, task: BoxFuture<'static, ()>) {
        if let Some(handle) = Handle::try_current().ok().or_else(|| self.handle.clone()) {
            handle.spawn(task);
        }
    }
}
