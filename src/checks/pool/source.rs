//! Decides whether a pool that gives no connection is busy, leaked or cut off from its server.

use std::fmt;
use std::future::pending;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{Either, select};
use parking_lot::Mutex;
use tokio::time::sleep;

use super::queue::{Queue, Waiter, may_be_busy};
use super::{PATIENCE, Pool, Usage};
use crate::reason::{BUSY, EXHAUSTED, FORBIDDEN, TIMEOUT, UNAUTHORIZED};
use crate::{ConfigError, Failure, Source};

const DEFAULT_LEAK_LIMIT: Duration = Duration::from_secs(60);

/// A source that sends a request on a connection from `pool`.
///
/// If the pool gives none within 250 ms, the source asks the server on a connection of its own:
///
/// | The server | The pool | Result |
/// |---|---|---|
/// | is down | any | That failure, such as `REFUSED` |
/// | answers | is at its maximum | `BUSY`, which only degrades the check |
/// | refuses one more login | is at its maximum | `BUSY` |
/// | accepts the login, but keeps the request waiting | has every connection in use | `BUSY` |
/// | answers | has room, but gives nothing for 3 s more | `TIMEOUT` |
/// | refuses one more login | has room, but gives nothing for 3 s more | That refusal |
///
/// A refused login or a waiting request is no proof that the server works. So if the source was
/// failing before, it goes on failing until the pool or the server answers a request.
///
/// While it says `BUSY`, the source goes on waiting in the pool's queue, also between runs. If the
/// pool gives it no answer for a minute, the connections count as leaked, and the source fails
/// as `EXHAUSTED`. A pool that is slow but serves its queue stays `BUSY`.
///
/// A pass does not prove that the pool's other connections work, or that a new one can be opened.
/// `BUSY` does not prove that the server behind a proxy works: a frozen one keeps requests waiting
/// too.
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

    /// Whether the app is using every connection. We may hold one ourselves, or have just closed
    /// one, so the usage from `before` the run counts too.
    fn is_crowded(&self, before: Usage) -> bool {
        before.is_all_in_use() || (before.max > 1 && self.queue.pool.usage().is_all_in_use())
    }

    /// The answer on the pool's connection, unless the request is waiting in a busy proxy.
    async fn served(&self, connection: P::Connection, before: Usage) -> Result<(), Failure> {
        let held_up = pin!(async {
            sleep(PATIENCE).await;
            if !(self.is_crowded(before) && is_held_up(&self.queue.pool.ping_outside().await)) {
                // The run may time out, and then we get no other chance.
                self.queue.forget_last_answer();
                pending().await
            }
        });
        match select(pin!(self.queue.ping(connection)), held_up).await {
            Either::Left((answer, _)) => {
                self.stop_waiting();
                answer
            }
            Either::Right(_) => self.busy(Err(held_up_failure())),
        }
    }

    /// The verdict on a pool at its maximum, whose server is not known to be down.
    fn busy(&self, outside: Result<(), Failure>) -> Result<(), Failure> {
        let (waited, max) = (self.keep_waiting(), self.queue.pool.usage().max);
        let mut also = String::new();
        if let Err(failure) = outside {
            let detail = failure.private_detail().unwrap_or(failure.reason());
            also = format!(" (outside the pool: {detail})");
            // That says nothing about the connections that the pool already has.
            self.queue.last_answer().unwrap_or(Err(failure))?;
        }
        if waited >= self.leak_limit {
            return Err(Failure::new(EXHAUSTED).detail(format_args!(
                "all {max} connections have been in use for over {:?}; they may have leaked{also}",
                self.leak_limit
            )));
        }
        Err(Failure::warning(BUSY).detail(format_args!("all {max} connections are in use{also}")))
    }

    /// Leaves the queue, where our places would fill the pool with attempts to connect.
    fn cut_off(&self, failure: Failure) -> Result<(), Failure> {
        self.stop_waiting();
        self.queue.forget_last_answer();
        Err(failure)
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
        let before = self.queue.pool.usage();
        before.measure();
        let outside = match self.race().await? {
            Either::Left(connection) => return self.served(connection, before).await,
            Either::Right(outside) => outside,
        };
        let is_held_up = is_held_up(&outside);
        let outside = match outside {
            Err(_) if is_held_up => Err(held_up_failure()),
            Err(failure) if !is_refused_login(&failure) => return self.cut_off(failure),
            outside => outside,
        };
        let is_full = || match is_held_up {
            true => self.is_crowded(before),
            false => self.queue.is_at_maximum(),
        };
        if !is_full() {
            match self.queue.insist().await {
                Ok(connection) => return self.served(connection, before).await,
                Err(failure) if !is_full() => {
                    return self.cut_off(outside.err().unwrap_or(failure));
                }
                Err(_) => {}
            }
        }
        self.busy(outside)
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

/// Whether the login worked, and the request is waiting. That is how a busy proxy looks, and also a
/// frozen server behind a proxy.
fn is_held_up(outside: &Result<(), Failure>) -> bool {
    outside.as_ref().is_err_and(|failure| failure.reason() == BUSY)
}

fn held_up_failure() -> Failure {
    Failure::new(TIMEOUT).detail("the login works, but a request gets no answer")
}
