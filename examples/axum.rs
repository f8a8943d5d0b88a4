//! A key-value store that raises `NOSPACE` when it is full, as etcd does.
//!
//! `cargo run --example axum --features axum`

mod store;

use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::{Router, routing::get};
use healthz::{Check, Health, axum::HealthLayer};
use store::Store;
use tower_http::timeout::TimeoutLayer;
use tower_http::trace::{DefaultMakeSpan, DefaultOnResponse, TraceLayer};
use tracing::Level;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    tracing_subscriber::fmt().init();
    let store = Arc::new(Store::default());
    let health =
        Health::builder().check(Check::readiness("NOSPACE", store.no_space.clone())).build()?;

    let trace = TraceLayer::new_for_http()
        .make_span_with(DefaultMakeSpan::new().level(Level::INFO))
        .on_response(DefaultOnResponse::new().level(Level::INFO));
    let app = Router::new()
        .route("/", get(|| async { "PUT, GET or DELETE /kv/<key>\n" }))
        .route("/kv/{key}", get(read).put(write).delete(delete))
        .with_state(store)
        .layer(TimeoutLayer::with_status_code(StatusCode::REQUEST_TIMEOUT, Duration::from_secs(10)))
        .layer(trace);
    // Around the whole app, so that probes get past the timeout and stay out of the trace log.
    let app = HealthLayer::new(health).around(app);

    let address = std::env::var("ADDR").unwrap_or("127.0.0.1:3000".into());
    let listener = tokio::net::TcpListener::bind(address).await?;
    store::print_tour(listener.local_addr()?);
    Ok(axum::serve(listener, app.into_make_service()).await?)
}

async fn read(store: State<Arc<Store>>, Path(key): Path<String>) -> Result<Vec<u8>, StatusCode> {
    store.get(&key).ok_or(StatusCode::NOT_FOUND)
}

async fn write(
    store: State<Arc<Store>>,
    Path(key): Path<String>,
    value: Bytes,
) -> (StatusCode, &'static str) {
    match store.put(key, value.into()) {
        true => (StatusCode::OK, "stored\n"),
        false => (StatusCode::INSUFFICIENT_STORAGE, "no space\n"),
    }
}

async fn delete(store: State<Arc<Store>>, Path(key): Path<String>) -> &'static str {
    store.delete(&key);
    "deleted\n"
}
