//! The metrics, through the Prometheus exporter. The recorder is global, so each test has a process.

use std::process::Command;

use healthz::testing::{Fake, Step};
use healthz::{Check, Failure, Watchdog};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use tokio::runtime::Builder;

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
    let health = health([
        Check::readiness("db", failing("DOWN")),
        Check::liveness("a/b:c", Fake::default()),
    ]);
    healthz::metrics::start(&health).unwrap();
    let address = serve(
        axum::Router::new()
            .route("/metrics", axum::routing::get(async move || prometheus.render())),
    )
    .await;
    let scrape = async || client::get(address, "/metrics").await.body;
    eventually(4, async || scrape().await.matches("# HELP healthz_").count()).await;

    let (scrape, rules) = (scrape().await, code_block(OPERATING, "yaml"));
    let mut names = rules
        .split(|c: char| !c.is_alphanumeric() && c != '_')
        .filter(|word| word.starts_with("healthz_"));
    assert!(names.all(|name| scrape.contains(&format!("# TYPE {name} "))));
    std::fs::write(directory.path().join("scrape"), scrape).unwrap();
    std::fs::write(directory.path().join("rules.yml"), rules).unwrap();
    let script = "promtool check metrics <scrape && promtool check rules rules.yml";
    let (passed, output) =
        run(Command::new("sh").current_dir(&directory).args(["-c", script])).await;
    assert!(passed && output.contains("SUCCESS"), "{output}");
}
