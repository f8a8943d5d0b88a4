//! The layer among tower's own, and around a client.

use std::convert::Infallible;
use std::future::pending;

use axum::body::Body;
use futures_util::stream;
use healthz::tower::WorkLayer;
use healthz::{Source, Work};
use http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, Limited};
use tokio::time::{sleep, timeout};
use tower::{Layer, ServiceBuilder, ServiceExt, service_fn};
use tower_http::timeout::TimeoutLayer;

use crate::support::{free_address, ms, reason, secs, serve};

/// Answers `/`, and hangs for any other path once it has read the body.
async fn handle<B: hyper::body::Body>(request: Request<B>) -> Result<Response<Body>, Infallible> {
    let hangs = request.uri().path() != "/";
    let _ = request.into_body().collect().await;
    sleep(if hangs { secs(86_400) } else { ms(1) }).await;
    Ok(Response::default())
}

fn post(path: &str, body: Body) -> Request<Body> {
    Request::post(path).body(body).unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_timeout_outside_hides_no_deadlock() {
    let work = Work::new();
    let stuck = work.stuck_after(secs(50));
    let app = ServiceBuilder::new()
        .layer(TimeoutLayer::with_status_code(StatusCode::GATEWAY_TIMEOUT, secs(10)))
        .layer(WorkLayer::new(work))
        .service_fn(handle);
    app.clone().oneshot(post("/", Body::empty())).await.unwrap();
    for expected in ["", "", "", "", "STUCK"] {
        assert_eq!(app.clone().oneshot(post("/hang", Body::empty())).await.unwrap().status(), 504);
        assert_eq!(reason(&stuck).await, expected);
        sleep(secs(40)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_leaked_permit_inside_counts_and_a_caller_that_stops_asking_does_not() {
    let work = Work::new();
    let stuck = work.stuck_after(secs(60));
    let app =
        ServiceBuilder::new().layer(WorkLayer::new(work)).concurrency_limit(1).service_fn(handle);
    app.clone().oneshot(post("/", Body::empty())).await.unwrap();

    let (leak, mut kept) = (app.clone().ready_oneshot().await.unwrap(), app.clone());
    assert!(timeout(secs(5), kept.ready()).await.is_err());
    sleep(secs(3600)).await;
    assert_eq!(reason(&stuck).await, "");

    for _ in 0..5 {
        assert!(timeout(secs(12), app.clone().oneshot(post("/", Body::empty()))).await.is_err());
    }
    assert_eq!(reason(&stuck).await, "STUCK");
    drop(leak);
    kept.oneshot(post("/", Body::empty())).await.unwrap();
    assert_eq!(reason(&stuck).await, "");
}

#[tokio::test(start_paused = true)]
async fn slow_uploads_with_a_body_of_another_type_cause_no_restart_and_a_deadlock_does() {
    let work = Work::new();
    let stuck = work.stuck_after(secs(60));
    let app = ServiceBuilder::new()
        .map_request(|request: Request<Body>| request.map(|body| Limited::new(body, 1000)))
        .layer(WorkLayer::new(work))
        .service_fn(handle);
    app.clone().oneshot(post("/", Body::empty())).await.unwrap();
    let silent = || post("/", Body::from_stream(stream::pending::<Result<String, Infallible>>()));
    let hanging = || Request::get("/hang").body(Body::empty()).unwrap();
    for (request, expected) in [(&silent as &dyn Fn() -> _, "~STUCK"), (&hanging, "STUCK")] {
        (0..5).for_each(|_| drop(tokio::spawn(app.clone().oneshot(request()))));
        sleep(secs(61)).await;
        assert_eq!(reason(&stuck).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn made_up_methods_neither_grow_the_names_nor_crowd_out_a_real_one() {
    let work = Work::new();
    let stuck = work.stuck_after(secs(60));
    let app = WorkLayer::new(work.clone()).layer(service_fn(async |request: Request<Body>| {
        let response = Response::builder().header("content-type", "application/grpc");
        match request.uri().path().rsplit('/').next().unwrap().split('_').next().unwrap() {
            "Hang" => pending().await,
            "Unknown" => response.header("grpc-status", "12").body(()),
            _ => Response::builder().body(()),
        }
    }));
    let call = |method: &str, path: String| {
        let request = Request::builder().method(method).uri(path);
        let request = request.header("content-type", "application/grpc").body(Body::empty());
        app.clone().oneshot(request.unwrap())
    };
    for n in 0..3000 {
        call("POST", format!("/shop.Orders/Unknown_{n}")).await.unwrap();
        call("POST", format!("/users/{n}")).await.unwrap();
        call(&format!("M{n}"), "/".into()).await.unwrap();
    }
    tokio::spawn(call("POST", "/shop.Orders/Hang".into()));
    sleep(secs(61)).await;
    let failure = stuck.check().await.unwrap_err();
    assert!(failure.private_detail().unwrap().starts_with("/shop.Orders/Hang has waited"));

    (0..3000).for_each(|n| drop(tokio::spawn(call("POST", format!("/shop.Orders/Hang_{n}")))));
    sleep(secs(1)).await;
    assert_eq!(work.open().len(), 1001);
}

#[tokio::test]
async fn grpc_statuses_and_a_closure_decide_what_has_failed() {
    let is_429 = |result: Result<&http::response::Parts, &dyn std::fmt::Display>| {
        result.is_ok_and(|head| head.status == 429)
    };
    for (status, grpc_status, by_default, by_closure) in [
        (200, "0", "", ""),
        (200, "5", "", ""),
        (200, "13", "~ERRORS", ""),
        (200, "14", "~ERRORS", ""),
        (429, "0", "", "~ERRORS"),
    ] {
        for (is_custom, expected) in [(false, by_default), (true, by_closure)] {
            let work = Work::new();
            let errors = work.errors_within(secs(60)).min_jobs(1);
            let layer = WorkLayer::new(work);
            let layer = if is_custom { layer.failure_if(is_429) } else { layer };
            let app = service_fn(async |_| {
                Response::builder().status(status).header("grpc-status", grpc_status).body(())
            });
            layer.layer(app).oneshot(Request::new(())).await.unwrap();
            assert_eq!(reason(&errors).await, expected, "{status} {grpc_status}");
        }
    }
}

#[tokio::test]
async fn around_a_client_it_judges_the_server_by_real_calls() {
    let up = serve(axum::Router::new().fallback(async || "hello")).await;
    for (address, is_up) in [(up, true), (free_address(), false)] {
        let work = Work::new();
        let errors = work.errors_within(secs(60)).fail_above(50);
        let client = WorkLayer::new(work).layer(service_fn(async |request: Request<String>| {
            let reply = crate::support::client::try_send(address, "GET /").await?;
            Ok::<_, tower::BoxError>(Response::new(request.into_body() + &reply.body))
        }));
        for _ in 0..10 {
            assert_eq!(client.clone().oneshot(Request::default()).await.is_ok(), is_up);
        }
        let detail = errors.check().await.err().map(|it| it.private_detail().unwrap().to_owned());
        assert_eq!(detail.map(|it| it.contains("refused")), (!is_up).then_some(true));
    }
}
