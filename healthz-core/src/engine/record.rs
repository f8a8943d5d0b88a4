//! All that one check keeps behind its lock, and the one way to change it.
//!
//! Every change goes through [`Record::update`]. That takes the new verdict, and shows it to the
//! history and the log. If a cached answer could now be wrong, it raises `Context::version` while the
//! lock is still held. Whatever would run user code is returned as [`News`].

use std::mem;
use std::sync::Arc;
use std::task::Waker;

use super::context::Context;
use crate::check::{Label, Policy};
use crate::clock::Moment;
use crate::failure::{Failure, Kind};
use crate::history::History;
use crate::journal::{CheckJournal, Effects, Entry, LogLine};
use crate::log::log;
use crate::measure::Measurement;
use crate::probe::{Probe, Status};
use crate::reason::STUCK;
use crate::report::{CheckReport, LastRun, RunReport};
use crate::reprieve::Reprieve;
use crate::source::AnySource;
use crate::source::handle::Reading;
use crate::state::{Asker, Basis, Dependencies, Phase, State, Troubles, Verdict, Wait, wait};

type Measured = Option<Arc<Vec<Measurement>>>;

pub(crate) struct Record {
    label: Arc<Label>,
    policy: Arc<Policy>,
    context: Arc<Context>,
    /// `None` while a run has it, and once the check is removed.
    pub(super) source: Option<AnySource>,
    pub(super) has_task: bool,
    /// That of its task, while the task waits for a run to begin.
    pub(super) idle_task: Option<Waker>,
    state: State,
    /// The moment of the last update, and the verdict then.
    updated_at: Moment,
    verdict: Verdict,
    /// What its verdicts have shown, and whether another check has ever relied on that.
    troubles: Troubles,
    is_dependency: bool,
    /// The values of the last run that was counted, and those of the run in flight so far.
    measured: Measured,
    measuring: Measured,
    history: Option<Arc<History>>,
    journal: CheckJournal,
    /// What the service's journal counts for this check.
    effects: Effects,
}

/// Who has to hear of an update.
#[derive(Default)]
#[must_use = "give it to `Node::announce` once no lock is held"]
pub(super) struct News {
    /// Watchers may have something to tell.
    pub(super) is_change: bool,
    pub(super) has_ended_a_run: bool,
    /// For the hooks of `on_run`.
    pub(super) runs: Vec<RunReport>,
}

impl News {
    fn unless_empty(self) -> Option<Self> {
        (self.is_change || self.has_ended_a_run).then_some(self)
    }
}

impl Record {
    pub(super) fn new(
        label: Arc<Label>,
        policy: Arc<Policy>,
        context: Arc<Context>,
        source: AnySource,
    ) -> Self {
        let now = Moment::now();
        let state = State::new(&label, now);
        Self {
            verdict: state.verdict(&policy, now),
            updated_at: now,
            state,
            label,
            policy,
            context,
            source: Some(source),
            has_task: false,
            idle_task: None,
            troubles: Troubles::UNKNOWN,
            is_dependency: false,
            measured: None,
            measuring: None,
            history: None,
            journal: CheckJournal::default(),
            effects: Effects::default(),
        }
    }

    /// As of the last update.
    pub(crate) fn verdict(&self) -> &Verdict {
        &self.verdict
    }

    pub(crate) fn state(&self) -> &State {
        &self.state
    }

    /// What `asker` does about that verdict.
    pub(super) fn wait(&self, asker: Asker, now: Moment) -> Wait {
        wait(&self.verdict, &self.label, &self.policy, self.context.deadline, asker, now)
    }

    /// Whether the last verdict stands at `now`, and no run is due.
    pub(super) fn is_current(&self, now: Moment) -> bool {
        let now = self.updated_at.max(now);
        self.holds_at(now) && now < self.verdict.due_at
    }

    pub(super) fn unsoftened_status(&self) -> Status {
        self.state.unsoftened_status(&self.verdict, &self.policy, self.updated_at)
    }

    /// The `Asker` for another check that reads this one through `Check::verdict`, as `gate` does.
    pub(super) fn as_gate(&self) -> Asker {
        Asker::Gate { is_lenient: self.state.is_lenient(&self.policy, self.updated_at) }
    }

    fn holds_at(&self, now: Moment) -> bool {
        now < self.verdict.changes_at && self.context.runtime.gone_at().is_none()
    }

    /// For a check that this one excuses. From now on, a change of it is news to the watchers.
    pub(super) fn rely_on_troubles(&mut self) -> Troubles {
        self.is_dependency = true;
        self.troubles
    }

    /// Gives it the troubles of the checks that excuse it. That changes no verdict until its next update.
    pub(super) fn consult(
        &mut self,
        all: Dependencies,
        is_enabled: &dyn Fn(&str) -> bool,
        now: Moment,
    ) {
        self.state.consult(all, is_enabled, now);
    }

