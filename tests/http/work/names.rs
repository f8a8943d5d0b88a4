//! Requests whose names the framework does not give, or gives wrongly, and the recipes of the manual.

use std::future::pending;

use axum::body::Body;
use axum::routing::get;
use futures_util::FutureExt;
use healthz::service::Service;
use healthz::tower::WorkLayer;
use healthz::{Check, Probe, Source, Work};
use http::{Request, StatusCode};
use tokio::time::{sleep, timeout};
use tower::ServiceExt;

use crate::support::{ms, reason, secs};

async fn call(app: &axum::Router, method: &str, path: &str) {
    let request = Request::builder().method(method).uri(path).body(Body::empty()).unwrap();
    let _ = timeout(secs(2), app.clone().oneshot(request)).await;
}

#[tokio::test(start_paused = true)]
async fn ignoring_get_ignores_head_and_no_other_method() {
    for (method, expected) in [("HEAD", "STUCK"), ("POST", "~STUCK")] {
        let work = Work::new();
        let stuck = work.stuck_after(secs(60));
        work.ignore("GET /ping");
        let app = axum::Router::new()
            .route("/ping", axum::routing::any(|| sleep(ms(1))))
            .route("/{takes}", get(async |axum::extract::Path(it)| sleep(secs(it)).await));
        let app = app.layer(WorkLayer::new(work));
        call(&app, "GET", "/1").await;
        for _ in 0..40 {
            call(&app, "GET", "/3600").await;
            call(&app, method, "/ping").await;
        }
        assert_eq!(reason(&stuck).await, expected, "{method}");
    }
}

#[tokio::test(start_paused = true)]
async fn in_actix_an_ignored_route_is_found_behind_one_with_another_method() {
    use actix_web::{App, dev::Service, test, web};

    for (path, expected) in [("/jobs/poll", ""), ("/jobs/7", "~STUCK")] {
        let work = Work::new();
        let stuck = work.stuck_after(secs(60));
        work.ignore("POST /jobs/poll");
        let app = App::new().route("/jobs/{id}", web::get().to(async || "job"));
        let app = app.route("/jobs/poll", web::post().to(pending::<String>));
        let app = app.route("/jobs/7", web::post().to(pending::<String>));
        let app = test::init_service(app.wrap(healthz::actix::WorkMiddleware::new(work))).await;
        for _ in 0..5 {
            let request = test::TestRequest::post().uri(path).to_request();
            assert!(timeout(secs(30), app.call(request)).await.is_err());
        }
        assert_eq!(reason(&stuck).await, expected, "{path}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_layer_on_a_router_behind_tonics_names_its_requests_and_counts_them_once() {
    let service = Service::test_builder().start().unwrap();
    let web = axum::Router::new().route("/users/{id}", get(pending::<()>));
    let web = web.route("/orders", get(|| sleep(ms(5))));
    let grpc = tonic::service::Routes::new(healthz::grpc::service(service.health().clone()));
    let web = web.layer(WorkLayer::new(service.work().clone()));
    let app = grpc.into_axum_router().fallback_service(web);
    // As `serve_axum` does.
    let app = app.layer(WorkLayer::new(service.work().clone()));

    tokio::spawn(app.clone().oneshot(Request::get("/users/7").body(Body::empty()).unwrap()));
    for _ in 0..7 {
        call(&app, "GET", "/orders").await;
        sleep(secs(9)).await;
    }
    let open: Vec<_> =
        service.work().open().iter().map(|it| (it.name().to_owned(), it.count())).collect();
    assert_eq!(open, [("GET /users/{id}".into(), 1)]);
    let report = service.health().report(Probe::Ready).await;
    let detail = report.check("work").unwrap().failure().unwrap().private_detail().unwrap();
    assert!(
        detail.starts_with("GET /users/{id} has waited 1m 3s (1 in flight, 0 given up). "),
        "{detail}"
    );
    assert_eq!(report.check("errors").unwrap().measurements()[0].value(), 6.0);
}

#[tokio::test(start_paused = true)]
async fn the_recipe_restarts_a_service_in_which_everything_fails_unless_its_database_does() {
    for (failing_share, is_db_down, is_live) in
        [(10, false, false), (8, false, true), (10, true, true)]
    {
        let (db, minute) = (healthz::Alarm::new(), secs(60));
        let service = Service::test_builder()
            .check(Check::readiness("db", db.clone()))
            .work_checks(|work| {
                let all_fails = work.errors_within(5 * minute).fail_above(90).min_jobs(100);
                [
                    Check::liveness("work", work.stuck_after(10 * minute).for_requests())
                        .excused_by_readiness(),
                    Check::liveness("errors", all_fails).excused_by_readiness(),
                ]
            })
            .start()
            .unwrap();
        let app = axum::Router::new()
            .route("/poisoned", get(StatusCode::INTERNAL_SERVER_ERROR))
            .route("/ping", get("pong"))
            .route("/fine", get(|| sleep(ms(1)).map(|()| "fine")));
        let app = app.layer(WorkLayer::new(service.work().clone()));
        service.work().ignore("GET /ping");
        if is_db_down {
            db.raise();
        }
        for second in 0..300 {
            call(&app, "GET", if second % 10 < failing_share { "/poisoned" } else { "/fine" })
                .await;
            call(&app, "GET", "/.env").await;
            call(&app, "GET", "/ping").await;
            sleep(secs(1)).await;
        }
        let report = service.health().report(Probe::Live).await;
        assert_eq!(report.is_healthy(), is_live, "{}", report.reason());
    }
}

#[tokio::test(start_paused = true)]
async fn an_event_stream_is_counted_and_is_no_open_work() {
    let work = Work::new();
    let health = crate::support::health([Check::liveness("work", work.stuck_after(secs(60)))]);
    let events = async || {
        let body = Body::from_stream(futures_util::stream::pending::<std::io::Result<String>>());
        ([("content-type", "text/event-stream")], body)
    };
    let app = axum::Router::new().route("/", get(events)).layer(WorkLayer::new(work.clone()));
    let mut stream = Some(app.oneshot(Request::new(Body::empty())).await.unwrap());
    for count in [1.0, 0.0] {
        let report = health.report(Probe::Live).await;
        let streams = report.check("work").unwrap().measurements()[2];
        assert_eq!((streams.name(), streams.value(), work.open()), ("streams", count, vec![]));
        stream.take();
    }
    assert!(work.stuck_after(secs(1)).check().await.is_ok());
}
