//! Runs: detached from their callers, one at a time, timed out and contained.

use std::future::poll_fn;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{Either, poll_immediate, select};

use super::Node;
use crate::check::shortest_wait;
use crate::clock::Moment;
use crate::failure::{Failure, Outcome};
use crate::measure::{Measurement, collect};
use crate::source::{AnySource, Runnable};
use crate::state::{Phase, Verdict};

impl Node {
    /// Starts a run if one is due and the last began at least `pause` ago. Gives the verdict as the
    /// run begins.
    pub(crate) fn run_if_due(self: &Arc<Self>, now: Moment, pause: Duration) -> Verdict {
        let (mut locked, mut begun) = (self.lock(), None);
        let news = locked.update(now, |state, now| {
            let is_rested = state.last_run().is_none_or(|run| now >= run.started + pause);
            begun = (is_rested && state.begin_if_due(&self.policy, now)).then_some(now);
        });
        // Made before anything is published, so that the run ends whatever happens.
        let task = begun.map(|started| RunTask { node: self.clone(), started: Some(started) });
        let verdict = locked.unlock(news);
        if let Some(task) = task {
            self.context.runtime.spawn(task.drive());
        }
        verdict
    }

    /// Resolves when there will be no more runs.
    async fn finished(&self) {
        self.changed.until(|| self.lock().state().phase().is_final()).await;
    }

    async fn attempt(
        &self,
        source: &dyn Runnable,
        started: Moment,
        measured: &mut Vec<Measurement>,
    ) -> Outcome {
        let limit = started + self.policy.timeout;
        let attempt = async {
            // A run that has waited in the queue for all of its timeout is not worth making.
            if !limit.is_ahead() {
                return None;
            }
            let mut run = collect(measured, || source.run());
            let mut run = poll_fn(|cx| collect(measured, || run.as_mut().poll(cx)));
            // A run that is done at once needs no timer, and no room for one.
            if let Some(outcome) = poll_immediate(&mut run).await {
                return Some(outcome);
            }
            let rest = limit.limit(async {
                match select(pin!(self.finished()), run).await {
                    Either::Left(_) => None,
                    Either::Right((outcome, _)) => Some(outcome),
                }
            });
            Box::pin(rest).await.flatten()
        };
        match AssertUnwindSafe(attempt).catch_unwind().await {
            Ok(outcome) => outcome.unwrap_or_else(|| Err(Failure::timeout())),
            Err(panic) => Err(Failure::panic(&*panic)),
        }
    }
}

/// The task that owns a check's runs: one run, or the loop of a background check.
struct RunTask {
    node: Arc<Node>,
    /// The start of its newest run. `None` once it has handed the check back.
    started: Option<Moment>,
}

impl RunTask {
    async fn drive(mut self) {
        while let Some(started) = self.started {
            let source = match self.node.lock().source() {
                Some(AnySource::Run(source)) => source.clone(),
                _ => return,
            };
            let mut measured = Vec::new();
            let outcome = self.node.attempt(&*source, started, &mut measured).await;
            let next = if self.node.policy.background { Phase::Resting } else { Phase::Idle };
            match self.end(outcome, measured, next) {
                Phase::Resting => {
                    drop(source);
                    Box::pin(self.rest()).await;
                }
                // The destructor is ours now, and probes may share this thread.
                Phase::Removed => drop(tokio::task::spawn_blocking(|| drop(source))),
                _ => {}
            }
        }
    }

    /// Counts the run and enters `next` in one step, so that the next probe can start a run.
    fn end(&mut self, outcome: Outcome, measured: Vec<Measurement>, next: Phase) -> Phase {
        let mut locked = self.node.lock();
        if let Some(started) = locked.state().phase().run_started() {
            locked.keep_measurements(started, measured);
        }
        let news = locked.update(Moment::now(), |state, now| {
            state.finish(&self.node.policy, outcome, now);
            state.enter(next);
        });
        let phase = locked.state().phase();
        if phase != Phase::Resting {
            self.started = None;
        }
        drop(locked);
        self.node.publish(news);
        phase
    }

    /// Waits for the next background run, and begins it.
    async fn rest(&mut self) {
        let wakes_at = Moment::now() + jittered(self.node.policy.pass.fresh);
        wakes_at.limit(self.node.finished()).await;
        self.node.change(|state, now| {
            state.enter(Phase::Running { started: now });
            self.started = state.phase().run_started();
        });
    }
}

impl Drop for RunTask {
    /// The runtime has dropped the task.
    fn drop(&mut self) {
        if self.started.is_some() {
            self.end(Err(self.node.context.runtime.failure()), Vec::new(), Phase::Idle);
        }
    }
}

/// `interval`, shortened at random so that instances started together spread out.
pub(crate) fn jittered(interval: Duration) -> Duration {
    let shortest = shortest_wait(interval);
    shortest + (interval - shortest) / 1000 * fastrand::u32(..1000)
}
