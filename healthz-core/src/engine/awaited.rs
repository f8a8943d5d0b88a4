//! The runs that a probe waits for, and how they are started.
//!
//! How long each is waited for is decided by `state::wait` alone. This file keeps the list.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;

use super::context::Context;
use super::dependencies::dependencies;
use super::node::Node;
use super::question::Question;
use super::registry::Registry;
use crate::clock::Moment;
use crate::state::{Asker, Verdict};

/// How often a probe goes back to wait for new runs. Checks can keep being added, and those with a
/// tiny `max_age` can lapse in turn for ever.
pub(super) const MOST_FOLLOW_UPS: usize = 4;

/// A run, and until when a probe waits for it.
#[derive(Clone)]
pub(super) struct AwaitedRun {
    pub(super) node: Arc<Node>,
    pub(super) started: Moment,
    pub(super) limit: Moment,
}

impl AwaitedRun {
    /// The run that `verdict` has under way. Its limit is `now` if `asker` does not wait for it.
    pub(super) fn of(
        node: Arc<Node>,
        verdict: &Verdict,
        asker: Asker,
        now: Moment,
    ) -> Option<Self> {
        let started = verdict.underway?;
        let limit = node.wait(verdict, asker, now).until().unwrap_or(now);
        Some(Self { node, started, limit })
    }

    /// The earliest moment at which the next run can be due, if this one went on until `until`.
    fn next_due_at(&self, until: Moment) -> Moment {
        until + self.node.policy.shortest_ttl()
    }
}

pub(super) struct Awaited {
    runs: Vec<AwaitedRun>,
    /// When the first check that is not in `runs` can fall due.
    pub(super) due_at: Moment,
    /// How often it has gone back to wait for new runs, and when it last did.
    follow_ups: usize,
    followed_up_at: Moment,
}

/// What [`start_due_runs`] found.
pub(super) struct Started {
    pub(super) awaited: Awaited,
    /// How many checks the question has.
    pub(super) checks: usize,
    /// Those of the registry and of the probe, from before the runs were started.
    pub(super) edition: u64,
    pub(super) version: u64,
    /// When the first verdict can change by time alone.
    pub(super) changes_at: Moment,
    /// A run was due for a check that excuses one of the question.
    pub(super) has_dependency_runs: bool,
}

/// Starts each run that is due, unless the check's last one began less than `pause` ago. That
/// includes the runs of the checks that excuse those of the question, for which nobody waits.
pub(super) fn start_due_runs(
    context: &Context,
    registry: &RwLock<Registry>,
    question: &Question,
    asker: Asker,
    now: Moment,
    pause: Duration,
) -> Started {
    let registry = registry.read();
    let (edition, version) = (registry.edition(), context.rely_on_version(question.probe));
    let mut nodes = Vec::with_capacity(question.capacity(&registry));
    for (node, exclusion) in question.select(&registry) {
        if exclusion.is_none() {
            nodes.push(node.clone());
        }
    }
    let checks = nodes.len();
    nodes.extend(dependencies(question, &registry).into_iter().map(|(_, node)| node.clone()));
    drop(registry);

    let (all, mut changes_at, mut has_dependency_runs) = (nodes.len(), Moment::NEVER, false);
    let mut awaited =
        Awaited { runs: Vec::new(), due_at: Moment::NEVER, follow_ups: 0, followed_up_at: now };
    for (index, node) in nodes.into_iter().enumerate() {
        let is_dependency = index >= checks;
        has_dependency_runs |= is_dependency && now >= node.lock().verdict().due_at;
        let verdict = node.run_if_due(now, pause);
        awaited.due_at = awaited.due_at.min(verdict.due_at);
        changes_at = changes_at.min(verdict.changes_at);
        // It is listed even if the probe does not wait, since its check falls due after its end.
        if let Some(mut run) = AwaitedRun::of(node, &verdict, asker, now) {
            if is_dependency {
                run.limit = now;
            }
            awaited.runs.reserve(all - awaited.runs.len());
            awaited.runs.push(run);
        }
    }
    Started { awaited, checks, edition, version, changes_at, has_dependency_runs }
}

impl Awaited {
    pub(super) fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    /// A run that is still to be waited for. It stays in the list until it ends or has had its time.
    pub(super) fn next(&mut self) -> Option<AwaitedRun> {
        while let Some(run) = self.runs.last() {
            let mut ran_until = run.started;
            if run.node.is_underway(run.started) {
                ran_until = Moment::now();
                if ran_until < run.limit {
                    return Some(run.clone());
                }
            }
            self.due_at = self.due_at.min(run.next_due_at(ran_until));
            self.runs.pop();
        }
        None
    }

    pub(super) fn forget_ended_runs(&mut self) {
        self.runs.retain(|run| {
            let is_underway = run.node.is_underway(run.started);
            if !is_underway {
                self.due_at = self.due_at.min(run.next_due_at(run.started));
            }
            is_underway
        });
    }

    /// False if it has gone back too often. Waiting on for an earlier run does not count.
    pub(super) fn follow_up(&mut self, runs: Vec<AwaitedRun>) -> bool {
        if runs.iter().all(|run| run.started > self.followed_up_at) {
            if self.follow_ups == MOST_FOLLOW_UPS {
                return false;
            }
            self.follow_ups += 1;
            self.followed_up_at = Moment::now();
        }
        self.runs.extend(runs);
        true
    }
}
