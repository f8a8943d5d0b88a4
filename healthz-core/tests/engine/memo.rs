//! The cached response: served when it holds, and never when it does not.

use healthz_core::adapter::Responder;
use healthz_core::{Check, Failure, Flag, Health, Heartbeat};

use crate::support::*;

fn mounted(health: &Health) -> Responder {
    Responder::new(health.clone())
}

fn is_cached(responder: &Responder, path: &str) -> bool {
    [None, Some("t=1")].into_iter().all(|query| answer(responder, path, query).is_ready())
}

/// The status, from a response that is then cached if it can be.
async fn settled(responder: &Responder, path: &str) -> u16 {
    get(responder, path, None).await;
    get(responder, path, None).await.status()
}

#[tokio::test(start_paused = true)]
async fn it_is_served_until_a_run_is_due() {
    let responder = mounted(&health([Dependency::up().db().timeout(ms(100)).ttl(secs(10))]));
    assert!(!is_cached(&responder, "/readyz"));
    get(&responder, "/readyz", None).await;
    sleep(ms(9999)).await;
    assert!(is_cached(&responder, "/readyz"));
    sleep(ms(1)).await;
    assert!(!is_cached(&responder, "/readyz"));
}

#[tokio::test(start_paused = true)]
async fn it_outlasts_background_runs_that_change_nothing() {
    let timer = Dependency::slow(ms(10));
    let responder = mounted(&health([Check::liveness("timer", timer.clone()).every(secs(1))]));
    settled(&responder, "/livez").await;
    sleep(secs(4)).await;
    assert!(timer.runs() > 3 && is_cached(&responder, "/livez"));
}

#[tokio::test(start_paused = true)]
async fn none_is_made_while_the_next_probe_would_wait() {
    let db = Dependency::slow(ms(100));
    let health = health([db.db().ttl(ms(0)), Check::readiness("slow", Dependency::slow(ms(500)))]);
    let responder = mounted(&health);
    // The first probe reads `db` while the run that this one starts is in flight.
    let second = async {
        sleep(ms(450)).await;
        db.fail();
        health.report(Ready).await;
    };
    let first = async {
        assert_eq!(get(&responder, "/readyz", None).await.status(), 200);
        assert_eq!(get(&responder, "/readyz", None).await.status(), 503);
    };
    tokio::join!(first, second);
}

#[tokio::test(start_paused = true)]
async fn liveness_has_one_while_a_restart_after_check_runs_and_drops_it_at_the_timeout() {
    let responder = mounted(&health([Dependency::slow(NEVER)
        .db()
        .timeout(secs(2))
        .restart_after(secs(1))
        .ttl(NEVER)]));
    assert_eq!(settled(&responder, "/livez").await, 200);
    assert!(is_cached(&responder, "/livez"));
    sleep(secs(3)).await;
    // This starts the run that confirms the failure.
    assert_eq!(settled(&responder, "/livez").await, 200);
    assert!(is_cached(&responder, "/livez"));
    sleep(secs(2)).await;
    assert_eq!(get(&responder, "/livez", None).await.status(), 503);
}

#[tokio::test(start_paused = true)]
async fn a_warning_that_becomes_a_tolerated_failure_with_the_same_reason_ends_it_in_time() {
    let flag = Flag::new();
    flag.fail(Failure::warning("SLOW"));
    let responder = mounted(&health([Check::readiness("db", flag.clone()).tolerate(secs(5))]));
    assert_eq!(settled(&responder, "/readyz").await, 200);
    flag.fail(Failure::new("SLOW"));
    sleep(secs(5)).await;
    assert_eq!(get(&responder, "/readyz", None).await.status(), 503);
}

#[tokio::test(start_paused = true)]
async fn a_check_added_or_removed_during_a_wait_is_not_lost_in_it() {
    for (change, first, next) in [("add", 503, 503), ("remove", 200, 200), ("swap", 200, 200)] {
        let slow = Dependency::slow(ms(500));
        let health = health([slow.db(), Check::readiness("old", Dependency::slow(ms(400)))]);
        let responder = mounted(&health);
        let meanwhile = async {
            sleep(ms(100)).await;
            if change != "add" {
                health.remove("old");
            }
            match change {
                "add" => health.add(Check::readiness("new", Dependency::down())).unwrap(),
                "swap" => health.add(Check::readiness("old", Dependency::up())).unwrap(),
                _ => {}
            }
        };
        assert_eq!(
            tokio::join!(get(&responder, "/readyz", None), meanwhile).0.status(),
            first,
            "{change}"
        );
        assert_eq!(get(&responder, "/readyz", None).await.status(), next, "{change}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_probe_with_a_zero_ttl_does_not_wait_for_the_run_after_its_own() {
    let health = health([Dependency::slow(ms(100)).db().ttl(ms(0))]);
    let eager = async {
        for _ in 0..5 {
            health.report(Ready).await;
        }
    };
    assert_eq!(tokio::join!(biased; eager, timed(&health, Ready)).1, (Passing, ms(100)));
}

#[tokio::test(start_paused = true)]
async fn arming_a_heartbeat_ends_one_that_was_made_for_ever() {
    let beat = Heartbeat::unarmed(secs(20));
    let responder = mounted(&health([Check::liveness("loop", beat.clone())]));
    assert_eq!(settled(&responder, "/livez").await, 200);
    beat.arm();
    sleep(secs(20)).await;
    assert_eq!(get(&responder, "/livez", None).await.status(), 503);
}

#[tokio::test(start_paused = true)]
async fn a_failure_that_is_only_worded_like_pending_ends_it() {
    let flag = Flag::new();
    let responder = mounted(&health([Check::liveness("flag", flag.clone())]));
    assert_eq!(settled(&responder, "/livez").await, 200);
    flag.fail(Failure::new("PENDING"));
    assert_eq!(get(&responder, "/livez", None).await.status(), 503);
}
