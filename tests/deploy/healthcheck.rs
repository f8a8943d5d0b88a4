//! `app healthcheck`, with an empty environment as in a distroless image.

use std::net::{Ipv6Addr, TcpListener};
use std::time::Instant;

use healthz::server::HealthServer;
use healthz::{Alarm, Check, Endpoints, Format};
use tokio::net::TcpSocket;

use crate::DEPLOYMENT;
use crate::support::process::{Process, example};
use crate::support::{code_block, failing, free_address, health, secs, serve};

/// Runs the documented command, with `more` in place of its path. Gives the exit code and the line
/// printed.
async fn healthcheck(address: impl ToString, more: &[&str]) -> (i32, String) {
    let command = code_block(DEPLOYMENT, "dockerfile")
        .lines()
        .find(|line| line.starts_with("HEALTHCHECK"))
        .unwrap();
    let documented: Vec<String> =
        serde_json::from_str(command.split_once("CMD").unwrap().1).unwrap();
    assert_eq!(documented.len(), 2, "with a path, the self-probe of `Service` would ask only that");
    let mut command = example("production");
    command
        .env_clear()
        .env("PATH", "")
        .env("HEALTHZ_ADDR", address.to_string())
        .arg(&documented[1])
        .args(more);
    let (mut process, start) = (Process::piped(&mut command), Instant::now());
    let code = process.exit().await.code().unwrap();
    assert!(start.elapsed() < secs(5));
    (code, process.after(""))
}

#[tokio::test]
async fn it_prints_the_reason_and_exits_with_the_verdict() {
    let alarm = Alarm::new();
    let health = health([
        Check::readiness("NOSPACE", alarm.clone()),
        Check::readiness("queue", failing("BACKLOG")).optional(),
    ]);
    let [etcd, kubernetes] = [Format::Etcd, Format::Kubernetes].map(|format| {
        HealthServer::bind("127.0.0.1:0", Endpoints::new(health.clone()).format(format)).unwrap()
    });
    let (address, anywhere) = (etcd.local_addr(), format!("0.0.0.0:{}", etcd.local_addr().port()));
    let ready = &["/readyz"];
    assert_eq!(healthcheck(anywhere, ready).await, (0, "healthy: queue: BACKLOG".into()));
    assert_eq!(healthcheck(kubernetes.local_addr(), ready).await, (0, "healthy".into()));
    alarm.raise();
    assert_eq!(healthcheck(address, ready).await, (1, "unhealthy: NOSPACE".into()));
    assert_eq!(
        healthcheck(kubernetes.local_addr(), ready).await,
        (1, "unhealthy: NOSPACE failed: reason withheld".into())
    );
    assert_eq!(healthcheck(address, &["/livez"]).await, (0, "healthy".into()));
    assert_eq!(healthcheck(address, &[]).await, (0, "healthy".into()));
    assert_eq!(healthcheck(address, &["/typo"]).await, (1, "unhealthy: HTTP 404 Not Found".into()));
}

#[tokio::test]
async fn a_closed_port_a_silent_server_and_a_bad_address_exit_with_one() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    for (address, cause) in [
        (free_address().to_string(), "refused"),
        (silent.local_addr().unwrap().to_string(), "no answer"),
        ("no port".into(), "invalid"),
    ] {
        let (code, line) = healthcheck(&address, &[]).await;
        assert!(code == 1 && line.contains(&address) && line.contains(cause), "{line}");
    }
}

#[tokio::test]
async fn any_ipv6_address_falls_back_to_ipv4_loopback() {
    let server = HealthServer::bind("127.0.0.1:0", health([])).unwrap();
    let port = server.local_addr().port();
    // Bound but not listening, so it refuses. Without IPv6 there is nothing to reserve.
    let _reserved =
        TcpSocket::new_v6().inspect(|v6| drop(v6.bind((Ipv6Addr::LOCALHOST, port).into())));
    assert_eq!(healthcheck(format!("[::]:{port}"), &[]).await, (0, "healthy".into()));
    assert_eq!(healthcheck(format!("[::1]:{port}"), &[]).await.0, 1);
}

#[tokio::test]
async fn an_apps_own_handler_passes_and_a_fallback_page_does_not() {
    let app = axum::Router::new().route("/up", axum::routing::get("OK"));
    let address = serve(app.fallback(axum::response::Html("<h1>Shop</h1>"))).await;
    assert_eq!(healthcheck(address, &["/up"]).await, (0, "healthy".into()));
    let (code, line) = healthcheck(address, &["/typo"]).await;
    assert!(code == 1 && line.contains("/typo is no health route"), "{line}");
}
