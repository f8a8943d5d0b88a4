//! The built-in check `shutdown`: draining, and the maintenance switch.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use tokio::sync::Notify;

use super::context::wait_until;
use crate::check::{Check, Options, SHUTDOWN, ValidCheck};
use crate::clock::Moment;
use crate::failure::Failure;
use crate::source::Source;
use crate::source::handle::{Handle, Listeners, Reading, source_is_handle};

#[derive(Default)]
pub(crate) struct Lifecycle {
    draining: AtomicBool,
    maintenance: AtomicBool,
    drain_began: Notify,
    listeners: Listeners,
}

impl Lifecycle {
    pub(crate) const DRAINING: &str = "DRAINING";

    pub(crate) fn drain(&self) {
        self.draining.store(true, SeqCst);
        self.listeners.notify();
        self.drain_began.notify_waiters();
    }

    pub(crate) fn is_draining(&self) -> bool {
        self.draining.load(SeqCst)
    }

    pub(crate) async fn draining(&self) {
        wait_until(&self.drain_began, || self.is_draining()).await;
    }

    pub(crate) fn set_maintenance(&self, on: bool) {
        self.maintenance.store(on, SeqCst);
        self.listeners.notify();
    }

    pub(super) fn into_check(self: Arc<Self>) -> ValidCheck {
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
            Err(Failure::new("MAINTENANCE"))
        } else {
            Ok(())
        })
    }

    fn listeners(&self) -> &Listeners {
        &self.listeners
    }
}

struct Shutdown(Arc<Lifecycle>);

impl Source for Shutdown {
    source_is_handle!();
}
