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
const ACCEPT_PAUSE: Duration = Duration::from_millis(20);

struct Connection {
    task: JoinHandle<()>,
    activity: Arc<Mutex<Activity>>,
}

/// Ordered by which connection to close first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Activity {
    IdleSince(Instant),
    AnsweringSince(Instant),
}

pub(super) async fn serve(listener: TcpListener, layer: HealthLayer) {
    let mut connections: Vec<Connection> = Vec::new();
    let mut is_failing = false;
    loop {
        let accepted = listener.accept().await;
        connections.retain(|connection| !connection.task.is_finished());
        match accepted {
            Ok((stream, _)) => {
                is_failing = false;
                if connections.len() >= MAX_CONNECTIONS {
                    close_idlest(&mut connections).await;
                }
                let activity = Arc::new(Mutex::new(Activity::IdleSince(Instant::now())));
                let task = tokio::spawn(answer(stream, layer.clone(), activity.clone()));
                connections.push(Connection { task, activity });
                // Let it read its request before more arrivals can push it out.
                tokio::task::yield_now().await;
            }
            // Most likely out of descriptors. Freeing one of ours lets the next probe in.
            Err(error) => {
                if !std::mem::replace(&mut is_failing, true) {
                    tracing::warn!(target: "healthz", %error, "the health server cannot accept a connection");
                }
                // Linux fails the call even if no one is waiting, so spare one that has just come.
                let is_expendable = |connection: &Connection| matches!(*connection.activity.lock(), Activity::IdleSince(since) if since.elapsed() > ACCEPT_PAUSE);
                if connections.iter().any(is_expendable) {
                    close_idlest(&mut connections).await;
                } else {
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                }
            }
        }
    }
}

async fn close_idlest(connections: &mut Vec<Connection>) {
    if let Some(index) =
        (0..connections.len()).min_by_key(|&index| *connections[index].activity.lock())
    {
        let task = connections.swap_remove(index).task;
        task.abort();
        let _ = task.await;
    }
}

async fn answer(stream: TcpStream, layer: HealthLayer, activity: Arc<Mutex<Activity>>) {
    let routes = layer.layer(tower::service_fn(|_| {
        let mut not_found = Response::new(String::from("404 page not found\n"));
        *not_found.status_mut() = StatusCode::NOT_FOUND;
        std::future::ready(Ok::<_, Infallible>(not_found))
    }));
    let service = hyper::service::service_fn(|request| async {
        *activity.lock() = Activity::AnsweringSince(Instant::now());
        let response = routes.clone().oneshot(request).await;
        *activity.lock() = Activity::IdleSince(Instant::now());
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
