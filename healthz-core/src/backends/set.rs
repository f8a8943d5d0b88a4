//! What the clones of a `Backends` share, and the handle that the whole is.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use super::list::List;
use super::member::{Hook, Member};
use crate::check::{Check, Options};
use crate::clock::Moment;
use crate::engine::{Context, Node};
use crate::error::ConfigError;
use crate::notifier::{Listener, Notifier};
use crate::source::handle::{Handle, Reading};

pub(super) struct BackendSet<T> {
    pub(super) context: Arc<Context>,
    pub(super) options: Options,
    pub(super) by_priority: bool,
    pub(super) on_failure: Option<Hook<T>>,
    pub(super) changed: Arc<Notifier>,
    pub(super) list: Arc<Mutex<List<T>>>,
    pub(super) next_id: AtomicU64,
}

impl<T: Send + Sync + 'static> BackendSet<T> {
    /// Lists a backend. The caller starts it, once nothing else can go wrong.
    pub(super) fn insert(&self, check: Check, value: T) -> Result<Arc<Member<T>>, ConfigError> {
        let name = check.name().clone();
        let invalid = |cause| ConfigError::about("backend", &name, cause);
        let check = check.validate(Options::default(), self.options).map_err(invalid)?;
        let member = Arc::new(Member {
            id: self.next_id.fetch_add(1, Relaxed),
            node: Node::new(check, self.context.clone()),
            value,
            on_failure: self.on_failure.clone(),
            list: Arc::downgrade(&self.list),
            changed: self.changed.clone(),
            last_failure: Mutex::new(None),
        });
        let mut list = self.list.lock();
        if list.ids.contains_key(&name) {
            return Err(invalid("duplicate name: another backend has it already".into()));
        }
        list.insert(&member);
        Ok(member)
    }

    pub(super) fn start(&self, member: &Arc<Member<T>>) {
        member.node.changed.listen(Arc::downgrade(member) as _);
        member.node.start();
        // In rotation too, each gets its first run at once.
        member.node.run_if_due(Moment::now(), Duration::ZERO);
        member.hear();
    }

    /// Tells of each change that time alone makes, as when a heartbeat goes stale. The log,
    /// `on_failure` and a waiting probe would otherwise hear of it only when someone next looks.
    pub(super) async fn refresh_on_time(set: Weak<Self>, changed: Arc<Notifier>) {
        loop {
            let next_change = changed.next();
            let Some(set) = set.upgrade() else { return };
            let changes_at = set.read(Moment::now()).until;
            let untold = std::mem::take(&mut set.list.lock().untold);
            for id in untold {
                let member = set.list.lock().members.get(&id).cloned();
                member.inspect(|member| member.node.hear());
            }
            drop(set);
            if !changes_at.wait_for(next_change).await {
                changed.raise();
            }
        }
    }
}

impl<T> BackendSet<T> {
    pub(super) fn nodes(&self) -> Vec<Arc<Node>> {
        self.list.lock().members.values().map(|member| member.node.clone()).collect()
    }

    pub(super) fn pick(&self) -> Option<Arc<Member<T>>> {
        let mut list = self.list.lock();
        let List { tally, turn, members, .. } = list.catch_up(Moment::now());
        let id = tally.healthy.range(*turn..).next().or_else(|| tally.healthy.first())?;
        *turn = if self.by_priority { 0 } else { id + 1 };
        members.get(id).cloned()
    }

    pub(super) fn has_quorum(&self) -> bool {
        let mut list = self.list.lock();
        let tally = &list.catch_up(Moment::now()).tally;
        tally.healthy.len() >= tally.needed()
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
        self.list.lock().catch_up(now).tally.judge(now)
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
        let (mut list, now) = (self.list.lock(), Moment::now());
        Vec::from_iter(list.members.keys().copied())
            .into_iter()
            .for_each(|id| list.reread(id, now));
        drop(list);
        self.changed.raise();
    }
}
