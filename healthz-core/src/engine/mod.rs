//! The locks, tasks and timers of the checks. It feeds each check's `State`, and reads reports from it.
//!
//! - `node` is one live check. Its `record` is what its lock guards, and its `task` makes its runs.
//! - `context` and `runtime` are what all checks of one `Health` or `Backends` share.
//! - `registry` lists the checks, and a `question` selects some of them.
//! - A `round` starts their runs and waits for those. A `snapshot` then reads them at one moment.
//! - `memo` caches what was made of a snapshot, and says why that is never out of date.
//! - `watch` keeps asking.
//!
//! No user code runs under a lock. That includes sources, hooks and wakers.

mod context;
mod memo;
mod node;
mod question;
mod record;
mod registry;
mod round;
mod runtime;
mod snapshot;
mod task;
mod watch;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;

pub(crate) use self::context::Context;
pub(crate) use self::memo::Memos;
pub(crate) use self::node::Node;
pub(crate) use self::question::Question;
use self::registry::Registry;
use self::round::{OpenRounds, Round, Runs};
pub(crate) use self::snapshot::Snapshot;
pub(crate) use self::task::jittered;
pub use self::watch::Watch;
pub(crate) use self::watch::watch;
use crate::check::{Label, ValidCheck};
use crate::clock::Moment;
use crate::probe::{Probe, Status};
use crate::report::Report;
use crate::state::Asker;

/// Keeps a check with a tiny TTL from running flat out just because someone watches or waits.
const MIN_GAP: Duration = Duration::from_millis(100);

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
        self.edit(|registry| registry.insert(&node))?;
        Ok(node)
    }

    pub(crate) fn remove(&self, name: &str) -> bool {
        self.edit(|registry| registry.remove(name)).inspect(|node| node.retire()).is_some()
    }

    /// Ends every task, and lets go of the sources.
    pub(crate) fn close(&self) {
        self.context.close();
        self.edit(Registry::clear).values().for_each(|node| node.retire());
    }

    fn edit<T>(&self, edit: impl FnOnce(&mut Registry) -> T) -> T {
        let mut registry = self.registry.write();
        let result = edit(&mut registry);
        // Under the lock, so that no later probe finds a round or a memo of the old list of checks.
        self.rounds.clear();
        self.context.outdate();
        drop(registry);
        self.context.changed.raise();
        result
    }

    /// Refuses a check whose `excused_by` names no check or group.
    pub(crate) fn find_dependencies(&self, label: &Label) -> Result<(), String> {
        let registry = self.registry.read();
        match label.excused_by.iter().find(|name| registry.named(Some(name)).len() == 0) {
            Some(name) => Err(format!("`excused_by`: no other check or group is named {name:?}")),
            None => Ok(()),
        }
    }

    pub(crate) fn has_check(&self, name: &str) -> bool {
        self.registry.read().has_check(name)
    }

    /// One probe: it starts the runs that are due, waits for them, and takes a snapshot.
    pub(crate) async fn ask(&self, question: &Question) -> Snapshot {
        let arrived = Moment::now();
        let round = match self.rounds.join(question, self.context.version(), arrived) {
            Some(round) => round,
            None => Round::begin(self, question, arrived).await,
        };
        round.answer(self, arrived).await
    }

    /// The report as it stands. It starts no run and waits for none.
    #[cfg(feature = "html")]
    pub(crate) fn glance(&self, probe: Probe) -> Report {
        Snapshot::take(self, &Question::probe(probe), Asker::Journal).into_whole_report()
    }

    /// The report as a watcher would see it. It starts the runs that are due, unless the last began
    /// less than `min_gap` ago, and waits for none.
    pub(crate) fn sample(&self, probe: Probe, min_gap: Duration) -> Report {
        let question = Question::probe(probe);
        self.start_due_runs(&question, min_gap);
        Snapshot::take(self, &question, Asker::Watcher).into_whole_report()
    }

    /// Gives when to call it again, if no check changes before then.
    fn start_due_runs(&self, question: &Question, min_gap: Duration) -> Moment {
        let (selection, now) = (question.to_run(&self.registry.read()), Moment::now());
        Runs::start(selection, now, min_gap).look_again_at(now)
    }

    /// The worst status in the check or group of this name. It starts the runs that are due.
    pub(crate) fn peek(&self, name: &str) -> Option<Status> {
        let now = Moment::now();
        let (mut worst, mut outdated) = (None, Vec::new());
        for node in self.registry.read().named(Some(name)) {
            let record = node.lock();
            match record.is_current(now) {
                true => worst = worst.max(Some(record.unsoftened_status())),
                false => outdated.push(node.clone()),
            }
        }
        // Without the registry's lock, since `run_if_due` can call the hooks of `on_run`.
        for node in outdated {
            node.run_if_due(now, Duration::ZERO);
            worst = worst.max(Some(node.lock().unsoftened_status()));
        }
        worst
    }
}
