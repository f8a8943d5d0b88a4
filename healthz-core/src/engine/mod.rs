//! Everything with a lock, a task or a timer: it feeds states, and reads reports from them.
//!
//! A probe's `question` picks nodes from the `registry`, a `round` starts their runs and waits, and
//! a `snapshot` reads them. A `memo` keeps what was made of the snapshot for as long as it holds.

mod context;
mod journal;
mod memo;
mod node;
mod question;
mod registry;
mod round;
mod runtime;
mod snapshot;
mod watch;

use std::sync::Arc;

use parking_lot::RwLock;

pub(crate) use self::context::Context;
pub(crate) use self::memo::Memo;
pub(crate) use self::node::{News, Node, jittered};
pub(crate) use self::question::Question;
use self::registry::Registry;
use self::round::OpenRounds;
pub(crate) use self::snapshot::Snapshot;
pub use self::watch::Watch;
use crate::check::ValidCheck;

/// The checks of one `Health`.
pub(crate) struct Engine {
    pub(crate) context: Arc<Context>,
    registry: RwLock<Registry>,
    rounds: OpenRounds,
}

impl Engine {
    pub(crate) fn new(context: Arc<Context>) -> Self {
        let shutdown = Node::new(context.lifecycle.clone().into_check(), context.clone());
        shutdown.start();
        let registry = RwLock::new(Registry::new(shutdown));
        Self { context, registry, rounds: OpenRounds::default() }
    }

    /// Lists a check. The caller starts it, once nothing else can go wrong.
    pub(crate) fn insert(&self, check: ValidCheck) -> Result<Arc<Node>, String> {
        let node = Node::new(check, self.context.clone());
        self.change_registry(|registry| registry.insert(&node))?;
        Ok(node)
    }

    pub(crate) fn has_check(&self, name: &str) -> bool {
        self.registry.read().has_check(name)
    }

    pub(crate) fn remove(&self, name: &str) -> bool {
        let removed = self.change_registry(|registry| registry.remove(name).ok_or(()));
        removed.map(|node| node.retire()).is_ok()
    }

    /// Ends every task, and lets go of the sources.
    pub(crate) fn close(&self) {
        self.context.close();
        let nodes = self.registry.write().clear();
        nodes.iter().for_each(|node| node.retire());
    }

    fn change_registry<T, E>(
        &self,
        change: impl FnOnce(&mut Registry) -> Result<T, E>,
    ) -> Result<T, E> {
        let mut registry = self.registry.write();
        let changed = change(&mut registry)?;
        self.context.change_all(registry);
        Ok(changed)
    }
}
