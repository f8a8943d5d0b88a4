//! What is measured in process: making a request, calling the service and reading the body.

use std::convert::Infallible;
use std::future::{poll_fn, ready};
use std::hint::black_box;
use std::pin::Pin;
use std::rc::Rc;
use std::time::{Duration, Instant};

use actix_web::body::MessageBody;
use actix_web::dev::{ServiceFactory, ServiceRequest, ServiceResponse};
use actix_web::{App, HttpResponse, test, web};
use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::http::{HeaderMap, HeaderName, HeaderValue, Uri};
use axum::response::Response;
use axum::routing::get;
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use healthz::actix::{HealthMiddleware, WorkMiddleware};
use healthz::axum::HealthLayer;
use healthz::tower::WorkLayer;
use healthz::{Backends, BackendsBuilder, Check, Endpoints, Health, Heartbeat, Probe, Reply, Work};
use http_body::Body as _;
use tower::{Layer, Service, ServiceExt, service_fn};

use crate::peers;

/// Does its work this many times.
pub type Case = Box<dyn Fn(usize) -> LocalBoxFuture<'static, ()>>;

const HEADERS: [(&str, &str); 3] = [
    ("content-type", "application/json"),
    ("cache-control", "no-store"),
    ("x-content-type-options", "nosniff"),
];
const ROOTS: [&str; 4] = ["/healthz", "/livez", "/readyz", "/startupz"];
const BODY: &str = r#"{"health":"true","reason":""}"#;

pub fn check(n: usize) -> Check {
    Check::readiness(format!("c{n}"), || async { Ok(()) })
}

/// With results that stay cached, but not for ever, which would spare it the clock.
pub fn health(checks: usize) -> Health {
    health_with_ttl(checks, Duration::from_secs(3600))
}

fn health_with_ttl(checks: usize, ttl: Duration) -> Health {
    let builder = (0..checks).map(check).fold(Health::builder(), |all, check| all.check(check));
    builder.ttl(ttl).build().unwrap()
}

/// Work that both of its sources judge.
pub fn judged_work() -> Work {
    let (work, hour) = (Work::new(), Duration::from_secs(3600));
    let stuck = Check::liveness("work", work.stuck_after(hour));
    let errors = Check::readiness("errors", work.errors_within(hour));
    std::mem::forget(Health::builder().checks([stuck, errors]).build().unwrap());
    work
}

/// `with_state` turns handlers into routes once, as `axum::serve` does, instead of for each request.
pub fn app() -> Router {
    Router::new().route("/", get(|| async { "ok" })).with_state(())
}

/// Sends our headers and body, and does nothing else but what `also` does.
fn constant(
    also: impl Fn() + Clone,
) -> impl Service<Request, Response = Response, Error = Infallible, Future: Send> + Clone {
    let header = |(name, value)| (HeaderName::from_static(name), HeaderValue::from_static(value));
    let headers: &HeaderMap = Box::leak(Box::new(HEADERS.into_iter().map(header).collect()));
    service_fn(move |_| {
        also();
        let mut response = Response::new(Body::from(BODY));
        *response.headers_mut() = headers.clone();
        ready(Ok(response))
    })
}

