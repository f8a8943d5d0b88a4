//! What the checks of one `Health` or one `Backends` share.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use arc_swap::ArcSwap;
use tokio::sync::Notify;

use super::runtime::AppRuntime;
use crate::failure::Failure;
use crate::lifecycle::Lifecycle;
use crate::probe::Probe;

pub(crate) struct Context {
    pub(crate) runtime: AppRuntime,
    pub(crate) deadline: Duration,
    pub(crate) lifecycle: Arc<Lifecycle>,
    /// One for each probe. It grows whenever an answer made earlier may have become wrong.
    versions: [AtomicU64; Probe::ALL.len()],
    changed: Notify,
    closed: AtomicBool,
    observers: ArcSwap<Vec<Arc<dyn Observer>>>,
}

/// Hears of what happens to checks, with no lock held.
pub(crate) trait Observer: Send + Sync {
    /// Something happened to the check with this name.
    fn observe(&self, check: &str, event: Event<'_>);
}

impl<F: Fn(&crate::RunReport) + Send + Sync> Observer for F {
    fn observe(&self, _: &str, event: Event<'_>) {
        if let Event::Ran(run) = event {
            let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| self(run)));
        }
    }
}

/// What an [`Observer`] hears.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Event<'a> {
    /// A run was counted, with this outcome and this duration.
    Ran(&'a crate::RunReport),
    /// A handle began to fail.
    HandleFailed(&'a Failure),
    /// The verdict, or how long it holds, may have changed.
    Touched,
}

impl Context {
    pub(crate) fn new(runtime: Option<tokio::runtime::Handle>, deadline: Duration) -> Arc<Self> {
        let context = Arc::new(Self {
            runtime: AppRuntime::new(runtime),
            deadline,
            lifecycle: Arc::default(),
            versions: Default::default(),
            changed: Notify::new(),
            closed: AtomicBool::new(false),
            observers: ArcSwap::default(),
        });
        let weak = Arc::downgrade(&context);
        context.runtime.on_shutdown(move || {
            if let Some(context) = weak.upgrade() {
                context.runtime.mark_gone();
                context.outdate(|_| true);
                context.wake_watchers();
                context.tell("", Event::Touched);
            }
        });
        context
    }

    #[inline]
    pub(crate) fn version(&self, probe: Probe) -> u64 {
        self.versions[probe as usize].load(SeqCst)
    }

    /// Call it under the lock that guards the change, so that whoever can see the change cannot be
    /// served an older answer. Then, without the lock, call [`Self::wake_watchers`].
    pub(super) fn outdate(&self, is_affected: impl Fn(Probe) -> bool) {
        for probe in Probe::ALL.into_iter().filter(|&probe| is_affected(probe)) {
            self.versions[probe as usize].fetch_add(1, SeqCst);
        }
    }

    pub(super) fn wake_watchers(&self) {
        self.changed.notify_waiters();
    }

    /// Resolves when `version` is outdated, or the owner is gone.
    pub(super) async fn outdated(&self, probe: Probe, version: u64) {
        wait_until(&self.changed, || self.is_closed() || self.version(probe) != version).await;
    }

    pub(crate) fn close(&self) {
        self.closed.store(true, SeqCst);
        self.runtime.release();
        self.wake_watchers();
    }

    pub(crate) async fn closed(&self) {
        wait_until(&self.changed, || self.is_closed()).await;
    }

    pub(super) fn is_closed(&self) -> bool {
        self.closed.load(SeqCst)
    }

    pub(crate) fn add_observer(&self, observer: Arc<dyn Observer>) {
        self.observers.rcu(|observers| [observers, std::slice::from_ref(&observer)].concat());
    }

    pub(super) fn tell(&self, check: &str, event: Event<'_>) {
        for observer in self.observers.load().iter() {
            observer.observe(check, event);
        }
    }
}

/// Waits for a condition whose every change is followed by `notify_waiters`.
pub(super) async fn wait_until(changed: &Notify, condition: impl Fn() -> bool) {
    loop {
        // Made before looking, so that a change in between is not missed.
        let notified = changed.notified();
        if condition() {
            return;
        }
        notified.await;
    }
}
