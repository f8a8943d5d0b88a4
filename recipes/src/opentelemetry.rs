use healthz::{Health, Probe, Report, Status};
use opentelemetry::KeyValue;
use opentelemetry::metrics::Meter;

pub fn export(health: &Health, meter: &Meter) {
    let durations = meter.f64_histogram("healthz.check.duration").with_unit("s").build();
    health.on_run(move |run| {
        let check = KeyValue::new("check", run.name().to_owned());
        durations.record(run.duration().as_secs_f64(), &[check]);
    });

    let (sender, latest) = tokio::sync::watch::channel(None::<Report>);
    let mut reports = health.watch(Probe::Ready);
    tokio::spawn(async move {
        while let Some(report) = reports.next().await {
            sender.send_replace(Some(report));
        }
        sender.send_replace(None);
    });

    let gauge = meter.u64_observable_gauge("healthz.check.status").with_callback(move |gauge| {
        for check in latest.borrow().iter().flat_map(Report::checks) {
            for status in [Status::Passing, Status::Degraded, Status::Failing] {
                let labels = [
                    KeyValue::new("check", check.name().to_owned()),
                    KeyValue::new("class", check.class().to_string()),
                    KeyValue::new("status", status.to_string()),
                ];
                gauge.observe((check.own_status() == status).into(), &labels);
            }
        }
    });
    gauge.build();
}
