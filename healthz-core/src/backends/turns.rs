//! The healthy backends, in the order added, and whose turn it is.

use std::collections::VecDeque;
use std::sync::Arc;

use super::member::{Id, Member};

pub(super) struct Turns<T> {
    healthy: VecDeque<Arc<Member<T>>>,
    /// The turn belongs to the first one with at least this id, and `index` is where that is.
    next_id: Id,
    index: usize,
}

impl<T> Turns<T> {
    pub(super) fn new() -> Self {
        Self { healthy: VecDeque::new(), next_id: 0, index: 0 }
    }

    pub(super) fn len(&self) -> usize {
        self.healthy.len()
    }

    pub(super) fn first(&self) -> Option<&Arc<Member<T>>> {
        self.healthy.front()
    }

    pub(super) fn next(&mut self) -> Option<&Arc<Member<T>>> {
        let index = if self.index < self.healthy.len() { self.index } else { 0 };
        let member = self.healthy.get(index)?;
        (self.next_id, self.index) = (member.id + 1, index + 1);
        Some(member)
    }

    pub(super) fn contains(&self, id: Id) -> bool {
        self.find(id).is_ok()
    }

    pub(super) fn set(&mut self, member: &Arc<Member<T>>, is_healthy: bool) {
        match (self.find(member.id), is_healthy) {
            (Err(index), true) => self.healthy.insert(index, member.clone()),
            (Ok(index), false) => drop(self.healthy.remove(index)),
            _ => return,
        }
        self.index = self.healthy.partition_point(|member| member.id < self.next_id);
    }

    fn find(&self, id: Id) -> Result<usize, usize> {
        self.healthy.binary_search_by_key(&id, |member| member.id)
    }
}
