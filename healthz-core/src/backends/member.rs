//! One backend: a check of the engine, and the value that `pick` gives for it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::list::List;
use super::quorum::Id;
use super::rotation::passed_at;
use crate::clock::Moment;
use crate::engine::Node;
use crate::failure::{Failure, hard_failure};
use crate::log::log;
use crate::notifier::{Listener, Notifier};

pub(super) type Hook<T> = Arc<dyn Fn(&str, &T, &Failure) + Send + Sync>;

pub(super) struct Member<T> {
    pub(super) id: Id,
    pub(super) node: Arc<Node>,
    pub(super) value: T,
    pub(super) on_failure: Option<Hook<T>>,
    /// These two are those of the whole set.
    pub(super) list: Weak<Mutex<List<T>>>,
    pub(super) changed: Arc<Notifier>,
    /// The number of the last run, and the reason, that `on_failure` was last called for.
    pub(super) last_failure: Mutex<Option<(u64, String)>>,
}

impl<T> Member<T> {
    pub(super) fn name(&self) -> &Arc<str> {
        &self.node.label.name
    }

    /// The failure of a new run. A handle has no runs, so its failure is new only with a new reason.
    fn new_failure(&self) -> Option<Failure> {
        let record = self.node.lock();
        let failure = hard_failure(record.state().last_outcome());
        let failure = failure.filter(|it| record.state().last_run().is_some() || !it.is_pending());
        let this = failure.map(|it| (record.state().runs_counted(), it.to_string()));
        let last = std::mem::replace(&mut *self.last_failure.lock(), this.clone());
        failure.filter(|_| this != last).cloned()
    }
}

/// Its check has changed, or has ended a run.
impl<T: Send + Sync> Listener for Member<T> {
    fn hear(&self) {
        if let Some(list) = self.list.upgrade() {
            let mut list = list.lock();
            list.reread(self.id, Moment::now());
            list.passed_at = list.passed_at.max(passed_at(&self.node));
        }
        self.changed.raise();
        let Some((hook, failure)) = self.on_failure.as_ref().zip(self.new_failure()) else {
            return;
        };
        if catch_unwind(AssertUnwindSafe(|| hook(self.name(), &self.value, &failure))).is_err() {
            let backend = self.name().clone();
            log(
                move || tracing::error!(target: "healthz", %backend, "the `on_failure` hook panicked"),
            );
        }
    }
}
