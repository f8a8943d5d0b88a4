//! What a probe asks, and which checks that means.
//!
//! Checks are always selected in the order added, which is the order in which their locks nest.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use super::node::Node;
use super::registry::Registry;
use crate::probe::Probe;
use crate::report::Exclusion;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Question {
    pub(crate) probe: Probe,
    /// Only this check or group.
    pub(crate) name: Option<String>,
    pub(crate) exclude: BTreeSet<Vec<u8>>,
    /// Only the verdict and the reason are wanted, so the report may leave out checks that pass.
    pub(crate) is_brief: bool,
}

/// The checks whose runs a question starts.
pub(super) struct Selection {
    pub(super) checks: Vec<Arc<Node>>,
    /// Those that excuse one of `checks`.
    pub(super) dependencies: Vec<Arc<Node>>,
}

impl Question {
    /// About every check that `probe` asks.
    pub(crate) fn probe(probe: Probe) -> Self {
        Self { probe, name: None, exclude: BTreeSet::new(), is_brief: false }
    }

    /// About one check or group, of any class.
    pub(crate) fn named(name: String) -> Self {
        Self { name: Some(name), ..Self::probe(Probe::Ready) }
    }

    /// Whether it is about one check, which cannot be excluded and counts even if it is optional.
    pub(super) fn is_single(&self, registry: &Registry) -> bool {
        self.name.as_deref().is_some_and(|name| registry.has_check(name))
    }

    /// Its checks in their order, each with why it is left out, if it is.
    pub(super) fn select<'a>(
        &'a self,
        registry: &'a Registry,
    ) -> impl Iterator<Item = (&'a Arc<Node>, Option<Exclusion>)> {
        let may_exclude = !self.exclude.is_empty() && !self.is_single(registry);
        let nodes = registry.named(self.name.as_deref());
        let nodes = nodes.filter(|node| node.policy.concerns(self.probe));
        nodes.map(move |node| (node, if may_exclude { self.exclusion(node) } else { None }))
    }

    pub(super) fn to_run(&self, registry: &Registry) -> Selection {
        let mut checks = Vec::with_capacity(self.capacity(registry));
        checks.extend(self.included(registry).cloned());
        let dependencies = self.dependencies(registry).into_iter().map(|(_, node)| node.clone());
        Selection { checks, dependencies: dependencies.collect() }
    }

    /// The checks that excuse its own, each with the name by which `excused_by` refers to it. That may
    /// be the name of a group, and is `None` for `excused_by_readiness`.
    ///
    /// No check tells another of its trouble. Whoever asks an excused check runs and reads these too,
    /// so an excuse holds even if nothing but `/livez` is probed.
    pub(super) fn dependencies<'a>(
        &'a self,
        registry: &'a Registry,
    ) -> Vec<(Option<&'a Arc<str>>, &'a Arc<Node>)> {
        if !registry.has_excuses {
            return Vec::new();
        }
        let (mut found, mut seen) = (Vec::new(), HashSet::new());
        for node in self.included(registry) {
            // `seen` keeps a thousand checks with one excuse from listing it a thousand times.
            for name in node.label.excused_by.iter().filter(|&name| seen.insert(Some(name))) {
                found.extend(registry.named(Some(name)).map(|node| (Some(name), node)));
            }
            if node.label.is_excused_by_readiness && seen.insert(None) {
                found.extend(registry.for_readiness().map(|node| (None, node)));
            }
        }
        found
    }

    fn included<'a>(&'a self, registry: &'a Registry) -> impl Iterator<Item = &'a Arc<Node>> {
        self.select(registry).filter(|(_, exclusion)| exclusion.is_none()).map(|(node, _)| node)
    }

    /// The names to exclude that match none of its checks, sorted.
    pub(super) fn unmatched(&self, registry: &Registry) -> Vec<Vec<u8>> {
        if self.exclude.is_empty() || self.is_single(registry) {
            return Vec::new();
        }
        let mut unmatched = self.exclude.clone();
        for (node, _) in self.select(registry).filter(|(_, exclusion)| exclusion.is_some()) {
            for name in node.label.groups.iter().chain([&node.label.name]) {
                unmatched.remove(name.as_bytes());
            }
        }
        unmatched.into_iter().collect()
    }

    /// Room for its checks.
    pub(super) fn capacity(&self, registry: &Registry) -> usize {
        registry.named(self.name.as_deref()).len()
    }

    fn exclusion(&self, node: &Node) -> Option<Exclusion> {
        let is_excluded = |name: &&Arc<str>| self.exclude.contains(name.as_bytes());
        if is_excluded(&&node.label.name) {
            return Some(Exclusion::ByName);
        }
        node.label.groups.iter().find(is_excluded).cloned().map(Exclusion::WithGroup)
    }
}
