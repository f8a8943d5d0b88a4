//! Starts the runs that are due, and lists those that are under way.

use std::sync::Arc;
use std::time::Duration;

use crate::clock::Moment;
use crate::engine::{Engine, Node, Question};

/// A run, and until when a probe waits for it.
#[derive(Clone)]
pub(super) struct Awaited {
    pub(super) node: Arc<Node>,
    pub(super) started: Moment,
    pub(super) limit: Moment,
}

impl Awaited {
    pub(super) fn is_underway(&self) -> bool {
        self.node.underway.get() == self.started
    }

    /// The earliest moment at which the next run can be due, if this one went on until `until`.
    pub(super) fn next_due_at(&self, until: Moment) -> Moment {
        until + self.node.policy.shortest_ttl()
    }
}

/// What [`Engine::start_due_runs`] found.
pub(in crate::engine) struct Started {
    pub(super) awaited: Vec<Awaited>,
    /// How many checks the question has.
    pub(super) checks: usize,
    pub(super) edition: u64,
    pub(in crate::engine) version: u64,
    /// When the first check falls due, as far as is known before these runs have ended.
    pub(in crate::engine) due_at: Moment,
    /// When the first verdict can change by time alone.
    pub(in crate::engine) changes_at: Moment,
}

impl Engine {
    /// Starts each run that is due, unless the check's last one began less than `pause` ago.
    pub(in crate::engine) fn start_due_runs(
        &self,
        question: &Question,
        now: Moment,
        pause: Duration,
    ) -> Started {
        let registry = self.registry.read();
        let (edition, version) = (registry.edition(), self.context.rely_on_version(question.probe));
        let mut awaited = Vec::with_capacity(question.capacity(&registry));
        for (node, exclusion) in question.select(&registry) {
            if exclusion.is_none() {
                awaited.push(Awaited { node: node.clone(), started: now, limit: now });
            }
        }
        drop(registry);

        let (checks, mut due_at, mut changes_at) = (awaited.len(), Moment::NEVER, Moment::NEVER);
        awaited.retain_mut(|Awaited { node, started, limit }| {
            let verdict = node.run_if_due(now, pause);
            (due_at, changes_at) = (due_at.min(verdict.due_at), changes_at.min(verdict.changes_at));
            let Some((run, until)) = verdict.underway.zip(node.wait_limit(&verdict)) else {
                return false;
            };
            // It is listed even if the probe does not wait, since its check falls due after its end.
            *started = run;
            if !node.policy.counts_only_for_restart(question.probe) {
                *limit = until;
            }
            true
        });
        Started { awaited, checks, edition, version, due_at, changes_at }
    }
}