pub async fn case(name: &str, checks: usize) -> Case {
    if let Some((app, path)) = peers::app(name, checks).await {
        return tower(app, path);
    }
    let wrapped = || HealthLayer::new(health(checks)).around(app());
    let with_own_paths =
        || {
            let endpoints = Endpoints::new(health(checks))
                .route("/health", Probe::Ready)
                .route_with("/ping", Probe::Ready, |_| Reply::text(200, "ok"));
            HealthLayer::new(endpoints).around(app())
        };
    let actix_app = || App::new().route("/", web::get().to(|| async { "ok" }));
    match name {
        "constant axum route" => tower(app(), "/"),
        "bare service" => tower(constant(|| _ = black_box(Instant::now())), "/readyz"),
        "wrapping layer" => tower(wrapped(), "/readyz"),
        "probe that runs its checks" => tower(
            HealthLayer::new(health_with_ttl(checks, Duration::ZERO)).around(app()),
            "/readyz",
        ),
        "the same, each excused by a group of as many" => {
            let all = (0..checks).map(|n| check(n).excused_by("stores"));
            let stores = (checks..2 * checks).map(|n| check(n).group("stores"));
            let health = Health::builder().checks(all.chain(stores)).ttl(Duration::ZERO);
            tower(HealthLayer::new(health.build().unwrap()).around(app()), "/readyz")
        }
        "bare task and timeout for each check" => {
            let run_all = move |_| async move {
                let run = |_| tokio::spawn(tokio::time::timeout(Duration::from_secs(5), ready(())));
                for task in (0..checks).map(run).collect::<Vec<_>>() {
                    task.await.unwrap().unwrap();
                }
                Ok(Response::new(Body::from(BODY)))
            };
            tower(service_fn(run_all), "/readyz")
        }
        "Backends::pick" => {
            let backend =
                |all: BackendsBuilder<_>, n| all.backend(format!("b{n}"), n, || async { Ok(()) });
            let builder = (0..checks).fold(Backends::builder(), backend);
            let backends = builder.every(Duration::from_secs(3600)).build().unwrap();
            backends.first_verdicts().await;
            Box::new(move |count| {
                (0..count).for_each(|_| _ = black_box(backends.pick().unwrap()));
                Box::pin(ready(()))
            })
        }
        "request for the app" => tower(wrapped(), "/"),
        "watched request" => tower(WorkLayer::new(judged_work()).layer(app()), "/"),
        "watched request in Router::layer" => many_routes(checks, || async { "ok" }, watched),
        "request in an empty Router::layer" => many_routes(checks, || async { "ok" }, unwatched),
        "watched request that yields once" => {
            without_scheduler(many_routes(checks, yield_once, watched))
        }
        "request that yields once, in an empty layer" => {
            without_scheduler(many_routes(checks, yield_once, unwatched))
        }
        "cached probe of a Service" => {
            let service = healthz::service::Service::test_builder().start().unwrap();
            // It would rightly fail, since this runtime stands still while other cases take their turns.
            assert!(service.health().remove("runtime"));
            let app = HealthLayer::new(service.endpoints().clone()).around(app());
            let (started, has_started) = tokio::sync::oneshot::channel();
            let idle = async {
                let _ = started.send(());
                std::future::pending::<std::io::Result<()>>().await
            };
            tokio::spawn(async move { service.run(idle).await });
            has_started.await.unwrap();
            tower(app, "/readyz")
        }
        "watched actix request" => {
            actix(actix_app().wrap(WorkMiddleware::new(judged_work())), "/").await
        }
        "Work::begin and succeed" => {
            let work = judged_work();
            Box::new(move |count| {
                (0..count).for_each(|_| work.begin().succeed());
                Box::pin(ready(()))
            })
        }
        "Health::peek" => {
            let health = health(checks);
            health.report(Probe::Ready).await;
            Box::new(move |count| {
                (0..count).for_each(|_| _ = black_box(health.peek(black_box("c0")).unwrap()));
                Box::pin(ready(()))
            })
        }
        "one check's route" => tower(wrapped(), "/readyz/c0"),
        "?verbose" => tower(wrapped(), "/readyz?verbose"),
        "?exclude=" => tower(wrapped(), "/readyz?exclude=c0"),
        "own path" => tower(with_own_paths(), "/health"),
        "own path and body" => tower(with_own_paths(), "/ping"),
        "Router::layer" => tower(app().layer(HealthLayer::new(health(checks))), "/readyz"),
        "constant Router::layer" => {
            let service = constant(|| ());
            tower(app().layer(tower::layer::layer_fn(move |_| service.clone())), "/readyz")
        }
        "constant Router::layer with a clock" => {
            let service = constant(|| _ = black_box(Instant::now()));
            tower(app().layer(tower::layer::layer_fn(move |_| service.clone())), "/readyz")
        }
        "router()" => tower(healthz::axum::router(health(checks)).merge(app()), "/readyz"),
        "constant router" => {
            let paths = ROOTS
                .into_iter()
                .flat_map(|root| ["", "/", "/{*name}"].map(|rest| format!("{root}{rest}")));
            let routes = paths
                .fold(Router::new(), |router, path| router.route_service(&path, constant(|| ())));
            tower(routes.merge(app()), "/readyz")
        }
        "actix" => {
            actix(App::new().service(healthz::actix::routes(health(checks))), "/readyz").await
        }
        "actix app" => actix(actix_app(), "/").await,
        "actix app behind the middleware" => {
            actix(actix_app().wrap(HealthMiddleware::new(health(checks))), "/").await
        }
        "constant actix" => {
            let header = |(name, value)| {
                (
                    actix_web::http::header::HeaderName::from_static(name),
                    actix_web::http::header::HeaderValue::from_static(value),
                )
            };
            let headers: &[_; 3] = Box::leak(Box::new(HEADERS.map(header)));
            let answer = move |request: ServiceRequest| {
                let mut response = HttpResponse::with_body(actix_web::http::StatusCode::OK, BODY)
                    .map_into_boxed_body();
                headers.iter().for_each(|(name, value)| {
                    drop(response.headers_mut().insert(name.clone(), value.clone()))
                });
                ready(Ok(request.into_response(response)))
            };
            let routes = Vec::from(ROOTS.map(|root| web::service(root).finish(answer)));
            actix(App::new().service(routes), "/readyz").await
        }
        "Heartbeat::beat" => {
            let beat = Heartbeat::new(Duration::from_secs(3600));
            let health = health(0);
            health.add(Check::liveness("loop", beat.clone())).unwrap();
            // The fast path must come back after trouble.
            beat.fail(healthz::Failure::new("DOWN"));
            Box::new(move |count| {
                let (beat, _health) = (&beat, &health);
                (0..count).for_each(|_| beat.beat());
                Box::pin(ready(()))
            })
        }
        _ => panic!("no case is named {name:?}"),
    }
}

