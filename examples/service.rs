//! The whole set-up for production, with a periodic task and an event stream.
//!
//! `cargo run --example service --features axum,service`

use std::convert::Infallible;
use std::env;
use std::time::Duration;

use axum::response::sse::{Event, KeepAlive, Sse};
use axum::{Router, routing::get};
use futures_util::{Stream, stream};
use healthz::service::Service;
use tokio::net::TcpListener;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    // `service healthcheck` asks the running instance, and exits here.
    let service = Service::builder("hello", env!("CARGO_PKG_VERSION")).start()?;

    // A stop waits for this task. The ticker gives a last tick once the server has ended, and then ends.
    let mut ticker = service.ticker(Duration::from_secs(60));
    service.spawn("relay", async move {
        while ticker.tick().await {
            tracing::info!("relaying the outbox");
        }
        Ok(())
    })?;

    let app = Router::new().route("/", get(|| async { "hello\n" })).route("/events", get(events));
    let listener = TcpListener::bind(env::var("ADDR").unwrap_or("127.0.0.1:3000".into())).await?;
    let address = listener.local_addr()?;
    println!("listening on http://{address}");
    println!("try: curl '{address}/readyz?verbose', then Ctrl-C here and the same again");
    Ok(service.serve_axum(listener, app).await?)
}

async fn events() -> Sse<impl Stream<Item = Result<Event, Infallible>>> {
    Sse::new(stream::pending()).keep_alive(KeepAlive::new())
}
