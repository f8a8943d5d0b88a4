//! One live check: its state behind a lock, and the one way to change it.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::context::{Context, Event, wait_until};
use super::journal::Journal;
use crate::check::{Label, Policy, ValidCheck};
use crate::clock::{Moment, is_never};
use crate::failure::{Failure, Kind};
use crate::probe::{Class, Probe, Status};
use crate::report::{CheckReport, LastRun};
use crate::signal::Listener;
use crate::source::AnySource;
use crate::source::handle::Reading;
use crate::state::{Counted, Run, State, Verdict};

/// How long past its timeout a probe waits for a run's task to let go of it.
const TIMEOUT_GRACE: Duration = Duration::from_millis(50);

pub(crate) struct Node {
    pub(crate) label: Arc<Label>,
    pub(super) policy: Policy,
    pub(super) source: AnySource,
    pub(super) context: Arc<Context>,
    inner: Mutex<Inner>,
    /// Notified when a run ends and when the check is retired.
    pub(super) run_ended: Notify,
}

#[derive(Default)]
struct Inner {
    state: State,
    journal: Journal,
    measurements: Option<Arc<Vec<crate::Measurement>>>,
}

/// What one look at a check found.
pub(crate) struct Look {
    pub(crate) report: CheckReport,
    pub(crate) verdict: Verdict,
    /// Whether a probe that came now would wait for a run.
    pub(super) is_awaited: bool,
}

impl Node {
    pub(crate) fn new(check: ValidCheck, context: Arc<Context>) -> Arc<Self> {
        let ValidCheck { label, source, policy, verdict } = check;
        let (inner, run_ended) = (Mutex::default(), Notify::new());
        let node =
            Arc::new(Self { label: Arc::new(label), policy, source, context, inner, run_ended });
        if let AnySource::Handle(handle) = &node.source {
            handle.changed().listen(Arc::downgrade(&node) as _);
        }
        verdict.get_or_init(|| Box::new(node.verdict_source()));
        node
    }

    /// Takes a handle's first reading, or begins the background runs.
    pub(crate) fn start(self: &Arc<Self>) {
        match self.source {
            AnySource::Handle(_) => self.clone().hear(),
            AnySource::Run(_) if self.policy.background && self.context.runtime.is_known() => {
                self.refresh();
            }
            AnySource::Run(_) => {}
        }
    }

    /// Ends its runs. The last verdict stands for the probes that are under way.
    pub(crate) fn retire(&self) {
        self.inner.lock().state.finish();
        self.run_ended.notify_waiters();
    }

    pub(super) fn set_measurements(&self, measured: Vec<crate::Measurement>) {
        self.inner.lock().measurements = (!measured.is_empty()).then(|| Arc::new(measured));
    }

    pub(crate) fn set_slack(&self, slack: Duration) {
        self.update(|state, _| {
            state.set_slack(slack);
            ((), None)
        });
    }

    /// Whether `probe` counts this check, now or once it wants a restart.
    pub(super) fn concerns(&self, probe: Probe) -> bool {
        match probe {
            Probe::Live => {
                self.label.class == Class::Liveness || !is_never(self.policy.restart_after)
            }
            Probe::Ready => true,
            Probe::Startup => self.label.class == Class::Startup,
        }
    }

    /// Whether a refresh could give it something to say where it now has nothing.
    pub(super) fn lacks_evidence(&self) -> bool {
        !self.has_runs()
            || self.with_state(|state| state.lacks_evidence(&self.policy, Moment::now()))
    }

    pub(super) fn with_state<T>(&self, read: impl FnOnce(&State) -> T) -> T {
        read(&self.inner.lock().state)
    }

    pub(crate) fn look(&self) -> Look {
        self.update_and(|_, _| ((), None), |inner, verdict, now| self.describe(inner, verdict, now))
            .1
    }

    /// Like [`look`](Self::look), but it stores, logs and notifies nothing, so the caller may hold
    /// a lock.
    pub(crate) fn peek(&self) -> Look {
        let inner = self.inner.lock();
        let (mut state, now) = (inner.state.clone(), Moment::now());
        self.catch_up(&mut state, now);
        let verdict = state.verdict(&self.policy, now);
        self.describe(
            &Inner { state, journal: inner.journal.clone(), measurements: None },
            verdict,
            now,
        )
    }

    /// Brings the state up to now, then applies `change`, which returns any run that it counted.
    pub(super) fn update<T>(
        &self,
        change: impl FnOnce(&mut State, Moment) -> (T, Option<Counted>),
    ) -> T {
        self.update_and(change, |_, _, _| ()).0
    }

