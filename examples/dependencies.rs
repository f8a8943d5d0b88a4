//! A service with PostgreSQL and Redis, which starts even when they are down.
//!
//! `DATABASE_URL=... REDIS_URL=... cargo run --example dependencies --features axum,sqlx,redis`

use std::env;
use std::time::Duration;

use axum::{Router, routing::get};
use healthz::{Check, Health, axum::HealthLayer};
use redis::aio::{ConnectionManager, ConnectionManagerConfig};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let database_url =
        env::var("DATABASE_URL").unwrap_or("postgres://postgres@127.0.0.1/postgres".into());
    let redis_url = env::var("REDIS_URL").unwrap_or("redis://127.0.0.1".into());

    // Both connect at their first use, and again after any outage. The handlers would get clones.
    let pool = sqlx::PgPool::connect_lazy(&database_url)?;
    let retries = ConnectionManagerConfig::new().set_number_of_retries(usize::MAX);
    let retries = retries.set_max_delay(Duration::from_secs(1));
    let redis = ConnectionManager::new_lazy_with_config(redis::Client::open(redis_url)?, retries)?;

    let health = Health::builder()
        .check(Check::readiness("db", healthz::sqlx::ping(pool)))
        .check(Check::readiness("redis", healthz::redis::ping(redis)))
        .timeout(Duration::from_secs(2))
        .build()?;
    let app = Router::new().route("/", get(|| async { "hello\n" }));

    let listener =
        tokio::net::TcpListener::bind(env::var("ADDR").unwrap_or("127.0.0.1:3000".into())).await?;
    let address = listener.local_addr()?;
    println!("listening on http://{address}");
    println!("try: curl '{address}/readyz?verbose'");
    Ok(axum::serve(listener, HealthLayer::new(health).around(app).into_make_service()).await?)
}
