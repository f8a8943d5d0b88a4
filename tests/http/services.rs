//! Twenty open-source services keep the paths, statuses and shapes of body that they answer today.
//!
//! The shapes are from each project's source; the values in them are made up. A flag stands for each
//! dependency. Each set of routes is asked on every mount. warp and Rocket are among the recipes.

use std::time::Duration;

use axum::extract::{RawQuery, State};
use axum::routing::get;
use axum::{Json, Router};
use healthz::Probe::{Live, Ready};
use healthz::server::HealthServer;
use healthz::testing::{Fake, Step};
use healthz::{Check, Endpoints, Failure, Flag, Health, Reply, Report, Status};
use http::{HeaderMap, StatusCode};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use self::Body::{Empty, Text};
use crate::mounts::{self, APP};
use crate::support::{client, health, secs};

#[derive(Debug, PartialEq)]
enum Body<'a> {
    Empty,
    Text(&'a str),
    Json(Value),
}

macro_rules! body {
    ($($json:tt)+) => { Body::Json(json!($($json)+)) };
}

fn seen(reply: &client::Reply) -> (u16, Body<'_>) {
    let body = match reply.header("content-type") {
        Some("application/json") => Body::Json(reply.json()),
        Some("text/plain; charset=utf-8") => Text(&reply.body),
        None if reply.body.is_empty() => Empty,
        _ => panic!("an odd type: {reply:?}"),
    };
    (reply.status, body)
}

async fn assert_answer(routes: &Endpoints, path: &str, status: u16, body: Body<'_>) {
    let expected = (status, body);
    for (mount, ask) in mounts::in_memory(routes).await {
        assert_eq!(seen(&ask(format!("GET {path}")).await), expected, "{mount}: {path}");
        assert_eq!(ask("GET /startupz".into()).await.parts(), APP, "{mount}: no path is added");
    }
}

/// Passing readiness checks with these names, and their flags.
fn dependencies<const N: usize>(names: [&str; N]) -> (Health, [Flag; N]) {
    let flags = names.map(|_| Flag::new());
    flags.iter().for_each(Flag::pass);
    let checks = names.iter().zip(&flags).map(|(name, flag)| Check::readiness(*name, flag.clone()));
    (health(checks), flags)
}

fn own_routes(health: Health) -> Endpoints {
    Endpoints::new(health).without_default_routes()
}

fn break_down(flag: &Flag) {
    flag.fail(Failure::new("DOWN"));
}

fn passes(report: &Report, name: &str) -> bool {
    report.check(name).unwrap().status().is_healthy()
}

/// 200, or `failing`.
fn status_or(failing: u16, report: &Report) -> u16 {
    if report.is_healthy() { 200 } else { failing }
}

#[actix_web::test]
async fn controller_rs() {
    let routes =
        own_routes(health([])).route_with("/health", Live, |_| Reply::json(200, "healthy"));
    assert_answer(&routes, "/health", 200, body!("healthy")).await;
}

/// Its own gRPC health service does not meet these routes, and can stay.
#[actix_web::test]
async fn qdrant() {
    let (health, [shards]) = dependencies(["shards"]);
    let alive = |_: &Report| Reply::text(200, "healthz check passed");
    let routes = own_routes(health)
        .route_with("/healthz", Live, alive)
        .route_with("/livez", Live, alive)
        .route_with("/readyz", Ready, |report| match report.is_healthy() {
            true => Reply::text(200, "all shards are ready"),
            false => Reply::text(503, "some shards are not ready"),
        });
    assert_answer(&routes, "/readyz", 200, Text("all shards are ready")).await;
    break_down(&shards);
    assert_answer(&routes, "/readyz", 503, Text("some shards are not ready")).await;
    assert_answer(&routes, "/healthz", 200, Text("healthz check passed")).await;
    assert_answer(&routes, "/livez", 200, Text("healthz check passed")).await;
}

#[actix_web::test]
async fn quickwit() {
    let ((health, [node]), indexer) = (dependencies(["node"]), Flag::new());
    indexer.pass();
    health.add(Check::liveness("indexer", indexer.clone())).unwrap();
    let verdict = |report: &Report| Reply::json(status_or(503, report), &report.is_healthy());
    let routes = own_routes(health).route_with("/health/livez", Live, verdict).route_with(
        "/health/readyz",
        Ready,
        verdict,
    );
    assert_answer(&routes, "/health/readyz", 200, body!(true)).await;
    break_down(&node);
    assert_answer(&routes, "/health/readyz", 503, body!(false)).await;
    assert_answer(&routes, "/health/livez", 200, body!(true)).await;
    break_down(&indexer);
    assert_answer(&routes, "/health/livez", 503, body!(false)).await;
}

