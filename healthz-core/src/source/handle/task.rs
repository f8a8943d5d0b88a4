//! A handle that fails when a task ends.

use std::panic::{AssertUnwindSafe, resume_unwind};
use std::sync::{Arc, OnceLock};

use futures_util::FutureExt;

use super::{Handle, Reading, Watchdog, source_is_handle};
use crate::clock::Moment;
use crate::failure::{Failure, Kind};
use crate::notifier::Notifier;
use crate::reason;
use crate::source::Source;

/// The source that [`Watchdog::task`] gives. Clones share one state.
#[derive(Clone, Debug)]
pub struct TaskWatchdog(Arc<Watched>);

impl Source for TaskWatchdog {
    source_is_handle!();
}

impl Watchdog {
    /// Watches a future that should run for as long as the service does. Spawn or await the first
    /// value, which has the same output and passes a panic on, and make a check of the second.
    ///
    /// The check fails when the future panics (`PANIC`), returns (`RETURNED`) or is dropped
    /// (`DROPPED`). If that happens during a drain it is only degraded. A future may hear a signal or
    /// a trigger before [`drain_on_signal`](crate::Health::drain_on_signal) or `drain_on` does. So
    /// where one of those is in use, its end fails liveness only if no drain begins within a second.
    ///
    /// ```
    /// use healthz_core::{Check, Health, Probe, Watchdog};
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let (consumer, alive) = Watchdog::task(async { /* the queue closes */ });
    /// let health = Health::builder().check(Check::liveness("consumer", alive)).build()?;
    ///
    /// tokio::spawn(consumer).await?;
    /// assert_eq!(health.report(Probe::Live).await.reason(), "consumer: RETURNED");
    /// # Ok(())
    /// # }
    /// ```
    pub fn task<F: IntoFuture>(future: F) -> (impl Future<Output = F::Output>, TaskWatchdog) {
        let task = Arc::new(Watched::default());
        // Made out here, so that it also notices a future that is dropped before its first poll.
        let mut end =
            End { task: task.clone(), cause: Failure::new(reason::DROPPED).of_kind(Kind::Ended) };
        let future = future.into_future();
        let watched = async move {
            let result = AssertUnwindSafe(future).catch_unwind().await;
            end.cause = match &result {
                Ok(_) => Failure::new(reason::RETURNED).of_kind(Kind::Ended),
                Err(panic) => Failure::panic(&**panic).of_kind(Kind::Stopped),
            };
            drop(end);
            result.unwrap_or_else(|panic| resume_unwind(panic))
        };
        (watched, TaskWatchdog(task))
    }
}

#[derive(Debug, Default)]
struct Watched {
    ended: OnceLock<(Moment, Failure)>,
    changed: Notifier,
}

impl Handle for Watched {
    fn read(&self, _now: Moment) -> Reading {
        match self.ended.get().cloned() {
            Some((at, cause)) => Reading { since: Some(at), ..Reading::steady(Err(cause)) },
            None => Reading::steady(Ok(())),
        }
    }

    fn changed(&self) -> Option<&Notifier> {
        Some(&self.changed)
    }
}

struct End {
    task: Arc<Watched>,
    cause: Failure,
}

impl Drop for End {
    fn drop(&mut self) {
        self.task.ended.get_or_init(|| (Moment::now(), self.cause.clone()));
        self.task.changed.raise();
    }
}
