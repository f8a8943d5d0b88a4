//! Runs: detached from their callers, one at a time, timed out and contained.

use std::hash::{BuildHasher, RandomState};
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, select};

use super::node::Node;
use crate::check::shortest_wait;
use crate::clock::Moment;
use crate::failure::{Failure, Kind, Outcome};
use crate::source::{AnySource, Source};
use crate::state::{Run, State};

/// Evidence on its way, which a probe may wait for.
pub(crate) struct Expected {
    /// When a probe stops waiting.
    patience: Moment,
    node: Arc<Node>,
    awaited: Awaited,
}

enum Awaited {
    Run(Run),
    Handle(BoxFuture<'static, ()>),
}

impl Expected {
    /// Waits for it, at most until `limit`. That never cancels a run.
    pub(crate) async fn wait_until(self, limit: Moment) {
        let Self { node, awaited, .. } = self;
        let arrival = async {
            match awaited {
                Awaited::Handle(arrival) => arrival.await,
                Awaited::Run(run) => {
                    let in_flight =
                        |state: &State| state.run().is_some_and(|other| other.id == run.id);
                    node.until(|state| state.is_finished() || !in_flight(state)).await;
                }
            }
        };
        if limit.is_ahead() {
            limit.wait_for(arrival).await;
        }
    }

    /// Waits for the run to end or to time out.
    pub(crate) async fn wait_out(self) {
        let limit = match self.awaited {
            Awaited::Run(run) => run.started + self.node.policy.timeout,
            Awaited::Handle(_) => self.patience,
        };
        self.wait_until(limit).await;
    }

    /// Waits as a probe does.
    pub(crate) async fn wait(self) {
        let patience = self.patience;
        self.wait_until(patience).await;
    }
}

impl Node {
    /// Starts a run if one is due, and gives what a probe would wait for.
    pub(crate) fn refresh(self: &Arc<Self>) -> Option<Expected> {
        let (patience, awaited) = match &self.source {
            AnySource::Handle(handle) => {
                let arrival = handle.first_evidence()?;
                (Moment::now() + self.context.deadline, Awaited::Handle(arrival))
            }
            AnySource::Run(_) => {
                let (begun, awaited) = self.update(|state, now| {
                    let (begun, counted) = state.refresh(&self.policy, now);
                    ((begun, state.awaited_run(&self.policy)), counted)
                });
                if let Some(run) = begun {
                    let task = RunTask { node: self.clone(), is_released: false };
                    // Boxed at its first poll, so that thousands waiting in the queue are small.
                    self.context.runtime.spawn(async move { Box::pin(task.drive(run)).await });
                }
                (self.patience(awaited?), Awaited::Run(awaited?))
            }
        };
        Some(Expected { patience, node: self.clone(), awaited })
    }

    /// The check's very first run, if it is in flight.
    pub(crate) fn first_run(self: &Arc<Self>) -> Option<Expected> {
        let run = self.with_state(|state| state.run().filter(|_| state.last_run().is_none()))?;
        let (patience, node) = (self.patience(run), self.clone());
        Some(Expected { patience, node, awaited: Awaited::Run(run) })
    }

    /// Whether the latest run has ended and passed, whatever the thresholds make of that.
    pub(crate) fn last_run_passed(&self) -> bool {
        self.with_state(State::last_run_passed)
    }

    pub(crate) fn has_runs(&self) -> bool {
        matches!(self.source, AnySource::Run(_))
    }

    /// The source behind `Check::verdict`. It does not keep the check alive.
    pub(super) fn verdict_source(self: &Arc<Self>) -> impl Source + use<> {
        let (node, name) = (Arc::downgrade(self), self.label.name.clone());
        move || async move {
            let Some(node) = node.upgrade() else {
                return Err(Failure::error().detail(format!("the check {name:?} was removed")));
            };
            if let Some(expected) = node.refresh() {
                // The asking run has a timeout of its own, so it need not settle for less.
                expected.wait_out().await;
            }
            let verdict = node.look().verdict;
            match verdict.failure {
                Some(failure) if !verdict.status.is_healthy() => Err(failure),
                Some(failure) => Err(failure.of_kind(Kind::Warning)),
                None => Ok(()),
            }
        }
    }

    async fn execute(&self, run: Run) -> Outcome {
        let limit = run.started + self.policy.timeout;
        let attempt = async {
            match &self.source {
                AnySource::Run(source) if limit.is_ahead() => limit.limit(source.run()).await,
                _ => None,
            }
        };
        let (mut attempt, mut measured) =
            (pin!(AssertUnwindSafe(attempt).catch_unwind()), Vec::new());
        let result = std::future::poll_fn(|cx| {
            crate::measure::collect(&mut measured, || attempt.as_mut().poll(cx))
        })
        .await;
        self.set_measurements(measured);
        match result {
            Ok(outcome) => outcome.unwrap_or_else(|| Err(Failure::timeout())),
            Err(panic) => Err(Failure::panic(&*panic)),
        }
    }
}

/// The task that owns a check's runs: one run, or the loop of a background check.
struct RunTask {
    node: Arc<Node>,
    is_released: bool,
}

impl RunTask {
    async fn drive(mut self, mut run: Run) {
        let node = self.node.clone();
        let runs = async {
            loop {
                let outcome = node.execute(run).await;
                self.end(outcome, !node.policy.background);
                if self.is_released {
                    return;
                }
                (Moment::now() + jittered(node.policy.pass.fresh)).sleep().await;
                run = node.update(|state, now| (state.begin(now), None));
            }
        };
        select(pin!(node.until(State::is_finished)), pin!(runs)).await;
    }

    /// Ending the run and releasing the check are one step, so the next probe can start a run.
    fn end(&mut self, outcome: Outcome, release: bool) {
        self.is_released = release;
        self.node.update(|state, now| {
            if release {
                state.release_task();
            }
            ((), state.end(&self.node.policy, outcome, now))
        });
        self.node.run_ended.notify_waiters();
    }
}

impl Drop for RunTask {
    /// The check has finished, or the runtime has dropped the task.
    fn drop(&mut self) {
        if !self.is_released {
            self.end(Err(self.node.context.runtime.failure()), true);
        }
    }
}

/// `interval`, shortened at random so that instances started together spread out.
pub(crate) fn jittered(interval: Duration) -> Duration {
    let shortest = shortest_wait(interval);
    let thousandths = (RandomState::new().hash_one(()) % 1000) as u32;
    shortest + (interval - shortest) / 1000 * thousandths
}
