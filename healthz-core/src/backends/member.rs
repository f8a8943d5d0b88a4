//! One backend.

use std::sync::{Arc, Weak};

use super::pool::Pool;
use crate::engine::Node;
use crate::signal::Listener;
use crate::source::handle::Handle;

/// Grows with each addition, so it keeps the order.
pub(super) type Id = u64;

pub(super) struct Member<T> {
    pub(super) id: Id,
    pub(super) node: Arc<Node>,
    pub(super) value: T,
    /// Its source, if that is a handle.
    pub(super) handle: Option<Arc<dyn Handle>>,
    pub(super) pool: Weak<Pool<T>>,
}

impl<T> Member<T> {
    pub(super) fn name(&self) -> &Arc<str> {
        &self.node.label.name
    }
}

/// Its check has changed.
impl<T: Send + Sync> Listener for Member<T> {
    fn hear(self: Arc<Self>) {
        if let Some(pool) = self.pool.upgrade() {
            pool.reread([self.id]);
        }
    }
}
