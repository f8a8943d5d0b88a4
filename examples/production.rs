//! True answers under overload, and a restart that loses no request, put together by hand. The
//! example `service` does the same with a `Service`.
//!
//! `cargo run --example production --features axum,server`

use std::convert::Infallible;
use std::env;
use std::time::Duration;

use axum::response::sse::{Event, KeepAlive, Sse};
use axum::{Router, routing::get};
use futures_util::{FutureExt, Stream, stream};
use healthz::axum::HealthLayer;
use healthz::server::{HealthServer, healthcheck};
use healthz::{Check, Flag, Health, Watchdog};

/// How long the app goes on serving after the signal, until load balancers have noticed.
const DRAIN_DELAY: Duration = Duration::from_secs(2);
/// How long the requests that are still open after that may take.
const FINISH_LIMIT: Duration = Duration::from_secs(5);

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let health_address = env::var("HEALTHZ_ADDR").unwrap_or("127.0.0.1:3001".into());
    // `production healthcheck` asks the running instance, and exits here.
    healthcheck(&health_address, "/livez");
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();

    let listening = Flag::new();
    let health = Health::builder()
        .check(Check::liveness("runtime", Watchdog::runtime(Duration::from_secs(30))))
        .check(Check::startup("listener", listening.clone()))
        .build()?;
    let drained = health.drain_on_signal(DRAIN_DELAY).shared();
    // It answers from a thread of its own, until the last request of the app has ended.
    let health_server = HealthServer::bind(&health_address, health.clone())?;

    // A consumer of some queue, which stops taking work when the drain begins.
    let (consumer, alive) = Watchdog::task(health.draining());
    health.add(Check::liveness("consumer", alive))?;
    let consumer = tokio::spawn(consumer);

    let app = Router::new()
        .route("/", get(|| async { "hello\n" }))
        .route("/slow", get(|| tokio::time::sleep(Duration::from_secs(4))))
        .route("/events", get(events));
    let app = HealthLayer::new(health).around(app).into_make_service();
    let listener =
        tokio::net::TcpListener::bind(env::var("ADDR").unwrap_or("127.0.0.1:3000".into())).await?;
    listening.pass();
    println!("listening on http://{}", listener.local_addr()?);
    println!("health on http://{}", health_server.local_addr());
    println!(
        "try: curl '{}/readyz?verbose', then Ctrl-C here and the same again",
        health_server.local_addr()
    );

    // axum waits for every open response, and an event stream never ends.
    let overdue = drained.clone().then(|()| tokio::time::sleep(FINISH_LIMIT));
    tokio::select! {
        served = axum::serve(listener, app).with_graceful_shutdown(drained) => served?,
        () = overdue => tracing::info!("closing the responses that are still open"),
    }
    Ok(consumer.await?)
}

async fn events() -> Sse<impl Stream<Item = Result<Event, Infallible>>> {
    Sse::new(stream::pending()).keep_alive(KeepAlive::new())
}
