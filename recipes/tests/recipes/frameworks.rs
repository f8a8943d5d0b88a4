//! The frameworks, over real sockets.

use std::net::{Ipv4Addr, SocketAddr};

use healthz::{Alarm, Endpoints, Probe};
use healthz_recipes as recipes;
use rocket::fairing::AdHoc;
use tokio::net::TcpListener;
use warp::Filter;

use crate::support::{send, service};

fn endpoints() -> (Endpoints, Alarm) {
    let (health, alarm) = service();
    (Endpoints::new(health).route("/up", Probe::Ready), alarm)
}

/// The app answers `hello` at every path.
async fn answers_probes(address: SocketAddr, alarm: Alarm) {
    const PASSING: &str = r#"{"health":"true","reason":""}"#;
    const FAILING: &str = r#"{"health":"false","reason":"disk"}"#;
    let expect = async |request, status, body| {
        let response = send(address, request, "").await;
        assert_eq!((response.status, &*response.body), (status, body), "{request}");
        response
    };

    for request in ["GET /", "GET /users", "GET /readyzz", "GET /up/under"] {
        expect(request, 200, "hello").await;
    }
    for request in ["GET /readyz", "GET /readyz/disk", "GET /up"] {
        let response = expect(request, 200, PASSING).await;
        assert_eq!(response.header("content-type"), ["application/json"]);
        assert_eq!(response.header("cache-control"), ["no-store"]);
    }

    alarm.raise();
    expect("GET /readyz", 503, FAILING).await;
    expect("GET /up", 503, FAILING).await;
    expect("GET /livez", 200, PASSING).await;
    expect("GET /readyz?exclude=disk", 200, PASSING).await;
    let head = expect("HEAD /readyz", 503, "").await;
    assert_eq!(head.header("content-length"), [FAILING.len().to_string()]);
    assert_eq!(send(address, "GET /readyz/unknown", "").await.status, 404);
    assert_eq!(send(address, "OPTIONS /readyz", "").await.header("allow").len(), 1);

    let response = send(address, "GET /readyz", "Accept: application/health+json\r\n").await;
    assert_eq!(response.header("content-type"), ["application/health+json"]);
}

#[tokio::test]
async fn axum_07_answers_probes() {
    let (endpoints, alarm) = endpoints();
    let app = axum::Router::new().fallback(|| async { "hello" });
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(recipes::axum_07::serve(listener, app, endpoints));
    answers_probes(address, alarm).await;
}

#[tokio::test]
async fn warp_answers_probes() {
    let (endpoints, alarm) = endpoints();
    let app = recipes::warp::routes(endpoints).or(warp::any().map(|| "hello"));
    let (address, server) = warp::serve(app).bind_ephemeral((Ipv4Addr::LOCALHOST, 0));
    tokio::spawn(server);
    answers_probes(address, alarm).await;
}

#[rocket::get("/<_..>")]
fn hello() -> &'static str {
    "hello"
}

#[tokio::test(flavor = "multi_thread")]
async fn rocket_answers_probes() {
    let (endpoints, alarm) = endpoints();
    let (sender, port) = tokio::sync::oneshot::channel();
    let config =
        rocket::Config { port: 0, log_level: rocket::config::LogLevel::Off, ..Default::default() };
    let app = rocket::custom(config)
        .mount("/", rocket::routes![hello])
        .mount("/", recipes::rocket::routes(endpoints))
        .attach(AdHoc::on_liftoff("port", |rocket| {
            sender.send(rocket.config().port).unwrap();
            Box::pin(async {})
        }));
    tokio::spawn(app.launch());
    answers_probes((Ipv4Addr::LOCALHOST, port.await.unwrap()).into(), alarm).await;
}