    /// An update in which nothing happens but that time passes.
    pub(super) fn catch_up(&mut self, now: Moment) -> Option<News> {
        // A handle may have new values, and a failure a new excuse, so those are always read again.
        if self.holds_at(now) && self.policy.has_runs && self.verdict.status == Status::Passing {
            return None;
        }
        self.update(now, |_, _| {}).unless_empty()
    }

    /// Brings the state up to `now`, applies `change`, and takes the new verdict.
    #[inline]
    pub(super) fn update(&mut self, now: Moment, change: impl FnOnce(&mut State, Moment)) -> News {
        // Another thread may have read the clock later and taken the lock first. Time in a `State` must
        // not run backwards.
        let now = self.updated_at.max(now);
        self.updated_at = now;
        let mut news = News::default();

        // Both steps can count a run: the first a timeout, and `change` a result.
        let counted = self.state.runs_counted();
        self.take_in_time(now);
        if self.state.runs_counted() > counted {
            self.report_run(&mut news);
        }
        let counted = self.state.runs_counted();
        change(&mut self.state, now);
        if self.state.runs_counted() > counted {
            self.report_run(&mut news);
        }

        let excuses_change_at = self.state.catch_up_excuses(&self.policy, now);
        let earlier = mem::replace(&mut self.verdict, self.state.verdict(&self.policy, now));
        self.verdict.changes_at = self.verdict.changes_at.min(excuses_change_at);
        self.show_views(Asker::Journal, now, &mut news);

        // A handle has no run whose end would wake its watchers, so they must hear of an earlier limit.
        let ends_sooner = self.verdict.ends_before(&earlier);
        news.is_change |=
            self.verdict.differs_from(&earlier) || (ends_sooner && !self.policy.has_runs);
        news.is_change |= self.update_troubles(now) && self.is_dependency;
        news.has_ended_a_run |=
            earlier.underway.is_some() && earlier.underway != self.verdict.underway;
        if news.is_change || ends_sooner {
            self.context.outdate();
        }
        news
    }

    /// The history and the log wait for a run to confirm that a tolerance or an excuse has ended. An
    /// `asker` that does not wait is given a failure, and so those two must show one as well.
    pub(super) fn show_as_answered(&mut self, asker: Asker, now: Moment) -> Option<News> {
        if self.verdict.basis != Basis::ToleranceOrExcuseEnded {
            return None;
        }
        let mut news = News::default();
        self.show_views(asker, now, &mut news);
        news.unless_empty()
    }

    /// Keeps what the run in flight has measured so far. An overdue run has been counted already, so
    /// its values go straight to `measured`.
    pub(super) fn keep_measurements(&mut self, so_far: Vec<Measurement>) {
        let so_far = (!so_far.is_empty()).then(|| Arc::new(so_far));
        let last_started = self.state.last_run().map(|run| run.started);
        match self.state.phase() {
            Phase::Running { .. } => self.measuring = so_far,
            Phase::Overdue { started } if last_started == Some(started) => self.measured = so_far,
            _ => {}
        }
    }

    pub(crate) fn report(&self, now: Moment) -> CheckReport {
        let last_run = self.state.last_run();
        CheckReport {
            label: self.label.clone(),
            status: self.verdict.status,
            own_status: self.verdict.status,
            failure: self.verdict.failure.clone(),
            is_provisional: false,
            fails_liveness: self.verdict.fails(&self.label, Probe::Live, false),
            time_to_pass: self.state.time_to_pass(&self.policy),
            fails_at: self.verdict.fails_at.if_after(now),
            last_run: last_run.map(|run| LastRun { age: now.since(run.ended), took: run.took() }),
            running_for: self.state.phase().run_started().map(|started| now.since(started)),
            measurements: self.measured.clone(),
            history: self.history.clone(),
            exclusion: None,
        }
    }

    /// True if it has changed.
    fn update_troubles(&mut self, now: Moment) -> bool {
        let passed = self.state.pass_confirmed(&self.policy);
        let troubles = self.troubles.followed_by(&self.verdict, &self.policy, passed, now);
        mem::replace(&mut self.troubles, troubles) != troubles
    }

    /// The verdict that an update would give now. It changes nothing, so nobody has to be told.
    pub(crate) fn preview(&self, now: Moment) -> Verdict {
        if self.holds_at(now) {
            return self.verdict.clone();
        }
        let (mut state, now) = (self.state.clone(), self.updated_at.max(now));
        match self.reading(now) {
            Some(reading) => state.observe(&self.policy, reading, now),
            None => state.time_out(&self.policy, now),
        }
        state.verdict(&self.policy, now)
    }

