//! The status page of a shop's order service. Its dependencies are simulated, so that you can break
//! them, or deadlock its handlers, and watch the page.
//!
//! `cargo run --example status_page --features axum,html`

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use axum::Router;
use axum::routing::{get, post};
use healthz::{Check, Details, Endpoints, Failure, Flag, Health, Unit, Watchdog, Work, measure};
use healthz::{axum::HealthLayer, tower::WorkLayer};
use tokio::sync::Semaphore;
use tokio::time::sleep;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let (db, catalogue, second) = (Database::default(), Flag::new(), Duration::from_secs(1));
    let work = Work::new();
    let ping = {
        let db = db.clone();
        move || async move { db.ping().await }
    };
    let health = Health::builder()
        .check(
            Check::readiness("postgres", ping)
                .group("stores")
                .describe("The primary answers on a pooled connection.")
                .every(second)
                .tolerate(5 * second),
        )
        .check(Check::readiness("redis", redis).group("stores").describe("Redis answers PING."))
        .check(
            Check::readiness("mail-queue", mail_queue)
                .describe("Fewer than 1,000 mails wait to be sent.")
                .every(10 * second)
                .optional(),
        )
        .check(Check::liveness("runtime", Watchdog::runtime(30 * second)))
        .check(
            Check::liveness("requests", work.stuck_after(5 * second))
                .describe("The requests for orders are being answered.")
                .excused_by("postgres"),
        )
        .check(Check::startup("catalogue", catalogue.clone()))
        .build()?;
    catalogue.pass();

    let endpoints = Endpoints::new(health.clone())
        .html()
        .service_name("orders")
        .service_version("2.4.1")
        .service_instance("orders-7d9c5b-x2x4q")
        // Errors and measured values are private. This is safe only on a port that is private too.
        .details(Details::always());

    let set_db = |is_down| {
        let db = db.clone();
        post(move || async move { db.is_down.store(is_down, Relaxed) })
    };
    let set_maintenance = |is_on| {
        let health = health.clone();
        post(move || async move { health.set_maintenance(is_on) })
    };
    // Each request needs the one permit, so all of them wait once it has been lost.
    let lock = Arc::new(Semaphore::new(1));
    let orders = {
        let lock = lock.clone();
        get(move || async move { lock.acquire().await.map(|_| "no orders yet\n").unwrap() })
    };
    let set_deadlock = |is_on| {
        let lock = lock.clone();
        post(move || async move {
            match is_on {
                true => _ = lock.forget_permits(usize::MAX),
                false => lock.add_permits(1),
            }
        })
    };
    let app = Router::new()
        .route("/orders", orders.layer(WorkLayer::new(work)))
        .route("/deadlock/on", set_deadlock(true))
        .route("/deadlock/off", set_deadlock(false))
        .route("/postgres/stop", set_db(true))
        .route("/postgres/start", set_db(false))
        .route("/maintenance/on", set_maintenance(true))
        .route("/maintenance/off", set_maintenance(false));

    let address = std::env::var("ADDR").unwrap_or("127.0.0.1:3000".into());
    let listener = tokio::net::TcpListener::bind(address).await?;
    let address = listener.local_addr()?;
    println!("listening on http://{address}");
    println!("open http://{address}/readyz?format=html in a browser, and try:");
    for path in ["postgres/stop", "postgres/start", "maintenance/on", "maintenance/off"] {
        println!("  curl -X POST {address}/{path}");
    }
    println!("  curl {address}/orders; curl -X POST {address}/deadlock/on");
    println!("  for n in 1 2 3 4 5; do curl --max-time 2 {address}/orders; done");
    println!("  curl -X POST {address}/deadlock/off; curl {address}/orders");
    Ok(axum::serve(listener, HealthLayer::new(endpoints).around(app).into_make_service()).await?)
}

#[derive(Clone, Default)]
struct Database {
    is_down: Arc<AtomicBool>,
}

impl Database {
    async fn ping(&self) -> Result<(), Failure> {
        sleep(Duration::from_millis(3)).await;
        if self.is_down.load(Relaxed) {
            measure("connections", 0.0, Unit::Count);
            let detail = "connecting to db.internal:5432: Connection refused (os error 111)";
            return Err(Failure::new("REFUSED").detail(detail));
        }
        measure("connections", 12.0, Unit::Count);
        measure("replication_lag", 0.4, Unit::Seconds);
        Ok(())
    }
}

async fn redis() -> Result<(), Failure> {
    sleep(Duration::from_millis(1)).await;
    measure("used_memory", 412e6, Unit::Bytes);
    Ok(())
}

async fn mail_queue() -> Result<(), Failure> {
    sleep(Duration::from_millis(8)).await;
    measure("waiting", 1840.0, Unit::Count);
    measure("oldest", 95.0, Unit::Seconds);
    Err(Failure::new("BACKLOG"))
}
