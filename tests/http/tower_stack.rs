//! The layer in real tower and tower-http stacks: probes get past them, and the app's routes do not.

use std::convert::Infallible;
use std::task::{Context, Poll};

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::Request;
use axum::middleware::{Next, from_fn};
use axum::response::{Redirect, Response};
use axum::routing::get;
use futures_util::{FutureExt, StreamExt, stream};
use healthz::axum::HealthLayer;
use healthz::{Alarm, Check, Health};
use http::StatusCode;
use http_body_util::BodyExt;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::time::{Instant, sleep};
use tower::{Layer, Service, ServiceBuilder, ServiceExt};
use tower_http::cors::CorsLayer;
use tower_http::timeout::TimeoutLayer;
use tower_http::trace::{DefaultOnResponse, TraceLayer};
use tower_http::validate_request::ValidateRequestHeaderLayer;

use crate::mounts::{serve_wrapping, tower};
use crate::support::client::request;
use crate::support::{health, log, ms, secs};

fn api() -> Router {
    Router::new()
        .route("/", get(async || "hello"))
        .route("/slow", get(async || sleep(secs(10)).await))
}

fn alarmed() -> (Health, Alarm) {
    let alarm = Alarm::new();
    alarm.raise();
    (health([Check::readiness("NOSPACE", alarm.clone())]), alarm)
}

#[tokio::test(start_paused = true)]
async fn probes_get_past_auth_the_timeout_and_the_trace_log() {
    log::take();
    let auth = ValidateRequestHeaderLayer::custom(|request: &mut Request| {
        let refusal = Response::builder().status(401).body(Body::empty()).unwrap();
        if request.headers().contains_key("authorization") { Ok(()) } else { Err(refusal) }
    });
    let slow = || async {
        sleep(ms(500)).await;
        Ok(())
    };
    let ask = tower(
        api()
            .layer(TimeoutLayer::with_status_code(StatusCode::REQUEST_TIMEOUT, ms(100)))
            .layer(auth)
            .layer(
                TraceLayer::new_for_http()
                    .on_response(DefaultOnResponse::new().level(tracing::Level::INFO)),
            )
            .layer(HealthLayer::new(health([Check::readiness("db", slow)]))),
    );
    for _ in 0..100 {
        assert_eq!(ask("GET /readyz".into()).await.status, 200);
    }
    assert_eq!(log::take(), "");
    assert_eq!(ask("GET /".into()).await.status, 401);
    assert_eq!(log::take().matches("finished processing request").count(), 1);
    assert_eq!(ask("GET /slow\nauthorization: yes".into()).await.status, 408);
}

#[tokio::test]
async fn cors_and_redirects_answer_for_the_app_and_for_probes_only_if_they_are_outermost() {
    let (health, alarm) = alarmed();
    let guard = |app: Router| {
        app.layer(from_fn(async |_: Request, _: Next| Redirect::to("/login")))
            .layer(CorsLayer::permissive())
    };
    let right = tower(guard(api()).layer(HealthLayer::new(health.clone())));
    let wrong = tower(guard(api().layer(HealthLayer::new(health))));
    for (request, right_status, wrong_status) in [
        ("OPTIONS /readyz", 503, 200),
        ("GET /readyz", 503, 303),
        ("GET /readyz/", 503, 303),
        ("OPTIONS /", 200, 200),
        ("GET /", 303, 303),
    ] {
        assert_eq!(
            (right(request.into()).await.status, wrong(request.into()).await.status),
            (right_status, wrong_status)
        );
    }
    alarm.clear();
    assert_eq!(right("OPTIONS /readyz".into()).await.status, 200);
}

#[tokio::test(start_paused = true)]
async fn probes_neither_wait_for_nor_take_the_slot_of_a_concurrency_limit() {
    let service = ServiceBuilder::new()
        .layer(HealthLayer::new(health([])))
        .concurrency_limit(1)
        .service(api());
    // A connection that only ever probes, and stays open.
    let mut prober = service.clone();
    let mut probe = || {
        ServiceExt::<Request<String>>::ready(&mut prober)
            .now_or_never()
            .unwrap()
            .unwrap()
            .call(request("GET /readyz"))
            .now_or_never()
    };
    assert_eq!(probe().unwrap().unwrap().status(), 200);

    let start = Instant::now();
    let slow = [(); 2].map(|()| tokio::spawn(service.clone().oneshot(request("GET /slow"))));
    sleep(secs(1)).await;
    assert_eq!(probe().unwrap().unwrap().status(), 200);
    for (call, finished) in slow.into_iter().zip([10, 20]) {
        assert_eq!(
            (call.await.unwrap().unwrap().status(), start.elapsed()),
            (StatusCode::OK, secs(finished))
        );
    }
}

