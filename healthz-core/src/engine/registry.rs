//! The checks and groups by name, in the order added.

use std::collections::HashMap;
use std::sync::Arc;

use indexmap::IndexMap;

use super::node::Node;
use crate::check::SHUTDOWN;

pub(super) struct Registry {
    checks: IndexMap<Arc<str>, Arc<Node>>,
    groups: HashMap<Arc<str>, Vec<Arc<Node>>>,
    shutdown: Arc<Node>,
    /// Grows with each addition and removal.
    edition: u64,
}

impl Registry {
    pub(super) fn new(shutdown: Arc<Node>) -> Self {
        Self { checks: IndexMap::new(), groups: HashMap::new(), shutdown, edition: 0 }
    }

    pub(super) fn edition(&self) -> u64 {
        self.edition
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Arc<Node>> {
        self.checks.values().chain([&self.shutdown])
    }

    pub(super) fn check(&self, name: &str) -> Option<&Arc<Node>> {
        if name == SHUTDOWN { Some(&self.shutdown) } else { self.checks.get(name) }
    }

    pub(super) fn group(&self, name: &str) -> &[Arc<Node>] {
        self.groups.get(name).map_or(&[], Vec::as_slice)
    }

    pub(super) fn insert(&mut self, node: &Arc<Node>) -> Result<(), String> {
        let (name, groups) = (&node.label.name, &node.label.groups);
        if &**name == SHUTDOWN {
            return Err("the name is reserved for the built-in check".into());
        }
        if self.checks.contains_key(name) {
            return Err("duplicate name: another check has it already".into());
        }
        if self.groups.contains_key(name) {
            return Err("duplicate name: a group has it already".into());
        }
        if let Some(group) =
            groups.iter().find(|&group| group == name || self.check(group).is_some())
        {
            return Err(format!("group {group:?}: duplicate name: a check has it already"));
        }
        self.checks.insert(name.clone(), node.clone());
        for group in groups {
            self.groups.entry(group.clone()).or_default().push(node.clone());
        }
        self.edition += 1;
        Ok(())
    }

    pub(super) fn remove(&mut self, name: &str) -> Option<Arc<Node>> {
        let node = self.checks.shift_remove(name)?;
        for group in &node.label.groups {
            if let Some(members) = self.groups.get_mut(group) {
                members.retain(|member| !Arc::ptr_eq(member, &node));
                if members.is_empty() {
                    self.groups.remove(group);
                }
            }
        }
        self.edition += 1;
        Some(node)
    }

    /// Whether this very check is still listed, not only one of its name.
    pub(super) fn contains(&self, node: &Arc<Node>) -> bool {
        self.check(&node.label.name).is_some_and(|listed| Arc::ptr_eq(listed, node))
    }

    /// Gives the checks back, so that their sources are dropped outside the lock.
    pub(super) fn clear(&mut self) -> Vec<Arc<Node>> {
        self.groups.clear();
        self.checks.drain(..).map(|(_, node)| node).collect()
    }
}
