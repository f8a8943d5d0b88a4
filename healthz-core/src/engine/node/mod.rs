//! One live check: its state behind a lock, and what probes make of its verdict.

mod run;
mod task;
mod update;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use parking_lot::Mutex;

pub(crate) use self::task::jittered;
use self::update::Inner;
pub(crate) use self::update::News;
use super::context::Context;
use crate::check::{Label, Policy, ValidCheck};
use crate::clock::{Moment, SharedMoment};
use crate::failure::{Failure, Kind, Outcome};
use crate::log::log;
use crate::probe::{Probe, Status};
use crate::signal::{Listener, Signal};
use crate::source::{AnySource, Source};
use crate::state::{Basis, Phase, Verdict};

/// How long past its timeout a probe waits for a run's task to let go of it.
const TIMEOUT_GRACE: Duration = Duration::from_millis(50);

pub(crate) struct Node {
    pub(crate) label: Arc<Label>,
    pub(crate) has_runs: bool,
    /// Raised when its verdict may have changed, and when a run has ended.
    pub(crate) changed: Signal,
    pub(super) policy: Policy,
    pub(super) context: Arc<Context>,
    inner: Mutex<Inner>,
    /// The verdict's `underway`, else never, for a probe that awaits many runs to read without a lock.
    pub(super) underway: SharedMoment,
}

impl Node {
    pub(crate) fn new(check: ValidCheck, context: Arc<Context>) -> Arc<Self> {
        let ValidCheck { label, source, policy, verdict } = check;
        let node = Arc::new(Self {
            label: Arc::new(label),
            has_runs: matches!(source, AnySource::Run(_)),
            changed: Signal::default(),
            underway: SharedMoment::new(Moment::NEVER),
            policy,
            context,
            inner: Mutex::new(Inner::new(source)),
        });
        verdict.get_or_init(|| Box::new(node.verdict_source()));
        node
    }

    /// Begins to listen to its handle, or begins its background runs.
    pub(crate) fn start(self: &Arc<Self>) {
        if let Some(AnySource::Handle(handle)) = self.lock().source() {
            handle.changed().listen(Arc::downgrade(self) as _);
        }
        if self.policy.background && self.context.runtime.is_known() {
            self.run_if_due(Moment::now(), Duration::ZERO);
        } else {
            self.verdict();
        }
    }

    /// Fails it for good, ends its runs, and drops its source. Probes may hold the node for a while
    /// longer, and must not be the ones to run the source's destructor.
    pub(crate) fn retire(&self) {
        self.change(|state, _| state.enter(Phase::Removed));
        let mut locked = self.lock();
        let (source, task) = (locked.source().take(), locked.task().clone());
        drop(locked);
        task.into_iter().for_each(Waker::wake);
        // Whoever waits for it must hear, even if its verdict was the same before.
        self.changed.raise();
        if catch_unwind(AssertUnwindSafe(|| drop(source))).is_err() {
            let check = self.label.name.clone();
            log(move || tracing::error!(target: "healthz", %check, "a source panicked in `drop`"));
        }
    }

    /// Its verdict now.
    pub(crate) fn verdict(&self) -> Verdict {
        self.change(|_, _| {})
    }

    /// Lets its last result be used for this much longer than `max_age`.
    pub(crate) fn prolong(&self, extra: Duration) {
        self.change(|state, now| state.prolong(&self.policy, extra, now));
    }

    /// A probe has been answered without waiting for its next run, so the log must tell the same.
    pub(super) fn see_outage(&self) {
        self.change(|state, now| state.see_outage(&self.policy, now));
    }

    /// The worst that `verdict` can do to `probe`. `is_single` is for a probe of this check alone.
    pub(super) fn worst_status(&self, verdict: &Verdict, probe: Probe, is_single: bool) -> Status {
        let is_spared = match probe {
            _ if self.label.is_optional && !is_single => true,
            Probe::Live if self.policy.counts_only_for_restart(probe) => !verdict.wants_restart,
            Probe::Live => verdict.is_pending() || verdict.is_lapsed(),
            Probe::Ready | Probe::Startup => false,
        };
        if is_spared { Status::Degraded } else { Status::Failing }
    }

    /// Until when a probe waits for the run under way, if there is one that it waits for.
    #[inline]
    pub(super) fn wait_limit(&self, verdict: &Verdict) -> Option<Moment> {
        let started =
            verdict.underway.filter(|_| self.has_runs || verdict.basis != Basis::Outcome)?;
        Some((started + self.context.deadline()).min(started + self.policy.timeout + TIMEOUT_GRACE))
    }

    /// False while it is `PENDING`, `STALE` or newly past its tolerance only until a run that probes
    /// would wait for. Such a verdict is no change of state.
    #[inline]
    pub(super) fn is_settled(&self, verdict: &Verdict, now: Moment) -> bool {
        verdict.basis == Basis::Outcome
            || (now < verdict.due_at
                && (verdict.underway.is_none() || now >= self.settles_at(verdict)))
    }

    /// Whether its `max_age` leaves no room for a run as long as its last.
    pub(super) fn runs_outlast_results(&self) -> bool {
        let last_run = self.lock().state().last_run();
        last_run.is_some_and(|run| run.ended.since(run.started) >= self.policy.pass.usable)
    }

    /// When probes stop waiting for the run under way, however much depends on it.
    pub(super) fn settles_at(&self, verdict: &Verdict) -> Moment {
        match verdict.basis {
            Basis::Lapsed { excused_until } if !self.context.is_deadline_absolute() => {
                excused_until
            }
            _ => self.wait_limit(verdict).unwrap_or(Moment::NEVER),
        }
    }

    /// Resolves when the run that began at `started` is no longer under way.
    pub(crate) async fn run_ended(&self, started: Moment) {
        self.changed.until(|| self.lock().verdict().underway != Some(started)).await;
    }

    /// Waits until the run that `verdict` has under way ends or times out.
    pub(crate) async fn wait_out(&self, verdict: &Verdict) {
        if let (Some(started), Some(_)) = (verdict.underway, self.wait_limit(verdict)) {
            (started + self.policy.timeout).wait_for(self.run_ended(started)).await;
        }
    }

    /// The source behind `Check::verdict`. It does not keep the check alive.
    fn verdict_source(self: &Arc<Self>) -> impl Source + use<> {
        let (node, name) = (Arc::downgrade(self), self.label.name.clone());
        move || async move {
            let node = node.upgrade().ok_or_else(|| Failure::removed(&name))?;
            // The asking run has a timeout of its own, so it need not stop at the deadline.
            node.wait_out(&node.run_if_due(Moment::now(), Duration::ZERO)).await;
            as_outcome(node.verdict())
        }
    }
}

fn as_outcome(verdict: Verdict) -> Outcome {
    match verdict.failure {
        Some(failure) if !verdict.status.is_healthy() => Err(failure),
        Some(failure) => Err(failure.of_kind(Kind::Warning)),
        None => Ok(()),
    }
}

/// Its handle has changed.
impl Listener for Node {
    fn hear(self: Arc<Self>) {
        self.verdict();
        // Even if that found nothing new: another thread may have found it, and not yet told.
        self.changed.raise();
    }
}