/// It shows the driver's error to anyone, which a closure can choose to do.
#[actix_web::test]
async fn matrix_authentication_service() {
    let (health, [postgres]) = dependencies(["postgres"]);
    let routes = own_routes(health).route_with("/health", Ready, |report| {
        match report.checks().find_map(|check| check.failure()) {
            None => Reply::text(200, "ok"),
            Some(error) => {
                Reply::text(500, error.private_detail().unwrap_or(error.reason()).to_owned())
            }
        }
    });
    assert_answer(&routes, "/health", 200, Text("ok")).await;
    postgres.fail(std::io::Error::other("pool timed out").into());
    assert_answer(&routes, "/health", 500, Text("pool timed out")).await;
}

#[tokio::test(start_paused = true)]
async fn lakekeeper() {
    let postgres = Fake::new([Step::Pass, Step::Fail(Failure::new("DOWN"))]);
    let health = health([Check::readiness("postgres", postgres).every(secs(100))]);
    let start = Instant::now();
    let word = |status: Status| if status.is_healthy() { "ok" } else { "error" };
    let routes = own_routes(health.clone()).route_with("/health", Ready, move |report| {
        let has_run = report.checks().filter_map(|check| Some((check, check.age()?)));
        let services = has_run.map(|(check, age)| {
            // In minutes since the start, where the service has a date.
            let last_check = (start.elapsed() - age).as_secs() / 60;
            json!({"name": check.name(), "lastCheck": last_check, "status": word(check.status())})
        });
        let body = json!({
            "health": word(report.status()),
            "services": services.collect::<Vec<_>>(),
            "maintenance_mode": !passes(report, "shutdown"),
        });
        Reply::json(status_or(503, report), &body)
    });
    let body = |word, last_check, maintenance| {
        let services = [json!({"name": "postgres", "lastCheck": last_check, "status": word})];
        body!({"health": word, "services": services, "maintenance_mode": maintenance})
    };
    sleep(secs(70)).await;
    assert_answer(&routes, "/health", 200, body("ok", 0, false)).await;
    sleep(secs(55)).await;
    assert_answer(&routes, "/health", 503, body("error", 1, false)).await;
    health.set_maintenance(true);
    assert_answer(&routes, "/health", 503, body("error", 1, true)).await;
}

/// Three ports, each with endpoints of its own over one `Health`.
#[actix_web::test]
async fn restate() {
    let health = health([]);
    let (identity, services) = (json!({"node_name": "n1"}), json!({"services": ["Greeter"]}));
    let constant = |path, body: Value| {
        own_routes(health.clone()).route_with(path, Live, move |_| Reply::json(200, &body))
    };
    let admin = own_routes(health.clone()).route_with("/health", Live, |_| Reply::empty(200));
    let (node, ingress) =
        (constant("/health", identity.clone()), constant("/restate/health", services.clone()));
    assert_answer(&admin, "/health", 200, Empty).await;
    assert_answer(&node, "/health", 200, Body::Json(identity)).await;
    assert_answer(&ingress, "/restate/health", 200, Body::Json(services)).await;
}

#[actix_web::test]
async fn hyperswitch() {
    let (health, [_, redis]) = dependencies(["database", "redis"]);
    let routes = own_routes(health)
        .route_with("/health", Live, |_| Reply::text(200, "health is good"))
        .route_with("/health/ready", Ready, |report| {
            match report.checks().find(|check| !check.status().is_healthy()) {
                None => Reply::json(200, &json!({"database": true, "redis": true})),
                Some(check) => Reply::json(500, &json!({"error": {"component": check.name()}})),
            }
        });
    assert_answer(&routes, "/health/ready", 200, body!({"database": true, "redis": true})).await;
    break_down(&redis);
    assert_answer(&routes, "/health/ready", 500, body!({"error": {"component": "redis"}})).await;
    assert_answer(&routes, "/health", 200, Text("health is good")).await;
}

