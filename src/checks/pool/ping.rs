//! Decides whether a pool that gives no connection is busy, leaked or cut off from its server.

use std::fmt;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{Either, select};
use parking_lot::Mutex;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};

use super::Pool;
use crate::reason::{ERROR, EXHAUSTED, FORBIDDEN, TIMEOUT, UNAUTHORIZED};
use crate::{ConfigError, Failure, Source};

/// Short enough that the connection outside the pool can still answer within a probe's deadline.
const PATIENCE: Duration = Duration::from_millis(250);
/// How long a step may take once the server is known to answer. It is under the default timeout of
/// a check, so that the failure can say which step it was.
pub(in crate::checks) const STEP_LIMIT: Duration = Duration::from_secs(3);
/// For a pool that says no at once, instead of queueing.
const RETRY_PAUSE: Duration = Duration::from_millis(20);
const DEFAULT_LEAK_LIMIT: Duration = Duration::from_secs(60);

/// A source that sends a request on a connection from `pool`.
///
/// If the pool gives none within 250 ms, the source asks the server on a connection of its own:
///
/// | The server | The pool | Result |
/// |---|---|---|
/// | is down | any | That failure, such as `REFUSED` |
/// | answers | is at its maximum | `BUSY`, which only degrades the check |
/// | refuses one more login | is at its maximum | `BUSY`, unless the pool's last answer was a failure |
/// | answers | has room, but gives nothing for 3 s more | `TIMEOUT` |
/// | refuses one more login | has room, but gives nothing for 3 s more | That refusal |
///
/// While it says `BUSY`, the source keeps one place in the pool's queue, also between runs. If the
/// pool does not serve that place for a minute, the connections count as leaked, and the source
/// fails as `EXHAUSTED`.
///
/// A pass does not prove that the pool's other connections work, or that a new one can be opened.
pub fn ping<P: Pool>(pool: P) -> Ping<P> {
    Ping {
        pool: Arc::new(Observed { pool, last: Mutex::new(Ok(())) }),
        waiter: Arc::default(),
        leak_limit: DEFAULT_LEAK_LIMIT,
    }
}

/// The source that [`ping`] gives.
#[must_use = "a source does nothing until it is given to a `Check`"]
pub struct Ping<P> {
    pool: Arc<Observed<P>>,
    waiter: Arc<Mutex<Option<Waiter>>>,
    leak_limit: Duration,
}

impl<P: Pool> Ping<P> {
    /// How long a pool at its maximum may give the check no connection before that is a failure.
    /// The default is one minute, and `Duration::MAX` means never.
    pub fn leak_limit(self, limit: Duration) -> Self {
        Self { leak_limit: limit, ..self }
    }

    /// The pool's connection or, if that is slow, the answer from outside. By then the wait for the
    /// pool has ended, so that a connection that it was opening does not count in the pool's size.
    async fn race(&self) -> Result<Either<P::Connection, Result<(), Failure>>, Failure> {
        let outside = pin!(async {
            sleep(PATIENCE).await;
            self.pool.pool.ping_outside().await
        });
        Ok(match select(pin!(self.pool.acquire()), outside).await {
            Either::Left((Err(failure), outside)) if may_be_busy(&failure) => {
                Either::Right(outside.await)
            }
            Either::Left((connection, _)) => Either::Left(connection?),
            Either::Right((outside, _)) => Either::Right(outside),
        })
    }

    async fn served(&self, connection: P::Connection) -> Result<(), Failure> {
        *self.waiter.lock() = None;
        self.pool.ping(connection).await
    }

    /// How long the pool has kept us waiting. This takes a place in its queue if we have none.
    fn keep_waiting(&self) -> Duration {
        let mut waiter = self.waiter.lock();
        waiter.take_if(|waiter| waiter.task.is_finished());
        let start =
            || Waiter { since: Instant::now(), task: tokio::spawn(self.pool.clone().wait()) };
        waiter.get_or_insert_with(start).since.elapsed()
    }
}

impl<P: Pool> Source for Ping<P> {
    async fn check(&self) -> Result<(), Failure> {
        self.pool.pool.usage().measure();
        let outside = match self.race().await? {
            Either::Left(connection) => return self.served(connection).await,
            Either::Right(Err(failure)) if !is_refused_login(&failure) => return Err(failure),
            Either::Right(outside) => outside,
        };
        if !self.pool.is_at_maximum() {
            let failure = match timeout(STEP_LIMIT, self.pool.acquire()).await {
                Ok(Ok(connection)) => return self.served(connection).await,
                Ok(Err(failure)) => failure,
                Err(_) => Failure::new(TIMEOUT)
                    .detail("the server answers and the pool has room, but it gives no connection"),
            };
            if !self.pool.is_at_maximum() {
                return outside.and(Err(failure));
            }
        }

        let (waited, max) = (self.keep_waiting(), self.pool.pool.usage().max);
        if waited >= self.leak_limit {
            return Err(Failure::new(EXHAUSTED).detail(format_args!(
                "all {max} connections have been in use for over {:?}; they may have leaked",
                self.leak_limit
            )));
        }
        // A refused login says nothing about the connections that the pool already has.
        outside.or_else(|_| self.pool.last.lock().clone())?;
        Err(Failure::warning("BUSY").detail(format_args!("all {max} connections are in use")))
    }

    fn validate_source(&self) -> Result<(), ConfigError> {
        if self.leak_limit.is_zero() {
            return Err(ConfigError::new("`leak_limit` must be greater than zero"));
        }
        Ok(())
    }
}

impl<P> Clone for Ping<P> {
    fn clone(&self) -> Self {
        Self { pool: self.pool.clone(), waiter: self.waiter.clone(), ..*self }
    }
}

impl<P> fmt::Debug for Ping<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ping").field("leak_limit", &self.leak_limit).finish_non_exhaustive()
    }
}

/// A pool, and the last clear answer that came through it.
struct Observed<P> {
    pool: P,
    last: Mutex<Result<(), Failure>>,
}

impl<P: Pool> Observed<P> {
    fn is_at_maximum(&self) -> bool {
        self.pool.usage().is_at_maximum()
    }

    async fn acquire(&self) -> Result<P::Connection, Failure> {
        self.pool.acquire().await.inspect_err(|failure| {
            if !may_be_busy(failure) {
                *self.last.lock() = Err(failure.clone());
            }
        })
    }

    async fn ping(&self, connection: P::Connection) -> Result<(), Failure> {
        let result = self.pool.ping(connection).await;
        self.last.lock().clone_from(&result);
        result
    }

    /// Stays in the queue until the pool serves it or has room. A run is too short for that: under
    /// load it would leave the queue before its turn, every time, and see a leak.
    async fn wait(self: Arc<Self>) {
        while self.is_at_maximum() {
            if let Ok(connection) = self.acquire().await {
                let _ = timeout(STEP_LIMIT, self.ping(connection)).await;
                return;
            }
            sleep(RETRY_PAUSE).await;
        }
    }
}

/// The task that keeps our place in the queue. It ends with the source.
struct Waiter {
    since: Instant,
    task: JoinHandle<()>,
}

impl Drop for Waiter {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Whether this could be the pool's own timeout.
fn may_be_busy(failure: &Failure) -> bool {
    matches!(failure.reason(), TIMEOUT | ERROR)
}

/// Whether the server is up, and only takes no new connection from us.
fn is_refused_login(failure: &Failure) -> bool {
    matches!(failure.reason(), EXHAUSTED | UNAUTHORIZED | FORBIDDEN)
}
