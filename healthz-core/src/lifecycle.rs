//! The built-in check `shutdown`: draining, and the maintenance switch.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crate::check::{Check, Options, SHUTDOWN, ValidCheck};
use crate::clock::Moment;
use crate::failure::Failure;
use crate::notifier::Notifier;
use crate::reason;
use crate::source::Source;
use crate::source::handle::{Handle, Reading, source_is_handle};

/// How much sooner than a drain a task may hear the signal or the trigger that begins it.
const HEAD_START: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Lifecycle {
    /// Something waits for a signal or a trigger, to begin a drain.
    expects_stop: AtomicBool,
    drained_at: OnceLock<Moment>,
    stopping: AtomicBool,
    maintenance: AtomicBool,
    changed: Notifier,
}

impl Lifecycle {
    pub(crate) fn drain(&self) {
        self.drained_at.get_or_init(Moment::now);
        self.changed.raise();
    }

    #[inline]
    pub(crate) fn is_draining(&self) -> bool {
        self.drained_at.get().is_some()
    }

    /// Never, until a drain has begun.
    pub(crate) fn drained_at(&self) -> Moment {
        self.drained_at.get().copied().unwrap_or(Moment::NEVER)
    }

    pub(crate) async fn draining(&self) {
        self.changed.until(|| self.is_draining()).await;
    }

    pub(crate) fn expect_stop(&self) {
        self.expects_stop.store(true, SeqCst);
    }

    /// For how long after the end of a task a drain can still turn out to be its cause.
    pub(crate) fn head_start(&self) -> Duration {
        if self.expects_stop.load(SeqCst) { HEAD_START } else { Duration::ZERO }
    }

    /// Begins a drain that ends in a shutdown.
    pub(crate) fn stop(&self) {
        self.stopping.store(true, SeqCst);
        self.drain();
    }

    pub(crate) async fn stopping(&self) {
        self.changed.until(|| self.stopping.load(SeqCst)).await;
    }

    pub(crate) fn set_maintenance(&self, on: bool) {
        self.maintenance.store(on, SeqCst);
        self.changed.raise();
    }

    pub(crate) fn into_check(self: Arc<Self>) -> ValidCheck {
        Check::readiness(SHUTDOWN, Shutdown(self))
            .describe("Neither draining nor in maintenance.")
            .validate(Options::default(), Options::default())
            .expect("the built-in check has a valid name and no options")
    }
}

impl Handle for Lifecycle {
    fn read(&self, _now: Moment) -> Reading {
        Reading::steady(if self.is_draining() {
            Err(Failure::new(reason::DRAINING))
        } else if self.maintenance.load(SeqCst) {
            Err(Failure::new(reason::MAINTENANCE))
        } else {
            Ok(())
        })
    }

    fn changed(&self) -> Option<&Notifier> {
        Some(&self.changed)
    }
}

struct Shutdown(Arc<Lifecycle>);

impl Source for Shutdown {
    source_is_handle!();
}
