//! The one way to change the state of a check: [`Locked::update`], then [`Node::publish`].

use std::sync::Arc;

use parking_lot::MutexGuard;

use super::Node;
use crate::clock::Moment;
use crate::engine::journal::{Journal, Line};
use crate::failure::{Failure, Kind};
use crate::measure::Measurement;
use crate::report::{CheckReport, LastRun, RunReport};
use crate::source::AnySource;
use crate::source::handle::Reading;
use crate::state::{Phase, State, Verdict};

pub(super) struct Inner {
    /// `None` once the check is retired.
    source: Option<AnySource>,
    state: State,
    /// The moment of the last update, and the verdict then.
    updated_at: Moment,
    verdict: Verdict,
    /// With the start of the run that they belong to.
    measured: Option<(Moment, Arc<Vec<Measurement>>)>,
    journal: Journal,
}

impl Inner {
    pub(super) fn new(source: AnySource) -> Self {
        Self {
            source: Some(source),
            state: State::new(),
            updated_at: Moment::FIRST,
            verdict: Verdict::PASSING,
            measured: None,
            journal: Journal::default(),
        }
    }
}

/// A check, for as long as its lock is held.
pub(crate) struct Locked<'a> {
    node: &'a Node,
    inner: MutexGuard<'a, Inner>,
}

/// What an update has to tell. Wakers, listeners, subscribers and hooks are user code, so it is
/// published only once no lock is held.
#[derive(Default)]
#[must_use = "publish it once no lock is held"]
pub(crate) struct News {
    is_outdating: bool,
    has_ended_a_run: bool,
    lines: Vec<Line>,
    runs: Vec<RunReport>,
}

impl Node {
    pub(crate) fn lock(&self) -> Locked<'_> {
        Locked { node: self, inner: self.inner.lock() }
    }

    /// Locks, updates and publishes. Gives the new verdict.
    pub(super) fn change(&self, change: impl FnOnce(&mut State, Moment)) -> Verdict {
        let mut locked = self.lock();
        let news = locked.update(Moment::now(), change);
        locked.unlock(news)
    }

    /// Probes are woken first, since the log and the hooks may block.
    pub(crate) fn publish(&self, news: News) {
        if news.is_outdating {
            self.context.changed.raise();
        }
        if news.is_outdating || news.has_ended_a_run {
            self.changed.raise();
        }
        news.lines.into_iter().for_each(Line::log);
        news.runs.iter().for_each(|run| self.context.call_run_hooks(run));
    }
}

impl Locked<'_> {
    /// As of the last update.
    pub(crate) fn verdict(&self) -> &Verdict {
        &self.inner.verdict
    }

    pub(crate) fn state(&self) -> &State {
        &self.inner.state
    }

    pub(super) fn source(&self) -> Option<&AnySource> {
        self.inner.source.as_ref()
    }

    pub(super) fn take_source(&mut self) -> Option<AnySource> {
        self.inner.source.take()
    }

    pub(super) fn keep_measurements(&mut self, started: Moment, measured: Vec<Measurement>) {
        self.inner.measured = (!measured.is_empty()).then(|| (started, Arc::new(measured)));
    }

    /// An update that changes nothing but the time.
    pub(crate) fn catch_up(&mut self, now: Moment) -> Option<News> {
        let news = self.update(now, |_, _| {});
        let is_empty = !news.is_outdating
            && !news.has_ended_a_run
            && news.lines.is_empty()
            && news.runs.is_empty();
        (!is_empty).then_some(news)
    }

    /// Brings the state up to `now`, applies `change`, and takes the new verdict. If an earlier
    /// answer could now be wrong, it is outdated before the lock is let go.
    pub(super) fn update(&mut self, now: Moment, change: impl FnOnce(&mut State, Moment)) -> News {
        let (node, mut news) = (self.node, News::default());
        // The caller may have read the clock before another took the lock.
        let now = self.inner.updated_at.max(now);
        self.inner.updated_at = now;

        let mut counted = self.state().runs_counted();
        self.take_in_time(now);
        self.report_run(&mut counted, &mut news);
        change(&mut self.inner.state, now);
        self.report_run(&mut counted, &mut news);

        let inner = &mut *self.inner;
        let mut verdict = inner.state.verdict(&node.policy, now);
        if inner.state.phase() == Phase::Removed {
            inner.journal.close(node, &mut news.lines);
        } else {
            let look_again_at = inner.journal.note(node, &verdict, now, &mut news.lines);
            verdict.changes_at = verdict.changes_at.min(look_again_at);
        }
        news.is_outdating = verdict.outdates(&inner.verdict);
        news.has_ended_a_run |=
            inner.verdict.underway.is_some_and(|started| verdict.underway != Some(started));
        if news.is_outdating {
            node.context.outdate(|probe| node.policy.concerns(probe));
        }
        inner.verdict = verdict;
        news
    }

    /// Lets go of the lock, publishes, and gives the verdict.
    pub(super) fn unlock(self, news: News) -> Verdict {
        let (node, verdict) = (self.node, self.inner.verdict.clone());
        drop(self);
        node.publish(news);
        verdict
    }

    pub(crate) fn report(&self, now: Moment) -> CheckReport {
        let verdict = self.verdict();
        let last_run = self.state().last_run();
        CheckReport {
            label: self.node.label.clone(),
            status: verdict.status,
            own_status: verdict.status,
            failure: verdict.failure.clone(),
            is_settled: self.node.is_settled(verdict, now),
            fails_at: verdict.fails_at.if_after(now),
            last_run: last_run.map(|run| LastRun {
                age: now.since(run.ended),
                took: run.ended.since(run.started),
            }),
            measurements: self.measurements(),
            history: self.inner.journal.history(),
            exclusion: None,
        }
    }

    /// Takes in what has happened without a task to tell of it.
    fn take_in_time(&mut self, now: Moment) {
        let Node { label, policy, context, .. } = self.node;
        let Inner { source, state, .. } = &mut *self.inner;
        match source {
            Some(AnySource::Run(_)) if context.runtime.is_gone() => {
                state.observe(policy, Reading::steady(Err(context.runtime.failure())), now);
            }
            Some(AnySource::Run(_)) => state.time_out(policy, now),
            Some(AnySource::Handle(handle)) => {
                let mut reading = handle.read(now);
                reading.outcome = reading.outcome.map_err(|failure| match failure.kind() {
                    Kind::Alarm => Failure::new(label.name.to_string()),
                    Kind::Ended if context.lifecycle.is_draining() && !state.is_in_outage() => {
                        failure.of_kind(Kind::Warning)
                    }
                    _ => failure,
                });
                state.observe(policy, reading, now);
            }
            None => {}
        }
    }

    /// Adds the last run to `news`, if it has been counted since the state had `counted` runs.
    fn report_run(&self, counted: &mut u64, news: &mut News) {
        let state = self.state();
        if std::mem::replace(counted, state.runs_counted()) == state.runs_counted() {
            return;
        }
        news.has_ended_a_run = true;
        if let Some(run) = state.last_run().filter(|_| self.node.context.has_run_hooks()) {
            news.runs.push(RunReport {
                label: self.node.label.clone(),
                failure: state.last_outcome().clone().err(),
                took: run.ended.since(run.started),
                measurements: self.measurements(),
            });
        }
    }

    fn measurements(&self) -> Option<Arc<Vec<Measurement>>> {
        let (started, measured) = self.inner.measured.as_ref()?;
        (self.state().last_run()?.started == *started).then(|| measured.clone())
    }
}
