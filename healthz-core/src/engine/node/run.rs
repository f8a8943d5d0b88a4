//! Runs: detached from their callers, one at a time, timed out and contained.

use std::future::{Ready, poll_fn, ready};
use std::ops::ControlFlow;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use futures_util::future::{BoxFuture, Either, select};

use super::Node;
use crate::check::shortest_wait;
use crate::clock::Moment;
use crate::failure::{Failure, Outcome};
use crate::measure::{Measurement, collect};
use crate::source::{AnySource, Runnable};
use crate::state::{Phase, Verdict};

type Attempted = (Outcome, Vec<Measurement>);
type Attempt<'a> = Either<Ready<Attempted>, BoxFuture<'a, Attempted>>;

impl Node {
    /// Starts a run if one is due and the last began at least `pause` ago. Gives the verdict as the
    /// run begins.
    #[inline]
    pub(crate) fn run_if_due(self: &Arc<Self>, now: Moment, pause: Duration) -> Verdict {
        let (mut locked, mut has_begun) = (self.lock(), false);
        if now < locked.verdict().due_at && locked.still_passes(now) {
            return locked.verdict().clone();
        }
        let news = locked.update(now, |state, now| {
            let is_rested = state.last_run().is_none_or(|run| now >= run.started + pause);
            has_begun = is_rested && state.begin_if_due(&self.policy, now);
        });
        // Made before anything is published, so that the run ends whatever happens.
        let task = has_begun.then(|| RunTask {
            node: self.clone(),
            source: locked.source().take(),
            owns_phase: true,
        });
        let verdict = locked.unlock(news);
        if let Some(mut task) = task {
            self.context.runtime.spawn(async move { task.drive().await });
        }
        verdict
    }

    /// Resolves when there will be no more runs.
    async fn finished(&self) {
        self.changed.until(|| self.lock().state().phase().is_final()).await;
    }

    /// Makes one run, with its panics contained. A run that is done at once needs no timer, and no
    /// room for one in its task.
    #[inline]
    fn attempt<'a>(&'a self, source: &'a dyn Runnable, started: Moment) -> Attempt<'a> {
        let mut measured = Vec::new();
        let first_step = collect(&mut measured, || {
            let mut run = source.run();
            // If it has to wait, `see_through` polls it again with the task's waker.
            match run.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
                Poll::Ready(outcome) => ControlFlow::Break(outcome),
                Poll::Pending => ControlFlow::Continue(run),
            }
        });
        match first_step.unwrap_or_else(|panic| ControlFlow::Break(Err(panic))) {
            ControlFlow::Break(outcome) => Either::Left(ready((outcome, measured))),
            ControlFlow::Continue(run) => {
                Either::Right(Box::pin(self.see_through(run, started, measured)))
            }
        }
    }

    /// Goes on with a run until it ends, times out, or is no longer wanted.
    async fn see_through(
        &self,
        run: BoxFuture<'_, Outcome>,
        started: Moment,
        mut measured: Vec<Measurement>,
    ) -> Attempted {
        // The run is dropped in here too, and that is user code.
        let mut limited = pin!(async {
            match (started + self.policy.timeout).limit(select(pin!(self.finished()), run)).await {
                Some(Either::Right((outcome, _))) => outcome,
                _ => Err(Failure::timeout()),
            }
        });
        let step = |cx: &mut Context<'_>| {
            collect(&mut measured, || limited.as_mut().poll(cx))
                .unwrap_or_else(|panic| Poll::Ready(Err(panic)))
        };
        (poll_fn(step).await, measured)
    }
}

/// The task that owns a check's runs: one run, or the loop of a background check.
struct RunTask {
    node: Arc<Node>,
    /// Borrowed from the node for each run.
    source: Option<AnySource>,
    /// Whether it is still this task's turn to move the check to its next phase.
    owns_phase: bool,
}

impl RunTask {
    async fn drive(&mut self) {
        while self.owns_phase {
            let (outcome, measured) = match (&self.source, self.node.running_since.get()) {
                (Some(AnySource::Run(source)), started) if started != Moment::NEVER => {
                    self.node.attempt(&**source, started)
                }
                // It timed out, or was removed, while it waited in the queue.
                _ => Either::Left(ready((Err(Failure::timeout()), Vec::new()))),
            }
            .await;
            let next = if self.node.policy.background { Phase::Resting } else { Phase::Idle };
            self.end(outcome, measured, next);
            if let Some(source) = self.source.take() {
                // The check was removed, so the destructor is ours. Probes may share this thread.
                tokio::task::spawn_blocking(|| drop(source));
            } else if self.owns_phase {
                Box::pin(self.rest()).await;
            }
        }
    }

    /// Counts the run and enters `next` in one step, so that the next probe can start a run.
    fn end(&mut self, outcome: Outcome, measured: Vec<Measurement>, next: Phase) {
        let mut locked = self.node.lock();
        if let Some(started) = locked.state().phase().run_started() {
            locked.keep_measurements(started, measured);
        }
        let news = locked.update(Moment::now(), |state, now| {
            state.finish(&self.node.policy, outcome, now);
            state.enter(next);
        });
        let phase = locked.state().phase();
        self.owns_phase = phase == Phase::Resting;
        if phase != Phase::Removed && self.source.is_some() {
            *locked.source() = self.source.take();
        }
        drop(locked);
        self.node.publish(news);
    }

    /// Waits for the next background run, and begins it.
    async fn rest(&mut self) {
        let wakes_at = Moment::now() + jittered(self.node.policy.pass.fresh);
        wakes_at.limit(self.node.finished()).await;
        let mut locked = self.node.lock();
        let news =
            locked.update(Moment::now(), |state, started| state.enter(Phase::Running { started }));
        self.source = locked.source().take();
        locked.unlock(news);
    }
}

impl Drop for RunTask {
    /// The runtime has dropped the task.
    fn drop(&mut self) {
        if self.owns_phase {
            self.end(Err(self.node.context.runtime.failure()), Vec::new(), Phase::Idle);
        }
    }
}

/// `interval`, shortened at random so that instances started together spread out.
pub(crate) fn jittered(interval: Duration) -> Duration {
    let shortest = shortest_wait(interval);
    shortest + (interval - shortest) / 1000 * fastrand::u32(..1000)
}
