//! A thread with a small runtime of its own, which goes on while the app's is blocked or absent.

use std::io;
use std::sync::mpsc;

/// Starts a thread with a tokio runtime of its own, for work that must go on while the app's runtime
/// is blocked.
///
/// `start` is called on that thread, and gives a value for the caller and the thread's task. This
/// function returns once `start` has. The thread ends with its task.
///
/// ```
/// use healthz_core::adapter::spawn_with_runtime;
///
/// let greeting = spawn_with_runtime("exporter", || Ok(("started", async { /* the work */ })))?;
/// assert_eq!(greeting, "started");
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// # Errors
///
/// The error of `start`, or of starting the thread or its runtime.
pub fn spawn_with_runtime<T, F>(
    name: &str,
    start: impl FnOnce() -> io::Result<(T, F)> + Send + 'static,
) -> io::Result<T>
where
    T: Send + 'static,
    F: Future<Output = ()>,
{
    let (sender, started) = mpsc::channel();
    let work = move || {
        // Made here, since dropping a runtime inside the caller's would panic.
        let runtime = match tokio::runtime::Builder::new_current_thread().enable_all().build() {
            Ok(runtime) => runtime,
            Err(error) => return drop(sender.send(Err(error))),
        };
        runtime.block_on(async {
            match start() {
                Ok((value, task)) => {
                    let _ = sender.send(Ok(value));
                    task.await;
                }
                Err(error) => drop(sender.send(Err(error))),
            }
        });
        runtime.shutdown_background();
    };
    crate::thread::spawn(name, Box::new(work))?;
    started.recv().map_err(io::Error::other)?
}
