//! Ends a process that has not ended by itself after a stop.

use std::io;
use std::pin::pin;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::future::select;
use healthz_core::adapter::{Role, flush_log, log, spawn_with_runtime};
use tokio::sync::Notify;
use tokio::time::sleep;

use super::stop::names;
use super::times::{LAST_TURN, StopTimes};
use crate::{Health, Work};

/// For a start-up that is under way to begin to serve.
const TIME_TO_START: Duration = Duration::from_secs(4);
/// For `main` to return, once the app has been cut off.
const TIME_TO_RETURN: Duration = Duration::from_millis(500);

/// How far the app has come.
#[derive(Debug, Default)]
pub(super) struct Exit {
    pub(super) has_served: AtomicBool,
    /// Whether the call that served the app has returned `Ok`.
    has_ended_well: OnceLock<bool>,
    failed: Notify,
}

impl Exit {
    /// After an error, the process should end even without a signal.
    pub(super) fn note_result(&self, is_ok: bool) {
        let _ = self.has_ended_well.set(is_ok);
        if !is_ok {
            self.failed.notify_one();
        }
    }

    /// It has a thread of its own. A blocked runtime cannot keep the limit, and one that is dropped
    /// waits for its blocking tasks.
    pub(super) fn when_overdue(
        self: Arc<Self>,
        times: StopTimes,
        health: &Health,
        work: &Work,
    ) -> io::Result<()> {
        let (work, stopping) = (work.clone(), health.stopping());
        let exit = async move {
            select(pin!(stopping), pin!(self.failed.notified())).await;
            let time_to_start = times.stream_limit().min(TIME_TO_START);
            sleep(times.drain_delay.saturating_add(time_to_start)).await;
            if self.has_served.load(SeqCst) || !work.open().is_empty() {
                sleep(times.finish_limit() - time_to_start).await;
                // This logs the work that keeps the runtime from running the stop, if any does.
                work.blocking();
                sleep(LAST_TURN).await;
            }
            sleep(TIME_TO_RETURN).await;
            let work = names(&work, &[Role::Request, Role::Job, Role::Task]);
            log(move || {
                tracing::warn!(target: "healthz", work = work.as_deref(), "exiting: the process has not ended in time");
            });
            flush_log();
            std::process::exit(i32::from(self.has_ended_well.get() != Some(&true)));
        };
        spawn_with_runtime("healthz-exit", || Ok(((), exit)))
    }
}
