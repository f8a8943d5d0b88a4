//! The metrics, for the version of the `metrics` crate that the parent module calls `facade`.

#[allow(clippy::duplicate_mod, reason = "one source is compiled for each version")]
mod runs;

use std::collections::HashSet;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join3;
use tokio::time::timeout;

use self::runs::Runs;
use super::facade::{self, describe_gauge, gauge};
use crate::{CheckReport, Class, Health, Probe, Report, Status, Watch, reason};

const PROBE_STATUS: &str = "healthz_probe_status";
const CHECK_STATUS: &str = "healthz_check_status";
const WORK_NAMED: &str = "healthz_work_named";
const STATUSES: [Status; 3] = [Status::Passing, Status::Degraded, Status::Failing];

/// An exporter may forget a series that is not written to, which would resolve its alert.
const REFRESH: Duration = Duration::from_secs(1);

/// Publishes to the global recorder, which must be installed first, until the last [`Health`] is
/// dropped. Call it once.
///
/// | Name | Type | Labels |
/// |---|---|---|
/// | `healthz_probe_status` | gauge, 1 for the present status and 0 for the others | `probe`, `status` |
/// | `healthz_check_status` | the same | `check`, `class`, `status` |
/// | `healthz_check_measurement` | gauge, what the last run [measured](crate::measure), or a handle does | `check`, `name`, `unit` |
/// | `healthz_work_named` | gauge, 1 while a check of [`Work`](crate::Work) names this route or kind of job | `check`, `work`, `trouble` |
/// | `healthz_check_runs_total` | counter | `check`, `outcome` |
/// | `healthz_check_duration_seconds` | histogram | `check` |
///
/// | Label | Its values |
/// |---|---|
/// | `probe`, `class` | `liveness`, `readiness`, `startup` |
/// | `status` | `passing`, `degraded`, `failing` |
/// | `trouble` | `waiting`, `errors` |
/// | `outcome` | `pass`, `warning`, `failure`, `timeout`, `panic` |
/// | `unit` | `count`, `seconds`, `bytes`, `percent` |
///
/// - No label holds a reason, and only the first 16 names that a check measures get a series, so the
///   number of series is bounded. A route or a job gets a series only once it has been named.
/// - An optional check that fails is `failing`. A check that is removed or switched off is 0 for every
///   status.
/// - A value that the last run did not report is NaN, and so are those of a removed check.
/// - A handle, such as a [`Flag`](crate::Flag), has no runs to count or to time.
///
/// The gauges stay true when no one probes: as with [`Health::watch`], the checks run as they fall
/// due. They are set from a thread of their own, so also while the app's runtime is stalled. Gauges
/// and counters are written every second, so an exporter's idle timeout removes only those of a
/// removed check. The histogram is written when a run ends.
///
/// # Errors
///
/// If that thread cannot be started.
pub fn start(health: &Health) -> io::Result<()> {
    describe_gauge!(PROBE_STATUS, "Whether the probe has this status.");
    describe_gauge!(CHECK_STATUS, "Whether the check has this status.");
    describe_gauge!(WORK_NAMED, "Whether the check names this route or kind of job.");
    let runs = Arc::new(Runs::new());
    let checks = CheckGauges { listed: HashSet::new(), named: HashSet::new(), runs: runs.clone() };
    health.on_run(move |run| runs.count(run));

    let health = health.clone();
    healthz_core::adapter::spawn_with_runtime("healthz-metrics", move || {
        let task = join3(
            publish(Probe::Live, health.watch(Probe::Live), None),
            publish(Probe::Startup, health.watch(Probe::Startup), None),
            // Readiness asks every check. What a handle measures changes without a new verdict.
            publish(Probe::Ready, health.watch_every(Probe::Ready, REFRESH), Some(checks)),
        );
        Ok(((), task.map(drop)))
    })
}

/// Sets the gauges of a probe, and those of its checks if they are given.
async fn publish(probe: Probe, mut reports: Watch, mut checks: Option<CheckGauges>) {
    let labels = [("probe", probe.to_string())];
    let mut latest = reports.next().await;
    while let Some(report) = latest {
        checks.iter().for_each(|checks| checks.runs.forget_replaced(&report));
        latest = loop {
            set_status(PROBE_STATUS, &labels, Some(report.status()));
            checks.iter_mut().for_each(|checks| checks.set(&report));
            if let Ok(next) = timeout(REFRESH, reports.next()).await {
                break next;
            }
        };
    }
    set_status(PROBE_STATUS, &labels, None);
}

struct CheckGauges {
    /// The checks of the last report, so that a removed one is noticed.
    listed: HashSet<(String, Class)>,
    /// The labels of the work that it has named.
    named: HashSet<[(&'static str, String); 3]>,
    runs: Arc<Runs>,
}

impl CheckGauges {
    fn set(&mut self, report: &Report) {
        let mut removed = std::mem::take(&mut self.listed);
        for check in report.checks() {
            let key = (check.name().to_owned(), check.class());
            set_check(&key, check.is_enabled().then(|| check.own_status()));
            removed.remove(&key);
            self.listed.insert(key);
        }
        removed.iter().for_each(|check| set_check(check, None));
        self.runs.refresh(report.checks());
        self.set_named(report.checks());
    }

    fn set_named<'a>(&mut self, checks: impl IntoIterator<Item = &'a CheckReport>) {
        let earlier = std::mem::take(&mut self.named);
        for (check, failure) in checks.into_iter().filter_map(|it| Some((it.name(), it.failure()?)))
        {
            let trouble =
                if failure.reason().starts_with(reason::STUCK) { "waiting" } else { "errors" };
            self.named.extend(failure.named_work().iter().map(|work| {
                [("check", check.into()), ("work", work.clone()), ("trouble", trouble.into())]
            }));
        }
        for labels in earlier.union(&self.named) {
            gauge!(WORK_NAMED, labels).set(u8::from(self.named.contains(labels)));
        }
    }
}

impl Drop for CheckGauges {
    fn drop(&mut self) {
        self.listed.iter().for_each(|check| set_check(check, None));
        self.runs.refresh([]);
        self.set_named([]);
    }
}

fn set_check((check, class): &(String, Class), present: Option<Status>) {
    set_status(CHECK_STATUS, &[("check", check.clone()), ("class", class.to_string())], present);
}

fn set_status(name: &'static str, labels: &[(&'static str, String)], present: Option<Status>) {
    for status in STATUSES {
        let labels = [labels, &[("status", status.to_string())]].concat();
        gauge!(name, &labels).set(u8::from(present == Some(status)));
    }
}
