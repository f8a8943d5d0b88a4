//! What the dedicated port answers beside the health routes.

use std::sync::Arc;

use http::header::CONTENT_TYPE;
use http::{HeaderValue, Response, StatusCode};
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;

/// Renders Prometheus' text. The lock lets scrapers take turns, so that they need only one thread.
pub(crate) type Metrics = Arc<Mutex<dyn Fn() -> String + Send>>;

pub(super) async fn answer(path: &str, metrics: Option<Metrics>) -> Response<String> {
    let (status, text) = match metrics.filter(|_| path == "/metrics") {
        Some(metrics) => {
            let render = metrics.lock_owned().await;
            // Not on the server's thread, where each scrape would hold up the probes.
            match spawn_blocking(move || (*render)()).await {
                Ok(text) => (StatusCode::OK, text),
                Err(_) => (StatusCode::INTERNAL_SERVER_ERROR, "internal server error\n".into()),
            }
        }
        None => (StatusCode::NOT_FOUND, "404 page not found\n".into()),
    };
    let mut response = Response::new(text);
    *response.status_mut() = status;
    let content_type = HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8");
    response.headers_mut().insert(CONTENT_TYPE, content_type);
    response
}