    /// Takes in what has happened without a task to tell of it.
    fn take_in_time(&mut self, now: Moment) {
        let Some(mut reading) = self.reading(now) else {
            return self.state.time_out(&self.policy, now);
        };
        let measured = mem::take(&mut reading.measurements);
        self.measured = (!measured.is_empty()).then(|| Arc::new(measured));
        self.state.observe(&self.policy, reading, now);
    }

    /// What its handle says. A source with runs has a reading only once its runtime is gone.
    fn reading(&self, now: Moment) -> Option<Reading> {
        let Some(AnySource::Handle(handle)) = &self.source else {
            let since = Some(self.context.runtime.gone_at()?.min(now));
            return Some(Reading { since, ..Reading::steady(Err(self.context.runtime.failure())) });
        };
        if let Some(back_at) = self.state.recovering_since() {
            handle.excuse_until(back_at, now);
        }
        let mut reading = handle.read(now);
        let (lifecycle, since) = (&self.context.lifecycle, reading.since.unwrap_or(Moment::NEVER));
        // A loop may stop when a drain begins, so that only warns. One that had stopped before still fails.
        let has_failed = self.state.is_in_outage() && !self.verdict.is_pending();
        let is_intended =
            |by: Moment| !has_failed && lifecycle.is_draining() && lifecycle.drained_at() <= by;
        // A task can hear the signal or the trigger of a drain, and return, before that drain begins.
        let counts_at = since + lifecycle.head_start();
        reading.outcome = reading.outcome.map_err(|failure| match failure.kind() {
            Kind::Alarm => Failure::new(self.label.name.to_string()),
            Kind::Stopped if is_intended(since) => failure.of_kind(Kind::Warning),
            Kind::Ended if is_intended(counts_at) => failure.of_kind(Kind::Warning),
            Kind::Ended if now < counts_at => {
                reading.until = counts_at;
                failure.of_kind(Kind::Pending)
            }
            _ => failure,
        });
        // Stuck work says why it causes no restart, and two of those reasons are known only here.
        if let Some(failure) = reading.outcome.as_mut().err().filter(|it| it.reason() == STUCK) {
            let is_spared_by_drain = failure.is_warning() && lifecycle.is_draining();
            if failure.facts().is_some() && (self.label.is_optional || is_spared_by_drain) {
                let reprieve =
                    if is_spared_by_drain { Reprieve::Draining } else { Reprieve::Optional };
                (*failure, reading.will_fail_at) = (failure.clone().reprieved(reprieve, ""), None);
            }
        }
        Some(reading)
    }

    /// Tells of the run that has just been counted.
    fn report_run(&mut self, news: &mut News) {
        news.has_ended_a_run = true;
        self.measured = self.measuring.take();
        if let Some(run) = self.state.last_run().filter(|_| self.context.has_run_hooks()) {
            news.runs.push(RunReport {
                label: self.label.clone(),
                failure: self.state.last_outcome().clone().err(),
                took: run.took(),
                measurements: self.measured.clone(),
            });
        }
    }

    /// Shows the verdict to the history and the log, unless it is provisional for `asker`.
    fn show_views(&mut self, asker: Asker, now: Moment, news: &mut News) {
        let last_status = self.journal.last_status();
        if self.verdict.status == Status::Passing && last_status == Some(Status::Passing) {
            return;
        }
        let entry = Entry {
            label: &self.label,
            verdict: &self.verdict,
            has_runs: self.policy.has_runs,
            is_draining: self.context.lifecycle.is_draining(),
        };
        let post = |line: LogLine| log(|| line.write());
        let effects = if self.state.phase() == Phase::Removed {
            Effects::default()
        } else if !self.wait(asker, now).is_provisional() {
            let none = History::default();
            let history = self.history.as_deref().unwrap_or(&none);
            if let Some(history) = history.followed_by(&self.verdict, now) {
                self.history = Some(Arc::new(history));
                news.is_change = true;
            }
            self.journal.note(&entry, now).into_iter().for_each(post);
            Effects::of(&entry)
        } else if last_status.is_none() {
            Effects::unknown(&self.label)
        } else {
            return;
        };
        let earlier = mem::replace(&mut self.effects, effects);
        if let Some(service) = self.context.service_journal().filter(|_| effects != earlier) {
            // Posting under this lock keeps "service not ready" before the "service ready" of another thread.
            let mut service = service.lock();
            service.note(&entry, earlier, effects).into_iter().for_each(post);
        }
        if let Some(next_line_at) = self.journal.next_line_at() {
            // The journal holds a line back until then. A memo that lasted longer would keep every
            // probe from coming here to write it.
            self.verdict.changes_at = self.verdict.changes_at.min(next_line_at.if_after(now));
        }
    }
}
