//! The list of backends, and how the engine reads it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;

use super::quorum::Quorum;
use crate::check::{Check, Options};
use crate::clock::Moment;
use crate::engine::{Context, Event, Expected, Node, Observer};
use crate::error::ConfigError;
use crate::failure::{Failure, Kind};
use crate::signal::Signal;
use crate::source::handle::{Handle, Reading};

pub(super) type Hook<T> = Box<dyn Fn(&str, &T, &Failure) + Send + Sync>;

pub(super) struct Pool<T> {
    pub(super) context: Arc<Context>,
    pub(super) members: Mutex<Members<T>>,
    pub(super) options: Options,
    pub(super) quorum: Quorum,
    pub(super) by_priority: bool,
    /// The interval, if backends are probed in rotation.
    pub(super) rotation: Option<Duration>,
    pub(super) on_failure: Option<Hook<T>>,
    pub(super) changed: Signal,
}

pub(super) struct Members<T> {
    list: Vec<Arc<Member<T>>>,
    /// Where the next round-robin pick starts to look.
    cursor: usize,
}

impl<T> Default for Members<T> {
    fn default() -> Self {
        Self { list: Vec::new(), cursor: 0 }
    }
}

pub(super) struct Member<T> {
    node: Arc<Node>,
    pub(super) value: T,
}

impl<T> Member<T> {
    fn name(&self) -> &str {
        &self.node.label.name
    }

    pub(super) fn is_healthy(&self) -> bool {
        self.node.peek().verdict.status.is_healthy()
    }
}

impl<T> Pool<T> {
    pub(super) fn nodes(&self) -> Vec<Arc<Node>> {
        self.members.lock().list.iter().map(|member| member.node.clone()).collect()
    }

    pub(super) fn first_runs(&self) -> Vec<Expected> {
        self.nodes().iter().filter_map(Node::first_run).collect()
    }

    pub(super) fn member(&self, name: &str) -> Option<Arc<Member<T>>> {
        self.members.lock().list.iter().find(|member| member.name() == name).cloned()
    }

    pub(super) fn pick(&self) -> Option<Arc<Member<T>>> {
        let mut members = self.members.lock();
        let (count, first) =
            (members.list.len(), if self.by_priority { 0 } else { members.cursor });
        let mut turns = (first..first + count).map(|turn| turn % count);
        let index = turns.find(|&index| members.list[index].is_healthy())?;
        members.cursor = index + 1;
        Some(members.list[index].clone())
    }

    /// Lists a backend. The caller starts it, once nothing else can go wrong.
    pub(super) fn insert(&self, check: Check, value: T) -> Result<Arc<Node>, ConfigError> {
        let name = check.name().clone();
        let invalid = |cause| ConfigError::about("backend", &name, cause);
        let check = check.validate(Options::default(), self.options).map_err(invalid)?;
        let node = Node::new(check, self.context.clone());
        let member = Arc::new(Member { node: node.clone(), value });
        let mut members = self.members.lock();
        if members.list.iter().any(|other| other.name() == member.name()) {
            return Err(invalid("duplicate name: another backend has it already".into()));
        }
        members.list.push(member.clone());
        Ok(node)
    }

    pub(super) fn start(&self, nodes: &[Arc<Node>]) {
        for node in nodes {
            node.start();
            // In rotation too, each gets its first probe at once.
            node.refresh();
        }
        self.membership_changed();
    }

    pub(super) fn remove(&self, name: &str) -> bool {
        let mut members = self.members.lock();
        let Some(index) = members.list.iter().position(|member| member.name() == name) else {
            return false;
        };
        let member = members.list.remove(index);
        drop(members);
        member.node.retire();
        self.membership_changed();
        true
    }

    fn membership_changed(&self) {
        if let Some(interval) = self.rotation {
            let nodes = self.nodes();
            let others = u32::try_from(nodes.len().saturating_sub(1)).unwrap_or(u32::MAX);
            nodes.iter().for_each(|node| node.set_slack(interval.saturating_mul(others)));
        }
        self.changed.raise();
    }
}

impl<T> Drop for Pool<T> {
    fn drop(&mut self) {
        self.context.close();
        self.nodes().iter().for_each(|node| node.retire());
    }
}

impl<T: Send + Sync + 'static> Handle for Pool<T> {
    fn read(&self, _now: Moment) -> Reading {
        let looks: Vec<_> =
            self.members.lock().list.iter().map(|member| member.node.peek()).collect();
        let until = looks.iter().map(|look| look.verdict.changes_at).min().unwrap_or(Moment::NEVER);
        let backends: Vec<_> = looks.into_iter().map(|look| look.report).collect();
        Reading { outcome: self.quorum.judge(&backends), since: None, until }
    }

    fn changed(&self) -> &Signal {
        &self.changed
    }

    fn first_evidence(&self) -> Option<BoxFuture<'static, ()>> {
        self.read(Moment::now()).outcome.err().filter(|failure| failure.kind() == Kind::Pending)?;
        let first_runs = self.first_runs();
        let all = async move {
            for run in first_runs {
                run.wait().await;
            }
        };
        Some(all.boxed())
    }
}

impl<T: Send + Sync> Observer for Weak<Pool<T>> {
    fn observe(&self, name: &str, event: Event<'_>) {
        let Some(pool) = self.upgrade() else { return };
        let failure = match event {
            Event::Touched => return pool.changed.raise(),
            Event::Ran(run) => run.failure().filter(|failure| !failure.is_warning()),
            Event::HandleFailed(failure) => {
                Some(failure).filter(|failure| failure.kind() != Kind::Pending)
            }
        };
        if let (Some(failure), Some(hook), Some(member)) =
            (failure, &pool.on_failure, pool.member(name))
        {
            if catch_unwind(AssertUnwindSafe(|| hook(name, &member.value, failure))).is_err() {
                tracing::error!(target: "healthz", backend = %name, "the `on_failure` hook panicked");
            }
        }
    }
}
