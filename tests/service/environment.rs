//! What the `HEALTHZ_*` variables do, and the self-probe.

use std::process::Stdio;

use futures_util::FutureExt;
use healthz::server::HealthServer;
use healthz::{Check, Endpoints, Late, Probe, Reply};
use tokio::time::sleep;

use crate::support::client::{get, try_send};
use crate::support::process::{Process, example, run, this_test_again};
use crate::support::{code_block, eventually, failing, free_address, health, secs, serve};
use crate::{builder, with_dedicated_port};

#[tokio::test]
async fn a_bad_value_is_an_error_that_names_its_variable() {
    for (variable, value, cause) in [
        ("HEALTHZ_ADDR", "localhost", "invalid socket address"),
        ("HEALTHZ_STUCK_LIMIT", "600", "no unit"),
        ("HEALTHZ_DRAIN_DELAY", "soon", "expected a duration"),
        ("HEALTHZ_FINISH_LIMIT", "1M", "capital M"),
        ("HEALTHZ_RUNTIME_LIMIT", "0s", "greater than zero"),
        ("HEALTHZ_EXIT_UNLESS_LIVE", "true", "expected a duration"),
        ("HEALTHZ_DEADLINE", "0s", "greater than zero"),
        ("HEALTHZ_TTL", "1 5s", "expected a duration"),
        ("HEALTHZ_FAILURE_TTL", "-1s", "is negative"),
        ("HEALTHZ_TIMEOUT", "2", "no unit"),
        ("HEALTHZ_ALLOW_UNKNOWN_CHECKS", "yes", "true or false"),
        ("HEALTHZ_CHECKS__WORK__OPTIONL", "true", "unknown key"),
        ("HEALTHZ_CHECKS__WROK__OPTIONAL", "true", "unknown check"),
        ("HEALTHZ_CHECKS_WORK_OPTIONAL", "true", "the form is"),
    ] {
        // If the value is accepted, the bad `ADDR` ends the example.
        let (passed, output) = run(example("service").env("ADDR", "-").env(variable, value)).await;
        assert!(!passed && output.contains(variable) && output.contains(cause), "{output}");
    }
}

#[tokio::test]
async fn the_manual_shows_the_real_error() {
    let shown = code_block(include_str!("../../docs/service.md"), "console");
    let (command, shown) = shown.strip_prefix("$ ").unwrap().split_once('\n').unwrap();
    let (variable, value) = command.split_once(' ').unwrap().0.split_once('=').unwrap();
    assert_eq!(run(example("service").env("ADDR", "-").env(variable, value)).await.1, shown);
}

#[tokio::test]
async fn empty_variables_and_those_of_kubernetes_are_ignored_and_others_get_a_warning() {
    let warnings = async |variables: &[(&str, &str)]| {
        let mut command = example("service");
        let (_, output) = run(command.env("ADDR", "-").envs(variables.iter().copied())).await;
        assert!(!output.contains("ConfigError"), "{output}");
        output.matches("unknown variable").count()
    };
    let harmless = [
        ("HEALTHZ_ADDR", ""),
        ("HEALTHZ_DRAIN_DELAY", " "),
        ("HEALTHZ_CHECKS__DB__TTL", ""),
        ("HEALTHZ_SERVICE_HOST", "127.0.0.1"),
        ("HEALTHZ_SERVICE_PORT_HTTP", "80"),
        ("HEALTHZ_PORT", "tcp://127.0.0.1:80"),
        ("HEALTHZ_PORT_80_TCP_ADDR", "127.0.0.1"),
        ("HEALTHZ_CHECKS_SERVICE_PORT", "80"),
    ];
    assert_eq!(warnings(&harmless).await, 0);
    assert_eq!(warnings(&[("HEALTHZ_DRAIN_DELY", "1s"), ("HEALTHZ_PORT", "3001")]).await, 2);
}

#[tokio::test]
async fn settings_reach_the_apps_checks_and_may_name_those_of_other_services() {
    let Some(mut again) = this_test_again("") else {
        let service = builder().check(Check::readiness("replica-lag", failing("LAG"))).start();
        return service.unwrap().run(std::future::pending::<std::io::Result<_>>()).await.unwrap();
    };
    again
        .env("HEALTHZ_CHECKS__REPLICA_LAG__OPTIONAL", "true")
        .env("HEALTHZ_CHECKS__KAFKA__TTL", "5s")
        .env("HEALTHZ_ALLOW_UNKNOWN_CHECKS", "true");
    let (_process, own) = with_dedicated_port(&mut again).await;
    eventually(200, async || get(own, "/readyz").await.status).await;
    assert_eq!(get(own, "/readyz").await.reason(), "replica-lag: LAG");
}

