//! The drain before a shutdown: from real signals to real processes, and from the app's own future.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::time::{Duration, Instant};

use actix_web::{App, HttpServer, web};
use futures_util::FutureExt;
use healthz::server::HealthServer;
use healthz::testing::Fake;
use healthz::{Check, Probe};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::support::client::{get, try_send};
use crate::support::process::{Process, example, this_test_again};
use crate::support::{PATIENCE, eventually, health, ms, secs};

/// The service has a drain delay of 2 s, and a route `/slow` that takes 4 s.
async fn assert_drains(command: &mut Command, signal: &str) {
    let mut service = Process::piped(command);
    let (app, own) = (service.address(), service.address());
    assert_eq!((get(app, "/readyz").await.status, get(own, "/readyz").await.status), (200, 200));
    let in_flight = tokio::spawn(get(app, "/slow"));
    sleep(ms(100)).await;

    let signalled = Instant::now();
    service.signal(signal);
    eventually("shutdown: DRAINING", async || get(app, "/readyz").await.reason()).await;
    assert!(signalled.elapsed() < secs(1));
    while try_send(app, "GET /").await.is_ok_and(|reply| reply.status == 200) {
        assert_eq!(get(own, "/livez").await.status, 200);
        sleep(ms(20)).await;
    }
    assert!(signalled.elapsed() >= secs(2), "it served for only {:?}", signalled.elapsed());

    assert!(!in_flight.is_finished());
    assert_eq!((get(own, "/livez").await.status, get(own, "/readyz").await.status), (200, 503));
    assert_eq!(in_flight.await.unwrap().status, 200);
    assert!(service.exit().await.success());
}

#[tokio::test]
async fn axum_serves_through_the_delay_and_finishes_what_is_in_flight() {
    let (mut one, mut other) = (example("production"), example("production"));
    tokio::join!(assert_drains(&mut one, "TERM"), assert_drains(&mut other, "INT"));
}

#[actix_web::test]
async fn actix_serves_through_the_delay_and_finishes_what_is_in_flight() {
    if let Some(mut again) = this_test_again("") {
        return assert_drains(&mut again, "TERM").await;
    }
    let health = health([Check::readiness("db", Fake::default()).ttl(secs(3600))]);
    let (own, drained) = (
        HealthServer::bind("127.0.0.1:0", health.clone()).unwrap(),
        health.drain_on_signal(secs(2)),
    );
    let slow = async || {
        sleep(secs(4)).await;
        "done"
    };
    let app = move || {
        App::new()
            .service(healthz::actix::routes(health.clone()))
            .route("/slow", web::to(slow))
            .default_service(web::to(async || "hello"))
    };
    let server =
        HttpServer::new(app).workers(2).shutdown_signal(drained).bind("127.0.0.1:0").unwrap();
    println!("app on http://{}\nhealth on http://{}", server.addrs()[0], own.local_addr());
    server.run().await.unwrap();
}

#[tokio::test]
async fn an_event_stream_holds_up_the_exit_only_until_the_limit() {
    let mut service = Process::piped(&mut example("production"));
    let mut events = TcpStream::connect(service.address()).unwrap();
    events.write_all(b"GET /events HTTP/1.1\r\nhost: test\r\n\r\n").unwrap();
    let mut status = [0; 12];
    events.read_exact(&mut status).unwrap();
    assert_eq!(&status, b"HTTP/1.1 200");

    let signalled = Instant::now();
    service.signal("TERM");
    assert!(service.exit().await.success());
    assert!(signalled.elapsed() >= secs(7));
}

#[tokio::test]
async fn the_first_signal_drains_although_the_future_is_dropped_and_the_runtime_is_blocked() {
    let Some(mut again) = this_test_again("") else {
        let health = health([]);
        drop(health.drain_on_signal(secs(1)));
        let server = HealthServer::bind("127.0.0.1:0", health).unwrap();
        println!("health on http://{}", server.local_addr());
        return std::thread::sleep(PATIENCE);
    };
    let mut service = Process::piped(&mut again);
    let address = service.address();
    assert_eq!(get(address, "/readyz").await.status, 200);
    service.signal("TERM");
    eventually("shutdown: DRAINING", async || get(address, "/readyz").await.reason()).await;
}

#[tokio::test]
async fn only_a_second_ctrl_c_ends_the_wait() {
    let Some(mut again) = this_test_again("") else {
        let health = health([]);
        let drained = tokio::spawn(health.drain_on_signal(Duration::MAX));
        tokio::task::yield_now().await;
        println!("listening");
        health.stopping().await;
        println!("draining");
        // The future outlives the last `Health`.
        drop(health);
        return drained.await.unwrap();
    };
    for (first, second, ends_the_wait) in [
        ("TERM", "TERM", false),
        ("INT", "TERM", false),
        ("INT", "INT", true),
        ("TERM", "INT", true),
    ] {
        let mut service = Process::piped(&mut again);
        service.after("listening");
        service.signal(first);
        service.after("draining");
        service.signal(second);
        if !ends_the_wait {
            sleep(ms(1200)).await;
            assert!(service.is_running(), "{first}, {second}");
            service.signal("INT");
        }
        assert!(service.exit().await.success());
    }
}

#[tokio::test(start_paused = true)]
async fn the_apps_own_future_begins_the_drain_and_the_delay_without_a_poll() {
    let (health, token) = (health([]), CancellationToken::new());
    let drained = health.drain_on(token.clone().cancelled_owned(), secs(10));
    sleep(secs(60)).await;
    assert!(health.report(Probe::Ready).await.is_healthy());

    token.cancel();
    let cancelled = tokio::time::Instant::now();
    sleep(secs(3)).await;
    assert_eq!(health.report(Probe::Ready).await.reason(), "shutdown: DRAINING");
    assert!(health.report(Probe::Live).await.is_healthy());
    assert!(health.stopping().now_or_never().is_some());
    drained.await;
    assert_eq!(cancelled.elapsed(), secs(10));
}

#[tokio::test(start_paused = true)]
async fn the_apps_own_future_is_let_go_with_the_health() {
    let (mut stop, trigger) = tokio::sync::oneshot::channel::<()>();
    let health = health([]);
    drop(health.drain_on(trigger, secs(10)));
    assert!(timeout(secs(60), stop.closed()).await.is_err());
    drop(health);
    assert!(timeout(secs(60), stop.closed()).await.is_ok());
}

#[test]
fn a_drain_can_be_declared_before_there_is_a_runtime() {
    let health = health([]);
    let drained = health.drain_on(async {}, ms(1));
    tokio::runtime::Runtime::new().unwrap().block_on(drained);
    assert!(health.is_draining());
}
