//! etcd's `/health`: two alarms, a leader, and a read that is tried only while there is one.
//!
//! `cargo run --example etcd --features axum`

use axum::{Router, routing::put};
use healthz::axum::HealthLayer;
use healthz::{Alarm, Check, Endpoints, Failure, Flag, Health, gate};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (no_space, corrupt, leader) = (Alarm::new(), Alarm::new(), Flag::new());
    leader.pass();
    // Stands in for a read through the cluster's log.
    let read = || async { Ok(tokio::fs::metadata(".").await.map(drop)?) };
    let health = Health::builder()
        .check(Check::readiness("NOSPACE", no_space.clone()).group("alarms"))
        .check(Check::readiness("CORRUPT", corrupt.clone()).group("alarms"))
        .check(Check::readiness("leader", leader.clone()))
        .check(Check::readiness("read", gate(leader.clone(), read)))
        .build()?;

    let switch = |alarm: Alarm| {
        let raised = alarm.clone();
        put(async move || raised.raise()).delete(async move || alarm.clear())
    };
    let elected = leader.clone();
    let election = put(async move || elected.pass())
        .delete(async move || leader.fail(Failure::new("RAFT NO LEADER")));
    let app = Router::new()
        .route("/alarm/NOSPACE", switch(no_space))
        .route("/alarm/CORRUPT", switch(corrupt))
        .route("/leader", election);
    let app = HealthLayer::new(Endpoints::new(health).health_alias()).around(app);

    let listener =
        tokio::net::TcpListener::bind(std::env::var("ADDR").unwrap_or("127.0.0.1:3000".into()))
            .await?;
    let address = listener.local_addr()?;
    println!(
        "listening on http://{address}
try:
  curl -X PUT {address}/alarm/NOSPACE
  curl {address}/health
  curl '{address}/health?exclude=NOSPACE'
  curl -X DELETE {address}/leader
  curl '{address}/health?verbose'"
    );
    Ok(axum::serve(listener, app.into_make_service()).await?)
}
