//! One live check: its record behind a lock, and those who hear of its changes.
//!
//! Whoever updates the record lets go of the lock, and then calls [`Node::notify`].

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

use super::context::Context;
use super::record::{Notifications, Record};
use crate::check::{Label, Policy};
use crate::clock::Moment;
use crate::log::log;
use crate::signal::{Listener, Signal};
use crate::source::AnySource;
use crate::state::{Asker, Phase, State, Verdict, Wait, wait};

pub(crate) struct Node {
    pub(crate) label: Arc<Label>,
    pub(crate) policy: Arc<Policy>,
    pub(super) context: Arc<Context>,
    /// Raised when its verdict may have changed, and when a run has ended.
    pub(crate) changed: Signal,
    /// Wakes its task, when a run has begun or the check has been removed.
    pub(super) wake_task: Notify,
    /// A thread is polling its source, which tells a check that blocks from a runtime that does.
    pub(super) is_in_source: AtomicBool,
    record: Mutex<Record>,
}

impl Node {
    pub(super) fn new(
        label: Label,
        policy: Policy,
        context: Arc<Context>,
        source: AnySource,
    ) -> Self {
        let (label, policy) = (Arc::new(label), Arc::new(policy));
        let record = Record::new(label.clone(), policy.clone(), context.clone(), source).into();
        Self {
            label,
            policy,
            context,
            changed: Signal::default(),
            wake_task: Notify::new(),
            is_in_source: AtomicBool::new(false),
            record,
        }
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, Record> {
        self.record.lock()
    }

    /// Brings it up to the present, and gives its verdict. It starts no run.
    pub(crate) fn refresh(&self) -> Verdict {
        self.update(&mut |_, _| {})
    }

    /// Locks, updates and notifies. Gives the new verdict.
    pub(super) fn update(&self, change: &mut dyn FnMut(&mut State, Moment)) -> Verdict {
        let mut record = self.lock();
        let notifications = record.update(Moment::now(), change);
        let verdict = record.verdict().clone();
        drop(record);
        self.notify(notifications);
        verdict
    }

    /// Wakes the probes and the watchers, and calls the hooks.
    pub(crate) fn notify(&self, notifications: Notifications) {
        let Notifications { outdates_answers, is_change, has_ended_a_run, runs } = notifications;
        if outdates_answers {
            self.context.outdated.raise();
        }
        if is_change {
            self.context.changed.raise();
        }
        if outdates_answers || has_ended_a_run {
            self.changed.raise();
        }
        runs.iter().for_each(|run| self.context.call_run_hooks(run));
    }

    /// Fails it for good, ends its runs, and drops its source. Probes may hold the node for a while
    /// longer, and must not be the ones to run the source's destructor.
    pub(crate) fn retire(&self) {
        self.update(&mut |state, _| state.enter(Phase::Removed));
        let source = self.lock().source.take();
        self.wake_task.notify_one();
        // Whoever waits for it must hear, even if its verdict was the same before.
        self.changed.raise();
        if catch_unwind(AssertUnwindSafe(|| drop(source))).is_err() {
            let check = self.label.name.clone();
            log(move || tracing::error!(target: "healthz", %check, "a source panicked in `drop`"));
        }
    }

    /// Lets its last result be used for this much longer than `max_age`.
    pub(crate) fn prolong(&self, extra: Duration) {
        self.update(&mut |state, now| state.prolong(&self.policy, extra, now));
    }

    /// What `asker` does about `verdict`, which is one of this check.
    pub(super) fn wait(&self, verdict: &Verdict, asker: Asker, now: Moment) -> Wait {
        wait(verdict, &self.label, &self.policy, self.context.deadline, asker, now)
    }

    /// Whether the run that began at `started` is still worth waiting for.
    pub(super) fn is_underway(&self, started: Moment) -> bool {
        self.lock().verdict().underway == Some(started)
    }

    /// Resolves when that run has ended, or at `limit`.
    pub(crate) async fn wait_for_run(&self, started: Moment, limit: Moment) {
        limit.wait_for(self.changed.until(|| !self.is_underway(started))).await;
    }
}

/// Its handle has changed.
impl Listener for Node {
    fn hear(&self) {
        self.refresh();
        // Even if that found nothing new: another thread may have found it, and not yet told.
        self.changed.raise();
    }
}
