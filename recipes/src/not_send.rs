use std::time::Duration;

use healthz::{Check, Failure, Heartbeat};
use tokio::runtime::Handle;
use tokio::time::{sleep, timeout};

/// For a future that is not `Send`, from a function that is.
pub fn on_its_own_thread<F>(ping: fn() -> F) -> Check
where
    F: Future<Output = Result<(), Failure>> + 'static,
{
    let run = move || Handle::current().block_on(within_two_seconds(ping()));
    Check::readiness("upstream", healthz::blocking(run))
}

/// For a client that cannot leave its thread. Call this on that thread, inside a `LocalSet`.
pub fn on_this_thread(ping: impl AsyncFn() -> Result<(), Failure> + 'static) -> Check {
    let heartbeat = Heartbeat::pending(Duration::from_secs(10));
    let check = Check::readiness("upstream", heartbeat.clone());
    tokio::task::spawn_local(async move {
        loop {
            match within_two_seconds(ping()).await {
                Ok(()) => heartbeat.beat(),
                Err(failure) => heartbeat.fail(failure),
            }
            sleep(Duration::from_secs(1)).await;
        }
    });
    check
}

async fn within_two_seconds(run: impl Future<Output = Result<(), Failure>>) -> Result<(), Failure> {
    timeout(Duration::from_secs(2), run).await.unwrap_or_else(|_| Err(Failure::new("TIMEOUT")))
}
