//! Our place in a pool's queue. A run is too short to keep one: under load it would leave before
//! its turn, every time, and see a leak.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use super::{PROXY_LIMIT, Pool, STEP_LIMIT};
use crate::Failure;
use crate::reason::{ERROR, TIMEOUT};

/// An overloaded pool serves only some of those who wait, and the others reach its timeout. With one
/// place at a time we could be unlucky for a minute, so we keep taking more. The number is not
/// round, so that we do not fall into step with a periodic load.
const NEW_PLACE_EVERY: Duration = Duration::from_millis(382);
/// Enough for a pool whose timeout is 30 s.
const MOST_PLACES: usize = 80;
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// The way through a pool, and the last clear answer that came that way.
pub(super) struct Queue<P> {
    pub(super) pool: P,
    /// It starts as a pass, since a first run may find the pool busy.
    last_answer: Mutex<Option<Result<(), Failure>>>,
}

impl<P: Pool> Queue<P> {
    pub(super) fn new(pool: P) -> Self {
        Self { pool, last_answer: Mutex::new(Some(Ok(()))) }
    }

    pub(super) fn is_at_maximum(&self) -> bool {
        self.pool.usage().is_at_maximum()
    }

    pub(super) fn last_answer(&self) -> Option<Result<(), Failure>> {
        self.last_answer.lock().clone()
    }

    /// After a failure, an earlier answer says nothing about the connections that the pool has.
    pub(super) fn forget_last_answer(&self) {
        *self.last_answer.lock() = None;
    }

    pub(super) async fn acquire(&self) -> Result<P::Connection, Failure> {
        self.pool.acquire().await.inspect_err(|failure| {
            if !may_be_busy(failure) {
                *self.last_answer.lock() = Some(Err(failure.clone()));
            }
        })
    }

    pub(super) async fn ping(&self, connection: P::Connection) -> Result<(), Failure> {
        let result = self.pool.ping(connection).await;
        *self.last_answer.lock() = Some(result.clone());
        result
    }

    /// Asks again after each unclear failure, for a pool that gives up sooner than we do.
    pub(super) async fn insist(&self) -> Result<P::Connection, Failure> {
        let mut last = Failure::new(TIMEOUT)
            .detail("the server answers and the pool has room, but it gives no connection");
        let attempts = async {
            loop {
                match self.acquire().await {
                    Err(failure) if may_be_busy(&failure) => last = failure,
                    result => return result,
                }
                sleep(RETRY_PAUSE).await;
            }
        };
        timeout(STEP_LIMIT, attempts).await.unwrap_or(Err(last))
    }

    /// Waits for a connection, unless the pool turns out to have room.
    async fn wait(&self) -> Option<P::Connection> {
        let mut places = FuturesUnordered::from_iter([self.acquire()]);
        let mut next_place = Instant::now() + NEW_PLACE_EVERY;
        loop {
            match timeout_at(next_place, places.next()).await {
                Ok(Some(Ok(connection))) => return Some(connection),
                Ok(Some(Err(_))) => continue,
                Ok(None) => sleep_until(next_place).await,
                Err(_) => {}
            }
            if !self.is_at_maximum() {
                return None;
            }
            if places.len() < MOST_PLACES {
                places.push(self.acquire());
            }
            next_place = Instant::now() + NEW_PLACE_EVERY;
        }
    }
}

/// A task that waits in the queue between runs, until it has an answer or this is dropped.
pub(super) struct Waiter {
    since: Instant,
    task: JoinHandle<()>,
}

impl Waiter {
    pub(super) fn join<P: Pool>(queue: Arc<Queue<P>>) -> Self {
        let task = tokio::spawn(async move {
            while let Some(connection) = queue.wait().await {
                if timeout(PROXY_LIMIT, queue.ping(connection)).await.is_ok() {
                    break;
                }
            }
        });
        Self { since: Instant::now(), task }
    }

    pub(super) fn waited(&self) -> Duration {
        self.since.elapsed()
    }

    pub(super) fn has_left(&self) -> bool {
        self.task.is_finished()
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Whether this could be the pool's own timeout.
pub(super) fn may_be_busy(failure: &Failure) -> bool {
    matches!(failure.reason(), TIMEOUT | ERROR)
}
