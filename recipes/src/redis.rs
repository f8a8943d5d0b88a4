use healthz::{Check, reason::classify};
use redis::{RedisResult, aio::ConnectionManager};

/// Give it a clone of the app's manager. One that has used up its retries keeps its last error, so
/// make it with many.
pub fn check(manager: ConnectionManager) -> Check {
    Check::readiness("redis", move || async move {
        match ping(manager.clone()).await {
            // The manager reconnects only after a command has failed, so this error may be old.
            Err(error) if error.is_io_error() => ping(manager).await.map_err(classify),
            result => result.map_err(classify),
        }
    })
}

async fn ping(mut manager: ConnectionManager) -> RedisResult<()> {
    // Unlike `PING`, a read is refused only when the app's reads are.
    redis::cmd("GET").arg("healthz:ping").query_async(&mut manager).await
}
