//! The ready-made checks, on local fixtures and on real servers.

mod example;
mod fake;
mod frozen;
mod harm;
mod http;
mod local;
mod pool;
mod reason;
mod redis;
mod relay;
mod servers;
mod sqlx_08;
mod sqlx_09;
#[path = "../support/mod.rs"]
mod support;

use healthz::{Check, Probe, Source};

use self::servers::Server;

/// The reason of a first run, and what it measured.
async fn measured(source: impl Source) -> (String, Vec<(&'static str, f64)>) {
    let health = support::health([Check::readiness("it", source)]);
    support::eventually(false, async || {
        health.report(Probe::Ready).await.reason() == "it: PENDING"
    })
    .await;
    let report = health.report(Probe::Ready).await;
    let values = report.check("it").unwrap().measurements().iter();
    (
        report.reason().to_string(),
        values.map(|value| (&*value.name().to_owned().leak(), value.value())).collect(),
    )
}

#[tokio::test]
#[ignore = "needs PostgreSQL, PgBouncer and Pgpool-II"]
async fn the_servers_stop_in_a_background_job_which_ignores_sigint_and_sigquit() {
    if support::process::passed_in_own_process("trap '' INT QUIT").await {
        return;
    }
    let mut postgres = Server::postgres().await;
    postgres.start().await;
    for mut proxy in [Server::pgbouncer(&postgres, ""), Server::pgpool(&postgres, &postgres)] {
        proxy.start().await;
        let url = format!("postgres://postgres:hunter2@{}/postgres", proxy.address);
        let source = healthz::sqlx::ping(sqlx::PgPool::connect_lazy(&url).unwrap());
        support::eventually("", async || support::reason(&source).await).await;
        proxy.stop().await;
    }
    postgres.stop().await;
}
