//! Requests per second over loopback, with wrk on one core and the server on another.

use std::net::SocketAddr;
use std::process::Command;

use axum::ServiceExt;
use axum::extract::Request;
use healthz::Health;
use healthz::axum::HealthLayer;
use tower::Layer;

use crate::cases::{app, check};
use crate::{median, peers, runtime};

const ROUNDS: usize = 5;

/// Serves until the benchmark ends, and gives the URL to ask.
fn serve(name: &'static str, checks: usize) -> String {
    let (runtime, any_port) = (runtime(), SocketAddr::from(([127, 0, 0, 1], 0)));
    let url = runtime.block_on(async {
        let listener = tokio::net::TcpListener::bind(any_port).await.unwrap();
        let address = listener.local_addr().unwrap();
        if name == "healthz" {
            // With the default TTL, so the checks run once a second.
            let health = (0..checks)
                .map(check)
                .fold(Health::builder(), |builder, check| builder.check(check));
            let service = HealthLayer::new(health.build().unwrap()).layer(app());
            tokio::spawn(
                axum::serve(listener, ServiceExt::<Request>::into_make_service(service))
                    .into_future(),
            );
            return format!("http://{address}/readyz");
        }
        let (app, path) = peers::app(name, checks).await.unwrap_or((app(), "/"));
        tokio::spawn(axum::serve(listener, app).into_future());
        format!("http://{address}{path}")
    });
    std::thread::spawn(move || runtime.block_on(std::future::pending::<()>()));
    url
}

fn wrk(url: &str) -> f64 {
    let output = Command::new("wrk")
        .args(["--threads=1", "--connections=32", "--duration=2s", url])
        .output()
        .unwrap();
    let output = String::from_utf8(output.stdout).unwrap();
    assert!(!output.contains("Non-2xx"), "{output}");
    output.split_once("Requests/sec:").unwrap().1.lines().next().unwrap().trim().parse().unwrap()
}

pub fn report() {
    if Command::new("wrk").arg("--version").output().is_err() {
        return println!("wrk is not installed, so requests per second were not measured.");
    }
    let (constant, names) = (serve("constant", 0), ["healthz"].into_iter().chain(peers::NAMES));
    println!(
        "Requests per second (to a constant axum route)\n\n| | 1 check | 10 | 100 | 1,000 |\n|---|---|---|---|---|"
    );
    for name in names {
        let cells = [1, 10, 100, 1000].map(|checks| {
            let url = serve(name, checks);
            let (rates, ratios) = (0..ROUNDS)
                .map(|_| (wrk(&url), wrk(&constant)))
                .map(|(rate, constant)| (rate, rate / constant))
                .unzip();
            format!("{:.0} ({:.2})", median(rates), median(ratios))
        });
        println!("| {name} | {} |", cells.join(" | "));
    }
}
