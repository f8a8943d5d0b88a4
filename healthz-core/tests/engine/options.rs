//! Background runs, thresholds, and the options that soften or harden a failure.

use std::collections::BTreeSet;

use healthz_core::{Check, Failure, Health, Status};

use crate::support::*;

/// The status after each run, for results given as `+` and `-`.
async fn statuses(health: &Health, db: &Dependency, results: &str) -> Vec<Status> {
    let mut statuses = Vec::new();
    for result in results.chars() {
        if result == '+' {
            db.pass()
        } else {
            db.fail()
        }
        sleep(secs(1)).await;
        statuses.push(health.report(Ready).await.status());
        // A cached read is not a run.
        assert_eq!(Some(&health.report(Ready).await.status()), statuses.last());
    }
    statuses
}

#[tokio::test(start_paused = true)]
async fn background_runs_need_no_probe_and_jitter_only_shortens_the_wait() {
    let db = Dependency::up();
    let _health = health([db.db().every(secs(10))]);
    sleep(secs(1000)).await;
    let waits: BTreeSet<_> = db.starts().windows(2).map(|pair| pair[1] - pair[0]).collect();
    assert!(waits.len() > 20, "{waits:?}");
    assert!((secs(9)..ms(9300)).contains(waits.first().unwrap()), "{waits:?}");
    assert!((ms(9700)..=secs(10)).contains(waits.last().unwrap()), "{waits:?}");
}

#[tokio::test(start_paused = true)]
async fn probes_wait_only_for_the_first_background_result() {
    let db = Dependency::slow(ms(700));
    let health = health([db.db().every(secs(1))]);
    assert_eq!(timed(&health, Ready).await, (Passing, ms(700)));
    sleep(ms(1100)).await;
    assert_eq!(db.in_flight(), 1);
    assert_eq!(timed(&health, Ready).await, (Passing, ms(0)));
}

#[tokio::test(start_paused = true)]
async fn a_background_check_that_hangs_fails_within_its_interval_and_timeout() {
    let db = Dependency::up();
    let health = health([db.db().every(secs(10)).timeout(secs(2))]);
    assert_probe!(health, Ready, Passing, "");
    db.take(NEVER);
    sleep(secs(12)).await;
    assert_probe!(health, Ready, Failing, "db: TIMEOUT");
    db.take(ms(0));
    sleep(secs(10)).await;
    assert_probe!(health, Ready, Passing, "");
}

#[tokio::test(start_paused = true)]
async fn thresholds_count_runs_in_a_row() {
    let db = Dependency::up();
    let health = health([db.db().failure_threshold(3).success_threshold(2)]);
    assert_eq!(
        statuses(&health, &db, "+--+---").await,
        [Passing, Degraded, Degraded, Passing, Degraded, Degraded, Failing]
    );
    assert_eq!(statuses(&health, &db, "+-+").await, [Failing; 3]);
    assert_probe!(health, Ready, Failing, "db: DOWN");
    assert_eq!(statuses(&health, &db, "+-").await, [Passing, Degraded]);
}

#[tokio::test(start_paused = true)]
async fn the_first_result_decides_at_once_as_does_one_after_a_gap() {
    let db = Dependency::up();
    let health = health([db.db().failure_threshold(3).success_threshold(3).max_age(secs(10))]);
    assert_eq!(statuses(&health, &db, "-").await, [Failing]);
    sleep(secs(9)).await;
    assert_eq!(statuses(&health, &db, "+").await, [Passing]);
    sleep(secs(9)).await;
    assert_eq!(statuses(&health, &db, "-").await, [Failing]);
}

#[tokio::test(start_paused = true)]
async fn a_warning_degrades_and_counts_as_a_pass() {
    let db = Dependency::down();
    let health = health([db.db().ttl(ms(0))]);
    assert_probe!(health, Ready, Failing, "db: DOWN");
    db.fail_with(Failure::warning("SLOW"));
    assert_probe!(health, Ready, Degraded, "db: SLOW");
    assert!(health.report(Ready).await.is_healthy());
}

#[tokio::test(start_paused = true)]
async fn failing_is_tolerated_only_after_a_first_pass_and_only_for_so_long() {
    let db = Dependency::up();
    let health = health([db.db().tolerate(secs(2))]);
    assert_eq!(
        statuses(&health, &db, "-+---").await,
        [Failing, Passing, Degraded, Degraded, Failing]
    );
    assert_eq!(statuses(&health, &db, "+-").await, [Passing, Degraded]);
    // Rare probes do not renew the tolerance.
    sleep(secs(3600)).await;
    assert_eq!(statuses(&health, &db, "-+").await, [Failing, Passing]);
    // Nor is time in which nobody asked held against it.
    sleep(secs(3600)).await;
    assert_eq!(statuses(&health, &db, "-").await, [Degraded]);
}

