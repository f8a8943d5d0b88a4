//! One table of requests and answers, for every way to mount the routes.

use healthz::testing::{Fake, Step};
use healthz::{Alarm, Check, Details, Endpoints, Failure, Flag, Format, Health, Probe, Reply};

use crate::mounts::{self, APP, Ask};
use crate::support::{failing, health, ms};

const PASS: &str = r#"{"health":"true","reason":""}"#;
const UNKNOWN: &str = r#"{"health":"false","reason":"no such check"}"#;
const K8S_UNKNOWN: &str = "404 page not found\n";

type Case = (String, u16, String);

macro_rules! cases {
    ($($request:expr => $status:expr, $body:expr;)*) => {
        vec![$(($request.to_string(), $status, $body.to_string())),*]
    };
}

fn passes(reason: &str) -> String {
    format!(r#"{{"health":"true","reason":"{reason}"}}"#)
}

fn fails(reason: &str) -> String {
    format!(r#"{{"health":"false","reason":"{reason}"}}"#)
}

fn healthy() -> Health {
    health([
        Check::liveness("config", Fake::default()),
        Check::readiness("db", Fake::default()).group("stores"),
        Check::startup("cache/warm", Fake::default()).group("stores").group("boot"),
    ])
}

fn troubled() -> Health {
    let (no_space, leak) =
        (Alarm::new(), Failure::from("postgres://admin:hunter2@db\n[+]forged ok"));
    no_space.raise();
    health([
        Check::liveness("config", Fake::default()),
        Check::readiness("db", Fake::new([Step::Fail(leak)])).group("stores"),
        Check::readiness("queue", failing("BACKLOG")).optional().group("stores"),
        Check::readiness("NOSPACE", no_space),
    ])
}

fn draining() -> Health {
    let health = healthy();
    health.drain();
    health
}

fn routes_and_queries() -> (Endpoints, Vec<Case>) {
    let live = |warning: &str| {
        format!(
            "[+]config ok\nwarn: some health checks cannot be excluded: no matches for {warning}\nlivez check passed\n"
        )
    };
    let cases = cases! {
        "GET /healthz" => 200, PASS;
        "GET /livez/" => 200, PASS;
        "GET /readyz?" => 200, PASS;
        "GET /startupz?t=123&Verbose" => 200, PASS;
        "GET /healthz/db" => 200, PASS;
        "GET /readyz/shutdown/" => 200, PASS;
        "GET /startupz/cache%2f%77arm" => 200, PASS;
        "GET /readyz/stores" => 200, PASS;
        "GET /livez/db" => 404, UNKNOWN;
        "GET /livez/stores" => 404, UNKNOWN;
        "GET /livez/shutdown" => 404, UNKNOWN;
        "GET /healthz/DB?verbose" => 404, UNKNOWN;
        "GET /healthz/cache" => 404, UNKNOWN;
        "GET /healthz//" => 404, UNKNOWN;
        "GET /healthz//db" => 404, UNKNOWN;
        "GET /healthz/db//" => 404, UNKNOWN;
        "GET /healthz/db%" => 404, UNKNOWN;
        "GET /healthz/%ff" => 404, UNKNOWN;
        "GET /" => APP.0, APP.1;
        "GET /health" => APP.0, APP.1;
        "GET /healthzx" => APP.0, APP.1;
        "GET /Healthz" => APP.0, APP.1;
        "GET /%68ealthz" => APP.0, APP.1;
        "GET /healthz%2Fdb" => APP.0, APP.1;
        "GET /list" => APP.0, APP.1;
        "POST /api/healthz" => APP.0, APP.1;
        "POST /healthz" => 405, "method not allowed\n";
        "DELETE /readyz/nope" => 405, "method not allowed\n";
        format!("GET /livez?{}", "x".repeat(8192)) => 200, PASS;
        format!("GET /livez?{}", "x".repeat(8193)) => 414, "the query is longer than the limit of 8 KiB (8192 bytes)\n";
        "GET /livez?format=xml&format=health-json" => 400, "unknown format; the known formats are: health-json\n";
        "GET /livez?format=html" => 400, "unknown format; the known formats are: health-json\n";
        "GET /livez\naccept: application/json, */*" => 200, PASS;
        "GET /livez\naccept: application/health+json; q=0.0" => 200, PASS;
        "GET /healthz?verbose" => 200, "[+]config ok\n[+]db ok\n[+]cache/warm ok\n[+]shutdown ok\nhealthz check passed\n";
        "GET /livez?&%76erbose=0&=" => 200, "[+]config ok\nlivez check passed\n";
        "GET /startupz/stores?verbose" => 200, "[+]cache/warm ok\nstartupz check passed\n";
        "GET /readyz/db?verbose&exclude=db,nope" => 200, "[+]db ok\nreadyz check passed\n";
        "GET /readyz?verbose&exclude=+db%20,,boot&exclude=stores&exclude=shutdown&exclude=" => 200,
            "[+]config ok\n[+]db excluded: ok\n[+]cache/warm excluded with stores: ok\n[+]shutdown excluded: ok\nreadyz check passed\n";
        "GET /livez?verbose;exclude=config" => 200, PASS;
        "GET /livez?verbose=%2" => 200, PASS;
        "GET /livez?verbose&exclude=config;&exclude=config%g0" => 200, "[+]config ok\nlivez check passed\n";
        "GET /livez?verbose&exclude=z&exclude=db,Z,z" => 200, live(r#""Z","db","z""#);
        "GET /livez?verbose&exclude=x+y%2B=%3B%2541" => 200, live(r#""x y+=;%41""#);
        "GET /livez?verbose&exclude=%22%5C%06%07%08%09%0A%0B%0C%0D%0E~%7F%C3%A9" => 200,
            live(r#""\"\\\x06\a\b\t\n\v\f\r\x0e~\x7f\xc3\xa9""#);
    };
    (healthy().into(), cases)
}

fn failures() -> (Endpoints, Vec<Case>) {
    let cases = cases! {
        "GET /healthz" => 503, fails("db: ERROR; NOSPACE");
        "GET /readyz/" => 503, fails("db: ERROR; NOSPACE");
        "GET /livez" => 200, PASS;
        "GET /readyz?exclude=stores" => 503, fails("NOSPACE");
        "GET /readyz?exclude=db&exclude=NOSPACE" => 200, passes("queue: BACKLOG");
        "GET /readyz?exclude=db&exclude=nospace" => 503, fails("NOSPACE");
        "GET /healthz/db?exclude=db" => 503, fails("ERROR");
        "GET /healthz/queue" => 503, fails("BACKLOG");
        "GET /healthz/NOSPACE" => 503, fails("NOSPACE");
        "GET /healthz/stores" => 503, fails("db: ERROR");
        "GET /healthz/stores?exclude=db" => 200, passes("queue: BACKLOG");
        "GET /readyz?verbose\nauthorization: Bearer " => 503,
            "[+]config ok\n[-]db failed: ERROR\n[+]queue degraded: BACKLOG\n[-]NOSPACE failed: NOSPACE\n[+]shutdown ok\nreadyz check failed\n";
    };
    (troubled().into(), cases)
}

fn misbehaving_checks() -> (Endpoints, Vec<Case>) {
    let health = health([
        Check::liveness("warming", Flag::new()),
        Check::readiness("hung", Fake::new([Step::Hang])).timeout(ms(20)).ttl(ms(60_000)),
        Check::readiness("panics", Fake::new([Step::Panic])).ttl(ms(60_000)),
        Check::readiness("huge", || async { Err("x".repeat(1 << 20).into()) }),
        Check::readiness("odd", failing("a\"\\\n<b>")).restart_after(ms(3_600_000)),
    ]);
    let cases = cases! {
        "GET /readyz" => 503, fails(r#"warming: PENDING; hung: TIMEOUT; panics: PANIC; huge: ERROR; odd: a\"\\\n<b>"#);
        "GET /readyz/odd?verbose" => 503, "[-]odd failed: a\"\\ <b>\nreadyz check failed\n";
        "GET /livez" => 200, passes("warming: PENDING");
        "GET /livez/warming" => 200, passes("PENDING");
        "GET /livez/odd?verbose" => 200, "[+]odd degraded: a\"\\ <b>\nlivez check passed\n";
        "GET /livez?verbose&exclude=odd" => 200, "[+]warming degraded: PENDING\nlivez check passed\n";
    };
    (health.into(), cases)
}

fn options() -> (Endpoints, Vec<Case>) {
    let endpoints = Endpoints::new(draining())
        .prefix("ops/v1/")
        .health_alias()
        .healthz_asks(Probe::Live)
        .failure_status(429);
    let cases = cases! {
        "GET /ops/v1/readyz" => 429, fails("shutdown: DRAINING");
        "GET /ops/v1/healthz" => 200, PASS;
        "GET /ops/v1/health/config/?verbose" => 200, "[+]config ok\nhealthz check passed\n";
        "GET /ops/v1/healthz/db" => 404, UNKNOWN;
        "GET /ops/v1/healthy" => APP.0, APP.1;
        "GET /ops/v1" => APP.0, APP.1;
        "GET /readyz" => APP.0, APP.1;
    };
    (endpoints, cases)
}

fn own_paths() -> (Endpoints, Vec<Case>) {
    let says = |text: &'static str| move |_: &healthz::Report| Reply::text(202, text);
    let endpoints = Endpoints::new(troubled())
        .route("/__heartbeat__", Probe::Ready)
        .route("/", Probe::Live)
        .route("/alive/", Probe::Live)
        .route("/ops/livez", Probe::Ready)
        .route_with("/ops/readyz/", Probe::Ready, says("slash"))
        .route_with("/ops/readyz/db", Probe::Ready, says("db"))
        .route_with("/ops/health", Probe::Ready, |report| Reply::text(503, report.reason()))
        .prefix("/ops")
        .health_alias();
    let cases = cases! {
        "GET /__heartbeat__" => 503, fails("db: ERROR; NOSPACE");
        "GET /__heartbeat__?exclude=stores,NOSPACE" => 200, PASS;
        "GET /__heartbeat__?format=xml" => 400, "unknown format; the known formats are: health-json\n";
        "POST /__heartbeat__" => 405, "method not allowed\n";
        "GET /__heartbeat__/" => APP.0, APP.1;
        "GET /__heartbeat__/db" => APP.0, APP.1;
        "GET /%5f_heartbeat__" => APP.0, APP.1;
        "GET /ops/__heartbeat__" => APP.0, APP.1;
        "GET /?verbose" => 200, "[+]config ok\nlivez check passed\n";
        "GET /alive/" => 200, PASS;
        "GET /alive" => APP.0, APP.1;
        "GET /ops/livez" => 503, fails("db: ERROR; NOSPACE");
        "GET /ops/livez/" => 200, PASS;
        "GET /ops/livez/config" => 200, PASS;
        "GET /ops/readyz" => 503, fails("db: ERROR; NOSPACE");
        "GET /ops/readyz/" => 202, "slash";
        "GET /ops/readyz/db" => 202, "db";
        "GET /ops/readyz/db2" => 404, UNKNOWN;
        "GET /ops/health?exclude=db&verbose&format=xml\naccept: application/health+json" => 503, "db: ERROR; NOSPACE";
        "PUT /ops/health" => 405, "method not allowed\n";
        "GET /ops/health/db" => 503, fails("ERROR");
    };
    (endpoints, cases)
}

fn only_own_paths() -> (Endpoints, Vec<Case>) {
    let endpoints = Endpoints::new(troubled())
        .without_default_routes()
        .health_alias()
        .status_only()
        .failure_status(429)
        .route("/readyz", Probe::Ready)
        .route_with("/why", Probe::Ready, |report| Reply::text(503, report.reason()));
    let cases = cases! {
        "GET /readyz?exclude=db,NOSPACE" => 429, fails("");
        "GET /why" => 503, "db: ERROR; NOSPACE";
        "GET /readyz/" => APP.0, APP.1;
        "GET /readyz/db" => APP.0, APP.1;
        "GET /livez" => APP.0, APP.1;
        "GET /health" => APP.0, APP.1;
    };
    (endpoints, cases)
}

const HIDDEN: &str = "[-]db failed: ERROR\nreadyz check failed\n";
const SHOWN: &str = "[-]db failed: ERROR (postgres://***@db [+]forged ok)\nreadyz check failed\n";

fn details(details: Details, admitted: &str, refused: &[&str]) -> (Endpoints, Vec<Case>) {
    let mut cases = cases! {
        format!("GET /readyz/db?verbose\n{admitted}") => 503, SHOWN;
        format!("GET /readyz\n{admitted}") => 503, fails("db: ERROR; NOSPACE");
    };
    cases.extend(
        refused
            .iter()
            .map(|header| (format!("GET /readyz/db?verbose\n{header}"), 503, HIDDEN.into())),
    );
    (Endpoints::new(troubled()).details(details), cases)
}

fn status_only() -> (Endpoints, Vec<Case>) {
    let cases = cases! {
        "GET /readyz\nauthorization: Bearer s3cret" => 503, fails("db: ERROR; NOSPACE");
        "GET /readyz/db?verbose\nauthorization: Bearer s3cret" => 503, SHOWN;
        "GET /readyz" => 503, fails("");
        "GET /livez" => 200, PASS;
        "GET /readyz?verbose&exclude=nope" => 503, "readyz check failed\n";
        "GET /readyz?exclude=db,NOSPACE" => 503, fails("");
        "GET /readyz/config" => 404, UNKNOWN;
        "GET /readyz/stores" => 404, UNKNOWN;
    };
    (Endpoints::new(troubled()).details(Details::token("s3cret")).status_only(), cases)
}

fn kubernetes() -> (Endpoints, Vec<Case>) {
    let cases = cases! {
        "GET /healthz" => 200, "ok";
        "GET /livez?exclude=nope&format=xml" => 200, "ok";
        "GET /healthz?verbose" => 200, "[+]config ok\nhealthz check passed\n";
        "GET /readyz?exclude=db,NOSPACE" => 200, "ok";
        "GET /readyz?exclude=NOSPACE&exclude=nope" => 500,
            "[+]config ok\n[-]db failed: reason withheld\n[+]queue ok\n[+]NOSPACE excluded: ok\n[+]shutdown ok\n\
             warn: some health checks cannot be excluded: no matches for \"nope\"\nreadyz check failed\n";
        "GET /readyz/stores?verbose\nx-admin: 1" => 500,
            "[-]db failed: reason withheld (postgres://***@db [+]forged ok)\n[+]queue ok\nreadyz check failed\n";
        "GET /livez/config?verbose" => 200, "ok";
        "GET /livez/config?format=health-json" => 200, "ok";
        "GET /readyz/db?verbose&exclude=db" => 500, "internal server error: ERROR\n";
        "GET /livez/db" => 404, K8S_UNKNOWN;
    };
    let endpoints = Endpoints::new(troubled()).format(Format::Kubernetes).healthz_asks(Probe::Live);
    (endpoints.details(Details::when(|headers| headers.get("x-admin").is_some())), cases)
}

fn kubernetes_draining() -> (Endpoints, Vec<Case>) {
    let health = draining();
    health.add(Check::readiness("pool", failing("DRAINING"))).unwrap();
    let cases = cases! {
        "GET /readyz/shutdown" => 500, "internal server error: process is shutting down\n";
        "GET /readyz/pool" => 500, "internal server error: DRAINING\n";
        "GET /readyz?exclude=shutdown&exclude=pool" => 200, "ok";
    };
    (Endpoints::new(health).format(Format::Kubernetes), cases)
}

fn table() -> Vec<(Endpoints, Vec<Case>)> {
    let wrong = [
        "",
        "authorization: Bearer s3cre",
        "authorization: Bearer s3creT",
        "authorization: Basic s3cret",
        "authorization: s3cret",
    ];
    let predicate =
        Details::when(|headers| headers.get("X-Role").expect("a predicate may panic") == "admin");
    let (empty_token, _) = details(Details::token(" "), "", &[]);
    vec![
        routes_and_queries(),
        failures(),
        misbehaving_checks(),
        options(),
        own_paths(),
        only_own_paths(),
        details(Details::always(), "", &[]),
        details(Details::token("s3cret\n"), "authorization: bearer s3cret", &wrong),
        details(predicate, "x-role: admin", &["x-role: guest", ""]),
        (empty_token, failures().1),
        status_only(),
        kubernetes(),
        kubernetes_draining(),
    ]
}

async fn assert_case(mount: &str, ask: &Ask, (request, status, body): &Case) {
    let context = format!("{mount}: {request:.100}");
    if *status == APP.0 {
        let reply = ask(request.clone()).await;
        let expected = if mount == "HealthServer" { (404, K8S_UNKNOWN) } else { APP };
        return assert_eq!(
            (reply.parts(), reply.header("cache-control")),
            (expected, None),
            "{context}"
        );
    }
    let content_type =
        if body.starts_with('{') { "application/json" } else { "text/plain; charset=utf-8" };
    // GET twice: made afresh, then from the cache.
    for method in ["GET", "GET", "HEAD", "OPTIONS"] {
        let sent = request.replacen("GET", method, 1);
        let reply = ask(sent.clone()).await;
        let has_body = !sent.starts_with("HEAD") && !sent.starts_with("OPTIONS");
        assert_eq!(
            reply.parts(),
            (*status, if has_body { &**body } else { "" }),
            "{method}, {context}"
        );
        let headers = [
            "content-type",
            "cache-control",
            "x-content-type-options",
            "allow",
            "retry-after",
            "location",
        ];
        let allow = (*status == 405 || method == "OPTIONS").then_some("GET, HEAD, OPTIONS");
        let expected = [Some(content_type), Some("no-store"), Some("nosniff"), allow, None, None];
        assert_eq!(headers.map(|name| reply.header(name)), expected, "{method}, {context}");
        if (mount.contains("HTTP") && method != "OPTIONS")
            || (mount == "tower" && sent.starts_with("HEAD"))
        {
            assert_eq!(
                reply.header("content-length"),
                Some(&*body.len().to_string()),
                "{method}, {context}"
            );
        }
    }
}

async fn assert_table(mount: impl AsyncFn(&Endpoints) -> Vec<(&'static str, Ask)>) {
    for (endpoints, cases) in table() {
        for (name, ask) in mount(&endpoints).await {
            for case in &cases {
                assert_case(name, &ask, case).await;
            }
        }
    }
}

#[actix_web::test]
async fn the_table_passes_in_memory() {
    assert_table(mounts::in_memory).await;
}

#[actix_web::test]
async fn the_table_passes_over_sockets() {
    assert_table(mounts::on_sockets).await;
}

#[actix_web::test]
async fn a_refused_or_excluded_request_runs_no_check() {
    let db = Fake::default();
    for (_, ask) in mounts::in_memory(&health([Check::readiness("db", db.clone())]).into()).await {
        let long = format!("GET /readyz?{}", "x".repeat(9000));
        for request in [
            "POST /readyz",
            &long,
            "GET /readyz?format=x",
            "GET /readyz?exclude=db",
            "GET /livez",
            "GET /readyz/shutdown",
        ] {
            ask(request.into()).await;
        }
    }
    assert_eq!(db.runs(), 0);
}

#[actix_web::test]
async fn in_kubernetes_format_one_check_has_its_page_and_a_plain_answer_has_no_details() {
    let endpoints = Endpoints::new(troubled()).format(Format::Kubernetes).html();
    for (mount, ask) in mounts::in_memory(&endpoints.details(Details::always()).status_only()).await
    {
        let page = ask("GET /readyz/db?format=html".into()).await;
        assert_eq!(page.header("content-type"), Some("text/html; charset=utf-8"), "{mount}");
        let plain = ask("GET /readyz".into()).await.body;
        assert!(plain.contains("[-]db failed: reason withheld\n"), "{mount}: {plain}");
    }
}

#[test]
fn a_prefix_or_status_that_no_probe_could_use_is_refused_by_name() {
    let refusal = |set: fn(Endpoints) -> Endpoints| {
        let panic = std::panic::catch_unwind(|| set(health([]).into())).unwrap_err();
        *panic.downcast::<String>().unwrap()
    };
    assert!(refusal(|endpoints| endpoints.prefix("/{tenant}")).contains(r#""/{tenant}""#));
    assert!(refusal(|endpoints| endpoints.prefix("/a/..")).contains(r#""/a/..""#));
    assert!(refusal(|endpoints| endpoints.failure_status(399)).contains("not 399"));
    assert!(refusal(|endpoints| endpoints.failure_status(600)).contains("not 600"));
}

#[test]
fn debug_output_never_holds_the_token() {
    let layer = healthz::axum::HealthLayer::new(
        Endpoints::new(health([])).details(Details::token("s3cret")),
    );
    let shown = format!("{layer:?}");
    assert!(shown.contains("token(..)") && !shown.contains("s3cret"), "{shown}");
}