    fn update_and<T, U>(
        &self,
        change: impl FnOnce(&mut State, Moment) -> (T, Option<Counted>),
        read: impl FnOnce(&Inner, Verdict, Moment) -> U,
    ) -> (T, U) {
        let mut inner = self.inner.lock();
        // Read under the lock, so that time never runs backwards for the state.
        let now = Moment::now();
        let before = inner.state.verdict(&self.policy, now);
        let expired = self.catch_up(&mut inner.state, now);
        let (changed, counted) = change(&mut inner.state, now);
        let after = inner.state.verdict(&self.policy, now);
        let outdated = after.outdates(&before);
        if outdated {
            self.context.outdate(|probe| self.concerns(probe));
        }
        let is_settled = !self.expects_evidence(&inner.state, &after, now);
        let entry = if is_settled { inner.journal.note(&after, now) } else { None };
        let read = read(&inner, after, now);
        drop(inner);

        // Subscribers, observers and wakers are user code.
        let name = &*self.label.name;
        if outdated {
            self.context.wake_watchers();
            self.context.tell(name, Event::Touched);
        }
        if let Some(entry) = entry {
            let (line, label) = (entry.clone(), self.label.clone());
            crate::log::log(move || line.log(&label.name));
            if let (AnySource::Handle(_), Status::Failing, Some(failure)) =
                (&self.source, entry.verdict.status, &entry.verdict.failure)
            {
                self.context.tell(name, Event::HandleFailed(failure));
            }
        }
        for Counted { outcome, took } in expired.into_iter().chain(counted) {
            let (label, measurements) =
                (self.label.clone(), self.inner.lock().measurements.clone());
            self.context.tell(
                name,
                Event::Ran(&crate::RunReport { label, failure: outcome.err(), took, measurements }),
            );
        }
        (changed, read)
    }

    /// Takes in what has happened without a task to tell of it.
    fn catch_up(&self, state: &mut State, now: Moment) -> Option<Counted> {
        let runtime = &self.context.runtime;
        let mut reading = match &self.source {
            AnySource::Handle(handle) => handle.read(now),
            AnySource::Run(_) if runtime.is_gone() => Reading::steady(Err(runtime.failure())),
            AnySource::Run(_) => return state.expire(&self.policy, now),
        };
        reading.outcome = reading.outcome.map_err(|failure| match failure.kind() {
            Kind::Alarm => Failure::new(self.label.name.to_string()),
            Kind::Ended if self.context.lifecycle.is_draining() && !state.is_failing() => {
                failure.of_kind(Kind::Warning)
            }
            _ => failure,
        });
        state.observe(&self.policy, reading, now);
        None
    }

    /// Whether the check is `PENDING` or `STALE` only until a run that probes would wait for. No
    /// probe sees that verdict, so it is no change of state.
    fn expects_evidence(&self, state: &State, verdict: &Verdict, now: Moment) -> bool {
        state.lacks_evidence(&self.policy, now)
            && (verdict.due_at <= now || self.is_awaited(state, now))
    }

    fn is_awaited(&self, state: &State, now: Moment) -> bool {
        state.awaited_run(&self.policy).is_some_and(|run| now < self.patience(run))
    }

    /// Until when a probe waits for `run`.
    pub(super) fn patience(&self, run: Run) -> Moment {
        run.started + self.context.deadline.min(self.policy.timeout.saturating_add(TIMEOUT_GRACE))
    }

    fn describe(&self, inner: &Inner, verdict: Verdict, now: Moment) -> Look {
        let last_run = inner.state.last_run();
        let report = CheckReport {
            label: self.label.clone(),
            status: verdict.status,
            own_status: verdict.status,
            failure: verdict.failure.clone(),
            last_run: last_run.map(|(ended, took)| LastRun { age: now.since(ended), took }),
            history: inner.journal.history.clone(),
            fails_at: verdict.fails_at,
            measurements: inner.measurements.clone(),
            exclusion: None,
        };
        Look { report, verdict, is_awaited: self.is_awaited(&inner.state, now) }
    }

    /// Waits for a condition that only the end of a run, or retirement, can make true.
    pub(super) async fn until(&self, condition: impl Fn(&State) -> bool) {
        wait_until(&self.run_ended, || self.with_state(&condition)).await;
    }
}

impl Listener for Node {
    fn hear(self: Arc<Self>) {
        self.update(|_, _| ((), None));
        // Always: an observer may have peeked at a state that was never stored.
        self.context.tell(&self.label.name, Event::Touched);
    }
}