#[tokio::test(start_paused = true)]
async fn tolerating_for_ever_means_required_to_start_and_optional_afterwards() {
    let db = Dependency::up();
    let health = health([db.db().tolerate(NEVER)]);
    assert_eq!(statuses(&health, &db, "-+-").await, [Failing, Passing, Degraded]);
    sleep(secs(86_400)).await;
    assert_probe!(health, Ready, Degraded, "db: DOWN");
}

#[tokio::test(start_paused = true)]
async fn staleness_is_tolerated_from_when_it_began() {
    let db = Dependency::up();
    let health =
        health([db.db().every(secs(1)).timeout(NEVER).max_age(secs(10)).tolerate(secs(5))]);
    health.report(Ready).await;
    db.take(NEVER);
    sleep(ms(14_999)).await;
    assert_probe!(health, Ready, Degraded, "db: STALE");
    sleep(ms(1)).await;
    assert_probe!(health, Ready, Failing, "db: STALE");
}

#[tokio::test(start_paused = true)]
async fn a_background_check_is_at_fault_for_staleness_between_its_runs() {
    let db = Dependency::up();
    let health = health([db.db().every(NEVER).max_age(secs(10)).tolerate(secs(5))]);
    sleep(secs(15)).await;
    assert_probe!(health, Ready, Failing, "db: STALE");
}

#[tokio::test(start_paused = true)]
async fn an_optional_failure_degrades_and_a_failing_answer_leaves_it_out() {
    let health = health([Check::readiness("queue", Dependency::down()).optional()]);
    assert_probe!(health, Ready, Degraded, "queue: DOWN");
    health.add(Dependency::down().db()).unwrap();
    assert_probe!(health, Ready, Failing, "db: DOWN");
}

#[tokio::test(start_paused = true)]
async fn liveness_starts_the_runs_of_a_restart_after_check_and_lists_it_only_when_overdue() {
    let db = Dependency::down();
    db.take(ms(100));
    let health = health([db.db().restart_after(secs(10))]);
    for _ in 0..6 {
        assert_eq!(timed(&health, Live).await, (Passing, ms(0)));
        assert_eq!(health.report(Live).await.checks().count(), 0);
        sleep(secs(2)).await;
    }
    assert_probe!(health, Live, Failing, "db: DOWN");
    db.pass();
    sleep(secs(2)).await;
    health.report(Ready).await;
    assert_probe!(health, Live, Passing, "");
}

#[tokio::test(start_paused = true)]
async fn a_gap_in_the_evidence_is_a_break_for_restart_after() {
    let health = health([Dependency::down().db().restart_after(secs(10)).max_age(secs(30))]);
    health.report(Ready).await;
    sleep(secs(30)).await;
    assert_probe!(health, Live, Passing, "");
    sleep(ms(9999)).await;
    health.report(Ready).await;
    assert_probe!(health, Live, Passing, "");
    sleep(secs(1)).await;
    health.report(Ready).await;
    assert_probe!(health, Live, Failing, "db: DOWN");
}

#[tokio::test(start_paused = true)]
async fn restart_after_counts_from_the_end_of_the_tolerance() {
    let db = Dependency::up();
    let health = health([db.db().ttl(ms(0)).tolerate(secs(5)).restart_after(secs(10))]);
    health.report(Ready).await;
    db.fail();
    health.report(Ready).await;
    sleep(ms(14_999)).await;
    health.report(Ready).await;
    assert_probe!(health, Live, Passing, "");
    sleep(ms(1)).await;
    health.report(Ready).await;
    assert_probe!(health, Live, Failing, "db: DOWN");
}

#[tokio::test(start_paused = true)]
async fn only_a_pass_ends_the_runs_of_a_startup_check() {
    let cache = Dependency::up();
    let health = health([Check::startup("cache", cache.clone())]);
    cache.fail_with(Failure::warning("COLD"));
    assert_probe!(health, Startup, Degraded, "cache: COLD");
    cache.fail();
    sleep(secs(1)).await;
    assert_probe!(health, Startup, Failing, "cache: DOWN");
    cache.pass();
    sleep(secs(1)).await;
    assert_probe!(health, Startup, Passing, "");
    cache.fail();
    sleep(secs(300)).await;
    assert_probe!(health, Startup, Passing, "");
}

#[tokio::test(start_paused = true)]
async fn a_failure_is_run_again_before_its_tolerance_ends_however_long_the_ttl() {
    for (is_back, expected) in [(true, Passing), (false, Failing)] {
        let db = Dependency::up();
        let health = health([db.db().ttl(secs(60)).tolerate(secs(10))]);
        health.report(Ready).await;
        db.fail();
        sleep(secs(60)).await;
        assert_probe!(health, Ready, Degraded, "db: DOWN");
        if is_back {
            db.pass();
        }
        sleep(secs(10)).await;
        assert_eq!(health.report(Ready).await.status(), expected);
    }
}
