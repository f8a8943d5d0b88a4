//! Numbers that runs report.

use std::sync::{Arc, OnceLock};

use futures_util::FutureExt;
use healthz_core::adapter::Responder;
use healthz_core::{Check, Failure, Health, Source, Unit, blocking, measure};

use crate::support::*;

async fn values(health: &Health, name: &str) -> Vec<String> {
    let report = health.report(Ready).await;
    report
        .check(name)
        .unwrap()
        .measurements()
        .iter()
        .map(|m| format!("{}={}", m.name(), m.value()))
        .collect()
}

#[tokio::test(start_paused = true)]
async fn each_check_has_the_values_of_its_own_last_run_however_that_ended() {
    let measuring = |value: f64, then: Dependency| {
        move || async move {
            measure("before", value, Unit::Count);
            sleep(ms(10)).await;
            measure("after", value, Unit::Seconds);
            then.check().await
        }
    };
    let health = health([
        Check::readiness("passes", measuring(1.0, Dependency::up())),
        Check::readiness("fails", measuring(2.0, Dependency::down())),
        Check::readiness("hangs", measuring(3.0, Dependency::slow(NEVER))).timeout(ms(100)),
        Dependency::slow(ms(10)).db(),
    ]);
    measure("outside", 1.0, Unit::Count);
    for (name, value) in [("passes", 1.0), ("fails", 2.0), ("hangs", 3.0)] {
        assert_eq!(
            values(&health, name).await,
            [format!("before={value}"), format!("after={value}")]
        );
    }
    assert_eq!(values(&health, "db").await, [""; 0]);
}

#[tokio::test]
async fn blocking_code_can_measure() {
    let source = blocking(|| {
        measure("files", 7.0, Unit::Count);
        Err(Failure::new("BACKLOG"))
    });
    let health = Health::builder().check(Check::readiness("spool", source)).deadline(NEVER);
    assert_eq!(values(&health.build().unwrap(), "spool").await, ["files=7"]);
}

#[tokio::test(start_paused = true)]
async fn their_count_and_names_are_bounded() {
    let long: &str = "x".repeat(65).leak();
    let health = health([Check::readiness("c", move || async move {
        for name in ["", "a b", "<a>", long, "a", "a", "b", "c", "d", "e", "f", "g", "h", "i"] {
            measure(name, 1.0, Unit::Count);
        }
        measure("a", 2.0, Unit::Count);
        measure("b", f64::NAN, Unit::Count);
        Ok(())
    })]);
    assert_eq!(values(&health, "c").await.join(" "), "a=2 c=1 d=1 e=1 f=1 g=1 h=1");
}

#[tokio::test(start_paused = true)]
async fn they_are_no_change_of_state() {
    let (log, db) = (Log::capture(), Dependency::up());
    let health = health([Check::readiness("db", move || async move {
        if db.runs() < 8 {
            measure("runs", db.runs() as f64, Unit::Count);
        }
        db.check().await
    })]);
    let (responder, mut watch) = (Responder::new(health.clone()), health.watch(Ready));
    let first = get(&responder, "/readyz", Some("verbose")).await;
    watch.next().await;
    sleep(ms(5500)).await;
    assert_eq!(values(&health, "db").await, ["runs=5"]);
    assert_eq!(get(&responder, "/readyz", Some("verbose")).await, first);
    sleep(secs(5)).await;
    assert_eq!(values(&health, "db").await, [""; 0], "an old value is not kept");
    assert!(watch.next().now_or_never().is_none() && log.lines().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_run_keeps_its_values_when_its_timeout_is_counted_in_the_middle_of_a_step() {
    let slot = Arc::new(OnceLock::<Health>::new());
    let own = slot.clone();
    let source = move || async move {
        measure("lag", 7.0, Unit::Seconds);
        // As if it blocked past its timeout, while another thread probes.
        tokio::time::advance(secs(10)).now_or_never();
        own.get().unwrap().status(Ready).now_or_never();
        Ok(())
    };
    let health = slot.get_or_init(|| health([Check::readiness("db", source).ttl(secs(30))]));
    assert_probe!(health, Ready, Failing, "db: TIMEOUT");
    assert_eq!(values(health, "db").await, ["lag=7"]);
}
