//! Everything with a lock, a task or a timer: it feeds states, and reads reports from them.

mod ask;
mod context;
mod journal;
mod memo;
mod node;
mod registry;
mod run;
mod runtime;
mod watch;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;

pub(crate) use self::ask::Question;
pub(crate) use self::ask::Snapshot;
pub(crate) use self::context::Context;
pub(crate) use self::context::{Event, Observer};
pub(crate) use self::memo::Memo;
pub(crate) use self::node::Node;
use self::registry::Registry;
pub(crate) use self::run::{Expected, jittered};
pub use self::watch::Watch;
use crate::check::ValidCheck;

/// The checks of one `Health`.
pub(crate) struct Engine {
    pub(crate) context: Arc<Context>,
    registry: RwLock<Registry>,
}

impl Engine {
    pub(crate) fn new(runtime: Option<tokio::runtime::Handle>, deadline: Duration) -> Self {
        let context = Context::new(runtime, deadline);
        let shutdown = Node::new(context.lifecycle.clone().into_check(), context.clone());
        shutdown.start();
        Self { context, registry: RwLock::new(Registry::new(shutdown)) }
    }

    /// Lists a check. The caller starts it, once nothing else can go wrong.
    pub(crate) fn insert(&self, check: ValidCheck) -> Result<Arc<Node>, String> {
        let node = Node::new(check, self.context.clone());
        let mut registry = self.registry.write();
        registry.insert(&node)?;
        self.context.outdate(|_| true);
        drop(registry);
        self.context.wake_watchers();
        Ok(node)
    }

    pub(crate) fn has_check(&self, name: &str) -> bool {
        self.registry.read().check(name).is_some()
    }

    pub(crate) fn remove(&self, name: &str) -> bool {
        let mut registry = self.registry.write();
        let Some(node) = registry.remove(name) else { return false };
        self.context.outdate(|_| true);
        drop(registry);
        self.context.wake_watchers();
        node.retire();
        true
    }

    /// Ends every task, and lets go of the sources.
    pub(crate) fn close(&self) {
        let nodes = self.registry.write().clear();
        self.context.close();
        nodes.iter().for_each(|node| node.retire());
    }
}
