//! Probes that come less often than a result lasts, and runs that outlast the deadline.

use healthz_core::{Alarm, Check, Health, gate};
use tokio::time::timeout;

use crate::support::*;

/// A liveness check that has passed, five minutes ago, and from now on takes `latency`.
async fn lapsed(
    health: impl FnOnce(Check) -> Health,
    latency: std::time::Duration,
) -> (Health, Dependency) {
    let db = Dependency::up();
    let health = health(Check::liveness("db", db.clone()));
    assert_probe!(health, Ready, Passing, "");
    db.take(latency);
    sleep(secs(300)).await;
    (health, db)
}

#[tokio::test(start_paused = true)]
async fn liveness_is_degraded_at_the_deadline_and_readiness_waits_for_the_run() {
    let (log, (health, _)) = (Log::capture(), lapsed(|db| health([db]), ms(1500)).await);
    for period in [secs(70), secs(300), secs(86_400)] {
        assert_eq!(timed(&health, Live).await, (Degraded, ms(800)));
        assert_eq!(timed(&health, Ready).await, (Passing, ms(700)));
        sleep(period).await;
        assert_eq!(timed(&health, Ready).await, (Passing, ms(1500)));
        sleep(period).await;
    }
    assert_eq!(log.lines(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_result_that_ages_out_during_the_wait_is_no_fault_either() {
    let (health, _) = lapsed(|db| health([db]), ms(1500)).await;
    health.report(Ready).await;
    sleep(ms(60_500)).await;
    assert_eq!(timed(&health, Ready).await, (Passing, ms(1500)));
}

#[tokio::test(start_paused = true)]
async fn a_run_that_then_fails_or_hangs_is_seen() {
    let (failing, db) = lapsed(|db| health([db]), ms(1500)).await;
    db.fail();
    assert_eq!(timed(&failing, Ready).await, (Failing, ms(1500)));
    // A failure that has aged out is not excused.
    sleep(secs(300)).await;
    assert_eq!(timed(&failing, Live).await, (Failing, ms(800)));

    let (hanging, _) = lapsed(|db| health([db]), NEVER).await;
    assert_eq!(timed(&hanging, Ready).await, (Failing, secs(5)));
    assert_probe!(hanging, Live, Failing, "db: TIMEOUT");
}

#[tokio::test(start_paused = true)]
async fn without_a_timeout_the_excuse_lasts_a_minute() {
    let (health, _) = lapsed(|db| health([db.timeout(NEVER)]), NEVER).await;
    assert_eq!(timed(&health, Ready).await, (Failing, secs(60)));
    assert_probe!(health, Live, Failing, "db: STALE");
}

#[tokio::test(start_paused = true)]
async fn a_deadline_that_the_app_has_set_is_absolute() {
    let with_deadline = |db| Health::builder().check(db).deadline(ms(800)).build().unwrap();
    let (health, _) = lapsed(with_deadline, ms(1500)).await;
    assert_eq!(timed(&health, Ready).await, (Failing, ms(800)));
    assert_probe!(health, Ready, Failing, "db: STALE");
    assert_probe!(health, Live, Degraded, "db: STALE");
}

#[tokio::test(start_paused = true)]
async fn the_lapse_of_an_optional_check_holds_up_only_its_own_route() {
    let (health, _) = lapsed(|db| health([db.optional()]), secs(3)).await;
    assert_eq!(timed(&health, Ready).await, (Degraded, ms(800)));
    assert_eq!(health.report_named("db").await.unwrap().status(), Passing);
}

#[tokio::test(start_paused = true)]
async fn a_lapsed_check_does_not_share_the_blame_for_another_that_fails() {
    let alarm = Alarm::new();
    let (health, _) =
        lapsed(|db| health([db, Check::readiness("a", alarm.clone())]), secs(3)).await;
    alarm.raise();
    assert_probe!(health, Ready, Failing, "a");
}

#[tokio::test(start_paused = true)]
async fn the_default_max_age_allows_for_a_long_timeout() {
    let db = Dependency::slow(secs(100));
    let health = health([db.db().every(secs(300)).timeout(secs(120))]);
    sleep(secs(101)).await;
    let mut watch = health.watch(Ready);
    assert!(watch.next().await.unwrap().is_healthy());
    assert!(timeout(secs(3600), watch.next()).await.is_err());
    db.take(NEVER);
    assert_eq!(watch.next().await.unwrap().reason(), "db: TIMEOUT");
}

#[tokio::test(start_paused = true)]
async fn a_restart_needs_a_run_that_fails_at_or_after_the_limit() {
    for (recovers, expected) in [(true, None), (false, Some(120))] {
        let db = Dependency::down();
        let health = health([db.db().ttl(secs(120)).restart_after(secs(60))]);
        health.report(Ready).await;
        if recovers {
            db.pass();
        }
        let mut first_failure = None;
        for second in 0..300 {
            if !health.report(Live).await.is_healthy() {
                first_failure.get_or_insert(second);
            }
            sleep(secs(1)).await;
        }
        assert_eq!(first_failure, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_pass_short_of_the_threshold_is_a_break_for_restart_after() {
    let db = Dependency::down();
    let health = health([db.db().success_threshold(2).restart_after(secs(10))]);
    for second in 0..=40 {
        if second % 8 == 5 && second < 30 {
            db.pass()
        } else {
            db.fail()
        }
        assert!(!health.report(Ready).await.is_healthy());
        assert_eq!(health.report(Live).await.is_healthy(), second < 40, "at {second} s");
        sleep(secs(1)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn checks_that_would_lapse_while_a_slower_one_is_awaited_are_kept_fresh() {
    for (slow, timeout) in [(ms(4900), 5), (ms(4500), 30), (secs(10), 30), (ms(29_900), 30)] {
        let (a, plain) = (Dependency::slow(secs(1)), Dependency::up());
        let health = health([
            Check::readiness("slow", Dependency::slow(slow)).timeout(secs(timeout)),
            Check::readiness("a", a.clone()).max_age(secs(3)),
            Check::readiness("b", Dependency::slow(ms(1500))).max_age(secs(4)),
            Check::readiness("uncached", Dependency::slow(ms(500))).ttl(ms(0)).max_age(secs(2)),
            Check::readiness("plain", plain.clone()),
        ]);
        health.report(Ready).await;
        for _ in 0..3 {
            sleep(secs(300)).await;
            assert_eq!(timed(&health, Ready).await, (Passing, slow));
        }
        assert_eq!(plain.runs(), 4, "a result that lasts is not renewed");
        a.fail();
        sleep(secs(300)).await;
        assert_probe!(health, Ready, Failing, "a: DOWN");
    }
}

#[tokio::test(start_paused = true)]
async fn a_gate_and_its_condition_are_waited_for_within_one_timeout() {
    let condition = Check::readiness("condition", Dependency::slow(secs(1))).max_age(secs(3));
    let gated = Check::readiness("gated", gate(condition.verdict(), Dependency::slow(ms(3900))));
    let health = health([condition, gated]);
    health.report(Ready).await;
    sleep(secs(300)).await;
    assert_eq!(timed(&health, Ready).await, (Passing, ms(4900)));
}
