//! Reads the checks of a question, all at one moment. It starts no run, and waits for none.
//!
//! It holds the registry and the locks of all those checks at once. Read one after the other, they
//! could each pass at a different moment, and never all together.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::record::{News, Record};
use super::registry::Registry;
use super::{Engine, Node, Question};
use crate::clock::Moment;
use crate::probe::Status;
use crate::report::{CheckReport, Report};
use crate::state::{Asker, Dependencies, Wait};

/// A report, and for how long it holds.
#[derive(Clone)]
pub(crate) struct Snapshot {
    /// `None` if the probe asks no check or group of that name.
    pub(crate) report: Option<Report>,
    pub(super) taken_at: Moment,
    /// `Context::version` from before the checks were read.
    pub(super) version: u64,
    /// When time alone could first change it, and when a run first falls due.
    pub(super) changes_at: Moment,
    pub(super) due_at: Moment,
    /// Whether a probe that came now would wait for a run.
    pub(super) is_awaited: bool,
    /// The checks whose verdicts are provisional.
    pub(super) provisional: Vec<Arc<Node>>,
}

impl Snapshot {
    /// For a question without a name.
    pub(crate) fn into_whole_report(self) -> Report {
        self.report.expect("only a question with a name can go unanswered")
    }

    pub(super) fn take(engine: &Engine, question: &Question, asker: Asker) -> Self {
        let registry = engine.registry.read();
        // Before any check is read, so that a change during the reading ends this snapshot's memo.
        let version = engine.context.version();
        let mut draft = Draft::new(question, asker, question.is_single(&registry), version);
        // Each dependency is locked alone, before the rest. It can be anywhere in the registry, so
        // holding its lock too would break the order in which the locks of nodes nest.
        for (name, node) in question.dependencies(&registry) {
            draft.snapshot.taken_at = Moment::now();
            draft.read_dependency(name, node);
        }
        let mut held = Vec::with_capacity(question.capacity(&registry));
        for (node, exclusion) in question.select(&registry) {
            held.push((node, node.lock(), exclusion));
        }

        draft.snapshot.taken_at = Moment::now();
        draft.checks.reserve(if question.is_brief { 0 } else { held.len() });
        for (node, record, exclusion) in &mut held {
            match exclusion.take() {
                None => {
                    draft.consult(node, record, &registry);
                    draft.read(node, record);
                }
                Some(_) if node.policy.counts_only_for_restart(question.probe) => {}
                Some(why) => draft.checks.push(CheckReport::excluded(node.label.clone(), why)),
            }
        }
        let is_known = question.name.is_none() || !held.is_empty();
        drop(held);
        let unmatched = question.unmatched(&registry);
        drop(registry);

        let Draft { mut snapshot, checks, is_single, news, .. } = draft;
        news.into_iter().for_each(|(node, found)| node.announce(found));
        if is_known {
            let report = snapshot.report.insert(Report::of(checks));
            (report.is_single, report.unmatched) = (is_single, unmatched);
        }
        snapshot
    }
}

/// A snapshot while its checks are being read.
struct Draft<'a> {
    question: &'a Question,
    asker: Asker,
    is_single: bool,
    snapshot: Snapshot,
    checks: Vec<CheckReport>,
    /// By the name that `dependencies` gives.
    dependencies: BTreeMap<Option<Arc<str>>, Dependencies>,
    news: Vec<(Arc<Node>, News)>,
}

impl<'a> Draft<'a> {
    fn new(question: &'a Question, asker: Asker, is_single: bool, version: u64) -> Self {
        let snapshot = Snapshot {
            report: None,
            taken_at: Moment::FIRST,
            version,
            changes_at: Moment::NEVER,
            due_at: Moment::NEVER,
            is_awaited: false,
            provisional: Vec::new(),
        };
        let (checks, dependencies, news) = Default::default();
        Self { question, asker, is_single, snapshot, checks, dependencies, news }
    }