fn watched(app: Router) -> Router {
    app.layer(WorkLayer::new(judged_work()))
}

fn unwatched(app: Router) -> Router {
    app.layer(tower::layer::util::Identity::new())
}

/// Polls it again at once. A wake-up would cost a system call, which would hide our cost.
fn without_scheduler(case: Case) -> Case {
    Box::new(move |count| {
        let mut requests = case(count);
        Box::pin(async move { while requests.as_mut().now_or_never().is_none() {} })
    })
}

async fn yield_once() -> &'static str {
    let mut has_yielded = false;
    std::future::poll_fn(|cx| {
        if std::mem::replace(&mut has_yielded, true) {
            return std::task::Poll::Ready("ok");
        }
        cx.waker().wake_by_ref();
        std::task::Poll::Pending
    })
    .await
}

/// Asks each of this many routes in turn.
fn many_routes<T: 'static>(
    routes: usize,
    handler: impl axum::handler::Handler<T, ()>,
    layer: fn(Router) -> Router,
) -> Case {
    let route = |app: Router, n| app.route(&format!("/api/r{n}/{{id}}"), get(handler.clone()));
    let app = layer((0..routes).fold(Router::new(), route)).with_state(());
    in_turn(app, (0..routes).map(|n| Uri::from_static(format!("/api/r{n}/7").leak())).collect())
}

fn tower<S>(service: S, target: &'static str) -> Case
where
    S: Service<Request, Response = Response, Error = Infallible> + Clone + 'static,
{
    in_turn(service, [Uri::from_static(target)].into())
}

fn in_turn<S>(service: S, uris: Rc<[Uri]>) -> Case
where
    S: Service<Request, Response = Response, Error = Infallible> + Clone + 'static,
{
    Box::new(move |count| {
        let (mut service, uris) = (service.clone(), uris.clone());
        Box::pin(async move {
            for uri in uris.iter().cycle().take(count) {
                let mut request = Request::new(Body::empty());
                *request.uri_mut() = uri.clone();
                let mut response = black_box(
                    service.ready().await.unwrap().call(black_box(request)).await.unwrap(),
                );
                assert_eq!(response.status(), 200);
                while let Some(frame) =
                    poll_fn(|cx| Pin::new(response.body_mut()).poll_frame(cx)).await
                {
                    black_box(frame.unwrap());
                }
            }
        })
    })
}

async fn actix<F, B>(app: App<F>, target: &'static str) -> Case
where
    F: ServiceFactory<
            ServiceRequest,
            Config = (),
            Response = ServiceResponse<B>,
            Error = actix_web::Error,
            InitError = (),
        > + 'static,
    B: MessageBody + 'static,
{
    let app = Rc::new(test::init_service(app).await);
    Box::new(move |count| {
        let app = app.clone();
        Box::pin(async move {
            for _ in 0..count {
                let mut request = test::TestRequest::with_uri(target).to_request();
                // A test's request has an empty body, where a real `GET` has none.
                drop(request.take_payload());
                let response = test::call_service(&*app, request).await;
                assert_eq!(response.status(), 200);
                black_box(test::read_body(response).await);
            }
        })
    })
}
