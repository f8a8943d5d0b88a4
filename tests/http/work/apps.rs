//! One app whose routes do what a test tells them, on axum with the layer and on actix-web with the
//! middleware.

use std::collections::HashMap;
use std::convert::Infallible;
use std::future::pending;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use actix_web::dev::{Payload, Service};
use actix_web::{App, HttpRequest, HttpResponse, test, web};
use axum::body::{Body, Bytes};
use axum::routing::any;
use futures_util::future::LocalBoxFuture;
use futures_util::{FutureExt, Stream, StreamExt, stream};
use healthz::actix::WorkMiddleware;
use healthz::tower::WorkLayer;
use healthz::{Health, Work};
use parking_lot::Mutex;
use tokio::time::sleep;
use tower::ServiceExt;

use crate::support::{ms, secs};

/// Takes a path, and how long the client pauses before each of three parts of a body. Gives the
/// status.
pub(super) type Client = Rc<dyn Fn(&str, Option<Duration>) -> LocalBoxFuture<'static, u16>>;

/// What a handler does.
#[derive(Clone, Copy, Debug)]
pub(super) enum Handler {
    /// Answers with this status after this long, which may be at once.
    Answers(u16, Duration),
    Hangs,
    Panics,
    /// This many requests hang, and all later ones are shed.
    HoldsPermits(u64),
    /// One request in so many gets the second handler.
    Mostly(&'static Handler, u64, &'static Handler),
}

pub(super) const WORKS: Handler = Handler::Answers(200, ms(10));
pub(super) const AT_ONCE: Handler = Handler::Answers(200, ms(0));

/// The handlers by the first part of their path. `*` stands for all others, but not for the ping.
#[derive(Clone, Default)]
pub(super) struct Handlers(Arc<(Mutex<HashMap<&'static str, Handler>>, AtomicU64)>);

impl Handlers {
    pub(super) fn set(&self, handlers: &[(&'static str, Handler)]) {
        *self.0.0.lock() = handlers.iter().copied().collect();
        self.0.1.store(0, Relaxed);
    }

    async fn handle(&self, path: &str) -> u16 {
        let mut handler = match path.trim_start_matches("/nested").split('/').nth(1).unwrap() {
            "ping" => AT_ONCE,
            "private" => return 401,
            name => {
                let all = self.0.0.lock();
                all.get(name).or(all.get("*")).copied().unwrap_or(WORKS)
            }
        };
        let count = || self.0.1.fetch_add(1, Relaxed) + 1;
        if let Handler::Mostly(usual, period, rare) = handler {
            handler = *if count() % period == 0 { rare } else { usual };
        }
        match handler {
            Handler::Answers(status, Duration::ZERO) => status,
            Handler::Answers(status, takes) => sleep(takes).map(|()| status).await,
            Handler::HoldsPermits(permits) if count() > permits => 503,
            Handler::Panics => std::panic::resume_unwind(Box::new("the index is out of bounds")),
            _ => pending().await,
        }
    }
}

/// Everything under `/nested` is served too, with no pattern.
fn patterns() -> impl Iterator<Item = String> {
    let fixed = ["/ping", "/private", "/users/{id}", "/orders", "/report", "/poll"];
    fixed.map(String::from).into_iter().chain((0..40).map(|n| format!("/quiet/{n}")))
}

fn upload<E>(pause: Duration) -> impl Stream<Item = Result<Bytes, E>> {
    stream::iter(0..3).then(move |_| sleep(pause).map(|()| Ok(Bytes::from("part"))))
}

fn endless() -> impl Stream<Item = Result<Bytes, Infallible>> {
    stream::pending()
}

/// Keeps a response's body open for an hour, which must never look stuck.
fn keep_open<T: 'static>(response: T, path: &str) {
    if path == "/orders" {
        tokio::task::spawn_local(sleep(secs(3600)).map(|()| drop(response)));
    }
}

pub(super) fn axum(work: &Work, health: &Health, handlers: Handlers) -> Client {
    let handler = any(async move |uri: axum::extract::OriginalUri, _body: Bytes| {
        let status = http::StatusCode::from_u16(handlers.handle(uri.path()).await).unwrap();
        (status, Body::from_stream(endless()))
    });
    let app = patterns().fold(axum::Router::new(), |app, path| app.route(&path, handler.clone()));
    let app = healthz::axum::router(health.clone()).merge(app.nest_service("/nested", handler));
    let app = app.layer(WorkLayer::new(work.clone())).with_state(());
    Rc::new(move |path, pause| {
        let body = pause.map_or(Body::empty(), |it| Body::from_stream(upload::<Infallible>(it)));
        let response = app.clone().oneshot(http::Request::get(path).body(body).unwrap());
        let path = path.to_owned();
        Box::pin(async move {
            let response = response.await.unwrap();
            let status = response.status().as_u16();
            keep_open(response, &path);
            status
        })
    })
}

pub(super) async fn actix(work: &Work, health: &Health, handlers: Handlers) -> Client {
    let handler = move |request: HttpRequest, _body: web::Bytes| {
        let handlers = handlers.clone();
        async move {
            let status = handlers.handle(request.path()).await.try_into().unwrap();
            HttpResponse::build(status).streaming(endless())
        }
    };
    let app = App::new().service(healthz::actix::routes(health.clone()));
    let app = patterns().fold(app, |app, path| app.route(&path, web::to(handler.clone())));
    let app = app.service(web::scope("/nested").default_service(web::to(handler)));
    let app = test::init_service(app.wrap(WorkMiddleware::new(work.clone()))).await;
    Rc::new(move |path, pause| {
        let mut request = test::TestRequest::with_uri(path).to_request();
        if let Some(pause) = pause {
            let body: Pin<Box<dyn Stream<Item = _>>> = Box::pin(upload(pause));
            request = request.replace_payload(Payload::from(body)).0;
        }
        let (response, path) = (app.call(request), path.to_owned());
        Box::pin(async move {
            let response = response.await.unwrap();
            let status = response.status().as_u16();
            keep_open(response, &path);
            status
        })
    })
}
