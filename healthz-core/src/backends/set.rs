//! The list of backends, and the handle that the whole is.
//!
//! It keeps no verdicts of its own. Each question reads the backends' checks as of that moment, so no
//! answer depends on a timer.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use super::member::{Hook, Member};
use super::quorum::Quorum;
use crate::check::{Check, Options};
use crate::clock::Moment;
use crate::engine::{Context, Node};
use crate::error::ConfigError;
use crate::notifier::{Listener, Notifier};
use crate::source::handle::{Handle, Reading};

pub(super) struct BackendSet<T> {
    pub(super) context: Arc<Context>,
    pub(super) options: Options,
    pub(super) quorum: Quorum,
    pub(super) by_priority: bool,
    pub(super) on_failure: Option<Hook<T>>,
    pub(super) changed: Arc<Notifier>,
    pub(super) list: Mutex<List<T>>,
}

pub(super) struct List<T> {
    pub(super) members: Vec<Arc<Member<T>>>,
    /// The index at which `pick` begins to look.
    pub(super) turn: usize,
    /// When a backend was last removed. That can lose the quorum, with failures that are older.
    pub(super) removed_at: Moment,
}

impl<T: Send + Sync + 'static> BackendSet<T> {
    /// Lists a backend. The caller starts it, once nothing else can go wrong.
    pub(super) fn insert(&self, check: Check, value: T) -> Result<Arc<Member<T>>, ConfigError> {
        let name = check.name().clone();
        let invalid = |cause| ConfigError::about("backend", &name, cause);
        let check = check.validate(Options::default(), self.options).map_err(invalid)?;
        let member = Arc::new(Member {
            node: Node::new(check, self.context.clone()),
            value,
            on_failure: self.on_failure.clone(),
            changed: self.changed.clone(),
            last_failure: Mutex::new(None),
        });
        let mut list = self.list.lock();
        if list.members.iter().any(|other| *other.name() == name) {
            return Err(invalid("duplicate name: another backend has it already".into()));
        }
        list.members.push(member.clone());
        Ok(member)
    }

    pub(super) fn start(&self, member: &Arc<Member<T>>) {
        member.node.changed.listen(Arc::downgrade(member) as _);
        member.node.start();
        // In rotation too, each gets its first run at once.
        member.node.run_if_due(Moment::now(), Duration::ZERO);
        self.changed.raise();
    }

    /// Tells of each change that time alone makes, as when a heartbeat goes stale. The log,
    /// `on_failure` and a waiting probe would otherwise hear of it only when someone next looks.
    pub(super) async fn refresh_on_time(set: Weak<Self>, changed: Arc<Notifier>) {
        loop {
            let next_change = changed.next();
            let Some(set) = set.upgrade() else { return };
            set.nodes().iter().for_each(|node| drop(node.refresh()));
            let changes_at = set.read(Moment::now()).until;
            drop(set);
            if !changes_at.wait_for(next_change).await {
                changed.raise();
            }
        }
    }
}

impl<T> BackendSet<T> {
    pub(super) fn nodes(&self) -> Vec<Arc<Node>> {
        self.list.lock().members.iter().map(|member| member.node.clone()).collect()
    }

    pub(super) fn pick(&self) -> Option<Arc<Member<T>>> {
        let (mut list, now) = (self.list.lock(), Moment::now());
        let (count, first) = (list.members.len(), if self.by_priority { 0 } else { list.turn });
        let mut indexes = (first..count).chain(0..first);
        let index = indexes.find(|&index| list.members[index].verdict(now).status.is_healthy())?;
        list.turn = index + 1;
        Some(list.members[index].clone())
    }

    pub(super) fn remove(&self, name: &str) -> Option<Arc<Member<T>>> {
        let mut list = self.list.lock();
        let index = list.members.iter().position(|member| &**member.name() == name)?;
        list.turn -= usize::from(index < list.turn);
        list.removed_at = Moment::now();
        Some(list.members.remove(index))
    }

    pub(super) fn has_quorum(&self) -> bool {
        let (list, now) = (self.list.lock(), Moment::now());
        let mut healthy = list.members.iter().filter(|it| it.verdict(now).status.is_healthy());
        healthy.nth(self.quorum.needed(list.members.len()) - 1).is_some()
    }
}

impl<T> Drop for BackendSet<T> {
    fn drop(&mut self) {
        self.context.close();
        self.nodes().iter().for_each(|node| node.retire());
    }
}

impl<T: Send + Sync> Handle for BackendSet<T> {
    fn read(&self, now: Moment) -> Reading {
        let list = self.list.lock();
        let verdicts = list.members.iter().map(|member| (&**member.name(), member.verdict(now)));
        let mut reading = self.quorum.judge(&Vec::from_iter(verdicts), now);
        reading.since = reading.since.map(|since| since.max(list.removed_at));
        reading
    }

    fn changed(&self) -> Option<&Notifier> {
        Some(&self.changed)
    }

    fn reads_other_handles(&self) -> bool {
        true
    }
}

/// The runtime is gone, which fails every backend that has runs.
impl<T: Send + Sync> Listener for BackendSet<T> {
    fn hear(&self) {
        self.changed.raise();
    }
}
