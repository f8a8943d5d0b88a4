//! The task in which the runs of one check happen.
//!
//! A run belongs to its check and not to whoever asked, so there is one at a time, and a caller that
//! hangs up does not cancel it. A check has at most one task. That stays from one run to the next,
//! since waking a task costs far less than making one. If the runtime drops it, its run fails.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::{Either, select};

use super::node::Node;
use super::record::News;
use crate::check::shortest_interval;
use crate::clock::Moment;
use crate::failure::{Failure, Outcome};
use crate::measure::{Measurement, collect};
use crate::source::AnySource;
use crate::state::Phase;

pub(super) struct Task {
    node: Arc<Node>,
    /// Taken from the node for each run, so that removing the check cannot drop it meanwhile.
    source: Option<AnySource>,
    /// False once the node no longer counts on this task, and may have another.
    is_in_charge: bool,
    /// It has not yielded since its last run.
    has_just_run: bool,
}

impl Task {
    pub(super) fn new(node: Arc<Node>) -> Self {
        Self { node, source: None, is_in_charge: true, has_just_run: false }
    }

    pub(super) async fn serve(mut self) {
        // A `Health` that was built outside tokio runs on each caller's runtime. That may be gone by
        // the next probe, so the task does not stay.
        let stays = self.node.policy.background || self.node.context.runtime.is_known();
        while self.is_in_charge {
            let (outcome, measured) = self.run().await;
            let (phase, news) = self.end_run(outcome, measured, stays);
            self.node.announce(news);
            self.has_just_run = phase == Phase::Idle;
            if phase == Phase::Resting {
                Box::pin(self.rest()).await;
            }
        }
        if let Some(source) = self.source.take() {
            // The check was removed during its run. The source's destructor is user code that may
            // block, and probes may share this thread.
            tokio::task::spawn_blocking(|| drop(source));
        }
    }

    /// One call of the source. A panic is caught, in its future and in that future's destructor, and a
    /// hang is cut short at the timeout.
    async fn run(&mut self) -> (Outcome, Vec<Measurement>) {
        let started = poll_fn(|cx| self.poll_next_run(cx)).await;
        let (Some(started), Some(AnySource::Run(source))) = (started, &self.source) else {
            // The run timed out, or the check was removed, before the runtime got to this task.
            return (Err(Failure::timeout()), Vec::new());
        };
        let node = &self.node;
        // `select` does not poll this for a run that is done at once, so most runs allocate no timer.
        let timeout = async { Box::pin(self.sleep_until(started + node.policy.timeout)).await };
        let mut limited = pin!(async {
            match select(source.run(), pin!(timeout)).await {
                Either::Left((outcome, _)) => outcome,
                Either::Right(_) => Err(Failure::timeout()),
            }
        });
        let (mut measured, mut kept) = (Vec::new(), Vec::new());
        let outcome = poll_fn(|cx| {
            node.is_in_source.store(true, Relaxed);
            let polled = collect(&mut measured, || limited.as_mut().poll(cx));
            node.is_in_source.store(false, Relaxed);
            let polled = polled.unwrap_or_else(|panic| Poll::Ready(Err(panic)));
            // A probe on another thread may be the one to count this run's timeout, and needs the
            // values so far in the record then.
            if polled.is_pending() && measured != kept {
                kept.clone_from(&measured);
                node.lock().keep_measurements(measured.clone());
            }
            polled
        });
        (outcome.await, measured)
    }

    /// Waits until `Node::run_if_due` has begun a run, and takes the source for it. Gives the run's
    /// start, unless it is too late to make it.
    fn poll_next_run(&mut self, cx: &mut Context<'_>) -> Poll<Option<Moment>> {
        let mut record = self.node.lock();
        let has_just_run = std::mem::take(&mut self.has_just_run);
        match record.state().phase() {
            // A hook of the last run has begun this one. With a TTL of zero, that could go on for ever.
            Phase::Running { .. } if has_just_run => {
                drop(record);
                cx.waker().wake_by_ref();
                Poll::Pending
            }
            Phase::Idle => {
                record.idle_task = Some(cx.waker().clone());
                Poll::Pending
            }
            Phase::Running { started } => {
                self.source = record.source.take();
                Poll::Ready(Some(started))
            }
            _ => Poll::Ready(None),
        }
    }

    /// Counts the run and leaves its phase in one step, so that the next probe can start a run.
    fn end_run(
        &mut self,
        outcome: Outcome,
        measured: Vec<Measurement>,
        stays: bool,
    ) -> (Phase, News) {
        let (mut record, policy) = (self.node.lock(), &self.node.policy);
        record.keep_measurements(measured);
        let news = record.update(Moment::now(), |state, now| {
            state.finish_run(policy, outcome, now);
            state.enter(if stays && policy.background { Phase::Resting } else { Phase::Idle });
        });
        let phase = record.state().phase();
        // After `retire`, the source stays with this task, which drops it in `serve`.
        if phase != Phase::Removed && self.source.is_some() {
            record.source = self.source.take();
        }
        self.is_in_charge = stays && !phase.is_final();
        record.has_task = self.is_in_charge;
        (phase, news)
    }

    /// Resolves at `limit`, or sooner if there will be no more runs.
    async fn sleep_until(&self, limit: Moment) {
        let is_over = || self.node.lock().state().phase().is_final();
        limit.wait_for(self.node.changed.until(is_over)).await;
    }

    /// Waits for the next background run, and begins it.
    async fn rest(&self) {
        let late_at = self.node.lock().verdict().changes_at;
        self.sleep_until(Moment::now() + jittered(self.node.policy.pass.fresh)).await;
        self.node.update(|state, started| state.enter(Phase::Running { started }));
        // A run that begins late can time out before a `Backends` would look at this check again.
        if Moment::now() >= late_at {
            self.node.changed.raise();
        }
    }
}

/// The runtime is shutting down, and drops the task.
impl Drop for Task {
    fn drop(&mut self) {
        if self.is_in_charge {
            let (_, news) =
                self.end_run(Err(self.node.context.runtime.failure()), Vec::new(), false);
            // No hook is called. One that began another run would get back here, without end.
            self.node.announce(News { runs: Vec::new(), ..news });
        }
    }
}

/// `interval`, shortened at random so that instances started together spread out.
pub(crate) fn jittered(interval: Duration) -> Duration {
    let shortest = shortest_interval(interval);
    shortest + (interval - shortest) / 1000 * fastrand::u32(..1000)
}
