//! Runs code that blocks on a thread of its own.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use tokio::runtime::Handle;
use tokio::sync::{Mutex, Semaphore, oneshot};

use super::Source;
use crate::failure::Failure;

/// Makes a source of a closure that blocks, such as a file read or a synchronous driver.
///
/// Each run gets a detached thread, so a hang stalls neither the runtime nor the exit of the
/// process. While one hangs no other is started, and each run that falls due counts as `TIMEOUT`.
/// Clones share that one thread.
///
/// ```
/// use healthz_core::{Check, blocking};
///
/// let check = Check::liveness("config", blocking(|| {
///     std::fs::metadata("app.toml")?;
///     Ok(())
/// }));
/// ```
pub fn blocking<F>(check: F) -> impl Source + Clone
where
    F: FnOnce() -> Result<(), Failure> + Clone + Send + Sync + 'static,
{
    Blocking { check, thread: Detached::default() }
}

#[derive(Clone)]
struct Blocking<F> {
    check: F,
    thread: Detached,
}

impl<F> Source for Blocking<F>
where
    F: FnOnce() -> Result<(), Failure> + Clone + Send + Sync + 'static,
{
    async fn check(&self) -> Result<(), Failure> {
        self.thread.run(self.check.clone()).await
    }
}

/// Room for one detached thread, shared by its clones. A hung `spawn_blocking` would keep the
/// process from exiting.
#[derive(Clone, Debug)]
pub struct Detached(Arc<Mutex<Arc<Semaphore>>>);

impl Default for Detached {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(Arc::new(Semaphore::new(1)))))
    }
}

impl Detached {
    /// Runs `work` on a new thread, unless one that was given up on has not returned.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        // The run holds the turn, so checks that share a source queue. The thread holds the room.
        let turn = self.0.lock().await;
        let Ok(room) = turn.clone().try_acquire_owned() else {
            return Err(Failure::timeout().detail("an earlier run still blocks its thread"));
        };
        let (sender, receiver) = oneshot::channel();
        let runtime = Handle::try_current().ok();
        std::thread::Builder::new().name("healthz-blocking".into()).spawn(move || {
            let _context = runtime.as_ref().map(Handle::enter);
            let result = catch_unwind(AssertUnwindSafe(work));
            // Before the result, or the next run could find the room still taken.
            drop(room);
            let _ = sender.send(result.unwrap_or_else(|panic| Err(Failure::panic(&*panic))));
        })?;
        receiver.await?
    }
}
