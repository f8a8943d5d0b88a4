//! The traps of axum's router, as the docs describe them.

use axum::Router;
use axum::http::StatusCode;
use axum::middleware::from_fn;
use axum::routing::get;
use healthz::axum::{HealthLayer, router};
use healthz::testing::Fake;
use healthz::{Check, Endpoints, Health};
use tower::Layer;

use crate::mounts::tower;
use crate::support::{failing, health, secs};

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
            tower(HealthLayer::new(unready()).layer(add(api())))("GET /healthz".into())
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
    let _services: Vec<_> = (0..1000).map(|_| layer.layer(api())).collect();
    tokio::time::sleep(secs(10)).await;
    assert_eq!((tasks(), db.runs()), (before, 0));
}
