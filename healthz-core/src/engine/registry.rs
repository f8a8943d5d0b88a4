//! The checks and groups by name, in the order added.
//!
//! A name belongs to one check or to one group, never to both, and a group has at least one member.
//! No check is excused by itself, however indirectly.

use std::collections::btree_map::Values;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use super::node::Node;
use crate::check::{Label, SHUTDOWN};
use crate::probe::Class;

/// By a number that grows in the order added, so that one is removed without moving the others.
type Checks = BTreeMap<u64, Arc<Node>>;

pub(super) struct Registry {
    /// The built-in check `shutdown` stays last.
    checks: Checks,
    /// For the name of a check, that check. For the name of a group, its members.
    by_name: HashMap<Arc<str>, Checks>,
    added: u64,
    /// Whether any check has ever had an excuse. If not, a probe need not look for dependencies.
    pub(super) has_excuses: bool,
}

impl Registry {
    pub(super) fn new(shutdown: Arc<Node>) -> Self {
        let (name, checks) = (shutdown.label.name.clone(), Checks::from([(u64::MAX, shutdown)]));
        Self { by_name: [(name, checks.clone())].into(), checks, added: 0, has_excuses: false }
    }

    pub(super) fn has_check(&self, name: &str) -> bool {
        self.check(name).is_some()
    }

    /// `None` for the name of a group.
    fn check(&self, name: &str) -> Option<(&u64, &Arc<Node>)> {
        self.by_name.get(name)?.first_key_value().filter(|(_, node)| &*node.label.name == name)
    }

    /// The check or the group with this name or, without one, every check.
    pub(super) fn named(&self, name: Option<&str>) -> Values<'_, u64, Arc<Node>> {
        let checks = name.map_or(Some(&self.checks), |name| self.by_name.get(name));
        checks.map(Checks::values).unwrap_or_default()
    }

    /// The checks behind `excused_by_readiness`. One that is itself excused by such a check is left
    /// out, or the two would excuse each other for ever.
    pub(super) fn for_readiness(&self) -> impl Iterator<Item = &Arc<Node>> {
        self.checks.values().filter(|node| &*node.label.name != SHUTDOWN).filter(|node| {
            let label = &node.label;
            let excusers = label.excused_by.iter().flat_map(|name| self.named(Some(name)));
            let is_circular = excusers.chain([*node]).any(|it| it.label.is_excused_by_readiness);
            label.class == Class::Readiness && !is_circular
        })
    }

    pub(super) fn insert(&mut self, node: &Arc<Node>) -> Result<(), String> {
        let (name, groups) = (&node.label.name, &node.label.groups);
        if &**name == SHUTDOWN {
            return Err("the name is reserved for the built-in check".into());
        }
        if self.has_check(name) {
            return Err("duplicate name: another check has it already".into());
        }
        if self.by_name.contains_key(name) {
            return Err("duplicate name: a group has it already".into());
        }
        if let Some(group) = groups.iter().find(|&group| group == name || self.has_check(group)) {
            return Err(format!("group {group:?}: duplicate name: a check has it already"));
        }
        if let Some(name) = self.closes_circle(&node.label) {
            return Err(format!("`excused_by` makes a circle: {name:?} leads back to this check"));
        }
        self.has_excuses |= node.label.has_excuses();
        self.added += 1;
        self.checks.insert(self.added, node.clone());
        for name in groups.iter().chain([name]) {
            self.by_name.entry(name.clone()).or_default().insert(self.added, node.clone());
        }
        Ok(())
    }

    pub(super) fn remove(&mut self, name: &str) -> Option<Arc<Node>> {
        let (&number, _) = self.check(name).filter(|_| name != SHUTDOWN)?;
        let node = self.checks.remove(&number)?;
        for name in node.label.groups.iter().chain([&node.label.name]) {
            if let Some(members) = self.by_name.get_mut(name) {
                members.remove(&number);
                if members.is_empty() {
                    self.by_name.remove(name);
                }
            }
        }
        Some(node)
    }

    /// The name in its `excused_by` through which a new check would come to excuse itself.
    fn closes_circle<'a>(&self, new: &'a Label) -> Option<&'a Arc<str>> {
        let mut seen = HashSet::new();
        new.excused_by.iter().find(|&first| {
            let mut unvisited = vec![first];
            while let Some(name) = unvisited.pop() {
                if *name == new.name || new.groups.contains(name) {
                    return true;
                }
                if seen.insert(name) {
                    unvisited.extend(self.named(Some(name)).flat_map(|it| &it.label.excused_by));
                }
            }
            false
        })
    }

    /// Gives the checks back, so that they are retired outside the lock.
    pub(super) fn clear(&mut self) -> Checks {
        self.by_name.clear();
        std::mem::take(&mut self.checks)
    }
}
