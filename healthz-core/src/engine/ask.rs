//! One probe: select its checks, refresh them, wait, and read the report.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Engine;
use super::node::Node;
use super::run::Expected;
use crate::clock::Moment;
use crate::failure::Kind;
use crate::probe::{Class, Probe, Status};
use crate::report::{CheckReport, Exclusion, Report};

/// What a probe asks.
#[derive(Clone, Debug)]
pub(crate) struct Question {
    pub(crate) probe: Probe,
    /// Only this check or group.
    pub(crate) name: Option<String>,
    pub(crate) exclude: BTreeSet<Vec<u8>>,
}

impl Question {
    /// About every check that `probe` asks.
    pub(crate) fn probe(probe: Probe) -> Self {
        Self { probe, name: None, exclude: BTreeSet::new() }
    }

    /// About one check or group, of any class.
    pub(crate) fn named(name: String) -> Self {
        Self { name: Some(name), ..Self::probe(Probe::Ready) }
    }
}

/// A report, and for how long it holds.
pub(crate) struct Snapshot {
    /// `None` if the probe asks no check or group of that name.
    pub(crate) report: Option<Report>,
    /// The probe's version from before the checks were read.
    pub(super) version: u64,
    pub(super) changes_at: Moment,
    pub(super) due_at: Moment,
    /// Whether the next probe would wait for a run.
    pub(super) is_awaited: bool,
}

/// Which runs to wait for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Patience {
    /// Every run that is due, as a probe does.
    ForFresh,
    /// Only those of checks that have nothing usable to say.
    ForUsable,
    None,
}

struct Selection {
    checks: Vec<(Arc<Node>, Option<Exclusion>)>,
    is_single: bool,
    unmatched: Vec<Vec<u8>>,
    edition: u64,
    version: u64,
}

impl Engine {
    pub(crate) async fn ask(&self, question: &Question) -> Snapshot {
        self.ask_with(question, Patience::ForFresh).await
    }

    /// The report as it stands. It starts no run and waits for none.
    #[allow(dead_code, reason = "only the page uses it")]
    pub(crate) fn glance(&self, probe: Probe) -> Report {
        let question = Question::probe(probe);
        self.read(&question, self.select(&question))
            .report
            .unwrap_or_else(|| Report::of(Vec::new()))
    }

    pub(super) async fn ask_with(&self, question: &Question, patience: Patience) -> Snapshot {
        let selection = self.select(question);
        // Start them all before waiting for any: the limits are absolute, so the waits overlap.
        for expected in selection.refresh(question.probe, patience) {
            expected.wait().await;
        }
        self.read(question, selection)
    }

    fn select(&self, question: &Question) -> Selection {
        let registry = self.registry.read();
        let single = question.name.as_deref().and_then(|name| registry.check(name));
        let concerned = |node: &&Arc<Node>| node.concerns(question.probe);
        let nodes: Vec<_> = match (&question.name, single) {
            (None, _) => registry.all().filter(concerned).cloned().collect(),
            (Some(name), None) => registry.group(name).iter().filter(concerned).cloned().collect(),
            (Some(_), single) => single.filter(concerned).cloned().into_iter().collect(),
        };
        let (is_single, edition) = (single.is_some(), registry.edition());
        let version = self.context.version(question.probe);
        drop(registry);

        let exclude = if is_single { &BTreeSet::new() } else { &question.exclude };
        let mut unmatched = exclude.clone();
        let mut is_excluded = |name: &str| {
            let is_excluded = exclude.contains(name.as_bytes());
            if is_excluded {
                unmatched.remove(name.as_bytes());
            }
            is_excluded
        };
        let checks = nodes.into_iter().map(|node| {
            let mut exclusion = is_excluded(&node.label.name).then_some(Exclusion::ByName);
            for group in node.label.groups.iter().filter(|group| is_excluded(group)) {
                exclusion.get_or_insert_with(|| Exclusion::WithGroup(group.clone()));
            }
            (node, exclusion)
        });
        let checks = checks.collect();
        Selection {
            checks,
            is_single,
            unmatched: unmatched.into_iter().collect(),
            edition,
            version,
        }
    }

    fn read(&self, question: &Question, selection: Selection) -> Snapshot {
        let Selection {
            checks: mut nodes,
            is_single,
            unmatched,
            edition,
            version: version_at_selection,
        } = selection;
        let probe = question.probe;
        let mut version = self.context.version(probe);
        let registry = self.registry.read();
        // A check added during the wait is left to the next probe; a removed one is left out.
        let mut removed = Vec::new();
        if registry.edition() != edition {
            (nodes, removed) = nodes.into_iter().partition(|(node, _)| registry.contains(node));
            version = version_at_selection;
        }
        drop((registry, removed));

        let (changes_at, due_at) = (Moment::NEVER, Moment::NEVER);
        let mut snapshot =
            Snapshot { report: None, version, changes_at, due_at, is_awaited: false };
        if question.name.is_some() && nodes.is_empty() {
            return snapshot;
        }
        let mut checks = Vec::with_capacity(nodes.len());
        for (node, exclusion) in nodes {
            let only_for_restart = only_for_restart(&node, probe);
            if let Some(exclusion) = exclusion {
                checks.extend(
                    (!only_for_restart)
                        .then(|| CheckReport::excluded(node.label.clone(), exclusion)),
                );
                continue;
            }
            let look = node.look();
            snapshot.changes_at = snapshot.changes_at.min(look.verdict.changes_at);
            snapshot.due_at = snapshot.due_at.min(look.verdict.due_at);
            snapshot.is_awaited |= look.is_awaited && !only_for_restart;
            let is_spared = only_for_restart && !look.verdict.wants_restart;
            if is_spared && !is_single {
                continue;
            }
            let mut check = look.report;
            let is_pending = check.failure().is_some_and(|failure| failure.kind() == Kind::Pending);
            if is_spared
                || (node.policy.optional && !is_single)
                || (is_pending && probe == Probe::Live)
            {
                check.status = check.status.min(Status::Degraded);
            }
            checks.push(check);
        }
        snapshot.report = Some(Report::of(checks));
        if let Some(report) = &mut snapshot.report {
            (report.is_single, report.unmatched) = (is_single, unmatched);
        }
        snapshot
    }
}

impl Selection {
    fn refresh(&self, probe: Probe, patience: Patience) -> Vec<Expected> {
        let asked = self.checks.iter().filter(|(_, exclusion)| exclusion.is_none());
        let expected = asked.filter_map(|(node, _)| {
            let expected = match patience {
                Patience::ForUsable if !node.lacks_evidence() => None,
                _ => node.refresh(),
            };
            expected.filter(|_| patience != Patience::None && !only_for_restart(node, probe))
        });
        expected.collect()
    }
}

/// Whether `probe` counts this check only once it has failed for all of `restart_after`.
fn only_for_restart(node: &Node, probe: Probe) -> bool {
    probe == Probe::Live && node.label.class != Class::Liveness
}
