//! A pool that the app has wedged, and pools that only look like one, against a real PostgreSQL.

use std::future::pending;
use std::io;
use std::net::SocketAddr;
use std::process::Command;

use axum::extract::{Path, State};
use axum::{Router, routing};
use healthz::service::Service;
use healthz::testing::{Fake, Step};
use healthz::{Check, Failure, Probe, Status};
use http::StatusCode;
use sqlx::postgres::PgPoolOptions;
use sqlx::{Connection, Executor, PgConnection, PgPool};
use tokio::net::TcpListener;
use tokio::time::{Instant, sleep, timeout};

use crate::app::start;
use crate::builder;
use crate::servers::Server;
use crate::stuck::traffic;
use crate::support::client::{get, try_send};
use crate::support::process::{Process, this_test_again};
use crate::support::{eventually, ms, secs};

/// The leak limit is 3 s, and the stuck limit 4 s. So a restart would be due well before this.
const LONG_ENOUGH: std::time::Duration = secs(14);

async fn handle(State(pool): State<PgPool>, Path(action): Path<String>) -> StatusCode {
    let result = match &*action {
        "leak" => pool.acquire().await.map(std::mem::forget),
        "nested" => match pool.acquire().await {
            Ok(_first) => {
                sleep(ms(300)).await;
                pool.acquire().await.map(drop)
            }
            Err(error) => Err(error),
        },
        "slow" => pool.execute("SELECT pg_sleep(0.3)").await.map(drop),
        _ => pool.execute("SELECT * FROM users").await.map(drop),
    };
    if result.is_ok() { StatusCode::OK } else { StatusCode::INTERNAL_SERVER_ERROR }
}

async fn serve() {
    tracing_subscriber::fmt().with_ansi(false).init();
    let variable = |name| std::env::var(name).unwrap();
    let options = PgPoolOptions::new().max_connections(5);
    let options = options.acquire_timeout(ms(variable("ACQUIRE_MS").parse().unwrap()));
    let pool = options.connect_lazy(&variable("DATABASE_URL")).unwrap();
    let limit = if variable("ACQUIRE_MS") == "1000" { secs(60) } else { secs(3) };
    let db = Check::readiness("db", healthz::sqlx::ping(pool.clone()).leak_limit(limit));
    let service = builder().check(db).start().unwrap();
    let app = Router::new().route("/users/{action}", routing::get(handle)).with_state(pool);
    let app = app.route("/ping", routing::get(async || ()));
    let app = app.route("/private", routing::get(StatusCode::UNAUTHORIZED));
    service.serve_axum(TcpListener::bind(variable("ADDR")).await.unwrap(), app).await.unwrap();
}

struct Scene {
    postgres: Server,
    admin: PgConnection,
    service: Process,
    app: SocketAddr,
}

impl Scene {
    async fn new(again: &mut Command, acquire_ms: &str) -> Self {
        let mut postgres = Server::postgres().await;
        postgres.start().await;
        let url = |user| format!("postgres://{user}@{}/postgres", postgres.address);
        eventually(true, async || PgConnection::connect(&url("postgres:hunter2")).await.is_ok())
            .await;
        let mut admin = PgConnection::connect(&url("postgres:hunter2")).await.unwrap();
        let setup =
            "CREATE USER app PASSWORD 'pw'; CREATE TABLE users (); GRANT ALL ON users TO app";
        admin.execute(setup).await.unwrap();
        again.env("DATABASE_URL", url("app:pw")).env("ACQUIRE_MS", acquire_ms);
        let (service, app, _) = start(again.env("HEALTHZ_STUCK_LIMIT", "4s"), "axum").await;
        assert_eq!(get(app, "/users/7").await.status, 200);
        Self { postgres, admin, service, app }
    }

    fn burst(&self, request: &'static str, count: usize) {
        (0..count).for_each(|_| drop(tokio::spawn(timeout(secs(2), try_send(self.app, request)))));
    }

