//! What the checks of one `Health` or one `Backends` share.
//!
//! Its versions keep cached answers true. An answer is made under a version of its probe, and is
//! served only while that version stands. A change raises the version under the lock that guards the
//! change, so whoever can see the change cannot be served an older answer.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::Handle;

use super::runtime::AppRuntime;
use crate::journal::ServiceJournal;
use crate::lifecycle::Lifecycle;
use crate::log::log;
use crate::probe::Probe;
use crate::report::RunReport;
use crate::signal::{Listener, Signal};
use crate::state::Deadline;

type RunHook = Arc<dyn Fn(&RunReport) + Send + Sync>;

pub(crate) struct Context {
    pub(crate) runtime: Arc<AppRuntime>,
    pub(crate) lifecycle: Arc<Lifecycle>,
    /// Raised after a version has grown, and at the close.
    pub(super) outdated: Signal,
    /// Raised after `changes` has grown, and at the close. That is far less often.
    pub(super) changed: Signal,
    /// Only for checks that together are a service.
    service: Option<Mutex<ServiceJournal>>,
    pub(super) deadline: Deadline,
    /// One for each probe. It grows whenever an answer made earlier may have become wrong. It is
    /// odd while an answer relies on it, so that a burst of changes raises it only once.
    versions: [AtomicU64; Probe::ALL.len()],
    /// How often a verdict or the list of checks has changed.
    changes: AtomicU64,
    closed: AtomicBool,
    has_run_hooks: AtomicBool,
    run_hooks: Mutex<Arc<[RunHook]>>,
}

impl Context {
    /// For checks that no probe asks.
    pub(crate) fn new(runtime: Option<Handle>) -> Arc<Self> {
        Self::build(runtime, None, None)
    }

    pub(crate) fn of_service(runtime: Option<Handle>, deadline: Option<Duration>) -> Arc<Self> {
        Self::build(runtime, deadline, Some(Mutex::default()))
    }

    fn build(
        runtime: Option<Handle>,
        deadline: Option<Duration>,
        service: Option<Mutex<ServiceJournal>>,
    ) -> Arc<Self> {
        let context = Arc::new(Self {
            runtime: AppRuntime::new(runtime),
            lifecycle: Arc::default(),
            outdated: Signal::default(),
            changed: Signal::default(),
            service,
            deadline: deadline.map_or(Deadline::Default, Deadline::Set),
            versions: Default::default(),
            changes: AtomicU64::new(0),
            closed: AtomicBool::new(false),
            has_run_hooks: AtomicBool::new(false),
            run_hooks: Mutex::new(Arc::new([])),
        });
        context.runtime.gone.listen(Arc::downgrade(&context) as _);
        context
    }

    /// Once it is closed, its checks are removed, and that is no recovery to tell of.
    pub(super) fn service_journal(&self) -> Option<&Mutex<ServiceJournal>> {
        self.service.as_ref().filter(|_| !self.is_closed())
    }

    pub(crate) fn version(&self, probe: Probe) -> u64 {
        self.versions[probe as usize].load(SeqCst)
    }

    /// The version for an answer that is about to be made.
    pub(super) fn rely_on_version(&self, probe: Probe) -> u64 {
        self.versions[probe as usize].fetch_or(1, SeqCst) | 1
    }

    /// Call it under the lock that guards the change. Then, without the lock, raise `outdated`.
    pub(super) fn outdate(&self, is_affected: impl Fn(Probe) -> bool) {
        for probe in Probe::ALL.into_iter().filter(|&probe| is_affected(probe)) {
            let next = |version| (version % 2 == 1).then_some(version + 1);
            let _ = self.versions[probe as usize].fetch_update(SeqCst, SeqCst, next);
        }
    }

    /// Resolves when `version` is outdated, or the owner is gone.
    pub(super) async fn until_outdated(&self, probe: Probe, version: u64) {
        self.outdated.until(|| self.is_closed() || self.version(probe) != version).await;
    }

    pub(super) fn changes(&self) -> u64 {
        self.changes.load(SeqCst)
    }

    /// Call it under the lock that guards the change. Then, without the lock, raise `changed`.
    pub(super) fn count_change(&self) {
        self.changes.fetch_add(1, SeqCst);
    }

    /// Resolves when there have been more than `changes`, or the owner is gone.
    pub(super) async fn until_changed(&self, changes: u64) {
        self.changed.until(|| self.is_closed() || self.changes() != changes).await;
    }

    /// For a change that concerns every probe. The rules of `outdate` apply: `held` is its lock.
    pub(super) fn change_all<Guard>(&self, held: Guard) {
        self.outdate(|_| true);
        self.count_change();
        drop(held);
        self.outdated.raise();
        self.changed.raise();
    }

    pub(crate) fn close(&self) {
        self.closed.store(true, SeqCst);
        self.runtime.stop_watching();
        self.change_all(());
    }

    pub(crate) async fn closed(&self) {
        self.changed.until(|| self.is_closed()).await;
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.closed.load(SeqCst)
    }

    pub(crate) fn on_run(&self, hook: impl Fn(&RunReport) + Send + Sync + 'static) {
        let mut hooks = self.run_hooks.lock();
        *hooks = hooks.iter().cloned().chain([Arc::new(hook) as RunHook]).collect();
        self.has_run_hooks.store(true, SeqCst);
    }

    pub(super) fn has_run_hooks(&self) -> bool {
        self.has_run_hooks.load(SeqCst)
    }

    pub(super) fn call_run_hooks(&self, run: &RunReport) {
        let hooks = self.run_hooks.lock().clone();
        for hook in hooks.iter() {
            if catch_unwind(AssertUnwindSafe(|| hook(run))).is_err() {
                let check = run.label.name.clone();
                log(
                    move || tracing::error!(target: "healthz", %check, "an `on_run` hook panicked"),
                );
            }
        }
    }
}

/// The runtime is gone, which fails every check that has runs.
impl Listener for Context {
    fn hear(&self) {
        self.change_all(());
    }
}
