//! Reads the checks of a question, all at one moment.

use std::sync::Arc;

use super::node::Node;
use super::{Engine, Question};
use crate::clock::Moment;
use crate::probe::Status;
use crate::report::{CheckReport, Report};
use crate::state::Verdict;

/// A report, and for how long it holds.
#[derive(Clone)]
pub(crate) struct Snapshot {
    /// `None` if the probe asks no check or group of that name.
    pub(crate) report: Option<Report>,
    pub(super) taken_at: Moment,
    /// The probe's version from before the checks were read.
    pub(super) version: u64,
    pub(super) changes_at: Moment,
    pub(super) due_at: Moment,
    /// Whether the next probe would wait for a run.
    pub(super) is_awaited: bool,
    /// The checks that have nothing usable to say until a run that is due or under way has ended.
    pub(super) unsettled: Vec<Unsettled>,
}

#[derive(Clone)]
pub(super) struct Unsettled {
    pub(super) node: Arc<Node>,
    /// Its place in the report.
    index: usize,
    is_lapsed: bool,
    /// Whether its run is worth waiting for past the deadline.
    pub(super) outlasts_deadline: bool,
}

/// How to show a check that is not settled.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Meanwhile {
    AsItIs,
    /// As it last was, so that a watcher sees no change that no probe would see.
    AsItWas,
}

impl Engine {
    /// The report as it stands. It starts no run and waits for none.
    #[cfg(feature = "html")]
    pub(crate) fn glance(&self, probe: crate::Probe) -> Report {
        let snapshot = self.snapshot(&Question::probe(probe), Meanwhile::AsItIs);
        snapshot.report.unwrap_or_else(|| Report::of(Vec::new()))
    }

    /// Holds the registry and every check of the question at once. Read one after the other, they
    /// could each pass at a different moment, and never all together.
    pub(super) fn snapshot(&self, question: &Question, meanwhile: Meanwhile) -> Snapshot {
        let (probe, registry) = (question.probe, self.registry.read());
        let (version, is_single) =
            (self.context.rely_on_version(probe), question.is_single(&registry));
        let mut held = Vec::with_capacity(question.capacity(&registry));
        for (node, left_out) in question.select(&registry) {
            held.push((node, node.lock(), left_out));
        }

        let mut snapshot = Snapshot::new(Moment::now(), version);
        let mut checks = Vec::with_capacity(if question.is_brief { 0 } else { held.len() });
        let mut news = Vec::new();
        let now = snapshot.taken_at;
        for (node, locked, left_out) in &mut held {
            let only_for_restart = node.policy.counts_only_for_restart(probe);
            if let Some(exclusion) = left_out.take() {
                if !only_for_restart {
                    checks.push(CheckReport::excluded(node.label.clone(), exclusion));
                }
                continue;
            }
            if let Some(found) = locked.catch_up(now) {
                news.push((node.clone(), found));
            }
            let verdict = locked.verdict();
            snapshot.changes_at = snapshot.changes_at.min(verdict.changes_at);
            snapshot.due_at = snapshot.due_at.min(verdict.due_at);
            let can_restart = verdict.wants_restart && !node.label.is_optional;
            if only_for_restart && !can_restart && !is_single {
                continue;
            }
            // A watcher has no probe to hold, so it gives a lapsed check no more than the deadline.
            let is_overtime = meanwhile == Meanwhile::AsItWas
                && node.wait_limit(verdict).is_some_and(|limit| now >= limit);
            if !only_for_restart && !is_overtime {
                snapshot.note_waits(node, verdict, checks.len());
            }
            if question.is_brief && verdict.status == Status::Passing {
                continue;
            }
            let mut check = locked.report(now);
            check.is_settled |= is_overtime;
            if meanwhile == Meanwhile::AsItWas && !check.is_settled {
                check.rewind();
            }
            check.status = check.own_status.min(node.worst_status(verdict, probe, is_single));
            checks.push(check);
        }
        let is_known = question.name.is_none() || !held.is_empty();
        drop(held);
        let unmatched = question.unmatched(&registry);
        drop(registry);
        news.into_iter().for_each(|(node, news)| node.publish(news));

        if meanwhile == Meanwhile::AsItIs && !self.context.is_deadline_absolute() {
            snapshot.weigh_lapses(&mut checks);
        }
        if is_known {
            let report = snapshot.report.insert(Report::of(checks));
            (report.is_single, report.unmatched) = (is_single, unmatched);
        }
        snapshot
    }
}

impl Snapshot {
    fn new(taken_at: Moment, version: u64) -> Self {
        let (changes_at, due_at, unsettled) = (Moment::NEVER, Moment::NEVER, Vec::new());
        Self { report: None, taken_at, version, changes_at, due_at, is_awaited: false, unsettled }
    }

    /// Notes what a probe would still wait for in the check at `index` of the report.
    #[inline]
    fn note_waits(&mut self, node: &Arc<Node>, verdict: &Verdict, index: usize) {
        self.is_awaited |= node.wait_limit(verdict).is_some_and(|limit| self.taken_at < limit);
        if !node.is_settled(verdict, self.taken_at) {
            self.changes_at = self.changes_at.min(node.settles_at(verdict));
            let (node, is_lapsed) = (node.clone(), verdict.is_lapsed());
            self.unsettled.push(Unsettled { node, index, is_lapsed, outlasts_deadline: false });
        }
    }

    /// If only lapsed checks fail the probe, their runs are worth waiting for past the deadline. If
    /// another check fails it anyway, they are not, and they do not share the blame.
    fn weigh_lapses(&mut self, checks: &mut [CheckReport]) {
        let fails = |check: &CheckReport| check.status == Status::Failing;
        let lapses =
            self.unsettled.iter_mut().filter(|it| it.is_lapsed && fails(&checks[it.index]));
        let lapses: Vec<_> = lapses.collect();
        if lapses.is_empty() {
            return;
        }
        if checks.iter().filter(|check| fails(check)).count() == lapses.len() {
            lapses.into_iter().for_each(|lapse| lapse.outlasts_deadline = true);
            self.is_awaited = true;
        } else {
            lapses.iter().for_each(|lapse| checks[lapse.index].status = Status::Degraded);
        }
    }
}
