//! Decides whether a pool that gives no connection is busy, leaked or cut off from its server.

use std::fmt;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{Either, select};
use parking_lot::Mutex;
use tokio::time::sleep;

use super::Pool;
use super::queue::{Queue, Waiter, may_be_busy};
use crate::reason::{EXHAUSTED, FORBIDDEN, UNAUTHORIZED};
use crate::{ConfigError, Failure, Source};

/// Short enough that the connection outside the pool can still answer within a probe's deadline.
const PATIENCE: Duration = Duration::from_millis(250);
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
/// While it says `BUSY`, the source goes on waiting in the pool's queue, also between runs. If the
/// pool gives it no connection for a minute, the connections count as leaked, and the source fails
/// as `EXHAUSTED`. A pool that is slow but serves its queue stays `BUSY`.
///
/// A pass does not prove that the pool's other connections work, or that a new one can be opened.
pub fn ping<P: Pool>(pool: P) -> Ping<P> {
    Ping {
        queue: Arc::new(Queue::new(pool)),
        waiter: Arc::default(),
        leak_limit: DEFAULT_LEAK_LIMIT,
    }
}

/// The source that [`ping`] gives.
#[must_use = "a source does nothing until it is given to a `Check`"]
pub struct Ping<P> {
    queue: Arc<Queue<P>>,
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
            self.queue.pool.ping_outside().await
        });
        Ok(match select(pin!(self.queue.acquire()), outside).await {
            Either::Left((Err(failure), outside)) if may_be_busy(&failure) => {
                Either::Right(outside.await)
            }
            Either::Left((connection, _)) => Either::Left(connection?),
            Either::Right((outside, _)) => Either::Right(outside),
        })
    }

    async fn served(&self, connection: P::Connection) -> Result<(), Failure> {
        self.stop_waiting();
        self.queue.ping(connection).await
    }

    /// How long the pool has kept us waiting. This joins its queue if we are not in it.
    fn keep_waiting(&self) -> Duration {
        let mut waiter = self.waiter.lock();
        waiter.take_if(|waiter| waiter.has_left());
        waiter.get_or_insert_with(|| Waiter::join(self.queue.clone())).waited()
    }

    fn stop_waiting(&self) {
        *self.waiter.lock() = None;
    }
}

impl<P: Pool> Source for Ping<P> {
    async fn check(&self) -> Result<(), Failure> {
        self.queue.pool.usage().measure();
        let outside = match self.race().await? {
            Either::Left(connection) => return self.served(connection).await,
            Either::Right(Err(failure)) if !is_refused_login(&failure) => {
                // Our places would fill the pool with attempts to connect.
                self.stop_waiting();
                return Err(failure);
            }
            Either::Right(outside) => outside,
        };
        if !self.queue.is_at_maximum() {
            match self.queue.insist().await {
                Ok(connection) => return self.served(connection).await,
                Err(failure) if !self.queue.is_at_maximum() => return outside.and(Err(failure)),
                Err(_) => {}
            }
        }

        let (waited, max) = (self.keep_waiting(), self.queue.pool.usage().max);
        if waited >= self.leak_limit {
            return Err(Failure::new(EXHAUSTED).detail(format_args!(
                "all {max} connections have been in use for over {:?}; they may have leaked",
                self.leak_limit
            )));
        }
        // A refused login says nothing about the connections that the pool already has.
        outside.or_else(|_| self.queue.last_answer())?;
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
        Self { queue: self.queue.clone(), waiter: self.waiter.clone(), ..*self }
    }
}

impl<P> fmt::Debug for Ping<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ping").field("leak_limit", &self.leak_limit).finish_non_exhaustive()
    }
}

/// Whether the server is up, and only takes no new connection from us.
fn is_refused_login(failure: &Failure) -> bool {
    matches!(failure.reason(), EXHAUSTED | UNAUTHORIZED | FORBIDDEN)
}