#[actix_web::test]
async fn unleash_edge() {
    const READY: &str = "/internal-backstage/ready";
    let (health, [caches]) = dependencies(["caches"]);
    let routes = own_routes(health)
        .route_with("/internal-backstage/health", Live, |_| {
            Reply::json(200, &json!({"status": "OK"}))
        })
        .route_with(READY, Ready, |report| match report.is_healthy() {
            true => Reply::json(200, &json!({"status": "READY"})),
            false => Reply::json(503, &json!({"error": report.reason(), "status": "NOT_READY"})),
        });
    assert_answer(&routes, READY, 200, body!({"status": "READY"})).await;
    break_down(&caches);
    assert_answer(&routes, READY, 503, body!({"error": "caches: DOWN", "status": "NOT_READY"}))
        .await;
    assert_answer(&routes, "/internal-backstage/health", 200, body!({"status": "OK"})).await;
}

#[actix_web::test]
async fn linkerd2_proxy() {
    let started = Flag::new();
    let routes = own_routes(health([Check::readiness("started", started.clone())]))
        .route_with("/live", Live, |_| Reply::text(200, "live"))
        .route_with("/ready", Ready, |report| match report.is_healthy() {
            true => Reply::text(200, "ready"),
            false => Reply::text(503, "not ready"),
        });
    assert_answer(&routes, "/live", 200, Text("live")).await;
    assert_answer(&routes, "/ready", 503, Text("not ready")).await;
    started.pass();
    assert_answer(&routes, "/ready", 200, Text("ready")).await;
}

#[actix_web::test]
async fn text_generation_inference() {
    const PATHS: [&str; 4] = ["/health", "/ping", "/v2/health/live", "/v2/health/ready"];
    let (health, [model]) = dependencies(["model"]);
    let error = || json!({"error": "unhealthy", "error_type": "healthcheck"});
    let routes = PATHS.into_iter().fold(own_routes(health), |routes, path| {
        routes.route_with(path, Ready, move |report| match report.is_healthy() {
            true => Reply::empty(200),
            false => Reply::json(503, &error()),
        })
    });
    for path in PATHS {
        model.pass();
        assert_answer(&routes, path, 200, Empty).await;
        break_down(&model);
        assert_answer(&routes, path, 503, Body::Json(error())).await;
    }
}

fn ok_field(report: &Report) -> Reply {
    Reply::json(status_or(503, report), &json!({"ok": report.is_healthy()}))
}

#[actix_web::test]
async fn loco() {
    let (health, [_, queue, _]) = dependencies(["database", "queue", "cache"]);
    let routes = own_routes(health)
        .route_with("/_ping", Live, ok_field)
        .route_with("/_health", Live, ok_field)
        .route_with("/_readiness", Ready, ok_field);
    assert_answer(&routes, "/_readiness", 200, body!({"ok": true})).await;
    break_down(&queue);
    assert_answer(&routes, "/_readiness", 503, body!({"ok": false})).await;
    assert_answer(&routes, "/_ping", 200, body!({"ok": true})).await;
    assert_answer(&routes, "/_health", 200, body!({"ok": true})).await;
}

#[actix_web::test]
async fn kubewarden_policy_server() {
    let routes = own_routes(health([])).route_with("/readiness", Ready, |_| Reply::empty(200));
    assert_answer(&routes, "/readiness", 200, Empty).await;
    let own_port = HealthServer::bind("127.0.0.1:0", routes).unwrap();
    assert_eq!(seen(&client::get(own_port.local_addr(), "/readiness").await), (200, Empty));
}

#[tokio::test(start_paused = true)]
async fn rauthy() {
    const HEALTH: &str = "/auth/v1/health";
    const START_DELAY: Duration = secs(30);
    let ((health, [db, _]), start) = (dependencies(["db", "cache"]), Instant::now());
    let routes = own_routes(health)
        .route_with(HEALTH, Ready, move |report| {
            let [db, cache] =
                ["db", "cache"].map(|name| start.elapsed() < START_DELAY || passes(report, name));
            let status = if db && cache { 200 } else { 500 };
            Reply::json(status, &json!({"db_healthy": db, "cache_healthy": cache}))
        })
        .route_with("/auth/v1/ready", Live, |_| Reply::empty(200))
        .route_with("/auth/v1/ping", Live, |_| Reply::empty(200));
    break_down(&db);
    assert_answer(&routes, HEALTH, 200, body!({"db_healthy": true, "cache_healthy": true})).await;
    sleep(START_DELAY).await;
    assert_answer(&routes, HEALTH, 500, body!({"db_healthy": false, "cache_healthy": true})).await;
    assert_answer(&routes, "/auth/v1/ready", 200, Empty).await;
    assert_answer(&routes, "/auth/v1/ping", 200, Empty).await;
}

