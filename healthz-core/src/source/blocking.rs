//! Runs code that blocks on a thread of its own.

use std::sync::Arc;

use tokio::runtime::Handle;
use tokio::sync::{Mutex, Semaphore, oneshot};

use super::Source;
use crate::failure::Failure;
use crate::measure::{adopt, collect};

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
    Blocking { check, thread: DetachedThread::new() }
}

#[derive(Clone)]
struct Blocking<F> {
    check: F,
    thread: DetachedThread,
}

impl<F> Source for Blocking<F>
where
    F: FnOnce() -> Result<(), Failure> + Clone + Send + Sync + 'static,
{
    async fn check(&self) -> Result<(), Failure> {
        self.thread.run(self.check.clone()).await
    }
}

/// Room for one thread, for a [`Source`] that has a blocking step. [`blocking`] is built on it.
///
/// The thread is detached: unlike one of `spawn_blocking`, it cannot keep the process from exiting.
/// Clones share the permit, so a step that hangs costs one thread, however often its check runs.
///
/// ```
/// use healthz_core::{DetachedThread, Failure, Source};
///
/// struct Spool(DetachedThread);
///
/// impl Source for Spool {
///     async fn check(&self) -> Result<(), Failure> {
///         let files = self.0.run(|| Ok(std::fs::read_dir("spool")?.count())).await?;
///         if files < 1000 { Ok(()) } else { Err(Failure::new("BACKLOG")) }
///     }
/// }
/// ```
#[derive(Clone, Debug)]
pub struct DetachedThread(Arc<Mutex<Arc<Semaphore>>>);

impl Default for DetachedThread {
    fn default() -> Self {
        Self::new()
    }
}

impl DetachedThread {
    /// Starts no thread yet.
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new(Arc::new(Semaphore::new(1)))))
    }

    /// Runs `work` on a new thread. Calls that overlap take turns.
    ///
    /// # Errors
    ///
    /// The failure of `work`, or `PANIC` if it panics. `TIMEOUT`, at once, while the work of an
    /// earlier call that was given up on has not returned.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        // The run holds the mutex, so checks that share this source take turns. The thread holds the
        // semaphore's one permit, so a run that timed out cannot be followed by a second thread.
        let turn = self.0.lock().await;
        let Ok(permit) = turn.clone().try_acquire_owned() else {
            return Err(Failure::timeout().detail("an earlier run still blocks its thread"));
        };
        let (sender, receiver) = oneshot::channel();
        let runtime = Handle::try_current().ok();
        let work = move || {
            let _context = runtime.as_ref().map(Handle::enter);
            let mut measured = Vec::new();
            let result = collect(&mut measured, work);
            // Before the result is sent, or the next run could find the permit still taken.
            drop(permit);
            let _ = sender.send((result, measured));
        };
        crate::thread::spawn("healthz-blocking", Box::new(work))?;
        let (result, measured) = receiver.await?;
        adopt(&measured);
        result?
    }
}
