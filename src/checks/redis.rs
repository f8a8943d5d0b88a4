//! Checks Redis, with version 1 of the `redis` crate.
//!
//! ```
//! use healthz::Check;
//!
//! fn checks(app: redis::aio::ConnectionManager, client: redis::Client) -> [Check; 2] {
//!     let reads = Check::readiness("redis", healthz::redis::ping(app));
//!     [reads, Check::readiness("redis-writes", healthz::redis::writable(client))]
//! }
//! ```
//!
//! [`ping`] can recover only if the app's connection does. A bare `MultiplexedConnection` never does.
//! A `ConnectionManager` needs `set_number_of_retries(usize::MAX)`, and `set_user_timeout` in its TCP
//! settings, as the manual's page "Ready-made checks" shows.
//!
//! In a cluster, each source speaks for the shard of its key, and sees `CLUSTERDOWN`. A hash tag in
//! its prefix chooses the shard.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::{AsyncConnectionConfig, Client, Cmd, ErrorKind, RedisError, RedisResult, Value, cmd};

use super::reason::{
    self, DISCONNECTED, EXHAUSTED, FORBIDDEN, READ_ONLY, REFUSED, TIMEOUT, UNAUTHORIZED,
    UNAVAILABLE,
};
use crate::{Failure, Source};

/// How long `ping` goes without its read once that has been denied.
const PAUSE_AFTER_DENIAL: Duration = Duration::from_secs(60);

/// A source that reads a key on `connection`, which is a clone of the app's own.
///
/// It asks for the `TTL` of `healthz:writable`, which no client caches. Redis counts that as a miss.
/// If the user may not read that key, it sends `PING` for the next minute; see [`Ping::prefix`].
///
/// The reasons are `REFUSED`, `UNREACHABLE`, `UNRESOLVED`, `DISCONNECTED`, `TIMEOUT`,
/// `UNAUTHORIZED`, `FORBIDDEN`, `EXHAUSTED` and `UNAVAILABLE`.
///
/// A pass does not prove that writes work, or that a new login would. [`writable`] asks about writes.
/// A blocking command such as `BLPOP` delays all others on its connection, this one included.
pub fn ping<C: ConnectionLike + Clone + Send + Sync + 'static>(connection: C) -> Ping<C> {
    Ping { connection, prefix: None, denial: Arc::default() }
}

/// The source that [`ping`] gives.
#[derive(Clone, Debug)]
#[must_use = "a source does nothing until it is given to a `Check`"]
pub struct Ping<C> {
    connection: C,
    prefix: Option<String>,
    /// When the read was last denied, and whether only for its key. Each denial is an entry in the
    /// server's ACL log, so the read is not repeated in every run.
    denial: Arc<Mutex<Option<(Instant, bool)>>>,
}

impl<C> Ping<C> {
    /// Puts `prefix` before the name of its key. For a user of `~orders:*`, give `"orders:"`. It then
    /// fails as `FORBIDDEN` if the user may not read that key.
    pub fn prefix(self, prefix: impl Into<String>) -> Self {
        Self { prefix: Some(prefix.into()), denial: Arc::default(), ..self }
    }
}

impl<C: ConnectionLike + Clone + Send + Sync + 'static> Source for Ping<C> {
    async fn check(&self) -> Result<(), Failure> {
        let connection = &mut self.connection.clone();
        let recent = self.denial.lock().take().filter(|(at, _)| at.elapsed() < PAUSE_AFTER_DENIAL);
        let (denied_at, is_for_key) = match recent {
            Some(denial) => denial,
            None => match send(cmd("TTL").arg(key(&self.prefix)), connection).await {
                Err(error) if is_key_forbidden(&error) && self.prefix.is_some() => {
                    return Err(failure(error));
                }
                Err(error) if error.code() == Some("NOPERM") => {
                    (Instant::now(), is_key_forbidden(&error))
                }
                // A connection to one node of a working cluster, which does not have this key.
                Err(error) if matches!(error.code(), Some("MOVED" | "ASK")) => return Ok(()),
                result => return result.map_err(failure),
            },
        };
        match send(&cmd("PING"), connection).await {
            // The user may read other keys, and neither refusal of `PING` concerns reads.
            Err(error) if is_for_key && matches!(error.code(), Some("NOPERM" | "MISCONF")) => {}
            result => result.map_err(failure)?,
        }
        *self.denial.lock() = Some((denied_at, is_for_key));
        Ok(())
    }
}

/// A source that fails, as `READ_ONLY`, while the server is a replica that refuses writes.
///
/// It sends `SET healthz:writable "" XX`. Redis treats that as a write, but stores nothing, since
/// the key does not exist. So the source also fails as `EXHAUSTED` if Redis is out of memory, as
/// `UNAVAILABLE` if it cannot save or lacks replicas, and as `FORBIDDEN` if the user may not `SET`
/// (see [`Writable::prefix`]).
/// The other reasons are those of [`ping`].
///
/// It opens a connection of its own, because Redis pauses writes in each `FAILOVER`, and the app's
/// reads would wait behind that `SET`. It keeps the connection until a run fails.
///
/// A replica with `replica-read-only no` passes, although it loses such writes when it syncs.
pub fn writable<C: Connect>(client: C) -> Writable<C> {
    Writable { client, prefix: None, kept: Mutex::new(None) }
}

