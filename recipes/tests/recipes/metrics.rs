//! The libraries for metrics.

use std::time::Duration;

use healthz::{Alarm, Check, Health};
use healthz_recipes as recipes;
use opentelemetry::metrics::MeterProvider;
use opentelemetry_sdk::metrics::data::{AggregatedMetrics, MetricData};
use opentelemetry_sdk::metrics::{InMemoryMetricExporter, SdkMeterProvider};

/// The check `db` takes 250 ms, and runs once.
fn service() -> (Health, Alarm) {
    let (health, alarm) = crate::support::service();
    let db = Check::readiness("db", || async {
        tokio::time::sleep(Duration::from_millis(250)).await;
        Ok(())
    });
    health.add(db.ttl(Duration::from_secs(3600))).unwrap();
    (health, alarm)
}

#[tokio::test(start_paused = true)]
async fn prometheus_shows_statuses_and_durations() {
    let ((health, alarm), registry) = (service(), prometheus::Registry::new());
    recipes::prometheus::time_runs(&health, &registry).unwrap();
    let scrape = async || {
        let families = recipes::prometheus::gather(&health, &registry).await.unwrap();
        prometheus::TextEncoder.encode_to_string(&families).unwrap()
    };
    let failing = r#"healthz_check_status{check="disk",class="readiness",status="failing"}"#;

    let text = scrape().await;
    assert!(text.contains(&format!("{failing} 0\n")), "{text}");
    assert!(text.contains("healthz_check_duration_seconds_sum{check=\"db\"} 0.25\n"), "{text}");
    alarm.raise();
    assert!(scrape().await.contains(&format!("{failing} 1\n")));
    health.remove("disk");
    assert!(!scrape().await.contains("disk"));
}

#[tokio::test(start_paused = true)]
async fn opentelemetry_shows_statuses_and_durations_without_a_probe() {
    let (health, alarm) = service();
    let exporter = InMemoryMetricExporter::default();
    let provider = SdkMeterProvider::builder().with_periodic_exporter(exporter.clone()).build();
    recipes::opentelemetry::export(&health, &provider.meter("app"));

    // The statuses that are 1 for `disk`, and the time that all runs took.
    let collect = async || {
        tokio::time::sleep(Duration::from_secs(1)).await;
        provider.force_flush().unwrap();
        let batch = exporter.get_finished_metrics().unwrap().pop().unwrap();
        let (mut statuses, mut seconds) = (Vec::new(), 0.0);
        for metric in batch.scope_metrics().flat_map(|scope| scope.metrics()) {
            match metric.data() {
                AggregatedMetrics::U64(MetricData::Gauge(gauge)) => {
                    for point in gauge.data_points().filter(|point| point.value() == 1) {
                        let label = |key| point.attributes().find(|pair| pair.key.as_str() == key);
                        if label("check").unwrap().value.as_str() == "disk" {
                            statuses.push(label("status").unwrap().value.to_string());
                        }
                    }
                }
                AggregatedMetrics::F64(MetricData::Histogram(durations)) => {
                    seconds = durations.data_points().map(|point| point.sum()).sum();
                }
                other => panic!("unexpected: {other:?}"),
            }
        }
        (statuses.join(" "), seconds)
    };

    assert_eq!(collect().await, ("passing".into(), 0.25));
    alarm.raise();
    assert_eq!(collect().await, ("failing".into(), 0.25));
}
