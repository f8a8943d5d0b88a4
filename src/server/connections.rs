//! Accepts and serves connections, within bounds that silent clients cannot use to starve a probe.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use healthz_axum::tower::HealthLayer;
use http::{Response, StatusCode};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tokio::time::Instant;
use tower::{Layer, ServiceExt};

const MAX_CONNECTIONS: usize = 256;
/// Room for a query over its limit, so that it gets its own answer.
const MAX_HEAD_BYTES: usize = 32 * 1024;
const IDLE_LIMIT: Duration = Duration::from_secs(10);
/// How long a new connection is safe from being pushed out before it has sent its request.
/// A full backlog of silent ones then delays a probe by four times this.
const GRACE: Duration = Duration::from_millis(100);
const PAUSE: Duration = Duration::from_millis(10);

/// From when a connection may be closed to make room; `None` while it is being answered.
type Expendable = Arc<Mutex<Option<Instant>>>;

pub(super) async fn serve(listener: TcpListener, layer: HealthLayer) {
    let mut connections = Connections::default();
    let mut is_failing = false;
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                is_failing = false;
                while connections.open() >= MAX_CONNECTIONS {
                    connections.close_one_or_wait().await;
                }
                let expendable = Arc::new(Mutex::new(Some(Instant::now() + GRACE)));
                let task = tokio::spawn(answer(stream, layer.clone(), expendable.clone()));
                connections.0.push((task, expendable));
                // So that it reads its request before any other arrival is considered.
                tokio::task::yield_now().await;
            }
            // Most likely out of descriptors. Freeing one of ours lets the next probe in.
            Err(error) => {
                if !std::mem::replace(&mut is_failing, true) {
                    tracing::warn!(target: "healthz", %error, "the health server cannot accept");
                }
                connections.close_one_or_wait().await;
            }
        }
    }
}

#[derive(Default)]
struct Connections(Vec<(JoinHandle<()>, Expendable)>);

impl Connections {
    fn open(&mut self) -> usize {
        self.0.retain(|(task, _)| !task.is_finished());
        self.0.len()
    }

    /// Closes the connection that has been idle longest. If all are busy, it gives them a moment:
    /// the deadline bounds each answer.
    async fn close_one_or_wait(&mut self) {
        let idle = (0..self.open()).filter_map(|index| Some(((*self.0[index].1.lock())?, index)));
        match idle.min().filter(|(from, _)| *from <= Instant::now()) {
            Some((_, index)) => {
                let (task, _) = self.0.swap_remove(index);
                task.abort();
                let _ = task.await;
            }
            None => tokio::time::sleep(PAUSE).await,
        }
    }
}

async fn answer(stream: TcpStream, layer: HealthLayer, expendable: Expendable) {
    let routes = layer.layer(tower::service_fn(|_| {
        let mut not_found = Response::new(String::from("404 page not found\n"));
        *not_found.status_mut() = StatusCode::NOT_FOUND;
        std::future::ready(Ok::<_, Infallible>(not_found))
    }));
    let service = hyper::service::service_fn(|request| async {
        *expendable.lock() = None;
        let response = routes.clone().oneshot(request).await;
        *expendable.lock() = Some(Instant::now());
        response
    });
    let _ = stream.set_nodelay(true);
    // An error here is the client's, and hyper has told it what it can.
    let _ = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(IDLE_LIMIT)
        .max_buf_size(MAX_HEAD_BYTES)
        .half_close(true)
        .serve_connection(TokioIo::new(stream), service)
        .await;
}
