//! Many probes, slow checks and clients that hang up.

use std::time::Duration;

use futures_util::future::join_all;
use healthz::axum::HealthLayer;
use healthz::testing::{Fake, Step};
use healthz::{Check, Endpoints, Flag, Health, Source};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep};

use crate::mounts::{self, Ask};
use crate::support::client::get;
use crate::support::process::passed_in_own_process;
use crate::support::{eventually, failing, health, log, ms, secs, serve};

fn slow(fake: &Fake, latency: Duration) -> impl Source + use<> {
    let fake = fake.clone();
    move || async move {
        let outcome = fake.check().await;
        sleep(latency).await;
        outcome
    }
}

/// The status, the reason and the time taken.
async fn timed(ask: &Ask, path: &str) -> (u16, String, Duration) {
    let start = Instant::now();
    let reply = ask(format!("GET {path}")).await;
    (reply.status, reply.reason(), start.elapsed())
}

/// Runs a scenario on each mount, with a `Health` of its own.
async fn on_each_mount<T>(setup: impl Fn() -> (Health, T), scenario: impl AsyncFn(Ask, T)) {
    for index in 0..mounts::in_memory(&health([]).into()).await.len() {
        let (health, controls) = setup();
        scenario(mounts::in_memory(&health.into()).await.remove(index).1, controls).await;
    }
}

fn db(latency: Duration, options: fn(Check) -> Check) -> (Health, Fake) {
    let db = Fake::default();
    (health([options(Check::readiness("db", slow(&db, latency)))]), db)
}

#[tokio::test]
async fn a_thousand_probes_at_once_run_each_check_once_across_adapters_and_actix_workers() {
    if passed_in_own_process("ulimit -n 4096").await {
        return;
    }
    let fakes = [Fake::default(), Fake::default()];
    let checks = (0..2).map(|n| Check::readiness(format!("c{n}"), slow(&fakes[n], ms(300))));
    let builder = checks.fold(Health::builder(), |builder, check| builder.check(check));
    let endpoints = Endpoints::new(
        builder.ttl(secs(3600)).timeout(secs(60)).deadline(secs(60)).build().unwrap(),
    );
    let actix = mounts::serve_actix(&endpoints, 4);
    let axum = serve(axum::Router::new().layer(HealthLayer::new(endpoints))).await;
    let replies = join_all(
        (0..1000)
            .map(|n| get(if n % 4 == 0 { axum } else { actix }, ["/readyz", "/healthz"][n % 2])),
    )
    .await;
    assert!(replies.iter().all(|reply| reply.status == 200));
    assert_eq!(fakes.map(|fake| fake.runs()), [1, 1]);
}