#[tokio::test]
async fn once_started_a_blocked_runtime_fails_liveness_and_on_request_ends_the_process() {
    let Some(mut again) = this_test_again("") else {
        let service = builder().start().unwrap();
        if std::env::var_os("STARTING").is_none() {
            let _ = service.run(std::future::pending::<std::io::Result<()>>()).now_or_never();
        }
        loop {
            std::thread::park();
        }
    };
    again.stderr(Stdio::null());
    let (_off, off) = with_dedicated_port(again.env("HEALTHZ_RUNTIME_LIMIT", "off")).await;
    let (mut stays, own) = with_dedicated_port(again.env("HEALTHZ_RUNTIME_LIMIT", "2s")).await;
    eventually("runtime: STALLED", async || get(own, "/livez").await.reason()).await;
    assert_eq!(get(own, "/livez").await.status, 503);
    assert_eq!(get(off, "/livez").await.reason(), "");

    let (mut exits, _) = with_dedicated_port(again.env("HEALTHZ_EXIT_UNLESS_LIVE", "100ms")).await;
    assert_eq!(exits.exit().await.code(), Some(1));
    assert!(stays.is_running());

    let (_starting, own) = with_dedicated_port(again.env("STARTING", "yes")).await;
    let excused = "runtime: STALLED (excused by started)";
    eventually(excused, async || get(own, "/livez").await.reason()).await;
    sleep(secs(1)).await;
    assert_eq!(get(own, "/livez").await.status, 200);
}

#[tokio::test]
async fn the_self_probe_asks_for_liveness_at_either_address() {
    let mut command = example("service");
    let (mut service, own) = with_dedicated_port(command.env("HEALTHZ_DRAIN_DELAY", "never")).await;
    let (app, own, closed) =
        (service.address().to_string(), own.to_string(), free_address().to_string());
    service.signal("TERM");
    eventually(503, async || get(own.parse().unwrap(), "/readyz").await.status).await;

    for (dedicated, app, arguments, code, line) in [
        (&*own, &*closed, &[][..], 0, "healthy"),
        ("", &app, &[], 0, "healthy"),
        (&own, "", &["/readyz"], 1, "unhealthy: shutdown: DRAINING"),
        ("", "", &[], 1, "unhealthy: neither HEALTHZ_ADDR nor ADDR is set"),
    ] {
        let mut probe = example("service");
        probe.env("HEALTHZ_ADDR", dedicated).env("ADDR", app).arg("healthcheck").args(arguments);
        let mut probe = Process::piped(&mut probe);
        assert_eq!((probe.exit().await.code(), &*probe.after("")), (Some(code), line));
    }
}

async fn self_probe(address: impl ToString, paths: &[&str]) -> (bool, String) {
    let mut probe = example("service");
    let (passed, line) =
        run(probe.env("HEALTHZ_ADDR", address.to_string()).arg("healthcheck").args(paths)).await;
    (passed, line.trim().into())
}

#[tokio::test]
async fn in_the_documented_order_probes_work_before_the_database_does() {
    let Some(mut again) = this_test_again("") else {
        let db = Late::new();
        let service = builder().check(Check::readiness("db", db.clone())).start().unwrap();
        let address = std::env::var("DB").unwrap();
        eventually(true, async || std::net::TcpStream::connect(&address).is_ok()).await;
        db.set(healthz::tcp::connect(address)).unwrap();
        return service.run(std::future::pending::<std::io::Result<()>>()).await.unwrap();
    };
    let db = free_address();
    again.env("DB", db.to_string()).env("HEALTHZ_CHECKS__DB__TIMEOUT", "2s");
    let (_service, own) = with_dedicated_port(&mut again).await;
    assert_eq!(get(own, "/livez").await.status, 200);
    assert_eq!(get(own, "/readyz").await.reason(), "db: PENDING; started: PENDING");
    assert_eq!(self_probe(own, &[]).await, (false, "unhealthy: started: PENDING".into()));

    let listener = tokio::net::TcpListener::bind(db).await.unwrap();
    eventually(200, async || get(own, "/readyz").await.status).await;
    drop(listener);
    eventually(503, async || get(own, "/readyz").await.status).await;
    assert_eq!(self_probe(own, &[]).await, (true, "healthy".into()));
}

#[tokio::test]
async fn the_self_probe_accepts_no_answer_but_ours() {
    let fallback = serve(axum::Router::new().fallback(async || r#"{"status":"ok"}"#)).await;
    let (passed, line) = self_probe(fallback, &[]).await;
    assert!(!passed && line.contains("/startupz is no health route"), "{line}");

    let endpoints = Endpoints::new(health([])).format(healthz::Format::Kubernetes);
    let endpoints = endpoints.route_with("/up", Probe::Live, |_| Reply::empty(204));
    let ours = HealthServer::bind("127.0.0.1:0", endpoints).unwrap();
    for paths in [&[][..], &["/up"]] {
        assert_eq!(self_probe(ours.local_addr(), paths).await, (true, "healthy".into()));
    }
}

#[tokio::test]
async fn a_port_alone_listens_on_every_address() {
    for prefix in [":", ""] {
        let port = free_address().port();
        let address = format!("{prefix}{port}");
        let _service = Process::piped(example("service").env("HEALTHZ_ADDR", &address));
        let other = ([127, 0, 0, 2], port).into();
        eventually(true, async || try_send(other, "GET /livez").await.is_ok()).await;
        eventually(true, async || self_probe(&address, &[]).await.0).await;
    }
}

#[test]
fn a_start_outside_a_runtime_is_an_error() {
    assert!(builder().start().unwrap_err().to_string().contains("tokio runtime"));
}
