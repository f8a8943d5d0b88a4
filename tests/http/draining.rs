//! During a drain, kept-alive HTTP/1 clients are told to leave.

use std::net::SocketAddr;
use std::sync::Arc;

use actix_web::dev::ServiceRequest;
use actix_web::middleware::{Next, from_fn};
use actix_web::{App, HttpResponse, HttpServer, web};
use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use healthz::actix::HealthMiddleware;
use healthz::axum::HealthLayer;
use healthz::{Check, Health};
use http::{Response, Version};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::sync::Barrier;
use tower::{ServiceExt, service_fn};

use crate::mounts::{serve_actix, serve_wrapping};
use crate::support::{PATIENCE, health, serve};

/// One kept-alive connection.
struct Client(BufReader<TcpStream>);

impl Client {
    async fn new(address: SocketAddr) -> Self {
        Self(BufReader::new(TcpStream::connect(address).await.unwrap()))
    }

    /// The status and the `Connection` header of a response that has no body.
    async fn ask(&mut self, request: &str) -> (u16, String) {
        let (line, headers) = request.split_once('\n').unwrap_or((request, "host: test"));
        self.0.write_all(format!("{line} HTTP/1.1\r\n{headers}\r\n\r\n").as_bytes()).await.unwrap();
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            assert_ne!(self.0.read_line(&mut head).await.unwrap(), 0, "closed after {head:?}");
        }
        let head = head.to_ascii_lowercase();
        let connection = head.lines().find_map(|line| line.strip_prefix("connection: "));
        (head[9..12].parse().unwrap(), connection.unwrap_or_default().into())
    }

    async fn assert_closed(mut self) {
        let end = tokio::time::timeout(PATIENCE, self.0.read(&mut [0])).await;
        assert_eq!(end.expect("the server keeps the connection").unwrap(), 0);
    }
}

#[derive(Clone, Copy, Debug)]
enum Mount {
    Around,
    RouterLayer,
    Actix,
}

const MOUNTS: [Mount; 3] = [Mount::Around, Mount::RouterLayer, Mount::Actix];

/// An app whose `/drain` begins the drain, whose `/upgrade` gives 101, and whose `/secret` gives 401.
async fn start(mount: Mount, health: &Health) -> SocketAddr {
    let drainer = health.clone();
    let status = move |path: &str| match path {
        "/upgrade" => 101,
        "/secret" => 401,
        "/drain" => {
            drainer.drain();
            200
        }
        _ => 200,
    };
    let axum_app = Router::new().fallback({
        let status = status.clone();
        async move |request: Request| {
            let response = Response::builder().status(status(request.uri().path()));
            response.body(Body::empty()).unwrap()
        }
    });
    let health = health.clone();
    let actix_app = move || {
        let status = status.clone();
        let handler = move |request: actix_web::HttpRequest| {
            std::future::ready(HttpResponse::new(status(request.path()).try_into().unwrap()))
        };
        // Middleware refuses with an error, not with a response.
        let auth = async |request: ServiceRequest, next: Next<_>| match request.path() {
            "/secret" => Err(actix_web::error::ErrorUnauthorized("")),
            _ => next.call(request).await,
        };
        App::new().default_service(web::to(handler)).wrap(from_fn(auth))
    };
    match mount {
        Mount::Around => serve_wrapping(&health.into(), axum_app).await,
        Mount::RouterLayer => serve(axum_app.layer(HealthLayer::new(health))).await,
        Mount::Actix => {
            let app = move || actix_app().wrap(HealthMiddleware::new(health.clone()));
            let server =
                HttpServer::new(app).workers(1).disable_signals().bind("127.0.0.1:0").unwrap();
            let address = server.addrs()[0];
            tokio::spawn(server.run());
            address
        }
    }
}

#[actix_web::test]
async fn a_connection_is_kept_until_the_drain_and_closed_after_its_next_response() {
    for mount in MOUNTS {
        for (request, before, during) in [
            ("GET /", 200, 200),
            ("GET /secret", 401, 401),
            ("HEAD /livez", 200, 200),
            ("HEAD /readyz", 200, 503),
        ] {
            let health = health([]);
            let mut client = Client::new(start(mount, &health).await).await;
            assert_eq!(client.ask(request).await, (before, "".into()), "{mount:?}: {request}");
            health.set_maintenance(true);
            assert_eq!(client.ask(request).await, (during, "".into()), "{mount:?}: {request}");
            health.drain();
            assert_eq!(client.ask(request).await, (during, "close".into()), "{mount:?}: {request}");
            client.assert_closed().await;
        }
    }
}

#[actix_web::test]
async fn a_request_that_began_before_the_drain_is_told_too() {
    for mount in MOUNTS {
        let mut client = Client::new(start(mount, &health([])).await).await;
        assert_eq!(client.ask("GET /drain").await, (200, "close".into()), "{mount:?}");
        client.assert_closed().await;
    }
}

#[tokio::test(start_paused = true)]
async fn so_is_a_probe_that_was_waiting_for_a_check() {
    let gate = Arc::new(Barrier::new(2));
    let slow = gate.clone();
    let health = health([Check::liveness("slow", move || async move {
        slow.wait().await;
        Ok(())
    })]);
    let service = HealthLayer::new(health.clone()).around(Router::new());
    let probe = service.oneshot(Request::get("/livez").body(Body::empty()).unwrap());
    let drain = async {
        health.drain();
        gate.wait().await;
    };
    assert_eq!(tokio::join!(biased; probe, drain).0.unwrap().headers()["connection"], "close");
}

#[actix_web::test]
async fn the_routes_alone_close_only_their_own_connections() {
    let health = health([]);
    health.drain();
    let app = Router::new().fallback(async || ());
    let axum = serve(healthz::axum::router(health.clone()).merge(app)).await;
    for address in [axum, serve_actix(&health.clone().into(), 1)] {
        let mut client = Client::new(address).await;
        assert_eq!(client.ask("HEAD /").await.1, "");
        assert_eq!(client.ask("HEAD /readyz").await, (503, "close".into()));
    }
}

#[actix_web::test]
async fn upgrades_and_tunnels_are_left_alone() {
    for mount in MOUNTS {
        for request in
            ["GET /upgrade\nhost: test\r\nconnection: upgrade\r\nupgrade: echo", "CONNECT test:443"]
        {
            let health = health([]);
            let address = start(mount, &health).await;
            let before = Client::new(address).await.ask(request).await;
            health.drain();
            assert_eq!(
                Client::new(address).await.ask(request).await,
                before,
                "{mount:?}: {request}"
            );
        }
    }
}

#[tokio::test]
async fn the_header_follows_the_version_and_keeps_the_apps_other_options() {
    let health = health([]);
    health.drain();
    for (version, given, expected) in [
        (Version::HTTP_10, Some("Keep-Alive"), Some("close")),
        (Version::HTTP_11, Some("x-hop, keep-alive"), Some("close, x-hop")),
        (Version::HTTP_11, Some("close"), Some("close")),
        (Version::HTTP_2, None, None),
        (Version::HTTP_3, None, None),
    ] {
        let app = service_fn(move |_| async move {
            let add =
                |response: http::response::Builder, value| response.header("connection", value);
            given.into_iter().fold(Response::builder(), add).body(String::new())
        });
        let service = healthz::tower::HealthLayer::new(health.clone()).around(app);
        let response = service.oneshot(Request::get("/").version(version).body(()).unwrap()).await;
        let headers = response.unwrap().into_parts().0.headers;
        assert_eq!(headers.get("connection").map(|value| value.to_str().unwrap()), expected);
    }
}
