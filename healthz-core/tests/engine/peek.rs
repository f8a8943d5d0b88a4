//! The last status of a check, without a wait.

use healthz_core::{Check, Failure, Heartbeat};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn it_starts_the_run_that_is_due_and_sees_through_what_softens() {
    let db = Dependency::up();
    let health = health([db.db().tolerate(NEVER).optional()]);
    assert_eq!((health.peek("db"), health.peek("cache")), (Some(Degraded), None));
    sleep(ms(1)).await;
    assert_eq!((health.peek("db"), db.runs()), (Some(Passing), 1));

    for (failure, before, after) in
        [(Failure::new("DOWN"), Passing, Failing), (Failure::warning("BUSY"), Failing, Degraded)]
    {
        db.fail_with(failure);
        sleep(secs(1)).await;
        assert_eq!(health.peek("db"), Some(before));
        sleep(ms(1)).await;
        assert_eq!(health.peek("db"), Some(after));
    }
    assert_eq!(db.runs(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_quiet_night_turns_no_request_away_and_a_missed_run_does() {
    let (quiet, wedged) = (Dependency::up(), Dependency::up());
    let background = Check::readiness("wedged", wedged.clone()).every(secs(1)).timeout(NEVER);
    let health = health([quiet.db(), background]);
    health.report(Ready).await;
    wedged.take(NEVER);
    sleep(secs(86_400)).await;
    assert_eq!((health.peek("db"), health.peek("wedged")), (Some(Passing), Some(Failing)));
}

#[tokio::test(start_paused = true)]
async fn a_group_is_as_bad_as_its_worst_and_time_alone_counts() {
    let beats = |name, limit| Check::liveness(name, Heartbeat::new(secs(limit))).group("loops");
    let health = health([beats("quick", 1), beats("slow", 60)]);
    assert_eq!(health.peek("loops"), Some(Passing));
    sleep(secs(1)).await;
    assert_eq!((health.peek("loops"), health.peek("slow")), (Some(Failing), Some(Passing)));
}

#[tokio::test(start_paused = true)]
async fn an_old_failure_turns_no_request_away_until_a_new_run_confirms_it() {
    for (quiet, is_back) in [(10, true), (70, true), (86_400, true), (10, false), (70, false)] {
        let db = Dependency::down();
        let health = health([db.db()]);
        health.report(Ready).await;
        assert_eq!(health.peek("db"), Some(Failing));
        db.take(ms(100));
        if is_back {
            db.pass();
        }
        sleep(secs(quiet)).await;
        assert_eq!([health.peek("db"), health.peek("db")], [Some(Degraded); 2]);
        sleep(ms(101)).await;
        assert_eq!(health.peek("db"), Some(if is_back { Passing } else { Failing }));
    }
}

#[tokio::test(start_paused = true)]
async fn under_steady_traffic_an_outage_turns_every_request_away() {
    let db = Dependency::slow(NEVER);
    let health = health([db.db()]);
    health.peek("db");
    sleep(secs(5)).await;
    for _ in 0..100 {
        assert_eq!(health.peek("db"), Some(Failing));
        sleep(ms(1700)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn nor_does_an_old_blip_or_the_first_run_of_a_backend() {
    let (db, slow) = (Dependency::up(), Dependency::slow(secs(1)));
    let cloud = healthz_core::Backends::builder().backend("a", (), slow).build().unwrap();
    let health = health([db.db().failure_threshold(3), Check::readiness("cloud", cloud)]);
    assert_eq!(health.peek("cloud"), Some(Degraded));
    health.report(Ready).await;
    db.fail();
    sleep(secs(1)).await;
    assert_probe!(health, Ready, Degraded, "db: DOWN");
    db.pass();
    sleep(secs(70)).await;
    assert_eq!(health.peek("db"), Some(Degraded));
}

#[test]
fn a_hook_that_peeks_neither_starves_the_runtime_nor_overflows_the_stack() {
    let db = Dependency::up();
    let with_a_hook_that_peeks = || {
        let health = health([db.db().ttl(ms(0))]);
        let (asker, counted) = (health.clone(), db.clone());
        health.on_run(move |run| {
            if counted.runs() < 10_000 {
                asker.peek(run.name());
            }
        });
        health
    };
    // With no runtime, the run fails at once.
    assert_eq!(with_a_hook_that_peeks().peek("db"), Some(Failing));

    paused_runtime().block_on(async {
        let health = with_a_hook_that_peeks();
        health.peek("db");
        tokio::task::yield_now().await;
        assert!((1..10_000).contains(&db.runs()));
    });
}
