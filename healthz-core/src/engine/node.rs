//! One live check: its `Record` behind a lock, and those who hear of its changes.
//!
//! Whoever updates the record gets `News`, lets go of the lock, and then calls [`Node::announce`].
//! Wakers and hooks are user code, and could otherwise deadlock on this check.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};

use super::context::Context;
use super::record::{News, Record};
use super::task::Task;
use crate::check::{Label, Policy, ValidCheck};
use crate::clock::Moment;
use crate::failure::{Failure, Kind, Outcome};
use crate::log::log;
use crate::notifier::{Listener, Notifier};
use crate::source::AnySource;
use crate::state::{Phase, State, Verdict};

pub(crate) struct Node {
    pub(crate) label: Arc<Label>,
    pub(crate) policy: Arc<Policy>,
    pub(super) context: Arc<Context>,
    /// Raised when its verdict may have changed, and when a run has ended.
    pub(crate) changed: Notifier,
    /// A thread is polling its source. That tells a check that blocks from a runtime that does.
    pub(super) is_in_source: AtomicBool,
    record: Mutex<Record>,
}

/// How a check stands after `run_if_due`.
#[derive(Clone, Copy)]
pub(crate) struct Schedule {
    /// That call has begun the run in `underway`.
    pub(super) has_begun: bool,
    /// These three are those of its `Verdict`.
    pub(crate) underway: Option<Moment>,
    pub(super) due_at: Moment,
    pub(super) changes_at: Moment,
}

impl Node {
    /// It does nothing until it is [started](Self::start).
    pub(crate) fn new(check: ValidCheck, context: Arc<Context>) -> Arc<Self> {
        let (label, policy) = (Arc::new(check.label), Arc::new(check.policy));
        let record = Record::new(label.clone(), policy.clone(), context.clone(), check.source);
        let node = Arc::new(Self {
            label,
            policy,
            context,
            changed: Notifier::default(),
            is_in_source: AtomicBool::new(false),
            record: Mutex::new(record),
        });
        // The source of `Check::verdict`. It is weak, so that a gate keeps no removed check alive.
        let (weak, name) = (Arc::downgrade(&node), node.label.name.clone());
        let verdict = move || async move {
            weak.upgrade().ok_or_else(|| Failure::removed(&name))?.outcome_for_gate().await
        };
        check.verdict.get_or_init(|| Box::new(verdict));
        node
    }

    /// Begins to listen to its handle, or begins its background runs.
    pub(crate) fn start(self: &Arc<Self>) {
        if let Some(AnySource::Handle(handle)) = &self.lock().source {
            handle.changed().inspect(|changed| changed.listen(Arc::downgrade(self) as _));
        }
        self.refresh();
        if self.policy.background && self.context.runtime.is_known() {
            self.run_if_due(Moment::now(), Duration::ZERO);
        }
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, Record> {
        self.record.lock()
    }

    /// Brings it up to the present, and gives its verdict. It starts no run.
    pub(crate) fn refresh(&self) -> Verdict {
        self.update(|_, _| {})
    }

    /// Applies `change` to its state, tells whoever has to hear, and gives the new verdict.
    pub(super) fn update(&self, change: impl FnOnce(&mut State, Moment)) -> Verdict {
        let mut record = self.lock();
        let news = record.update(Moment::now(), change);
        let verdict = record.verdict().clone();
        drop(record);
        self.announce(news);
        verdict
    }

    /// Wakes the probes and the watchers, and calls the hooks. Hold no lock.
    pub(super) fn announce(&self, news: News) {
        if news.is_change {
            self.context.changed.raise();
        }
        if news.is_change || news.has_ended_a_run {
            self.changed.raise();
        }
        news.runs.iter().for_each(|run| self.context.call_run_hooks(run));
    }

    /// Starts a run if one is due and the last began at least `min_gap` ago.
    pub(crate) fn run_if_due(self: &Arc<Self>, now: Moment, min_gap: Duration) -> Schedule {
        let schedule = |&Verdict { underway, due_at, changes_at, .. }: &Verdict, has_begun| {
            Schedule { has_begun, underway, due_at, changes_at }
        };
        let mut record = self.lock();
        if record.is_current(now) {
            return schedule(record.verdict(), false);
        }
        // Deciding and beginning under one lock is what keeps two probes from starting two runs.
        let mut has_begun = false;
        let news = record.update(now, |state, now| {
            let is_rested = state.last_run().is_none_or(|run| now >= run.started + min_gap);
            let is_due = is_rested && now >= state.due_at(&self.policy, now);
            has_begun =
                is_due && state.begin_run(&self.policy, self.is_in_source.load(Relaxed), now);
        });
        let needs_task = has_begun && !std::mem::replace(&mut record.has_task, true);
        let idle_task = record.idle_task.take_if(|_| has_begun);
        let schedule = schedule(record.verdict(), has_begun);
        drop(record);

        if needs_task {
            self.context.runtime.spawn(Box::pin(Task::new(self.clone()).serve()));
        }
        idle_task.into_iter().for_each(Waker::wake);
        self.announce(news);
        schedule
    }

    /// Fails it for good, ends its runs, and drops its source. A probe may hold the node for a while
    /// longer, and must not be the one to run the source's destructor.
    pub(crate) fn retire(&self) {
        self.update(|state, _| state.enter(Phase::Removed));
        let (source, idle_task) = {
            let mut record = self.lock();
            (record.source.take(), record.idle_task.take())
        };
        idle_task.into_iter().for_each(Waker::wake);
        // `update` raises nothing if the check was failing with the same reason before.
        self.changed.raise();
        if catch_unwind(AssertUnwindSafe(|| drop(source))).is_err() {
            let check = self.label.name.clone();
            log(move || tracing::error!(target: "healthz", %check, "a source panicked in `drop`"));
        }
    }

    /// Lets its last result be used for this much longer than `max_age`.
    pub(crate) fn prolong(&self, extra: Duration) {
        self.update(|state, now| state.prolong(&self.policy, extra, now));
    }

    /// Whether the run that began at `started` is still worth waiting for.
    pub(super) fn is_underway(&self, started: Moment) -> bool {
        self.lock().verdict().underway == Some(started)
    }

    /// Resolves when that run has ended, or at `limit`.
    pub(crate) async fn wait_for_run(&self, started: Moment, limit: Moment) {
        limit.wait_for(self.changed.until(|| !self.is_underway(started))).await;
    }

    /// Waits as a gate does for the run under way, if any.
    pub(crate) async fn wait_as_gate(&self) {
        let run = {
            let record = self.lock();
            record.verdict().underway.zip(record.wait(record.as_gate(), Moment::now()).until())
        };
        if let Some((started, limit)) = run {
            self.wait_for_run(started, limit).await;
        }
    }

    async fn outcome_for_gate(self: Arc<Self>) -> Outcome {
        self.run_if_due(Moment::now(), Duration::ZERO);
        self.wait_as_gate().await;
        let verdict = self.refresh();
        match verdict.failure {
            Some(failure) if verdict.status.is_healthy() => Err(failure.of_kind(Kind::Warning)),
            failure => failure.map_or(Ok(()), Err),
        }
    }
}

/// Its handle has changed.
impl Listener for Node {
    fn hear(&self) {
        self.refresh();
        // `refresh` finds nothing new if another thread has just made the same update. That thread may
        // not have reached `announce` yet, and a `Backends` must hear before the handle's method returns.
        self.changed.raise();
    }
}