#[actix_web::test]
async fn tensorzero() {
    let (health, [clickhouse, _]) = dependencies(["clickhouse", "postgres"]);
    let about = || json!({"status": "ok", "version": "1.2.3", "config_hash": "abc"});
    let routes = own_routes(health)
        .route_with("/status", Live, move |_| Reply::json(200, &about()))
        .route_with("/health", Ready, |report| {
            let [clickhouse, postgres] = ["clickhouse", "postgres"]
                .map(|name| if passes(report, name) { "ok" } else { "error" });
            let body = json!({"gateway": "ok", "clickhouse": clickhouse, "postgres": postgres});
            Reply::json(status_or(503, report), &body)
        });
    let body = |clickhouse| body!({"gateway": "ok", "clickhouse": clickhouse, "postgres": "ok"});
    assert_answer(&routes, "/health", 200, body("ok")).await;
    break_down(&clickhouse);
    assert_answer(&routes, "/health", 503, body("error")).await;
    assert_answer(&routes, "/status", 200, Body::Json(about())).await;
}

/// Its two heartbeats ask different checks, so each closure reads the one that it cares for.
#[tokio::test(start_paused = true)]
async fn syncstorage_rs() {
    let ((health, [database]), start) = (dependencies(["database"]), Instant::now());
    let pool = move || async move {
        let idle = if start.elapsed() < secs(60) { 3.0 } else { 0.0 };
        healthz::measure("idle_connections", idle, healthz::Unit::Count);
        if idle > 0.0 { Ok(()) } else { Err(Failure::new("EXHAUSTED")) }
    };
    health.add(Check::readiness("pool", pool)).unwrap();
    let heartbeat = |word| json!({"status": word, "database": word, "version": "1.2.3", "quota": {"enabled": false}});
    let routes = own_routes(health)
        .route_with("/__version__", Live, |_| Reply::json(200, &json!({"version": "1.2.3"})))
        .route_with("/__heartbeat__", Ready, move |report| match passes(report, "database") {
            true => Reply::json(200, &heartbeat("Ok")),
            false => Reply::json(503, &heartbeat("Err")),
        })
        .route_with("/__lbheartbeat__", Ready, |report| {
            let idle = report.check("pool").unwrap().measurements()[0].value() as u64;
            let status = if passes(report, "pool") { 200 } else { 500 };
            Reply::json(status, &json!({"idle_connections": idle}))
        });
    assert_answer(&routes, "/__version__", 200, body!({"version": "1.2.3"})).await;
    assert_answer(&routes, "/__heartbeat__", 200, Body::Json(heartbeat("Ok"))).await;
    break_down(&database);
    assert_answer(&routes, "/__heartbeat__", 503, Body::Json(heartbeat("Err"))).await;
    assert_answer(&routes, "/__lbheartbeat__", 200, body!({"idle_connections": 3})).await;
    sleep(secs(60)).await;
    assert_answer(&routes, "/__lbheartbeat__", 500, body!({"idle_connections": 0})).await;
}

/// Its query chooses the probe, which a closure cannot do. So it keeps a handler of its own.
#[tokio::test]
async fn apollo_router() {
    let handler = async |State(health): State<Health>, RawQuery(query): RawQuery| {
        let probe = if query.as_deref() == Some("ready") { Ready } else { Live };
        match health.status(probe).await.is_healthy() {
            true => (StatusCode::OK, Json(json!({"status": "UP"}))),
            false => (StatusCode::SERVICE_UNAVAILABLE, Json(json!({"status": "DOWN"}))),
        }
    };
    let (health, [shedding]) = dependencies(["shedding"]);
    let ask = mounts::tower(Router::new().route("/health", get(handler)).with_state(health));
    let up = (200, body!({"status": "UP"}));
    assert_eq!(seen(&ask("GET /health?ready".into()).await), up);
    break_down(&shedding);
    assert_eq!(seen(&ask("GET /health?ready".into()).await), (503, body!({"status": "DOWN"})));
    assert_eq!(seen(&ask("GET /health?live".into()).await), up);
    assert_eq!(seen(&ask("GET /health".into()).await), up);
}