/// What [`writable`] opens its connection with: a [`Client`], or a closure for a cluster or Sentinel.
/// Such a closure is `move || async move { cluster.get_async_connection().await }`.
pub trait Connect: Clone + Send + Sync + 'static {
    /// The kind of connection that it opens.
    type Connection: ConnectionLike + Send + 'static;

    /// Opens a new connection.
    fn connect(self) -> impl Future<Output = RedisResult<Self::Connection>> + Send;
}

impl Connect for Client {
    type Connection = MultiplexedConnection;

    async fn connect(self) -> RedisResult<MultiplexedConnection> {
        // The check has its own timeout.
        let config = AsyncConnectionConfig::new().set_connection_timeout(None);
        self.get_multiplexed_async_connection_with_config(&config.set_response_timeout(None)).await
    }
}

impl<F, Fut, C> Connect for F
where
    F: FnOnce() -> Fut + Clone + Send + Sync + 'static,
    Fut: Future<Output = RedisResult<C>> + Send,
    C: ConnectionLike + Send + 'static,
{
    type Connection = C;

    fn connect(self) -> impl Future<Output = RedisResult<C>> + Send {
        self()
    }
}

/// The source that [`writable`] gives.
#[must_use = "a source does nothing until it is given to a `Check`"]
pub struct Writable<C: Connect> {
    client: C,
    prefix: Option<String>,
    /// A run takes it out, so one that times out closes it.
    kept: Mutex<Option<C::Connection>>,
}

impl<C: Connect> Writable<C> {
    /// Puts `prefix` before the name of its key. For a user of `~orders:*`, give `"orders:"`. Without
    /// it, such a user can only ask for the server's role, and each run adds a denial to the ACL log.
    pub fn prefix(self, prefix: impl Into<String>) -> Self {
        Self { prefix: Some(prefix.into()), ..self }
    }

    async fn write(&self, mut connection: C::Connection) -> Result<(), Failure> {
        match cmd("SET").arg(key(&self.prefix)).arg("").arg("XX").exec_async(&mut connection).await
        {
            Err(error) if is_key_forbidden(&error) && self.prefix.is_none() => {
                is_primary(&mut connection).await?;
            }
            result => result.map_err(failure)?,
        }
        *self.kept.lock() = Some(connection);
        Ok(())
    }
}

impl<C: Connect> Source for Writable<C> {
    async fn check(&self) -> Result<(), Failure> {
        let kept = self.kept.lock().take();
        // The server may have closed the kept connection, or the primary may have moved.
        if let Some(connection) = kept {
            if self.write(connection).await.is_ok() {
                return Ok(());
            }
        }
        self.write(self.client.clone().connect().await.map_err(failure)?).await
    }
}

impl<C: Connect> fmt::Debug for Writable<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Writable").field("prefix", &self.prefix).finish_non_exhaustive()
    }
}

/// No app has a key of this name, whose value `writable` would erase.
fn key(prefix: &Option<String>) -> String {
    format!("{}healthz:writable", prefix.as_deref().unwrap_or_default())
}

async fn send(command: &Cmd, connection: &mut impl ConnectionLike) -> RedisResult<()> {
    match command.exec_async(connection).await {
        // A manager reconnects only once a command has failed, so that error may be old news.
        Err(error) if error.is_io_error() && !error.is_timeout() => {
            command.exec_async(connection).await
        }
        result => result,
    }
}

/// Redis has one code for a forbidden command and a forbidden key.
fn is_key_forbidden(error: &RedisError) -> bool {
    error.code() == Some("NOPERM") && error.detail().is_some_and(|text| text.contains("to access"))
}

/// Every user may send `HELLO`, unlike `ROLE` and `INFO`.
async fn is_primary(connection: &mut impl ConnectionLike) -> Result<(), Failure> {
    let hello: HashMap<String, Value> =
        cmd("HELLO").query_async(connection).await.map_err(failure)?;
    let says = |field, word: &str| hello.get(field) == Some(&Value::BulkString(word.into()));
    // A cluster's client sends `HELLO` to any node, but each write to a primary.
    if says("role", "replica") && !says("mode", "cluster") {
        return Err(Failure::new(READ_ONLY).detail("the server is a replica"));
    }
    Ok(())
}

fn failure(error: RedisError) -> Failure {
    let reason = match error.code() {
        Some("NOAUTH" | "WRONGPASS") => UNAUTHORIZED,
        Some("NOPERM" | "DENIED") => FORBIDDEN,
        Some("OOM") => EXHAUSTED,
        Some("READONLY") => READ_ONLY,
        Some("LOADING" | "BUSY" | "MASTERDOWN" | "CLUSTERDOWN" | "MISCONF" | "NOREPLICAS") => {
            UNAVAILABLE
        }
        _ if error.to_string().contains("max number of clients") => EXHAUSTED,
        _ if error.kind() == ErrorKind::AuthenticationFailed => UNAUTHORIZED,
        _ if error.is_timeout() => TIMEOUT,
        _ if error.is_connection_refusal() => REFUSED,
        _ if error.is_connection_dropped() => DISCONNECTED,
        _ => return reason::classify(error),
    };
    Failure::new(reason).caused_by(error)
}
