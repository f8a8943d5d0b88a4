//! Accepts and serves connections, so that no other client can starve a probe.

use std::convert::Infallible;
use std::future::{pending, poll_fn};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;
use std::time::Duration;

use futures_util::future::{poll_immediate, select};
use healthz_axum::tower::HealthLayer;
use healthz_core::adapter::log;
use http::header::{ACCEPT, CONNECTION};
use http::{HeaderValue, Request};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Mutex;
use tokio::task::yield_now;
use tokio::time::sleep;
use tower::{Layer, ServiceExt};

use super::metrics::{self, Metrics};
use super::slots::{Slot, Slots, Stage};
use super::socket::Socket;

/// Room for a query over its limit, so that it gets its own answer.
const MAX_HEAD_BYTES: usize = 32 * 1024;
const FIRST_REQUEST_LIMIT: Duration = Duration::from_secs(10);

pub(super) async fn serve(listener: TcpListener, layer: HealthLayer, metrics: Option<Metrics>) {
    let (slots, queue) = (Slots::default(), Arc::new(Queue::default()));
    let mut is_failing = false;
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                is_failing = false;
                let (slot, pushed_out) = slots.admit().await;
                let answers = answer(stream, slot, layer.clone(), metrics.clone(), queue.clone());
                tokio::spawn(async move {
                    select(pushed_out, pin!(answers)).await;
                });
                // So that it reads its request before any other arrival is considered.
                yield_now().await;
            }
            // Most likely out of descriptors. Freeing one of ours lets the next probe in.
            Err(error) => {
                if !std::mem::replace(&mut is_failing, true) {
                    log(move || {
                        tracing::warn!(target: "healthz", %error, "the health server cannot accept");
                    });
                }
                slots.make_room().await;
            }
        }
    }
}

async fn answer(
    stream: TcpStream,
    slot: Slot,
    layer: HealthLayer,
    metrics: Option<Metrics>,
    queue: Arc<Queue>,
) {
    let routes = layer.layer(tower::service_fn(move |request: Request<Incoming>| {
        let metrics = metrics.clone();
        async move { Ok::<_, Infallible>(metrics::answer(request.uri().path(), metrics).await) }
    }));
    let has_asked = AtomicBool::new(false);
    let service = hyper::service::service_fn(|request: Request<Incoming>| async {
        has_asked.store(true, Relaxed);
        slot.enter(Stage::Answering);
        let is_costly = may_be_long(&request);
        let response = routes.clone().oneshot(request);
        let Ok(mut response) = if is_costly {
            queue.run(response).await
        } else {
            // hyper would answer many pipelined requests before any other connection ran.
            let_others_run().await;
            response.await
        };
        // A client that always has a next request would keep its place for ever.
        if slot.is_wanted() {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        slot.enter(Stage::idle());
        Ok::<_, Infallible>(response)
    });
    let served = http1::Builder::new()
        // hyper counts the pause between two requests too, so any limit would cut off the probers
        // with that period. A connection that has been used is closed when its place is needed.
        .header_read_timeout(None)
        .max_buf_size(MAX_HEAD_BYTES)
        .half_close(true)
        .serve_connection(TokioIo::new(Socket::new(stream, &slot)), service);
    let is_silent = async {
        sleep(FIRST_REQUEST_LIMIT).await;
        if has_asked.load(Relaxed) {
            pending::<()>().await;
        }
    };
    // An error here is the client's, and hyper has told it what it can.
    select(pin!(served), pin!(is_silent)).await;
}

/// These are the two ways to ask for a format that lists every check.
fn may_be_long(request: &Request<Incoming>) -> bool {
    let mut accepted = request.headers().get_all(ACCEPT).iter().flat_map(HeaderValue::to_str);
    request.uri().query().is_some() || accepted.any(|types| types.contains("health+json"))
}

/// Costly work goes one step at a time, and whatever else is ready runs between two steps. So a
/// probe waits for a few steps, however many clients want pages.
#[derive(Default)]
struct Queue(Mutex<()>);

impl Queue {
    async fn run<T>(&self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        loop {
            let turn = self.0.lock().await;
            let_others_run().await;
            if let Some(output) = poll_immediate(&mut work).await {
                return output;
            }
            drop(turn);
            woken().await;
        }
    }
}

/// In a task of its own, since hyper may poll a response again before it returns to the runtime.
async fn let_others_run() {
    let _ = tokio::spawn(yield_now()).await;
}

/// Resolves the next time that its task is polled.
async fn woken() {
    let mut is_first = true;
    poll_fn(|_| if std::mem::take(&mut is_first) { Poll::Pending } else { Poll::Ready(()) }).await;
}