    fn read_dependency(&mut self, name: Option<&Arc<str>>, node: &Arc<Node>) {
        let mut record = node.lock();
        self.catch_up(node, &mut record);
        let (troubles, label) = (record.rely_on_troubles(), &node.label);
        let trouble = if name.is_some() { troubles.warnings } else { troubles.failures_or_busy };
        let one = match name {
            None if label.is_optional => {
                Dependencies::of_optional(label, record.state().fine_before_outage())
            }
            _ => Dependencies::of(name.unwrap_or(&label.name), label, trouble, troubles.confirmed),
        };
        self.dependencies.entry(name.cloned()).or_default().merge(one);
    }

    /// Tells an excused check how its own dependencies stand.
    fn consult(&self, node: &Node, record: &mut Record, registry: &Registry) {
        if node.label.has_excuses() {
            let names = node.label.excused_by.iter().cloned().map(Some);
            let names = names.chain(node.label.is_excused_by_readiness.then_some(None));
            let mut own = Dependencies::default();
            names
                .filter_map(|name| self.dependencies.get(&name))
                .for_each(|it| own.merge(it.clone()));
            let is_enabled = |name: &str| registry.named(Some(name)).any(|it| it.label.is_enabled);
            record.consult(own, &is_enabled, self.snapshot.taken_at);
        }
    }

    fn read(&mut self, node: &Arc<Node>, record: &mut Record) {
        let (probe, now) = (self.question.probe, self.snapshot.taken_at);
        self.catch_up(node, record);
        // `/livez` lists a readiness check only once its `restart_after` has passed.
        let is_hidden = node.policy.counts_only_for_restart(probe)
            && !record.verdict().causes_restart(&node.label)
            && !self.is_single;
        if is_hidden {
            return;
        }
        // A memo must not spare the next probe a wait for a run that may bring a newer result.
        let (deadline_at, timeout_at) = (Moment::NEVER, Moment::NEVER);
        let next_probe = Asker::Probe { probe, is_single: self.is_single, deadline_at, timeout_at };
        self.snapshot.is_awaited =
            self.snapshot.is_awaited || record.wait(next_probe, now) != Wait::No;
        if self.question.is_brief && record.verdict().status == Status::Passing {
            return;
        }

        self.announce_later(node, record.show_as_answered(self.asker, now));
        let (mut check, verdict) = (record.report(now), record.verdict());
        if let Wait::ForUsable(until) = record.wait(self.asker, now) {
            self.snapshot.provisional.push(node.clone());
            self.snapshot.changes_at = self.snapshot.changes_at.min(until);
            check.is_provisional = true;
            if self.asker == Asker::Watcher {
                show_as_it_last_was(&mut check);
            }
        }
        check.status =
            check.own_status.min(verdict.worst_status(&node.label, probe, self.is_single));
        self.checks.push(check);
    }

    /// Brings a check up to the snapshot's moment. The snapshot holds no longer than its verdict.
    fn catch_up(&mut self, node: &Arc<Node>, record: &mut Record) {
        self.announce_later(node, record.catch_up(self.snapshot.taken_at));
        self.snapshot.changes_at = self.snapshot.changes_at.min(record.verdict().changes_at);
        self.snapshot.due_at = self.snapshot.due_at.min(record.verdict().due_at);
    }

    fn announce_later(&mut self, node: &Arc<Node>, found: Option<News>) {
        if let Some(found) = found {
            self.news.push((node.clone(), found));
        }
    }
}

/// Replaces a provisional verdict by the last one in the history, so that a watcher sees no change that
/// a probe would have waited past. A new check has no history, and stays provisional.
fn show_as_it_last_was(check: &mut CheckReport) {
    let last = check.history().next_back().cloned();
    if let Some(last) = last {
        check.own_status = last.status();
        check.failure = last.failure().cloned();
        check.is_provisional = false;
    }
}
