//! Five open-source services keep the paths, statuses and shapes of body that they answer today.
//!
//! The shapes are from each project's source; the values in them are made up. A flag stands for each
//! dependency. Each set of routes is asked on every mount. warp and Rocket are among the recipes.

use healthz::Probe::{Live, Ready};
use healthz::testing::{Fake, Step};
use healthz::{Check, Endpoints, Failure, Flag, Health, Reply, Report, Status};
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
