//! The checks of one `Health`, and how they come and go.
//!
//! Each addition or removal outdates every cached answer before the registry's lock is let go.

use std::sync::Arc;

use parking_lot::RwLock;

use super::context::Context;
use super::node::Node;
use super::registry::Registry;
use super::round::OpenRounds;
use crate::check::{Label, ValidCheck};

pub(crate) struct Engine {
    pub(crate) context: Arc<Context>,
    pub(super) registry: RwLock<Registry>,
    pub(super) rounds: OpenRounds,
}

impl Engine {
    pub(crate) fn new(context: Arc<Context>) -> Self {
        let shutdown = Node::of(context.lifecycle.clone().into_check(), context.clone());
        shutdown.start();
        let registry = RwLock::new(Registry::new(shutdown));
        Self { context, registry, rounds: OpenRounds::default() }
    }

    /// Lists a check. The caller starts it, once nothing else can go wrong.
    pub(crate) fn insert(&self, check: ValidCheck) -> Result<Arc<Node>, String> {
        let node = Node::of(check, self.context.clone());
        let mut registry = self.registry.write();
        registry.insert(&node)?;
        self.context.change_all(registry);
        Ok(node)
    }

    /// Refuses a check whose `excused_by` names no check or group.
    pub(crate) fn find_dependencies(&self, label: &Label) -> Result<(), String> {
        let registry = self.registry.read();
        match label.excused_by.iter().find(|name| registry.named(Some(name)).next().is_none()) {
            Some(name) => Err(format!("`excused_by`: no other check or group is named {name:?}")),
            None => Ok(()),
        }
    }

    pub(crate) fn has_check(&self, name: &str) -> bool {
        self.registry.read().has_check(name)
    }

    pub(crate) fn remove(&self, name: &str) -> bool {
        let mut registry = self.registry.write();
        let Some(node) = registry.remove(name) else { return false };
        self.context.change_all(registry);
        node.retire();
        true
    }

    /// Ends every task, and lets go of the sources.
    pub(crate) fn close(&self) {
        self.context.close();
        let nodes = self.registry.write().clear();
        nodes.iter().for_each(|node| node.retire());
    }
}
