//! The backends at work: it keeps their table true, and tells of what changes.
//!
//! The table's lock is held while the backends' checks are read, and never while anyone is told.

use std::collections::HashSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};

use super::member::{Id, Member};
use super::quorum::Quorum;
use super::table::{Deferred, Table};
use crate::check::{Check, Options};
use crate::clock::Moment;
use crate::engine::{Context, Node};
use crate::error::ConfigError;
use crate::failure::Failure;
use crate::log::log;
use crate::signal::{Listener, Signal};
use crate::source::AnySource;
use crate::source::handle::{Handle, Reading};

pub(super) type Hook<T> = Box<dyn Fn(&str, &T, &Failure) + Send + Sync>;

/// Held while a handle is added, so that two sets cannot be added to each other at once.
static NESTING: Mutex<()> = Mutex::new(());

pub(super) struct BackendSet<T> {
    pub(super) context: Arc<Context>,
    pub(super) by_priority: bool,
    pub(super) changed: Arc<Signal>,
    table: Mutex<Table<T>>,
    next_id: AtomicU64,
    options: Options,
    on_failure: Option<Hook<T>>,
}

impl<T: Send + Sync + 'static> BackendSet<T> {
    pub(super) fn new(
        context: Arc<Context>,
        options: Options,
        quorum: Quorum,
        by_priority: bool,
        on_failure: Option<Hook<T>>,
    ) -> Arc<Self> {
        let (table, next_id, changed) = (Mutex::new(Table::new(quorum)), 0.into(), Arc::default());
        let set =
            Arc::new(Self { context, by_priority, changed, table, next_id, options, on_failure });
        set.context.runtime.gone.listen(Arc::downgrade(&set) as _);
        if set.on_failure.is_some() {
            let weak = Arc::downgrade(&set);
            set.context.on_run(move |run| {
                let failure = run.failure().filter(|failure| !failure.is_warning());
                let Some((failure, set)) = failure.zip(weak.upgrade()) else { return };
                let member = set.table.lock().member(run.name()).cloned();
                member.inspect(|member| set.call_hook(member, failure));
            });
        }
        set
    }

    /// Lists a backend. The caller starts it, once nothing else can go wrong.
    pub(super) fn insert(
        self: &Arc<Self>,
        check: Check,
        value: T,
    ) -> Result<Arc<Member<T>>, ConfigError> {
        let name = check.name().clone();
        let invalid = |cause: &str| ConfigError::about("backend", &name, cause);
        let check =
            check.validate(Options::default(), self.options).map_err(|cause| invalid(&cause))?;
        let handle = match &check.source {
            AnySource::Handle(handle) => Some(handle.clone()),
            AnySource::Run(_) => None,
        };
        let (id, node) =
            (self.next_id.fetch_add(1, Relaxed), Node::of(check, self.context.clone()));
        let listener = Arc::new(RowUpdater { set: Arc::downgrade(self), id });
        let member = Arc::new(Member { id, node, value, handle, listener });
        let _nesting = member.handle.is_some().then(|| NESTING.lock());
        if member.handle.as_ref().is_some_and(|handle| self.is_part_of(handle)) {
            return Err(invalid("its source is these same backends, or depends on them"));
        }
        if !self.table.lock().insert(&member) {
            return Err(invalid("duplicate name: another backend has it already"));
        }
        Ok(member)
    }

    pub(super) fn start(&self, member: &Arc<Member<T>>) {
        member.node.changed.listen(Arc::downgrade(&member.listener));
        member.node.start();
        // In rotation too, each gets its first run at once.
        member.node.run_if_due(Moment::now(), Duration::ZERO);
        self.reread([member.id]);
    }

    fn is_part_of(&self, whole: &Arc<dyn Handle>) -> bool {
        let (mut unvisited, mut seen) = (vec![whole.clone()], HashSet::new());
        while let Some(handle) = unvisited.pop() {
            if std::ptr::addr_eq(Arc::as_ptr(&handle), self) {
                return true;
            }
            if seen.insert(Arc::as_ptr(&handle).cast::<()>()) {
                unvisited.extend(handle.parts());
            }
        }
        false
    }
}

impl<T> BackendSet<T> {
    /// The table, true as of now. This runs no user code.
    pub(super) fn table(&self) -> MutexGuard<'_, Table<T>> {
        let mut table = self.table.lock();
        table.catch_up();
        table
    }

    pub(super) fn members(&self) -> Vec<Arc<Member<T>>> {
        self.table.lock().members()
    }

    pub(super) fn remove(&self, name: &str) -> bool {
        let Some(member) = self.table().remove(name) else { return false };
        self.reread([]);
        member.node.retire();
        true
    }

    /// Reads these backends again, and tells of whatever has changed. Hold no lock.
    pub(super) fn reread(&self, ids: impl IntoIterator<Item = Id>) {
        let mut table = self.table.lock();
        table.reread(ids, Moment::now());
        let deferred = std::mem::take(&mut table.deferred);
        drop(table);
        self.changed.raise();
        for deferred in deferred {
            match deferred {
                Deferred::Notify(member, found) => member.node.notify(found),
                Deferred::HandleFailed(member, failure) => self.call_hook(&member, &failure),
            }
        }
    }

    /// When [`reread`](Self::reread) next has work to do that no backend will ask for.
    pub(super) fn next_reread(&self) -> Moment {
        let table = self.table.lock();
        if table.deferred.is_empty() { table.changes_at() } else { Moment::FIRST }
    }

    fn call_hook(&self, member: &Member<T>, failure: &Failure) {
        let Some(hook) = &self.on_failure else { return };
        if catch_unwind(AssertUnwindSafe(|| hook(member.name(), &member.value, failure))).is_err() {
            let backend = member.name().clone();
            log(
                move || tracing::error!(target: "healthz", %backend, "the `on_failure` hook panicked"),
            );
        }
    }
}

impl<T> Drop for BackendSet<T> {
    fn drop(&mut self) {
        self.context.close();
        self.members().iter().for_each(|member| member.node.retire());
    }
}

impl<T: Send + Sync> Handle for BackendSet<T> {
    fn read(&self, now: Moment) -> Reading {
        let mut table = self.table.lock();
        table.reread([], now);
        table.reading()
    }

    fn changed(&self) -> &Signal {
        &self.changed
    }

    fn parts(&self) -> Vec<Arc<dyn Handle>> {
        self.members().iter().filter_map(|member| member.handle.clone()).collect()
    }
}

/// The runtime is gone, which fails every backend that has runs.
impl<T: Send + Sync> Listener for BackendSet<T> {
    fn hear(&self) {
        self.reread(self.members().iter().map(|member| member.id));
    }
}

/// Reads one backend again whenever its check has changed.
struct RowUpdater<T> {
    set: Weak<BackendSet<T>>,
    id: Id,
}

impl<T: Send + Sync> Listener for RowUpdater<T> {
    fn hear(&self) {
        if let Some(set) = self.set.upgrade() {
            set.reread([self.id]);
        }
    }
}
