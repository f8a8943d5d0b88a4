//! A thread with a small runtime of its own, which goes on while the app's is blocked or absent.

use std::io;
use std::sync::mpsc;

/// Runs the future that `start` makes. Returns once the runtime exists and `start` has returned.
pub(crate) fn spawn<T, F>(
    name: &str,
    start: impl FnOnce() -> io::Result<(T, F)> + Send + 'static,
) -> io::Result<T>
where
    T: Send + 'static,
    F: Future<Output = ()>,
{
    let (sender, started) = mpsc::channel();
    std::thread::Builder::new().name(name.into()).spawn(move || {
        healthz_core::adapter::offload_logging();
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
    })?;
    started.recv().map_err(io::Error::other)?
}
