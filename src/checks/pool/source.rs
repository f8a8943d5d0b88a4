//! Decides whether a pool that gives no connection is busy, leaked or cut off from its server.

use std::fmt;
use std::future::pending;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{Either, select};
use tokio::time::{sleep, timeout};

use super::queue::{LeaveOnDrop, Place, Queue, may_be_busy};
use super::{PATIENCE, Pool, STEP_LIMIT, Usage};
use crate::reason::{BUSY, ERROR, EXHAUSTED, FORBIDDEN, TIMEOUT, UNAUTHORIZED, UNRESOLVED};
use crate::{ConfigError, Failure, Source};

const DEFAULT_LEAK_LIMIT: Duration = Duration::from_secs(60);
/// How much longer a connection that the pool is testing may take, before we ask for another.
const TEST_LIMIT: Duration = Duration::from_secs(1);
const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// For how long an answer shows that the pool's open connections work, while the server is full.
const RECENT: Duration = Duration::from_secs(30);

/// What a connection outside the pool finds. `Ok(true)` proves a leak.
type Outside = Result<bool, Failure>;

/// A source that sends a request on a connection from `pool`.
///
/// If the pool gives none within 250 ms, the source asks the server on a connection of its own:
///
/// | That connection | The pool | Result |
/// |---|---|---|
/// | finds the server down, or read-only | any | That failure, such as `REFUSED` |
/// | works, or is turned away | is at its maximum | `BUSY`, which only degrades the check |
/// | logs in, but its request waits | has every connection in use | `BUSY` |
/// | works | has room, but gives nothing for 3 s more | `TIMEOUT` |
/// | finds the server full | has room, and has answered within 30 s | `BUSY` |
/// | is turned away | has room, but gives nothing for 3 s more | That failure, such as `EXHAUSTED` |
/// | gets no answer | gives nothing until the check's timeout | `TIMEOUT` |
///
/// "Turned away" is a failure that need not touch the connections that are open: `EXHAUSTED`,
/// `UNAUTHORIZED`, `FORBIDDEN`, `UNRESOLVED` or `ERROR`. Neither that nor a waiting request proves
/// that the server works. So if the source was failing before, it goes on failing until the pool or
/// the server answers a request.
///
/// While it says `BUSY`, the source goes on waiting in the pool's queue, also between runs. If the
/// pool gives it no answer for [a minute](Ping::leak_limit), the connections count as leaked, and
/// the source fails as `EXHAUSTED`. A pool that is slow but serves its queue stays `BUSY`. The source
/// leaves the queue only when it finds the server failing, since a pool closes a connection that it
/// is testing for someone who leaves. A leak that the server [proves](Pool::prove_leak) is
/// [self-inflicted](Failure::self_inflicted).
///
/// A pass does not prove that the pool's other connections work, or that a new one can be opened: a
/// changed password shows only when the pool needs one. `BUSY` does not prove that the server
/// behind a proxy works: a frozen one keeps requests waiting too.
pub fn ping<P: Pool>(pool: P) -> Ping<P> {
    let queue = Arc::new(Queue::new(pool));
    Ping { owner: Arc::new(LeaveOnDrop(queue.clone())), queue, leak_limit: DEFAULT_LEAK_LIMIT }
}

/// The source that [`ping`] gives.
#[must_use = "a source does nothing until it is given to a `Check`"]
pub struct Ping<P> {
    queue: Arc<Queue<P>>,
    /// Shared by the clones, so that the last one leaves the queue.
    owner: Arc<LeaveOnDrop<P>>,
    leak_limit: Duration,
}

impl<P: Pool> Ping<P> {
    /// How long a pool at its maximum may give the check no connection before that is a failure.
    /// The default is one minute, and `Duration::MAX` means never.
    pub fn leak_limit(self, limit: Duration) -> Self {
        Self { leak_limit: limit, ..self }
    }

    /// The verdict on a pool that has not served `place` yet, given the answer from outside it.
    async fn unserved(
        &self,
        place: Place<P>,
        outside: Outside,
        before: Usage,
    ) -> Result<(), Failure> {
        let is_held_up = is_held_up(&outside);
        let outside = match outside {
            Err(_) if is_held_up => Err(held_up_failure()),
            Err(failure) if !is_turned_away(&failure) => return self.cut_off(failure),
            outside => outside,
        };
        let is_full = || match is_held_up {
            true => self.is_crowded(before),
            false => self.queue.is_at_maximum(),
        };
        // A pool may look full only because it is opening or testing a connection for `place`.
        if is_full() && (is_held_up || before.is_all_in_use()) {
            self.queue.keep_place(place);
            return self.busy(outside);
        }
        match self.acquire_with_retries(place).await {
            Ok(connection) => self.served(connection, before).await,
            // A pool with room tries to connect for us, and misses the connections that come back.
            Err(_) if !is_full() && self.is_capped_by_server(&outside, before) => {
                Err(Failure::warning(BUSY).detail("the server is full, so the pool cannot grow"))
            }
            Err(failure) if !is_full() => self.cut_off(outside.err().unwrap_or(failure)),
            Err(_) => {
                self.queue.keep_place(self.queue.place());
                self.busy(outside)
            }
        }
    }

