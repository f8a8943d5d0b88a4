use healthz::{Health, Probe, Status};
use prometheus::core::Collector;
use prometheus::proto::MetricFamily;
use prometheus::{HistogramVec, IntGaugeVec, Registry, histogram_opts, opts};

/// Call this once, when the app starts.
pub fn time_runs(health: &Health, registry: &Registry) -> prometheus::Result<()> {
    let options = histogram_opts!("healthz_check_duration_seconds", "How long runs took.");
    let durations = HistogramVec::new(options, &["check"])?;
    registry.register(Box::new(durations.clone()))?;
    health.on_run(move |run| {
        durations.with_label_values(&[run.name()]).observe(run.duration().as_secs_f64());
    });
    Ok(())
}

/// Call this in the handler of `/metrics`, in place of `registry.gather()`.
pub async fn gather(health: &Health, registry: &Registry) -> prometheus::Result<Vec<MetricFamily>> {
    let options = opts!("healthz_check_status", "Whether the check has this status.");
    let gauges = IntGaugeVec::new(options, &["check", "class", "status"])?;
    for check in health.report(Probe::Ready).await.checks() {
        for status in [Status::Passing, Status::Degraded, Status::Failing] {
            let labels = [check.name().to_owned(), check.class().to_string(), status.to_string()];
            gauges.with_label_values(&labels).set((check.own_status() == status).into());
        }
    }
    Ok([registry.gather(), gauges.collect()].concat())
}
