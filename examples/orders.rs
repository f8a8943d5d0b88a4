//! A service with a database, which is restarted when it deadlocks and not when the database fails.
//!
//! `DATABASE_URL=... cargo run --example orders --features axum,service,sqlx`

use std::env;

use axum::extract::State;
use axum::routing::{get, post};
use axum::{Router, http::StatusCode};
use healthz::{Check, service::Service};
use sqlx::PgPool;
use tokio::{net::TcpListener, sync::Mutex};

static LEDGER: Mutex<()> = Mutex::const_new(());

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let builder = Service::builder("orders", env!("CARGO_PKG_VERSION"));
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let url = env::var("DATABASE_URL").unwrap_or("postgres://postgres@127.0.0.1/postgres".into());
    let pool = PgPool::connect_lazy(&url)?;
    let service =
        builder.check(Check::readiness("db", healthz::sqlx::ping(pool.clone()))).start()?;

    let app = Router::new().route("/", get(order)).route("/deadlock", post(deadlock));
    let listener = TcpListener::bind(env::var("ADDR").unwrap_or("127.0.0.1:3000".into())).await?;
    let address = listener.local_addr()?;
    println!("listening on http://{address}");
    println!("try, with HEALTHZ_STUCK_LIMIT=5s: curl {address}; curl -X POST {address}/deadlock");
    println!("then: for n in 1 2 3 4 5; do curl -m 2 {address}; done; curl {address}/livez");
    Ok(service.serve_axum(listener, app.with_state(pool)).await?)
}

async fn order(State(pool): State<PgPool>) -> Result<&'static str, StatusCode> {
    let _ledger = LEDGER.lock().await;
    sqlx::query("SELECT 1").execute(&pool).await.map_err(|_| StatusCode::SERVICE_UNAVAILABLE)?;
    Ok("ordered\n")
}

/// Leaks the lock, so that every later order waits for ever.
async fn deadlock() {
    std::mem::forget(LEDGER.lock().await);
}
