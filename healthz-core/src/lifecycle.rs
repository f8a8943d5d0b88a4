//! The built-in check `shutdown`: draining, and the maintenance switch.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use crate::check::{Check, Options, SHUTDOWN, ValidCheck};
use crate::clock::Moment;
use crate::failure::Failure;
use crate::signal::Signal;
use crate::source::Source;
use crate::source::handle::{Handle, Reading, source_is_handle};

#[derive(Default)]
pub(crate) struct Lifecycle {
    draining: AtomicBool,
    stopping: AtomicBool,
    maintenance: AtomicBool,
    changed: Signal,
}

impl Lifecycle {
    pub(crate) const DRAINING: &str = "DRAINING";
    pub(crate) const MAINTENANCE: &str = "MAINTENANCE";

    pub(crate) fn drain(&self) {
        self.draining.store(true, SeqCst);
        self.changed.raise();
    }

    #[inline]
    pub(crate) fn is_draining(&self) -> bool {
        self.draining.load(SeqCst)
    }

    pub(crate) async fn draining(&self) {
        self.changed.until(|| self.is_draining()).await;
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
            Err(Failure::new(Self::DRAINING))
        } else if self.maintenance.load(SeqCst) {
            Err(Failure::new(Self::MAINTENANCE))
        } else {
            Ok(())
        })
    }

    fn changed(&self) -> &Signal {
        &self.changed
    }
}

struct Shutdown(Arc<Lifecycle>);

impl Source for Shutdown {
    source_is_handle!();
}
