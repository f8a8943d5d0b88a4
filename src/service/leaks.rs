//! Restarts a process that keeps failing a check by its own fault, as with a leaked pool.
//!
//! For as long as such a failure lasts, it is a job on the service's `Work`. So the check `work`
//! names it and fails at the stuck limit, unless another check excuses that.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{Either, select};
use tokio::sync::Notify;
use tokio::time::sleep;

use crate::{CheckReport, Class, Failure, Health, Probe, Status, Work};

const LOOK_EVERY: Duration = Duration::from_secs(1);

/// Ends when a drain begins. It starts no run until some other run has shown such a failure.
pub(super) async fn watch(health: Health, work: Work, limit: Duration) {
    let suspected = Arc::new(Notify::new());
    let suspect = suspected.clone();
    health.on_run(move |run| {
        if run.failure().is_some_and(Failure::is_self_inflicted) {
            suspect.notify_one();
        }
    });
    loop {
        if let Either::Left(_) = select(pin!(health.draining()), pin!(suspected.notified())).await {
            return;
        }
        let Some(name) = culprit(&health).await else {
            // That look may have run an optional check, whose failure must not cause another look.
            suspected.notified().now_or_never();
            continue;
        };
        let lasts = async {
            while !health.is_draining() && culprit(&health).await.is_some() {
                sleep(LOOK_EVERY).await;
            }
            Ok::<_, Infallible>(())
        };
        let Ok(()) = work.run(&format!("{name} (held by the app itself)"), limit, lasts).await;
    }
}

/// The name of a readiness check that fails the probe by the process's own fault. One that is
/// optional, tolerated or excused only degrades it.
async fn culprit(health: &Health) -> Option<String> {
    let is_culprit = |check: &&CheckReport| {
        (check.class(), check.status()) == (Class::Readiness, Status::Failing)
            && check.failure().is_some_and(Failure::is_self_inflicted)
    };
    Some(health.report(Probe::Ready).await.checks().find(is_culprit)?.name().to_owned())
}
