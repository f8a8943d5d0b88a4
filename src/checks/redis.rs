//! Checks the app's own connection to Redis, with version 1 of the `redis` crate.
//!
//! ```
//! use healthz::{Check, Health};
//! use redis::aio::{ConnectionManager, ConnectionManagerConfig};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! // Lazy, so that the app starts while Redis is down. Without retries, so that it says `REFUSED`.
//! let config = ConnectionManagerConfig::new().set_number_of_retries(0);
//! let redis = ConnectionManager::new_lazy_with_config(redis::Client::open("redis://127.0.0.1")?, config)?;
//!
//! let health = Health::builder().check(Check::readiness("redis", healthz::redis::ping(redis))).build();
//! assert!(health.is_ok());
//! # Ok(())
//! # }
//! ```

use redis::aio::ConnectionLike;
use redis::{ErrorKind, RedisError};

use super::reason::{
    self, DISCONNECTED, ERROR, EXHAUSTED, FORBIDDEN, REFUSED, TIMEOUT, UNAUTHORIZED, UNAVAILABLE,
};
use crate::{Failure, Source};

/// A source that sends `PING` on `connection`.
///
/// With a `ConnectionManager` or a cluster connection it recovers after the server restarts. A bare
/// `MultiplexedConnection` never reconnects, for the app or for the check. While a manager is still
/// retrying, the reason is `TIMEOUT`; the others are `REFUSED`, `DISCONNECTED`, `UNAUTHORIZED`,
/// `FORBIDDEN`, `EXHAUSTED` and `UNAVAILABLE`.
pub fn ping(
    connection: impl ConnectionLike + Clone + Send + Sync + 'static,
) -> impl Source + Clone {
    move || async move {
        let (mut connection, ping) = (connection, redis::cmd("PING"));
        let result = match ping.exec_async(&mut connection).await {
            // A manager reconnects only once a command has failed, so that error may be old news.
            Err(error) if error.is_io_error() && !error.is_timeout() => {
                ping.exec_async(&mut connection).await
            }
            result => result,
        };
        result.map_err(|error| Failure::new(reason_of(&error)).caused_by(error))
    }
}

fn reason_of(error: &RedisError) -> &'static str {
    match error.code() {
        Some("NOAUTH" | "WRONGPASS") => UNAUTHORIZED,
        Some("NOPERM" | "DENIED") => FORBIDDEN,
        Some("OOM") => EXHAUSTED,
        Some("LOADING" | "BUSY" | "MASTERDOWN" | "CLUSTERDOWN" | "MISCONF") => UNAVAILABLE,
        _ if error.to_string().contains("max number of clients") => EXHAUSTED,
        _ if error.kind() == ErrorKind::AuthenticationFailed => UNAUTHORIZED,
        _ if error.is_timeout() => TIMEOUT,
        _ if error.is_connection_refusal() => REFUSED,
        _ => reason::in_chain(error).unwrap_or(if error.is_connection_dropped() {
            DISCONNECTED
        } else {
            ERROR
        }),
    }
}
