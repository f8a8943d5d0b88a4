//! Publishes the state of the checks through version 0.25 of the `metrics` crate.
//!
//! | Name | Type | Labels |
//! |---|---|---|
//! | `healthz_probe_status` | gauge, 1 for the present status and 0 for the others | `probe`, `status` |
//! | `healthz_check_status` | the same | `check`, `class`, `status` |
//! | `healthz_check_runs_total` | counter | `check`, `outcome` |
//! | `healthz_check_duration_seconds` | histogram | `check` |
//!
//! `status` is `passing`, `degraded` or `failing`; `outcome` is `pass`, `warning`, `failure`,
//! `timeout` or `panic`. No label holds a reason. A removed check is 0 for every status.
//!
//! ```
//! use metrics_exporter_prometheus::PrometheusBuilder;
//!
//! let prometheus = PrometheusBuilder::new().install_recorder()?;
//! let health = healthz::Health::builder().build()?;
//! healthz::metrics::start(&health)?;
//! let scrape = prometheus.render();
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

use std::collections::HashMap;
use std::io;

use futures_util::FutureExt;
use futures_util::future::join3;
use metrics::{
    Unit, counter, describe_counter, describe_gauge, describe_histogram, gauge, histogram,
};

use crate::{Class, Health, Probe, Report, RunReport, Status, Watch};

const PROBE_STATUS: &str = "healthz_probe_status";
const CHECK_STATUS: &str = "healthz_check_status";
const RUNS: &str = "healthz_check_runs_total";
const DURATION: &str = "healthz_check_duration_seconds";

const STATUSES: [Status; 3] = [Status::Passing, Status::Degraded, Status::Failing];
const OUTCOMES: [&str; 5] = ["pass", "warning", "failure", "timeout", "panic"];

/// Publishes to the global recorder, which must be installed first, until the last [`Health`] is
/// dropped. Call it once.
///
/// The gauges stay true when no one probes: as with [`Health::watch`], the checks now run as they
/// fall due. They are set from a thread of their own, so also while the app's runtime is stalled.
///
/// # Errors
///
/// If that thread cannot be started.
pub fn start(health: &Health) -> io::Result<()> {
    describe_gauge!(PROBE_STATUS, "Whether the probe has this status.");
    describe_gauge!(CHECK_STATUS, "Whether the check has this status.");
    describe_counter!(RUNS, "Finished runs of the check, by outcome.");
    describe_histogram!(DURATION, Unit::Seconds, "How long runs of the check took.");
    health.on_run(count);

    let health = health.clone();
    crate::thread::spawn("healthz-metrics", move || {
        let mut checks = CheckGauges::default();
        let task = join3(
            publish("liveness", health.watch(Probe::Live), |_| {}),
            publish("startup", health.watch(Probe::Startup), |_| {}),
            // Readiness asks every check.
            publish("readiness", health.watch(Probe::Ready), move |report| checks.set(report)),
        );
        Ok(((), task.map(drop)))
    })
}

async fn publish(probe: &'static str, mut reports: Watch, mut also: impl FnMut(&Report)) {
    let set = |present: Option<Status>| {
        for status in STATUSES {
            gauge!(PROBE_STATUS, "probe" => probe, "status" => status.to_string())
                .set(u8::from(present == Some(status)));
        }
    };
    while let Some(report) = reports.next().await {
        set(Some(report.status()));
        also(&report);
    }
    set(None);
}

/// What the gauges say now, so that only changes are written.
#[derive(Default)]
struct CheckGauges(HashMap<(String, Class), Status>);

impl CheckGauges {
    fn set(&mut self, report: &Report) {
        let mut earlier = std::mem::take(&mut self.0);
        for check in report.checks() {
            let (key, status) = ((check.name().to_owned(), check.class()), check.own_status());
            if earlier.remove(&key) != Some(status) {
                set_check(&key, Some(status));
            }
            self.0.insert(key, status);
        }
        earlier.keys().for_each(|removed| set_check(removed, None));
    }
}

impl Drop for CheckGauges {
    fn drop(&mut self) {
        self.0.keys().for_each(|check| set_check(check, None));
    }
}

fn set_check((check, class): &(String, Class), present: Option<Status>) {
    for status in STATUSES {
        let labels = [
            ("check", check.clone()),
            ("class", class.to_string()),
            ("status", status.to_string()),
        ];
        gauge!(CHECK_STATUS, &labels).set(u8::from(present == Some(status)));
    }
}

fn count(run: &RunReport) {
    let outcome = match run.failure().map(|failure| (failure.is_warning(), failure.reason())) {
        None => "pass",
        Some((true, _)) => "warning",
        Some((_, "TIMEOUT")) => "timeout",
        Some((_, "PANIC")) => "panic",
        Some(_) => "failure",
    };
    // The others by zero: `rate` misses the first count of a series that was not there before.
    for label in OUTCOMES {
        counter!(RUNS, "check" => run.name().to_owned(), "outcome" => label)
            .increment(u64::from(label == outcome));
    }
    histogram!(DURATION, "check" => run.name().to_owned()).record(run.duration());
}