#[tokio::test(start_paused = true)]
async fn probes_use_up_no_rate_limit() {
    let layer = healthz::tower::HealthLayer::new(health([]));
    let ask =
        tower(ServiceBuilder::new().layer(layer).buffer(4).rate_limit(1, secs(60)).service(api()));
    let start = Instant::now();
    for (path, elapsed) in [("/readyz", 0), ("/", 0), ("/readyz", 0), ("/", 60), ("/readyz", 60)] {
        assert_eq!(
            (ask(format!("GET {path}")).await.status, start.elapsed()),
            (200, secs(elapsed))
        );
    }
}

#[tokio::test(start_paused = true)]
async fn load_shedding_inside_the_layer_sheds_only_the_app() {
    let service = ServiceBuilder::new()
        .layer(HealthLayer::new(health([])))
        .load_shed()
        .concurrency_limit(1)
        .service(api());
    let call = |text| service.clone().oneshot(request(text));
    tokio::spawn(call("GET /slow"));
    sleep(secs(1)).await;
    assert!(call("GET /").await.unwrap_err().is::<tower::load_shed::error::Overloaded>());
    assert_eq!(call("GET /readyz").await.unwrap().status(), 200);
}

#[tokio::test]
async fn an_app_that_cannot_become_ready_fails_its_own_requests_only() {
    #[derive(Clone)]
    struct Broken;
    impl Service<Request<String>> for Broken {
        type Response = Response;
        type Error = &'static str;
        type Future = std::future::Ready<Result<Response, &'static str>>;
        fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), &'static str>> {
            Poll::Ready(Err("broken"))
        }
        fn call(&mut self, _: Request<String>) -> Self::Future {
            panic!("called without being ready")
        }
    }
    let service = HealthLayer::new(health([])).layer(Broken);
    assert_eq!(service.clone().oneshot(request("GET /")).await.unwrap_err(), "broken");
    assert_eq!(service.oneshot(request("GET /livez")).await.unwrap().status(), 200);
}

#[tokio::test]
async fn an_endless_body_of_the_app_streams_through() {
    let chunks =
        || stream::iter([Ok::<_, Infallible>(Bytes::from("first"))]).chain(stream::pending());
    let app = Router::new().route("/", get(async move || Body::from_stream(chunks())));
    let axum =
        HealthLayer::new(health([])).layer(app.clone()).oneshot(request("GET /")).await.unwrap();
    let tower = healthz::tower::HealthLayer::new(health([]))
        .layer(app)
        .oneshot(request("GET /"))
        .await
        .unwrap();
    for mut body in [axum.into_body(), Body::new(tower.into_body())] {
        assert_eq!(body.frame().await.unwrap().unwrap().into_data().unwrap(), "first");
        assert!(body.frame().now_or_never().is_none());
    }
}

#[tokio::test]
async fn an_upgrade_of_the_app_goes_through() {
    let echo = async |request: Request| {
        tokio::spawn(async {
            let (mut read, mut write) =
                tokio::io::split(TokioIo::new(hyper::upgrade::on(request).await.unwrap()));
            tokio::io::copy(&mut read, &mut write).await
        });
        (StatusCode::SWITCHING_PROTOCOLS, [("upgrade", "echo"), ("connection", "upgrade")])
    };
    let address = serve_wrapping(&health([]).into(), Router::new().route("/", get(echo))).await;
    let (read, mut write) = tokio::net::TcpStream::connect(address).await.unwrap().into_split();
    let mut lines = BufReader::new(read).lines();
    write
        .write_all(b"GET / HTTP/1.1\r\nhost: test\r\nconnection: upgrade\r\nupgrade: echo\r\n\r\n")
        .await
        .unwrap();
    assert_eq!(lines.next_line().await.unwrap().unwrap(), "HTTP/1.1 101 Switching Protocols");
    while !lines.next_line().await.unwrap().unwrap().is_empty() {}
    write.write_all(b"GET /healthz\n").await.unwrap();
    assert_eq!(lines.next_line().await.unwrap().unwrap(), "GET /healthz");
}

#[tokio::test]
async fn the_tower_layer_wraps_a_tonic_server() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let mut server = tonic::transport::Server::builder()
        .accept_http1(true)
        .layer(healthz::tower::HealthLayer::new(alarmed().0));
    let routes = server.add_routes(tonic::service::Routes::default());
    tokio::spawn(routes.serve_with_incoming(tonic::transport::server::TcpIncoming::from(listener)));
    assert_eq!(crate::support::client::get(address, "/readyz").await.reason(), "NOSPACE");
    let unimplemented =
        crate::support::client::send_http2(address, "POST /some.Service/Method").await;
    assert_eq!(unimplemented.header("grpc-status"), Some("12"));
}
