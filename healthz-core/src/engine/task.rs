//! Starts the runs of a check, and has the task in which they happen.
//!
//! A run belongs to its check and not to whoever asked, so there is one at a time, and a caller that
//! hangs up does not cancel it. A check has at most one task. That stays from one run to the next,
//! since waking a task costs far less than making one. If the runtime drops it, its run fails.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::node::Node;
use super::run::run;
use crate::check::shortest_wait;
use crate::clock::Moment;
use crate::failure::{Failure, Outcome};
use crate::measure::Measurement;
use crate::source::AnySource;
use crate::state::{Phase, Verdict};

impl Node {
    /// Begins to listen to its handle, or begins its background runs.
    pub(crate) fn start(self: &Arc<Self>) {
        if let Some(AnySource::Handle(handle)) = &self.lock().source {
            handle.changed().listen(Arc::downgrade(self) as _);
        }
        self.refresh();
        if self.policy.background && self.context.runtime.is_known() {
            self.run_if_due(Moment::now(), Duration::ZERO);
        }
    }

    /// Starts a run if one is due and the last began at least `pause` ago. Gives the verdict as the
    /// run begins.
    pub(crate) fn run_if_due(self: &Arc<Self>, now: Moment, pause: Duration) -> Verdict {
        let mut record = self.lock();
        if now < record.verdict().due_at && record.still_passes(now) {
            return record.verdict().clone();
        }
        let mut has_begun = false;
        let notifications = record.update(now, &mut |state, now| {
            let is_rested = state.last_run().is_none_or(|run| now >= run.started + pause);
            let is_due = is_rested && now >= state.due_at(&self.policy, now);
            has_begun =
                is_due && state.begin_run(&self.policy, self.is_in_source.load(Relaxed), now);
        });
        let needs_task = has_begun && !mem::replace(&mut record.has_task, true);
        let verdict = record.verdict().clone();
        drop(record);

        if needs_task {
            let task = Task { node: self.clone(), source: None, is_in_charge: true };
            self.context.runtime.spawn(Box::pin(task.serve()));
        } else if has_begun {
            self.wake_task.notify_one();
        }
        self.notify(notifications);
        verdict
    }

    /// Resolves at `limit`, or sooner if there will be no more runs.
    async fn sleep_until(&self, limit: Moment) {
        limit.wait_for(self.changed.until(|| self.lock().state().phase().is_final())).await;
    }
}

struct Task {
    node: Arc<Node>,
    /// Taken from the node for each run, so that removing the check cannot drop it meanwhile.
    source: Option<AnySource>,
    /// False once the node no longer counts on this task, and may have another.
    is_in_charge: bool,
}

impl Task {
    async fn serve(mut self) {
        // Without a runtime of its own, each run belongs on that of its caller.
        let stays = self.node.policy.background || self.node.context.runtime.is_known();
        while self.is_in_charge {
            let (outcome, measured) = self.run().await;
            match self.end_run(outcome, measured, stays) {
                Phase::Resting => Box::pin(self.rest()).await,
                _ if self.is_in_charge => self.node.wake_task.notified().await,
                _ => {}
            }
        }
        if let Some(source) = self.source.take() {
            // The check was removed, so the destructor is ours. Probes may share this thread.
            tokio::task::spawn_blocking(|| drop(source));
        }
    }

    async fn run(&mut self) -> (Outcome, Vec<Measurement>) {
        let started = self.take_source();
        let (Some(started), Some(AnySource::Run(source))) = (started, &self.source) else {
            // It timed out or was removed before this task got to it.
            return (Err(Failure::timeout()), Vec::new());
        };
        let node = &self.node;
        // Another thread may be the one to count its timeout, and needs its values then.
        let keep = |so_far: &[_]| node.lock().keep_measurements(so_far.to_vec());
        // Timers are boxed when they are needed, so that the task of an idle check is small.
        let timeout =
            async move { Box::pin(node.sleep_until(started + node.policy.timeout)).await };
        run(&**source, &node.is_in_source, timeout, keep).await
    }

    /// Gives the start of the run to make, unless it is too late for that.
    fn take_source(&mut self) -> Option<Moment> {
        let mut record = self.node.lock();
        let Phase::Running { started } = record.state().phase() else { return None };
        self.source = record.source.take();
        Some(started)
    }

    /// Counts the run and leaves its phase in one step, so that the next probe can start a run.
    fn end_run(&mut self, outcome: Outcome, measured: Vec<Measurement>, stays: bool) -> Phase {
        let (mut record, policy) = (self.node.lock(), &self.node.policy);
        record.keep_measurements(measured);
        let notifications = record.update(Moment::now(), &mut |state, now| {
            state.finish_run(policy, outcome.clone(), now);
            state.enter(if stays && policy.background { Phase::Resting } else { Phase::Idle });
        });
        let phase = record.state().phase();
        if phase != Phase::Removed && self.source.is_some() {
            record.source = self.source.take();
        }
        self.is_in_charge = stays && !phase.is_final();
        record.has_task = self.is_in_charge;
        drop(record);
        self.node.notify(notifications);
        phase
    }

    /// Waits for the next background run, and begins it.
    async fn rest(&self) {
        self.node.sleep_until(Moment::now() + jittered(self.node.policy.pass.fresh)).await;
        self.node.update(&mut |state, started| state.enter(Phase::Running { started }));
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        if self.is_in_charge {
            self.end_run(Err(self.node.context.runtime.failure()), Vec::new(), false);
        }
    }
}

/// `interval`, shortened at random so that instances started together spread out.
pub(crate) fn jittered(interval: Duration) -> Duration {
    let shortest = shortest_wait(interval);
    shortest + (interval - shortest) / 1000 * fastrand::u32(..1000)
}