    /// Waits for `place`, and asks again if the pool is stuck testing a silent connection for it, or
    /// gives up sooner than we do.
    async fn acquire_with_retries(&self, place: Place<P>) -> Result<P::Connection, Failure> {
        let mut last = Failure::new(TIMEOUT)
            .detail("the server answers and the pool has room, but it gives no connection");
        let attempts = async {
            let mut result = timeout(TEST_LIMIT, place).await.unwrap_or(Err(last.clone()));
            loop {
                match result {
                    Err(failure) if may_be_busy(&failure) => last = failure,
                    result => return result,
                }
                sleep(RETRY_PAUSE).await;
                result = self.queue.place().await;
            }
        };
        timeout(STEP_LIMIT, attempts).await.unwrap_or(Err(last))
    }

    fn is_capped_by_server(&self, outside: &Outside, before: Usage) -> bool {
        let is_server_full = outside.as_ref().is_err_and(|failure| failure.reason() == EXHAUSTED);
        is_server_full && before.open > 0 && self.queue.has_passed_within(RECENT)
    }

    /// Whether the app is using every connection. We may hold one ourselves, or have just closed
    /// one, so the usage from `before` the run counts too.
    fn is_crowded(&self, before: Usage) -> bool {
        before.is_all_in_use() || (before.max > 1 && self.queue.pool.usage().is_all_in_use())
    }

    /// Whether requests are waiting in the queue of a proxy, under the app's load.
    async fn is_proxy_busy(&self, before: Usage) -> bool {
        self.is_crowded(before) && is_held_up(&self.queue.pool.ping_outside().await)
    }

    /// The answer on the pool's connection, unless the request is waiting in a busy proxy.
    async fn served(&self, connection: P::Connection, before: Usage) -> Result<(), Failure> {
        if self.queue.is_pinging() && self.is_proxy_busy(before).await {
            return self.busy(Err(held_up_failure()));
        }
        let held_up = pin!(async {
            sleep(PATIENCE).await;
            if !self.is_proxy_busy(before).await {
                // The run may time out, and then we get no other chance.
                self.queue.forget_last_answer();
                pending().await
            }
        });
        match select(Box::pin(self.queue.clone().ping(connection)), held_up).await {
            Either::Left((answer, _)) => answer,
            Either::Right(((), ping)) => {
                self.queue.keep_ping(ping);
                self.busy(Err(held_up_failure()))
            }
        }
    }

    /// The verdict on a pool at its maximum, whose server is not known to be down.
    fn busy(&self, outside: Outside) -> Result<(), Failure> {
        let (waited, max) = (self.queue.waited(self.leak_limit), self.queue.pool.usage().max);
        let (is_proven, mut also) = (outside == Ok(true), String::new());
        if let Err(failure) = outside {
            let detail = failure.private_detail().unwrap_or(failure.reason());
            also = format!(" (outside the pool: {detail})");
            // That says nothing about the connections that the pool already has.
            self.queue.last_answer().unwrap_or(Err(failure))?;
        }
        if waited >= self.leak_limit {
            let failure = Failure::new(EXHAUSTED);
            let (failure, cause) = match is_proven {
                true => {
                    (failure.self_inflicted(), "none waits for the server, so the app holds them")
                }
                false => (failure, "they may have leaked"),
            };
            let limit = self.leak_limit;
            return Err(failure.detail(format_args!(
                "all {max} connections have been in use for over {limit:?}; {cause}{also}"
            )));
        }
        Err(Failure::warning(BUSY).detail(format_args!("all {max} connections are in use{also}")))
    }

    /// Leaves the queue, where our places would fill the pool with attempts to connect.
    fn cut_off(&self, failure: Failure) -> Result<(), Failure> {
        self.queue.leave();
        self.queue.forget_last_answer();
        Err(failure)
    }
}

impl<P: Pool> Source for Ping<P> {
    async fn check(&self) -> Result<(), Failure> {
        let before = self.queue.pool.usage();
        before.measure();
        let outside = Box::pin(async {
            sleep(PATIENCE).await;
            match self.queue.has_waited(self.leak_limit) {
                // Half, since the statement that a connection waits for began after it was lent.
                true => self.queue.pool.prove_leak(self.leak_limit / 2).await,
                false => self.queue.pool.ping_outside().await.map(|()| false),
            }
        });
        match select(self.queue.place(), outside).await {
            Either::Left((Err(failure), outside)) if may_be_busy(&failure) => {
                self.unserved(self.queue.place(), outside.await, before).await
            }
            Either::Left((connection, outside)) => {
                drop(outside);
                self.served(connection?, before).await
            }
            Either::Right((outside, place)) => self.unserved(place, outside, before).await,
        }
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
        Self { queue: self.queue.clone(), owner: self.owner.clone(), ..*self }
    }
}

impl<P> fmt::Debug for Ping<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ping").field("leak_limit", &self.leak_limit).finish_non_exhaustive()
    }
}

/// Whether only new connections may be failing. `ERROR` counts, since each pooler has its own words
/// for being full.
fn is_turned_away(failure: &Failure) -> bool {
    matches!(failure.reason(), EXHAUSTED | UNAUTHORIZED | FORBIDDEN | UNRESOLVED | ERROR)
}

/// Whether the login worked, and the request is waiting. That is how a busy proxy looks, and also a
/// frozen server behind a proxy.
fn is_held_up<T>(outside: &Result<T, Failure>) -> bool {
    outside.as_ref().is_err_and(|failure| failure.reason() == BUSY)
}

fn held_up_failure() -> Failure {
    Failure::new(TIMEOUT).detail("the login works, but a request gets no answer")
}