#[tokio::test(start_paused = true)]
async fn each_burst_gets_the_result_of_one_run() {
    on_each_mount(
        || db(ms(500), |check| check),
        async |ask, db| {
            for (burst, status, reason) in [(1, 200, ""), (2, 503, "db: ERROR")] {
                let answers = join_all((0..200).map(|_| timed(&ask, "/readyz"))).await;
                assert!(answers.iter().all(|answer| *answer == (status, reason.into(), ms(500))));
                assert_eq!(db.runs(), burst);
                db.set([Step::Fail("down".into())]);
                sleep(secs(1)).await;
            }
        },
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn ten_hung_checks_of_fifteen_cost_one_timeout() {
    let check = |n| {
        Check::readiness(format!("c{n}"), Fake::new([if n < 10 { Step::Hang } else { Step::Pass }]))
            .timeout(ms(200))
    };
    on_each_mount(
        || (health((0..15).map(check)), ()),
        async |ask, ()| {
            let (status, reason, took) = timed(&ask, "/readyz").await;
            assert_eq!((status, reason.matches("TIMEOUT").count(), took), (503, 10, ms(200)));
            assert_eq!(ask("GET /readyz?verbose".into()).await.body.matches("[+]c").count(), 5);
        },
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_hung_dependency_costs_readiness_by_the_deadline_and_liveness_nothing() {
    on_each_mount(
        || db(ms(0), |check| check),
        async |ask, db| {
            db.set([Step::Hang, Step::Panic, Step::Pass]);
            assert_eq!((timed(&ask, "/livez").await, db.runs()), ((200, "".into(), ms(0)), 0));
            assert_eq!(timed(&ask, "/readyz").await, (503, "db: PENDING".into(), ms(800)));
            assert_eq!(timed(&ask, "/livez").await, (200, "".into(), ms(0)));
            sleep(ms(4200)).await;
            for (status, reason) in [(503, "db: TIMEOUT"), (503, "db: PANIC"), (200, "")] {
                assert_eq!(timed(&ask, "/readyz").await, (status, reason.into(), ms(0)));
                sleep(secs(1)).await;
            }
        },
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_background_check_that_hangs_does_not_keep_its_old_pass() {
    let timing_out: fn(Check) -> Check = |check| check.every(secs(10)).timeout(secs(2));
    let going_stale: fn(Check) -> Check =
        |check| check.every(secs(10)).timeout(secs(13)).max_age(secs(12));
    for (options, reason) in [(timing_out, "db: TIMEOUT"), (going_stale, "db: STALE")] {
        on_each_mount(
            || db(ms(0), options),
            async |ask, db| {
                assert_eq!(timed(&ask, "/readyz").await.0, 200);
                db.set([Step::Hang, Step::Pass]);
                sleep(secs(12)).await;
                assert_eq!(timed(&ask, "/readyz").await, (503, reason.into(), ms(0)));
                sleep(secs(22)).await;
                assert_eq!(timed(&ask, "/readyz").await.0, 200);
            },
        )
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn readiness_is_never_early_and_the_log_has_no_line_for_a_probe() {
    let setup = || {
        log::take();
        let started = Flag::new();
        (health([Check::startup("migrations", started.clone())]), started)
    };
    on_each_mount(setup, async |ask, started| {
        for round in 0..100 {
            assert_eq!((timed(&ask, "/readyz").await.0, timed(&ask, "/livez").await.0), (503, 200));
            let logged = log::take();
            assert_eq!(logged.contains("migrations"), round == 0, "round {round}: {logged}");
        }
        started.pass();
        assert_eq!(timed(&ask, "/readyz").await.0, 200);
        assert!(log::take().contains("check=migrations"));
    })
    .await;
}

#[tokio::test]
async fn a_client_that_hangs_up_does_not_cancel_the_run() {
    let (db, finished) = (Fake::default(), Fake::default());
    let source = healthz::gate(slow(&db, ms(300)), finished.clone());
    let endpoints = health([Check::readiness("db", source).ttl(ms(0))]).into();
    let servers = [
        mounts::serve_wrapping(&endpoints, axum::Router::new()).await,
        mounts::serve_actix(&endpoints, 1),
    ];
    for (address, runs) in servers.into_iter().zip(1..) {
        let mut client = TcpStream::connect(address).await.unwrap();
        client.write_all(b"GET /readyz HTTP/1.1\r\nhost: test\r\n\r\n").await.unwrap();
        eventually(runs, async || db.runs()).await;
        drop(client);
        eventually(runs, async || finished.runs()).await;
    }
}

#[tokio::test]
async fn haproxys_default_check_gets_the_verdict() {
    let endpoints = health([Check::readiness("db", failing("DOWN"))]).into();
    let own =
        healthz::server::HealthServer::bind("127.0.0.1:0", Endpoints::clone(&endpoints)).unwrap();
    for address in [
        mounts::serve_wrapping(&endpoints, axum::Router::new()).await,
        mounts::serve_actix(&endpoints, 1),
        own.local_addr(),
    ] {
        let (mut client, mut answer) = (TcpStream::connect(address).await.unwrap(), String::new());
        client.write_all(b"OPTIONS /readyz HTTP/1.0\r\n\r\n").await.unwrap();
        client.read_to_string(&mut answer).await.unwrap();
        assert!(answer.starts_with("HTTP/1.0 503") && answer.ends_with("\r\n\r\n"), "{answer}");
    }
}
