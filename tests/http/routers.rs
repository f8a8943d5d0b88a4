//! The ways to mount the routes in axum, and their traps, as the docs describe them.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use axum::Router;
use axum::extract::ConnectInfo;
use axum::http::StatusCode;
use axum::middleware::from_fn;
use axum::routing::get;
use healthz::axum::{HealthLayer, router};
use healthz::testing::Fake;
use healthz::{Check, Endpoints, Health};
use tokio::net::TcpListener;

use crate::mounts::tower;
use crate::support::{client, failing, health, secs};

fn unready() -> Health {
    health([Check::readiness("db", failing("DOWN"))])
}

fn api() -> Router {
    Router::new().route("/", get(async || "hello"))
}

async fn status(app: Router, path: &str) -> u16 {
    tower(app)(format!("GET {path}")).await.status
}

#[tokio::test]
async fn what_is_added_after_router_layer_takes_the_probe_and_the_other_ways_are_safe() {
    type Add = fn(Router) -> Router;
    let additions: [(Add, u16); 3] = [
        (|app| app.fallback(async || "index.html"), 200),
        (|app| app.route("/{*rest}", get(async || "index.html")), 200),
        (|app| app.merge(Router::new().route("/more", get(async || ""))), 404),
    ];
    for (add, wrong) in additions {
        assert_eq!(status(add(api().layer(HealthLayer::new(unready()))), "/healthz").await, wrong);
        assert_eq!(status(add(api()).layer(HealthLayer::new(unready())), "/healthz").await, 503);
        assert_eq!(status(add(router(unready()).merge(api())), "/healthz/db").await, 503);
        assert_eq!(
            tower(HealthLayer::new(unready()).around(add(api())))("GET /healthz".into())
                .await
                .status,
            503
        );
    }
}

#[tokio::test]
async fn only_merging_the_app_into_the_health_router_keeps_its_layers_on_unknown_paths() {
    let guarded = || {
        api().layer(from_fn(async |_: axum::extract::Request, _: axum::middleware::Next| {
            StatusCode::UNAUTHORIZED
        }))
    };
    for (app, unknown) in
        [(router(unready()).merge(guarded()), 401), (guarded().merge(router(unready())), 404)]
    {
        assert_eq!(status(app.clone(), "/readyz").await, 503);
        assert_eq!(status(app.clone(), "/").await, 401);
        assert_eq!(status(app, "/unknown").await, unknown);
    }
}

#[tokio::test]
async fn nesting_does_not_move_the_routes_but_a_prefix_does() {
    let nested = |inner: Router| Router::new().nest("/api", inner);
    let own = || api().route("/healthz", get(async || StatusCode::IM_A_TEAPOT));
    assert_eq!(status(nested(own().layer(HealthLayer::new(unready()))), "/api/healthz").await, 418);
    let prefixed = HealthLayer::new(Endpoints::new(unready()).prefix("/api"));
    assert_eq!(status(nested(own().layer(prefixed)), "/api/healthz").await, 503);

    let reply = tower(nested(router(unready())))("GET /api/healthz".into()).await;
    assert!(reply.status == 404 && reply.body.contains("Endpoints::prefix"), "{reply:?}");
}

#[tokio::test(start_paused = true)]
async fn applying_the_layer_starts_nothing() {
    let db = Fake::default();
    let layer = HealthLayer::new(health([Check::readiness("db", db.clone())]));
    let tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
    let before = tasks();
    let _services: Vec<_> = (0..1000).map(|_| layer.around(api())).collect();
    tokio::time::sleep(secs(10)).await;
    assert_eq!((tasks(), db.runs()), (before, 0));
}

#[tokio::test]
async fn around_serves_with_connect_info_and_a_graceful_shutdown() {
    let peer = async |ConnectInfo(peer): ConnectInfo<SocketAddr>| peer.ip().to_string();
    let (health, app) = (unready(), Router::new().route("/", get(peer)));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let app = HealthLayer::new(health.clone()).around(app);
    let server = axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>());
    let server = tokio::spawn(server.with_graceful_shutdown(health.draining()).into_future());

    assert_eq!(client::get(address, "/").await.parts(), (200, "127.0.0.1"));
    assert_eq!(client::get(address, "/readyz").await.reason(), "db: DOWN");
    health.drain();
    server.await.unwrap().unwrap();
}

#[tokio::test]
async fn around_builds_the_apps_handlers_once() {
    let built = Arc::new(AtomicUsize::new(0));
    let count = built.clone();
    let app = api().layer(tower::layer::layer_fn(move |route| {
        count.fetch_add(1, SeqCst);
        route
    }));
    let ask = tower(HealthLayer::new(unready()).around(app));
    let at_first = built.load(SeqCst);
    assert_eq!(ask("GET /".into()).await.parts(), (200, "hello"));
    assert_eq!(built.load(SeqCst), at_first);
}
