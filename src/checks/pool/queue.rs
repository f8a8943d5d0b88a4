//! Our places in a pool's queue. They outlast their runs, for two reasons. Under load a run would
//! leave before its turn, every time, and see a leak. And a pool that is testing a connection for
//! us closes it if we leave.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{Instant, sleep, timeout};

use super::{MOST_PLACES, PROXY_LIMIT, Pool};
use crate::Failure;
use crate::reason::{ERROR, TIMEOUT};

/// Not a round number, so that we do not fall into step with a periodic load.
const NEW_PLACE_EVERY: Duration = Duration::from_millis(382);

/// A wait for a connection, which begins when it is first polled.
pub(super) type Place<P> = BoxFuture<'static, Result<<P as Pool>::Connection, Failure>>;

/// The way through a pool, and the last clear answer that came that way.
pub(super) struct Queue<P> {
    pub(super) pool: P,
    /// It starts as a pass, since a first run may find the pool busy.
    last_answer: Mutex<Option<Result<(), Failure>>>,
    answered_at: Mutex<Instant>,
    wait: Mutex<Option<QueueTime>>,
    /// The places and pings that no run waits for any more.
    tasks: Mutex<JoinSet<()>>,
    /// Each ping in flight holds a clone.
    pings: Arc<()>,
}

/// The time from a run that found the pool busy to the pool's next answer.
struct QueueTime {
    since: Instant,
    more_places: JoinHandle<()>,
}

impl Drop for QueueTime {
    fn drop(&mut self) {
        self.more_places.abort();
    }
}

impl<P> Queue<P> {
    /// Gives up every place, even one whose connection is being tested.
    pub(super) fn leave(&self) {
        *self.wait.lock() = None;
        self.tasks.lock().abort_all();
    }
}

impl<P: Pool> Queue<P> {
    pub(super) fn new(pool: P) -> Self {
        Self {
            pool,
            last_answer: Mutex::new(Some(Ok(()))),
            answered_at: Mutex::new(Instant::now()),
            wait: Mutex::default(),
            tasks: Mutex::default(),
            pings: Arc::default(),
        }
    }

    pub(super) fn is_at_maximum(&self) -> bool {
        self.pool.usage().is_at_maximum()
    }

    /// Ask this before another ping, so that slow ones cannot take over the pool.
    pub(super) fn is_pinging(&self) -> bool {
        Arc::strong_count(&self.pings) > 1
    }

    pub(super) fn last_answer(&self) -> Option<Result<(), Failure>> {
        self.last_answer.lock().clone()
    }

    pub(super) fn has_passed_within(&self, span: Duration) -> bool {
        self.last_answer() == Some(Ok(())) && self.answered_at.lock().elapsed() < span
    }

    /// Like `waited`, but it starts no wait.
    pub(super) fn has_waited(&self, span: Duration) -> bool {
        self.wait.lock().as_ref().is_some_and(|wait| wait.since.elapsed() >= span)
    }

    /// After a failure, an earlier answer says nothing about the connections that the pool has.
    pub(super) fn forget_last_answer(&self) {
        *self.last_answer.lock() = None;
    }

    pub(super) fn place(self: &Arc<Self>) -> Place<P> {
        let queue = self.clone();
        Box::pin(async move {
            queue.pool.acquire().await.inspect_err(|failure| {
                if !may_be_busy(failure) {
                    *queue.last_answer.lock() = Some(Err(failure.clone()));
                }
            })
        })
    }

    pub(super) async fn ping(self: Arc<Self>, connection: P::Connection) -> Result<(), Failure> {
        let _in_flight = self.pings.clone();
        let result = self.pool.ping(connection).await;
        *self.last_answer.lock() = Some(result.clone());
        *self.answered_at.lock() = Instant::now();
        *self.wait.lock() = None;
        result
    }

    /// Lets `place` wait for its turn without a run. If another ping has had an answer by then, or
    /// is waiting for one, it only gives the connection back.
    pub(super) fn keep_place(self: &Arc<Self>, place: Place<P>) {
        let queue = self.clone();
        self.spawn(async move {
            let Ok(connection) = place.await else { return };
            let needs_answer = queue.wait.lock().is_some() && !queue.is_pinging();
            if needs_answer {
                let _ = timeout(PROXY_LIMIT, queue.ping(connection)).await;
            }
        });
    }

    /// Lets `ping` wait for its answer without a run.
    pub(super) fn keep_ping(&self, ping: impl Future + Send + 'static) {
        self.spawn(async move { drop(timeout(PROXY_LIMIT, ping).await) });
    }

    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let mut tasks = self.tasks.lock();
        while tasks.try_join_next().is_some() {}
        if tasks.len() < MOST_PLACES {
            tasks.spawn(task);
        }
    }

    /// For how long the pool has given no answer. The first call since an answer starts that time.
    pub(super) fn waited(self: &Arc<Self>, leak_limit: Duration) -> Duration {
        let mut wait = self.wait.lock();
        wait.take_if(|wait| wait.more_places.is_finished());
        let start = || QueueTime {
            since: Instant::now(),
            more_places: tokio::spawn(self.clone().take_more_places(leak_limit / 10)),
        };
        wait.get_or_insert_with(start).since.elapsed()
    }

    /// An overloaded pool serves only some of those who wait, and the others reach its timeout. The
    /// few places of our runs could all be unlucky, so it takes many to be sure of a leak. They begin
    /// only `after` a while, so that a short peak gets none.
    async fn take_more_places(self: Arc<Self>, after: Duration) {
        sleep(after).await;
        while self.is_at_maximum() {
            self.keep_place(self.place());
            sleep(NEW_PLACE_EVERY).await;
        }
    }
}

/// Leaves the queue when it is dropped. The queue cannot, since its own tasks keep it alive.
pub(super) struct LeaveOnDrop<P>(pub(super) Arc<Queue<P>>);

impl<P> Drop for LeaveOnDrop<P> {
    fn drop(&mut self) {
        self.0.leave();
    }
}

/// Whether this could be the pool's own timeout.
pub(super) fn may_be_busy(failure: &Failure) -> bool {
    matches!(failure.reason(), TIMEOUT | ERROR)
}