    async fn assert_live_for(&self, length: std::time::Duration) {
        let start = Instant::now();
        while start.elapsed() < length {
            let reply = get(self.app, "/livez").await;
            assert_eq!(reply.status, 200, "{reply:?}");
            sleep(ms(500)).await;
        }
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_leak_is_unready_and_then_restarted_with_no_request_in_flight() {
    let Some(mut again) = this_test_again("") else { return serve().await };
    let mut scene = Scene::new(&mut again, "86400000").await;
    scene.burst("GET /users/leak", 5);
    eventually("db: EXHAUSTED", async || get(scene.app, "/readyz").await.reason()).await;
    scene.assert_live_for(secs(2)).await;
    eventually(503, async || get(scene.app, "/livez").await.status).await;
    scene.service.after("db (held by the app itself) has waited");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn handlers_that_each_wait_for_a_second_connection_are_restarted() {
    let Some(mut again) = this_test_again("") else { return serve().await };
    let scene = Scene::new(&mut again, "86400000").await;
    (0..8).for_each(|_| drop(tokio::spawn(try_send(scene.app, "GET /users/nested"))));
    let _traffic = traffic(scene.app);
    eventually(503, async || get(scene.app, "/livez").await.status).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn with_a_limit_on_that_wait_they_are_named_beside_busy_and_stay_in_rotation() {
    let Some(mut again) = this_test_again("") else { return serve().await };
    let scene = Scene::new(&mut again, "1000").await;
    eventually(200, async || get(scene.app, "/readyz").await.status).await;
    let mut reasons = String::new();
    for _ in 0..20 {
        // These clients wait for their 500, since a request that is given up is no error.
        (0..8).for_each(|_| drop(tokio::spawn(try_send(scene.app, "GET /users/nested"))));
        sleep(ms(500)).await;
        let reply = get(scene.app, "/readyz").await;
        assert_eq!(reply.status, 200, "{reply:?}");
        reasons += &reply.reason();
    }
    assert!(reasons.contains("db: BUSY; "), "{reasons}");
    { scene.service }.after("GET /users/{action} has ");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_locked_table_a_frozen_server_and_one_that_is_down_restart_nothing() {
    let Some(mut again) = this_test_again("") else { return serve().await };
    let mut scene = Scene::new(&mut again, "86400000").await;
    let _traffic = traffic(scene.app);
    let readiness = async |scene: &Scene| get(scene.app, "/readyz").await.reason();

    scene.admin.execute("BEGIN; LOCK TABLE users").await.unwrap();
    scene.assert_live_for(LONG_ENOUGH).await;
    assert_eq!(readiness(&scene).await, "db: EXHAUSTED");
    scene.admin.execute("COMMIT").await.unwrap();
    eventually("", async || readiness(&scene).await).await;

    scene.postgres.freeze();
    scene.assert_live_for(LONG_ENOUGH).await;
    scene.postgres.thaw();
    eventually("", async || readiness(&scene).await).await;

    scene.postgres.stop().await;
    scene.assert_live_for(secs(8)).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_full_pool_that_serves_its_queue_is_busy_and_ready() {
    let Some(mut again) = this_test_again("") else { return serve().await };
    let scene = Scene::new(&mut again, "30000").await;
    eventually(200, async || get(scene.app, "/readyz").await.status).await;
    let mut reasons = String::new();
    for _ in 0..8 {
        scene.burst("GET /users/slow", 20);
        let reply = get(scene.app, "/readyz").await;
        assert_eq!(reply.status, 200, "{reply:?}");
        reasons += &reply.reason();
        sleep(ms(800)).await;
    }
    assert!(reasons.contains("db: BUSY"), "{reasons}");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_leak_whose_check_is_optional_stays_ready_and_live() {
    let Some(mut again) = this_test_again("") else { return serve().await };
    let scene = Scene::new(again.env("HEALTHZ_CHECKS__DB__OPTIONAL", "true"), "86400000").await;
    scene.burst("GET /users/leak", 5);
    eventually("db: EXHAUSTED", async || get(scene.app, "/readyz").await.reason()).await;
    scene.assert_live_for(secs(8)).await;
    let reply = get(scene.app, "/readyz").await;
    assert_eq!((reply.status, &*reply.reason()), (200, "db: EXHAUSTED"));
}

#[tokio::test(start_paused = true)]
async fn only_a_proven_leak_that_fails_readiness_is_restarted_without_restart_after() {
    let check = |failure| Check::readiness("db", Fake::new([Step::Pass, Step::Fail(failure)]));
    let proven = || check(Failure::new("EXHAUSTED").self_inflicted());
    let unproven = || check(Failure::new("EXHAUSTED"));
    for (case, check, readiness, is_live) in [
        ("proven", proven(), Status::Failing, false),
        ("optional", proven().optional(), Status::Degraded, true),
        ("uncached", proven().optional().failure_ttl(ms(0)), Status::Degraded, true),
        ("tolerated", proven().tolerate(secs(7200)), Status::Degraded, true),
        ("no longer tolerated", proven().tolerate(secs(60)), Status::Failing, false),
        ("unproven", unproven(), Status::Failing, true),
        ("restart_after", unproven().restart_after(secs(600)), Status::Failing, false),
    ] {
        let service = Service::test_builder().check(check).start().unwrap();
        let health = service.health();
        let probes = async {
            for _ in 0..120 {
                health.report(Probe::Ready).await;
                sleep(secs(10)).await;
            }
            (health.status(Probe::Ready).await, health.status(Probe::Live).await.is_healthy())
        };
        tokio::select! {
            result = service.run(pending::<io::Result<()>>()) => panic!("{result:?}"),
            seen = probes => assert_eq!(seen, (readiness, is_live), "{case}"),
        }
    }
}
