//! The metrics, through the Prometheus exporter. The recorder is global, so each test has a process.

use std::process::Command;

use healthz::testing::{Fake, Step};
use healthz::{Check, Failure, Probe, Unit, Watchdog, Work, measure};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use metrics_util::MetricKindMask;
use tokio::runtime::Builder;
use tokio::sync::watch;
use tokio::time::sleep;

use crate::support::process::{passed_in_own_process, run};
use crate::support::{client, code_block, eventually, failing, health, ms, secs, serve};

const OPERATING: &str = include_str!("../../docs/operating.md");

fn recorder() -> PrometheusHandle {
    PrometheusBuilder::new().set_buckets(&[0.01, 0.1, 1.0]).unwrap().install_recorder().unwrap()
}

/// The statuses whose gauge is 1, among the series that start with `prefix`.
fn status(prometheus: &PrometheusHandle, prefix: &str) -> String {
    let scrape = prometheus.render();
    scrape
        .lines()
        .filter_map(|line| {
            line.strip_prefix(prefix)?.split_once("status=\"")?.1.strip_suffix("\"} 1")
        })
        .collect()
}

#[tokio::test]
async fn the_gauges_stay_true_and_runs_are_counted_although_no_one_probes() {
    if passed_in_own_process("").await {
        return;
    }
    let prometheus = recorder();
    let db = Fake::new([
        Step::Hang,
        Step::Panic,
        Step::Fail(Failure::new("free text")),
        Step::Fail(Failure::warning("SLOW")),
    ]);
    let health =
        health([Check::readiness("db", db.clone()).ttl(ms(0)).timeout(ms(500)).optional()]);
    healthz::metrics::start(&health).unwrap();
    let statuses = async || {
        let check = status(&prometheus, r#"healthz_check_status{check="db",class="readiness""#);
        [check, probe(&prometheus, "readiness"), probe(&prometheus, "startup")].join(" ")
    };
    eventually("degraded degraded passing", statuses).await;
    let scrape = prometheus.render();
    for (outcome, count) in [("timeout", 1), ("panic", 1), ("failure", 1), ("pass", 0)] {
        let line =
            format!("healthz_check_runs_total{{check=\"db\",outcome=\"{outcome}\"}} {count}\n");
        assert!(scrape.contains(&line), "{scrape}");
    }
    let sum = scrape.split_once("healthz_check_duration_seconds_sum{check=\"db\"} ").unwrap().1;
    assert!((0.5..5.0).contains(&sum.lines().next().unwrap().parse::<f64>().unwrap()), "{scrape}");
    assert!(!scrape.contains("free text"));

    db.set([Step::Fail("down".into())]);
    eventually("failing degraded passing", statuses).await;
    db.set([Step::Pass]);
    eventually("passing passing passing", statuses).await;
    health.remove("db");
    eventually(" passing passing", statuses).await;
    drop(health);
    eventually("", async || status(&prometheus, "healthz_")).await;
}

#[tokio::test]
async fn the_gauges_show_a_runtime_that_is_stalled() {
    if passed_in_own_process("").await {
        return;
    }
    // Nothing drives it, so it runs no task.
    let (prometheus, app) =
        (recorder(), Builder::new_current_thread().enable_all().build().unwrap());
    let context = app.enter();
    let health = health([Check::liveness("runtime", Watchdog::runtime(secs(1)))]);
    healthz::metrics::start(&health).unwrap();
    drop(context);
    eventually("failing", async || probe(&prometheus, "liveness")).await;
    app.shutdown_background();
}

/// The values of the series that start with `prefix`, with a space between them.
fn values(scrape: &str, prefix: &str) -> String {
    let lines = scrape.lines().filter(|line| line.starts_with(prefix));
    lines.filter_map(|line| line.rsplit(' ').next()).collect::<Vec<_>>().join(" ")
}

const LAG: &str = r#"healthz_check_measurement{check="replica",name="lag",unit="seconds"}"#;

async fn lagging() -> Result<(), Failure> {
    measure("lag", 42.5, Unit::Seconds);
    Err(Failure::new("LAGGING"))
}

#[tokio::test]
async fn a_steady_failure_outlasts_the_exporters_idle_timeout_and_a_removed_check_does_not() {
    if passed_in_own_process("").await {
        return;
    }
    let exporter = PrometheusBuilder::new().idle_timeout(MetricKindMask::ALL, Some(secs(3)));
    let prometheus = exporter.install_recorder().unwrap();
    let health = health([Check::readiness("replica", lagging).ttl(secs(3600))]);
    healthz::metrics::start(&health).unwrap();
    let seen = async || {
        let failures = r#"healthz_check_runs_total{check="replica",outcome="failure"}"#;
        let check = status(&prometheus, r#"healthz_check_status{check="replica""#);
        let scrape = prometheus.render();
        [probe(&prometheus, "readiness"), check, values(&scrape, LAG), values(&scrape, failures)]
    };
    let expected = ["failing", "failing", "42.5", "1"];
    eventually(expected, seen).await;
    for _ in 0..25 {
        sleep(ms(200)).await;
        assert_eq!(seen().await, expected);
    }
    health.remove("replica");
    eventually(false, async || prometheus.render().contains("replica")).await;
}

#[tokio::test]
async fn the_jobs_in_flight_are_exported_while_the_verdict_stays_the_same() {
    if passed_in_own_process("").await {
        return;
    }
    let (prometheus, work) = (recorder(), Work::new());
    let health = health([Check::liveness("work", work.stuck_after(secs(3600)))]);
    healthz::metrics::start(&health).unwrap();
    let series = r#"healthz_check_measurement{check="work",name="in_flight""#;
    let in_flight = async || values(&prometheus.render(), series);
    eventually("0", in_flight).await;
    let _jobs = [work.begin(), work.begin()];
    eventually("2", in_flight).await;
}

#[tokio::test]
async fn a_measured_value_follows_the_runs_and_is_nan_once_it_is_not_reported() {
    if passed_in_own_process("").await {
        return;
    }
    let (prometheus, (lag, reported)) = (recorder(), watch::channel(Some(1.0)));
    let replica = move || {
        let lag = *reported.borrow();
        async move {
            lag.inspect(|lag| measure("lag", *lag, Unit::Seconds));
            Ok(())
        }
    };
    let health = health([Check::readiness("replica", replica).ttl(ms(0))]);
    healthz::metrics::start(&health).unwrap();
    let gauge = async || values(&prometheus.render(), LAG);
    for (value, shown) in [(Some(1.0), "1"), (Some(0.0), "0"), (None, "NaN"), (Some(2.5), "2.5")] {
        lag.send(value).unwrap();
        eventually(shown, gauge).await;
    }
    health.remove("replica");
    eventually("NaN", gauge).await;

    // Another check of the same name does not inherit a value.
    health.add(Check::readiness("replica", lagging).ttl(secs(3600))).unwrap();
    eventually("42.5", gauge).await;
    health.remove("replica");
    health.add(Check::readiness("replica", healthz::Alarm::new())).unwrap();
    eventually("NaN", gauge).await;
    // The built-in handle has been written many times by now, but has no runs to count.
    assert!(!prometheus.render().contains(r#"healthz_check_runs_total{check="shutdown""#));
}

#[tokio::test]
async fn a_check_with_ever_new_names_has_a_bounded_number_of_series() {
    if passed_in_own_process("").await {
        return;
    }
    let (prometheus, runs) = (recorder(), Fake::default());
    let restless = healthz::gate(runs.clone(), || async {
        measure(format!("queue-{}", fastrand::u64(..)).leak(), 1.0, Unit::Count);
        Ok(())
    });
    let health = health([Check::readiness("queues", restless).ttl(ms(0))]);
    healthz::metrics::start(&health).unwrap();
    eventually(true, async || runs.runs() > 20).await;
    assert_eq!(prometheus.render().matches("healthz_check_measurement{").count(), 16);
}

#[tokio::test]
async fn a_check_that_is_off_has_no_status() {
    if passed_in_own_process("").await {
        return;
    }
    let prometheus = recorder();
    let health = health([Check::readiness("db", failing("DOWN")).enabled(false)]);
    healthz::metrics::start(&health).unwrap();
    let gauges = async || values(&prometheus.render(), r#"healthz_check_status{check="db""#);
    eventually("0 0 0", gauges).await;
    assert_eq!(probe(&prometheus, "readiness"), "passing");
}

#[tokio::test]
async fn version_024_gets_the_same_metrics_even_of_a_run_before_the_start() {
    if passed_in_own_process("").await {
        return;
    }
    let older = metrics_exporter_prometheus_018::PrometheusBuilder::new();
    let (older, newer) = (older.install_recorder().unwrap(), recorder());
    let health = health([Check::readiness("replica", lagging).ttl(secs(3600))]);
    health.report(Probe::Ready).await;
    healthz::metrics_024::start(&health).unwrap();
    eventually("42.5", async || values(&older.render(), LAG)).await;
    let failing = r#"healthz_check_status{check="replica",class="readiness",status="failing"}"#;
    assert_eq!((values(&older.render(), failing), newer.render()), ("1".into(), "".into()));
}

#[tokio::test]
async fn a_job_has_a_series_while_it_is_named_for_waiting_or_for_errors() {
    if passed_in_own_process("").await {
        return;
    }
    let (prometheus, work) = (recorder(), healthz::Work::new());
    let health = health([
        Check::liveness("work", work.stuck_after(secs(60))),
        Check::readiness("errors", work.errors_within(secs(60))),
    ]);
    healthz::metrics::start(&health).unwrap();
    let job = |name, result: Result<(), u8>| work.run(name, ms(100), async move { result });
    job("fine", Ok(())).await.unwrap();
    let stuck = tokio::spawn(work.run("export", ms(100), std::future::pending::<Result<(), u8>>()));
    for _ in 0..5 {
        job("mail", Err(7)).await.unwrap_err();
    }
    let series = [
        r#"check="work",work="export",trouble="waiting""#,
        r#"check="errors",work="mail",trouble="errors""#,
    ];
    let named = async || {
        series.map(|it| values(&prometheus.render(), &format!("healthz_work_named{{{it}")))
    };
    eventually(["1", "1"], named).await;
    assert_eq!(prometheus.render().matches("healthz_work_named{").count(), 2);

    stuck.abort();
    job("export", Ok(())).await.unwrap();
    job("mail", Ok(())).await.unwrap();
    eventually(["0", "0"], named).await;
}

fn probe(prometheus: &PrometheusHandle, name: &str) -> String {
    status(prometheus, &format!("healthz_probe_status{{probe=\"{name}\""))
}

#[tokio::test]
#[ignore = "needs promtool"]
async fn promtool_accepts_a_real_scrape_and_the_documented_rules() {
    if passed_in_own_process("").await {
        return;
    }
    let (prometheus, directory) = (recorder(), tempfile::tempdir().unwrap());
    let work = healthz::Work::new();
    let _stuck = work.begin();
    let stuck = Check::liveness("a/b:c", work.stuck_after(ms(1)));
    let health = health([Check::readiness("replica", lagging), stuck]);
    healthz::metrics::start(&health).unwrap();
    let address = serve(
        axum::Router::new()
            .route("/metrics", axum::routing::get(async move || prometheus.render())),
    )
    .await;
    let scrape = async || client::get(address, "/metrics").await.body;
    eventually(6, async || scrape().await.matches("# HELP healthz_").count()).await;

    let (scrape, rules) = (scrape().await, code_block(OPERATING, "yaml"));
    let mut names = rules
        .split(|c: char| !c.is_alphanumeric() && c != '_')
        .filter(|word| word.starts_with("healthz_"));
    assert!(names.all(|name| scrape.contains(&format!("# TYPE {name} "))));
    std::fs::write(directory.path().join("scrape"), scrape).unwrap();
    std::fs::write(directory.path().join("rules.yml"), rules).unwrap();
    std::fs::write(directory.path().join("alerts.yml"), include_str!("alerts.yml")).unwrap();
    let script = "promtool check metrics <scrape && promtool check rules rules.yml \
        && promtool test rules alerts.yml";
    let (passed, output) =
        run(Command::new("sh").current_dir(&directory).args(["-c", script])).await;
    assert!(passed && output.contains("SUCCESS"), "{output}");
}
