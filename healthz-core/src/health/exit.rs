//! Ends the process once liveness has failed for long enough.

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use super::Health;
use crate::clock::Moment;
use crate::engine::Engine;
use crate::log::{flush_log, log};
use crate::own_runtime::spawn_with_runtime;
use crate::probe::{Probe, Status};
use crate::report::{CheckReport, Report};
use crate::text::{Joined, OneLine};

const PERIOD: Duration = Duration::from_millis(100);
/// With more than this between two looks, the process was paused.
const LONGEST_GAP: Duration = Duration::from_millis(350);
const TERMINATION_LOG: &str = "/dev/termination-log";

impl Health {
    /// **Ends the process**, with the code 1, once liveness has failed for `grace` without a break.
    /// It is for hosts that restart a process that exits and ignore one that is unhealthy, such as
    /// plain Docker. No destructor runs.
    ///
    /// A thread of its own asks the liveness checks ten times a second, until a drain begins or the
    /// last `Health` is dropped. Before the exit it logs the reason and the details, and writes them to Kubernetes'
    /// `/dev/termination-log` if that exists. A blocked log delays it by at most 200 ms.
    ///
    /// Time in which the whole process was paused does not count. After a pause, a check that fails
    /// also gets its source's limit, or the time for new runs, to recover.
    ///
    /// ```
    /// let health = healthz_core::Health::builder().build()?;
    /// health.exit_unless_live(std::time::Duration::from_secs(30))?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If that thread cannot be started.
    pub fn exit_unless_live(&self, grace: Duration) -> io::Result<()> {
        let engine = self.0.engine.clone();
        spawn_with_runtime("healthz-exit", move || {
            // Before this call returns, or `guard` would miss a pause that begins before its first look.
            let countdown = Countdown { looked_at: Moment::now(), resumed_at: None, failing: None };
            Ok(((), guard(engine, grace, countdown)))
        })
    }
}

async fn guard(engine: Arc<Engine>, grace: Duration, mut countdown: Countdown) {
    let context = &engine.context;
    let is_dismissed = || context.is_closed() || context.lifecycle.is_draining();
    while !is_dismissed() {
        let report = engine.sample(Probe::Live, PERIOD);
        let recovery = failing(&report).map(|check| check.time_to_pass).max();
        if countdown.failed_for(recovery, Moment::now()) > grace && !is_dismissed() {
            let reason = OneLine(&report.reason()).to_string();
            let details = failing(&report).filter_map(|check| check.failure()?.private_detail());
            let detail = Joined(details.map(OneLine), "; ").to_string();
            // The kubelet makes this file. Anywhere else there is nobody to read it.
            let file = OpenOptions::new().write(true).truncate(true).open(TERMINATION_LOG);
            let _ = file.and_then(|mut file| {
                writeln!(file, "{}", format!("not live: {reason}\n{detail}").trim_end())
            });
            log(
                move || tracing::error!(target: "healthz", %reason, %detail, ?grace, "exiting: not live"),
            );
            flush_log();
            std::process::exit(1);
        }
        tokio::time::sleep(PERIOD).await;
    }
}

fn failing(report: &Report) -> impl Iterator<Item = &CheckReport> + Clone {
    report.checks().filter(|check| check.status() == Status::Failing)
}

struct Countdown {
    looked_at: Moment,
    /// When the last pause of the process ended.
    resumed_at: Option<Moment>,
    /// Since when liveness fails, and for how much of that time the process has been running.
    failing: Option<(Moment, Duration)>,
}

impl Countdown {
    /// The time that counts against the grace. If liveness fails, `recovery` is how long after a
    /// pause that pause may be the cause.
    fn failed_for(&mut self, recovery: Option<Duration>, now: Moment) -> Duration {
        let mut gap = now.since(std::mem::replace(&mut self.looked_at, now));
        if gap > LONGEST_GAP {
            (self.resumed_at, gap) = (Some(now), Duration::ZERO);
        }
        self.failing = recovery.map(|_| match self.failing {
            Some((since, running)) => (since, running + gap),
            None => (now, Duration::ZERO),
        });
        let Some(((since, running), recovery)) = self.failing.zip(recovery) else {
            return Duration::ZERO;
        };
        let follows_pause = self.resumed_at.is_some_and(|at| since <= at + recovery);
        if follows_pause { running.saturating_sub(recovery) } else { running }
    }
}
