//! Real signals to real processes.

use std::process::Command;
use std::time::Instant;

use actix_web::{App, HttpServer, web};
use healthz::Check;
use healthz::server::HealthServer;
use healthz::testing::Fake;
use tokio::time::sleep;

use crate::support::client::{get, try_send};
use crate::support::process::{Process, example, this_test_again};
use crate::support::{eventually, health, ms, secs};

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
async fn a_signal_before_the_first_poll_counts_and_a_second_ends_the_wait() {
    let Some(mut again) = this_test_again("") else {
        let health = health([]);
        let drained = health.drain_on_signal(std::time::Duration::MAX);
        println!("listening");
        sleep(ms(500)).await;
        let announce = async {
            health.draining().await;
            println!("draining");
        };
        tokio::join!(drained, announce);
        return;
    };
    let mut service = Process::piped(&mut again);
    service.after("listening");
    service.signal("TERM");
    service.after("draining");
    sleep(ms(300)).await;
    assert!(service.is_running());
    service.signal("TERM");
    assert!(service.exit().await.success());
}
