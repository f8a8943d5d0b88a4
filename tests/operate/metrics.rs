//! The metrics, through the Prometheus exporter. The recorder is global, so each test has a process.

use std::process::Command;

use healthz::testing::{Fake, Step};
use healthz::{Check, Failure, Heartbeat};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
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

#[tokio::test(start_paused = true)]
async fn the_gauges_stay_true_and_runs_are_counted_although_no_one_probes() {
    if passed_in_own_process("").await {
        return;
    }
    let prometheus = recorder();
    let steps = [
        Step::Fail(Failure::warning("SLOW")),
        Step::Fail(Failure::new("free text")),
        Step::Panic,
        Step::Hang,
        Step::Pass,
    ];
    let health = health([
        Check::readiness("db", Fake::new(steps)).timeout(ms(250)).optional(),
        Check::liveness("loop", Heartbeat::new(secs(20))),
    ]);
    healthz::metrics::start(&health).unwrap();
    let probe = |name| status(&prometheus, &format!("healthz_probe_status{{probe=\"{name}\""));
    let db = || status(&prometheus, r#"healthz_check_status{check="db",class="readiness""#);

    sleep(ms(500)).await;
    for (check, readiness) in [
        ("degraded", "degraded"),
        ("failing", "degraded"),
        ("failing", "degraded"),
        ("failing", "degraded"),
        ("passing", "passing"),
    ] {
        assert_eq!((&*db(), &*probe("readiness")), (check, readiness));
        sleep(secs(1)).await;
    }
    let scrape = prometheus.render();
    for (outcome, count) in
        [("warning", 1), ("failure", 1), ("panic", 1), ("timeout", 1), ("pass", 2)]
    {
        assert!(
            scrape.contains(&format!(
                "healthz_check_runs_total{{check=\"db\",outcome=\"{outcome}\"}} {count}\n"
            )),
            "{scrape}"
        );
    }
    assert!(
        scrape.contains("healthz_check_duration_seconds_sum{check=\"db\"} 0.25\n")
            && !scrape.contains("free text"),
        "{scrape}"
    );

    sleep(secs(15)).await;
    assert_eq!(["liveness", "readiness", "startup"].map(probe), ["failing", "failing", "passing"]);
    health.remove("db");
    sleep(ms(1)).await;
    assert_eq!(db(), "");
    drop(health);
    sleep(ms(1)).await;
    assert_eq!(status(&prometheus, "healthz_"), "");
}

#[tokio::test]
async fn a_program_without_a_runtime_gets_gauges_too() {
    if passed_in_own_process("").await {
        return;
    }
    let prometheus = recorder();
    let start = || {
        let health = health([Check::liveness("db", failing("DOWN"))]);
        healthz::metrics::start(&health).unwrap();
        health
    };
    let _health = std::thread::spawn(start).join().unwrap();
    eventually("failing", async || status(&prometheus, r#"healthz_probe_status{probe="liveness""#))
        .await;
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
