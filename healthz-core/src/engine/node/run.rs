//! Runs: detached from their callers, one at a time, timed out and contained.

use std::future::{Ready, poll_fn, ready};
use std::ops::ControlFlow;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::{BoxFuture, Either, select};

use super::Node;
use super::task::RunTask;
use crate::clock::Moment;
use crate::failure::{Failure, Outcome};
use crate::measure::{Measurement, collect};
use crate::source::Runnable;
use crate::state::Verdict;

pub(super) type Attempted = (Outcome, Vec<Measurement>);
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
        let (verdict, task) = (locked.verdict().clone(), has_begun.then(|| locked.task().clone()));
        drop(locked);
        match task {
            Some(Some(task)) => task.wake(),
            Some(None) => RunTask::spawn(self),
            None => {}
        }
        self.publish(news);
        verdict
    }

    /// Resolves when there will be no more runs.
    pub(super) async fn finished(&self) {
        self.changed.until(|| self.lock().state().phase().is_final()).await;
    }

    /// Makes one run, with its panics contained. A run that is done at once needs no timer, and no
    /// room for one in the task.
    #[inline]
    pub(super) fn attempt<'a>(
        &'a self,
        source: &'a dyn Runnable,
        started: Moment,
        cx: &mut Context<'_>,
    ) -> Attempt<'a> {
        let mut measured = Vec::new();
        let first_step = collect(&mut measured, || {
            let mut run = source.run();
            match run.as_mut().poll(cx) {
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
        let mut kept = Vec::new();
        let step = |cx: &mut Context<'_>| {
            let polled = collect(&mut measured, || limited.as_mut().poll(cx));
            if measured != kept {
                // Another thread may be the one to count its timeout.
                kept.clone_from(&measured);
                self.lock().keep_measurements(measured.clone());
            }
            polled.unwrap_or_else(|panic| Poll::Ready(Err(panic)))
        };
        (poll_fn(step).await, measured)
    }
}
