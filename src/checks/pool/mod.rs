//! Checks the connection pool of any client, and tells a busy pool from a dead server and a leak.
//!
//! A closure that only borrows a connection cannot tell them apart: in all three cases it waits,
//! and then fails as `TIMEOUT`. So heavy load would take every instance out of service at once.
//!
//! Implement [`Pool`] for a small type of your own, and give it to [`ping`]:
//!
//! ```
//! use healthz::pool::{Pool, Usage};
//! use healthz::{Failure, Source, reason::classify};
//! # use std::io::Result as Io;
//! # struct Connection;
//! # impl Connection {
//! #     async fn open(_: &str) -> Io<Self> { Ok(Self) }
//! #     async fn execute(&self, _: &str) -> Io<()> { Ok(()) }
//! # }
//! # struct ClientPool { size: usize, idle: usize, max_size: usize }
//! # impl ClientPool {
//! #     async fn get(&self) -> Io<Connection> { std::future::pending().await }
//! # }
//!
//! struct Database {
//!     pool: ClientPool,
//!     url: String,
//! }
//!
//! impl Pool for Database {
//!     type Connection = Connection;
//!
//!     fn usage(&self) -> Usage {
//!         Usage::new(self.pool.size, self.pool.max_size).idle(self.pool.idle)
//!     }
//!
//!     async fn acquire(&self) -> Result<Connection, Failure> {
//!         self.pool.get().await.map_err(classify)
//!     }
//!
//!     async fn ping(&self, connection: Connection) -> Result<(), Failure> {
//!         connection.execute("SELECT 1").await.map_err(classify)
//!     }
//!
//!     async fn ping_outside(&self) -> Result<(), Failure> {
//!         let connection = Connection::open(&self.url).await.map_err(classify)?;
//!         connection.execute("SELECT 1").await.map_err(classify)
//!     }
//! }
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() {
//! # let (pool, url) = (ClientPool { size: 8, idle: 0, max_size: 8 }, String::new());
//! // The app is using all the connections.
//! let source = healthz::pool::ping(Database { pool, url });
//! assert_eq!(source.check().await.unwrap_err().reason(), "BUSY");
//! # }
//! ```
//!
//! # Behind a pooler
//!
//! A busy PgBouncer accepts a login and keeps the query waiting, as it does when PostgreSQL is frozen. A
//! client cannot tell these apart, so the check says `BUSY` if every connection of your pool is in use, and
//! otherwise waits until its timeout. Make your pools small enough to fill before PgBouncer's does.
//!
//! A full Pgpool-II looks like a silent server, unless its `reserved_connections` is 1 or more. A TCP proxy
//! that hangs up at its limit looks like a dead server, and gives `DISCONNECTED`.

mod queue;
mod source;

use std::time::Duration;

pub use self::source::{Ping, ping};
use crate::{Failure, Unit, measure};

/// How long an answer may take before we look for the cause. Two such waits fit in a probe's
/// deadline.
pub(super) const PATIENCE: Duration = Duration::from_millis(250);
/// How long a request of ours stays in the queue of a proxy, such as PgBouncer, between runs.
pub(super) const PROXY_LIMIT: Duration = Duration::from_secs(30);
/// How long a step may take once the server is known to answer. It is under the default timeout of
/// a check, so that the failure can say which step it was.
pub(super) const STEP_LIMIT: Duration = Duration::from_secs(3);
/// Bounds our places in a pool's queue. It is enough for a pool whose timeout is 30 s.
pub(super) const MOST_PLACES: usize = 128;

/// What [`ping`] needs from a pool. Give errors a reason with
/// [`classify`](crate::reason::classify).
///
/// Any of the futures may be dropped before it ends. If the client blocks, as r2d2 does, run its
/// calls on a [`DetachedThread`](crate::DetachedThread): one for `acquire`, and one for the pings.
pub trait Pool: Send + Sync + 'static {
    /// A borrowed connection, which goes back to the pool when it is dropped.
    type Connection: Send;

    /// How many connections the pool has at this moment. If you can, leave out those that it is
    /// still trying to open.
    fn usage(&self) -> Usage;

    /// Waits for a connection, in the same queue as the app. While the pool is busy, several of
    /// these calls can wait at the same time.
    ///
    /// A failure with the reason `TIMEOUT` or `ERROR` may only mean that the pool is busy, so the
    /// check looks further. Any other failure is the result of the check.
    fn acquire(&self) -> impl Future<Output = Result<Self::Connection, Failure>> + Send;

    /// Sends a cheap request, such as `SELECT 1`, on `connection`.
    ///
    /// If this is dropped before the answer, the connection may be silent. Take it out of the pool
    /// then, or the app gets it next.
    fn ping(
        &self,
        connection: Self::Connection,
    ) -> impl Future<Output = Result<(), Failure>> + Send;

    /// Opens a connection of its own, without the pool and without retries, and sends the same
    /// request. It should set the connection up as the pool does.
    ///
    /// A busy proxy, such as PgBouncer, accepts the login and then keeps the request waiting. To
    /// report that, stop waiting after a moment and fail with [`BUSY`](crate::reason::BUSY).
    fn ping_outside(&self) -> impl Future<Output = Result<(), Failure>> + Send;

    /// Takes the place of [`ping_outside`](Self::ping_outside) once the pool seems to have leaked.
    /// It also says whether the server shows that the pool's connections have not been waiting for
    /// it, nor working, for the last `span`. That proves the leak. By default nothing is proven.
    fn prove_leak(&self, span: Duration) -> impl Future<Output = Result<bool, Failure>> + Send {
        let _ = span;
        async { self.ping_outside().await.map(|()| false) }
    }
}

/// The size of a pool. The check reports it as the values `connections`, `max_connections` and
/// `idle_connections`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Usage {
    open: usize,
    max: usize,
    idle: Option<usize>,
}

impl Usage {
    /// A pool that has `open` connections, in use or idle, and may have `max`.
    pub fn new(open: usize, max: usize) -> Self {
        Self { open, max, idle: None }
    }

    /// How many of the open connections are not in use.
    #[must_use]
    pub fn idle(self, idle: usize) -> Self {
        Self { idle: Some(idle), ..self }
    }

    /// Idle connections do not count against this: each is idle for an instant between two users.
    fn is_at_maximum(self) -> bool {
        self.open >= self.max
    }

    fn is_all_in_use(self) -> bool {
        self.is_at_maximum() && self.idle.unwrap_or(0) == 0
    }

    fn measure(self) {
        measure("connections", self.open as f64, Unit::Count);
        measure("max_connections", self.max as f64, Unit::Count);
        if let Some(idle) = self.idle {
            measure("idle_connections", idle as f64, Unit::Count);
        }
    }
}