#[tokio::test(start_paused = true)]
async fn vaultwarden() {
    let ((health, [pool]), start) = (dependencies(["pool"]), Instant::now());
    let alive = move |report: &Report| match report.is_healthy() {
        true => Reply::json(200, &format!("00:00:{:02}", start.elapsed().as_secs())),
        false => Reply::empty(503),
    };
    let routes = own_routes(health).route_with("/alive", Ready, alive).route_with(
        "/api/alive",
        Ready,
        alive,
    );
    assert_answer(&routes, "/alive", 200, body!("00:00:00")).await;
    sleep(secs(7)).await;
    assert_answer(&routes, "/api/alive", 200, body!("00:00:07")).await;
    break_down(&pool);
    assert_answer(&routes, "/alive", 503, Empty).await;
}

/// Syncing is a warning.
#[actix_web::test]
async fn lighthouse() {
    const PATH: &str = "/eth/v1/node/health";
    let (health, [sync]) = dependencies(["sync"]);
    let routes = own_routes(health).route_with(PATH, Ready, |report| match report.status() {
        Status::Passing => Reply::empty(200),
        Status::Degraded => Reply::empty(206),
        _ => Reply::json(503, &json!({"code": 503, "message": report.reason()})),
    });
    assert_answer(&routes, PATH, 200, Empty).await;
    sync.fail(Failure::warning("SYNCING"));
    assert_answer(&routes, PATH, 206, Empty).await;
    break_down(&sync);
    assert_answer(&routes, PATH, 503, body!({"code": 503, "message": "sync: DOWN"})).await;
}

#[actix_web::test]
async fn vector() {
    let health = health([]);
    let routes = own_routes(health.clone()).route_with("/health", Ready, ok_field);
    assert_answer(&routes, "/health", 200, body!({"ok": true})).await;
    health.drain();
    assert_answer(&routes, "/health", 503, body!({"ok": false})).await;
}

/// A closure sees neither the query nor the credentials, so it keeps handlers of its own. No request
/// can get past a cache, so `?force` asks a second `Health`, which has none.
#[tokio::test(start_paused = true)]
async fn windmill() {
    async fn answer(health: &Health) -> (StatusCode, Json<Value>) {
        let report = health.report(Ready).await;
        let status = match report.status() {
            Status::Passing => "healthy",
            Status::Degraded => "degraded",
            _ => "unhealthy",
        };
        let [database, workers] = ["database", "workers"].map(|name| passes(&report, name));
        let body =
            json!({"status": status, "time": "noon", "database": database, "workers": workers});
        (StatusCode::from_u16(status_or(503, &report)).unwrap(), Json(body))
    }
    type Both = State<(Health, Health)>;
    let status = async |State((cached, fresh)): Both, RawQuery(query): RawQuery| {
        answer(if query.as_deref() == Some("force") { &fresh } else { &cached }).await
    };
    let detailed = async |State((cached, _)): Both, headers: HeaderMap| {
        headers.get("authorization").ok_or(StatusCode::UNAUTHORIZED)?;
        Ok::<_, StatusCode>(answer(&cached).await)
    };
    let (database, workers) = (Fake::default(), Fake::default());
    let with_ttl = |ttl| {
        health([
            Check::readiness("database", database.clone()).ttl(ttl),
            Check::readiness("workers", workers.clone()).ttl(ttl).optional(),
        ])
    };
    let app =
        Router::new().route("/health/status", get(status)).route("/health/detailed", get(detailed));
    let ask = mounts::tower(app.with_state((with_ttl(secs(5)), with_ttl(secs(0)))));
    let get = async |target: &str, status, word, database, workers| {
        let body =
            body!({"status": word, "time": "noon", "database": database, "workers": workers});
        assert_eq!(seen(&ask(format!("GET {target}")).await), (status, body), "{target}");
    };

    get("/health/status", 200, "healthy", true, true).await;
    workers.set([Step::Fail(Failure::warning("FEW"))]);
    get("/health/status", 200, "healthy", true, true).await;
    get("/health/status?force", 200, "degraded", true, true).await;
    database.set([Step::Fail(Failure::new("DOWN"))]);
    sleep(secs(5)).await;
    get("/health/status", 503, "unhealthy", false, true).await;
    get("/health/detailed\nauthorization: Bearer x", 503, "unhealthy", false, true).await;
    assert_eq!(ask("GET /health/detailed".into()).await.status, 401);
}
