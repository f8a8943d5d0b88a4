//! Checks Redis, with version 1 of the `redis` crate.
//!
//! ```
//! use healthz::Check;
//!
//! fn checks(app: redis::aio::ConnectionManager) -> [Check; 2] {
//!     let reads = Check::readiness("redis", healthz::redis::ping(app.clone()));
//!     [reads, Check::readiness("redis-writes", healthz::redis::writable(app))]
//! }
//! ```
//!
//! [`ping`] can recover only if the app's connection does. A bare `MultiplexedConnection` never does.
//! A `ConnectionManager` needs `set_number_of_retries(usize::MAX)`, and on Linux `set_user_timeout` in
//! its TCP settings, as the manual's page "Ready-made checks" shows.
//!
//! In a cluster, each source speaks for the shard of its key, and sees `CLUSTERDOWN`. A hash tag in
//! its prefix chooses the shard.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use redis::aio::{ConnectionLike, ConnectionManager, MultiplexedConnection};
use redis::{AsyncConnectionConfig, Client, Cmd, ErrorKind, RedisError, RedisResult, Value, cmd};

use super::reason::{
    self, DISCONNECTED, EXHAUSTED, FORBIDDEN, READ_ONLY, REFUSED, TIMEOUT, UNAUTHORIZED,
    UNAVAILABLE,
};
use crate::{Failure, Source};

/// How long `ping` goes without a command once that has been denied.
const PAUSE_AFTER_DENIAL: Duration = Duration::from_secs(60);

/// A source that reads a key on `connection`, which is a clone of the app's own.
///
/// It asks for the `TTL` of `healthz:writable`, which no client caches. Redis counts that as a miss.
/// If the user may not do that, it sends `GET` for the next minute, or else `PING`. A user who may
/// send none of the three is `FORBIDDEN`. For a user of only some keys, see [`Ping::prefix`].
///
/// The reasons are `REFUSED`, `UNREACHABLE`, `UNRESOLVED`, `DISCONNECTED`, `TIMEOUT`,
/// `UNAUTHORIZED`, `FORBIDDEN`, `EXHAUSTED` and `UNAVAILABLE`.
///
/// A pass does not prove that writes work, or that a new login would. [`writable`] asks about writes.
/// A blocking command such as `BLPOP` delays all others on its connection, this one included.
pub fn ping<C: ConnectionLike + Clone + Send + Sync + 'static>(connection: C) -> Ping<C> {
    Ping { connection, prefix: None, allowed: Arc::default() }
}

/// The source that [`ping`] gives.
#[derive(Clone, Debug)]
#[must_use = "a source does nothing until it is given to a `Check`"]
pub struct Ping<C> {
    connection: C,
    prefix: Option<String>,
    /// What the last run passed with, and when `Read::Ttl` was last tried. Each denial is an entry in
    /// the server's ACL log, so a denied command is not repeated in every run.
    allowed: Arc<Mutex<Option<(Read, Instant)>>>,
}

/// What `ping` sends. Each takes the place of those above it, for a user who is denied them.
#[derive(Clone, Copy, Debug)]
enum Read {
    Ttl,
    Get,
    Ping,
    /// `PING`, for a user who may read, but only other keys than ours.
    PingForOtherKeys,
}

impl<C> Ping<C> {
    /// Puts `prefix` before the name of its key. For a user of `~orders:*`, give `"orders:"`. It then
    /// fails as `FORBIDDEN` if the user may not read that key.
    pub fn prefix(self, prefix: impl Into<String>) -> Self {
        Self { prefix: Some(prefix.into()), allowed: Arc::default(), ..self }
    }

    fn command(&self, read: Read) -> Cmd {
        match read {
            Read::Ttl => Cmd::ttl(key(&self.prefix)),
            Read::Get => Cmd::get(key(&self.prefix)),
            Read::Ping | Read::PingForOtherKeys => cmd("PING"),
        }
    }
}

impl<C: ConnectionLike + Clone + Send + Sync + 'static> Source for Ping<C> {
    async fn check(&self) -> Result<(), Failure> {
        let connection = &mut self.connection.clone();
        let recent = self.allowed.lock().take().filter(|(_, at)| at.elapsed() < PAUSE_AFTER_DENIAL);
        let (mut read, since) = recent.unwrap_or((Read::Ttl, Instant::now()));
        while let Err(error) = send(&self.command(read), connection).await {
            read = match (read, error.code()) {
                // A connection to one node of a working cluster, which does not have this key.
                (_, Some("MOVED" | "ASK")) => break,
                // Neither refusal of `PING` concerns the user's reads.
                (Read::PingForOtherKeys, Some("NOPERM" | "MISCONF")) => break,
                _ if is_key_forbidden(&error) && self.prefix.is_some() => {
                    return Err(failure(error));
                }
                (Read::Ttl | Read::Get, _) if is_key_forbidden(&error) => Read::PingForOtherKeys,
                (Read::Ttl, Some("NOPERM")) => Read::Get,
                (Read::Get, Some("NOPERM")) => Read::Ping,
                _ => return Err(failure(error)),
            };
        }
        *self.allowed.lock() = Some((read, since));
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
/// Give it the connection that the app writes on, if the app keeps one. A `ConnectionManager` stays
/// on a primary that has become a replica, and a new connection would not show that. While Redis
/// pauses writes, as in a `FAILOVER`, the manager's other commands wait behind the `SET`, as they do
/// behind the app's own writes.
///
/// From a [`Client`] or a closure it opens a connection of its own, and keeps that until a run
/// fails. A pass then proves only that a new connection can write.
///
/// A replica with `replica-read-only no` passes, although it loses such writes when it syncs.
pub fn writable<C: Connect>(client: C) -> Writable<C> {
    Writable { client, prefix: None, kept: Mutex::new(None) }
}

/// Where [`writable`] gets its connection: the app's [`ConnectionManager`], a [`Client`], or a closure
/// for a cluster or Sentinel, such as `move || async move { cluster.get_async_connection().await }`.
pub trait Connect: Clone + Send + Sync + 'static {
    /// The kind of connection that it gives.
    type Connection: ConnectionLike + Send + 'static;

    /// Gives a connection, for the first run and after each failure.
    fn connect(self) -> impl Future<Output = RedisResult<Self::Connection>> + Send;
}

impl Connect for ConnectionManager {
    type Connection = Self;

    async fn connect(self) -> RedisResult<Self> {
        Ok(self)
    }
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
