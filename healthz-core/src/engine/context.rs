//! What the checks of one `Health` or one `Backends` share.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::{Mutex, RwLock};
use tokio::runtime::Handle;

use super::runtime::AppRuntime;
use crate::journal::ServiceJournal;
use crate::lifecycle::Lifecycle;
use crate::log::log;
use crate::notifier::{Listener, Notifier};
use crate::report::RunReport;
use crate::state::Deadline;

type RunHook = Arc<dyn Fn(&RunReport) + Send + Sync>;

pub(crate) struct Context {
    pub(crate) runtime: Arc<AppRuntime>,
    pub(crate) lifecycle: Arc<Lifecycle>,
    pub(super) deadline: Deadline,
    /// Wakes the watchers when a verdict or the list of checks has changed, and at the close.
    pub(super) changed: Notifier,
    /// Grows whenever a cached answer may have become wrong. `memo.rs` has the rules.
    version: AtomicU64,
    /// `None` for the checks of `Backends`, which are no service.
    journal: Option<Mutex<ServiceJournal>>,
    is_closed: AtomicBool,
    run_hooks: RwLock<Vec<RunHook>>,
}

impl Context {
    pub(crate) fn new(
        runtime: Option<Handle>,
        deadline: Deadline,
        journal: Option<ServiceJournal>,
    ) -> Arc<Self> {
        let context = Arc::new(Self {
            runtime: AppRuntime::new(runtime),
            lifecycle: Arc::default(),
            deadline,
            changed: Notifier::default(),
            version: AtomicU64::new(0),
            journal: journal.map(Mutex::new),
            is_closed: AtomicBool::new(false),
            run_hooks: RwLock::default(),
        });
        context.runtime.gone.listen(Arc::downgrade(&context) as _);
        context
    }

    /// `None` after `close`, which removes the failing checks too. The log would call that a recovery.
    pub(super) fn service_journal(&self) -> Option<&Mutex<ServiceJournal>> {
        self.journal.as_ref().filter(|_| !self.is_closed())
    }

    pub(super) fn version(&self) -> u64 {
        self.version.load(SeqCst)
    }

    /// Ends every memo. Call it under the lock that guards the change, if there is one.
    pub(super) fn outdate(&self) {
        self.version.fetch_add(1, SeqCst);
    }

    pub(crate) fn close(&self) {
        self.is_closed.store(true, SeqCst);
        self.runtime.stop_watching();
        self.changed.raise();
    }

    pub(crate) async fn closed(&self) {
        self.changed.until(|| self.is_closed()).await;
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.is_closed.load(SeqCst)
    }

    pub(crate) fn on_run(&self, hook: impl Fn(&RunReport) + Send + Sync + 'static) {
        self.run_hooks.write().push(Arc::new(hook));
    }

    pub(super) fn has_run_hooks(&self) -> bool {
        !self.run_hooks.read().is_empty()
    }

    pub(super) fn call_run_hooks(&self, run: &RunReport) {
        // A copy, so that a hook can call `on_run` without a deadlock.
        let hooks = self.run_hooks.read().clone();
        for hook in hooks {
            if catch_unwind(AssertUnwindSafe(|| hook(run))).is_err() {
                let check = run.label.name.clone();
                log(
                    move || tracing::error!(target: "healthz", %check, "an `on_run` hook panicked"),
                );
            }
        }
    }
}

/// The runtime has shut down, which fails every check that has runs.
impl Listener for Context {
    fn hear(&self) {
        self.outdate();
        self.changed.raise();
    }
}
