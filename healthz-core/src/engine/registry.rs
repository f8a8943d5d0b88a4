//! The checks and groups by name, in the order added.
//!
//! A name belongs to one check or to one group, never to both, and a group has at least one member.
//! No check is excused by itself, however indirectly.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use super::node::Node;
use crate::check::{Label, SHUTDOWN};
use crate::probe::Class;

/// Grows with each addition, so it keeps the order.
type Position = u64;

/// The built-in check comes after all others.
const LAST: Position = Position::MAX;

pub(super) struct Registry {
    checks: BTreeMap<Position, Arc<Node>>,
    positions: HashMap<Arc<str>, Position>,
    groups: HashMap<Arc<str>, BTreeMap<Position, Arc<Node>>>,
    /// How many checks have an excuse. With none, a probe need not look for dependencies.
    excused: usize,
    next_position: Position,
}

impl Registry {
    pub(super) fn new(shutdown: Arc<Node>) -> Self {
        let positions = [(shutdown.label.name.clone(), LAST)].into();
        Self {
            checks: [(LAST, shutdown)].into(),
            positions,
            groups: HashMap::new(),
            excused: 0,
            next_position: 0,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.checks.len()
    }

    pub(super) fn has_check(&self, name: &str) -> bool {
        self.positions.contains_key(name)
    }

    pub(super) fn has_excuses(&self) -> bool {
        self.excused > 0
    }

    /// The check or the group with this name or, without one, every check.
    pub(super) fn named(&self, name: Option<&str>) -> impl Iterator<Item = &Arc<Node>> + use<'_> {
        let range = match name.map(|name| (name, self.positions.get(name))) {
            None => self.checks.range(..),
            Some((_, Some(&position))) => self.checks.range(position..=position),
            Some((name, None)) => self.groups.get(name).map(|it| it.range(..)).unwrap_or_default(),
        };
        range.map(|(_, node)| node)
    }

    /// The checks behind `excused_by_readiness`. One that is itself excused by such a check is left
    /// out, or the two would excuse each other for ever.
    pub(super) fn required_for_readiness(&self) -> impl Iterator<Item = &Arc<Node>> {
        self.checks.range(..LAST).map(|(_, node)| node).filter(|node| {
            let label = &node.label;
            let excusers = label.excused_by.iter().flat_map(|name| self.named(Some(name)));
            let is_circular = excusers.chain([*node]).any(|it| it.label.is_excused_by_readiness);
            label.class == Class::Readiness && !label.is_optional && !is_circular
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
        if self.groups.contains_key(name) {
            return Err("duplicate name: a group has it already".into());
        }
        if let Some(group) = groups.iter().find(|&group| group == name || self.has_check(group)) {
            return Err(format!("group {group:?}: duplicate name: a check has it already"));
        }
        if let Some(name) = self.closes_circle(&node.label) {
            return Err(format!("`excused_by` makes a circle: {name:?} leads back to this check"));
        }
        self.excused += usize::from(node.label.has_excuses());
        let position = self.next_position;
        self.next_position += 1;
        self.positions.insert(name.clone(), position);
        self.checks.insert(position, node.clone());
        for group in groups {
            self.groups.entry(group.clone()).or_default().insert(position, node.clone());
        }
        Ok(())
    }

    pub(super) fn remove(&mut self, name: &str) -> Option<Arc<Node>> {
        if name == SHUTDOWN {
            return None;
        }
        let position = self.positions.remove(name)?;
        let node = self.checks.remove(&position)?;
        for group in &node.label.groups {
            if let Some(members) = self.groups.get_mut(group) {
                members.remove(&position);
                if members.is_empty() {
                    self.groups.remove(group);
                }
            }
        }
        self.excused -= usize::from(node.label.has_excuses());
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
    pub(super) fn clear(&mut self) -> Vec<Arc<Node>> {
        self.positions.clear();
        self.groups.clear();
        std::mem::take(&mut self.checks).into_values().collect()
    }
}
