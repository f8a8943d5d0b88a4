//! Which checks are asked, when they run, and how long a probe waits.

use futures_util::future::join_all;
use healthz_core::{Check, Class, Failure, Health};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn each_probe_asks_only_its_classes_in_the_order_added() {
    let (ready, live, startup) = (Dependency::down(), Dependency::up(), Dependency::down());
    let health = health([
        Check::readiness("r", ready.clone()).describe("It answers."),
        Check::liveness("l", live.clone()),
        Check::startup("s", startup.clone()),
    ]);
    let names = async |probe| {
        health.report(probe).await.checks().map(|check| check.name().to_owned()).collect::<Vec<_>>()
    };

    assert_eq!(names(Live).await, ["l"]);
    assert_eq!((ready.runs(), live.runs(), startup.runs()), (0, 1, 0));
    assert_eq!(names(Startup).await, ["s"]);
    assert_eq!(ready.runs(), 0);
    assert_eq!(names(Ready).await, ["r", "l", "s", "shutdown"]);
    assert_probe!(health, Ready, Failing, "r: DOWN; s: DOWN");

    let report = health.report(Ready).await;
    let check = report.check("r").unwrap();
    assert_eq!((check.class(), check.description()), (Class::Readiness, Some("It answers.")));
    assert!(!report.is_healthy() && report.check("nope").is_none());
}

#[tokio::test(start_paused = true)]
async fn a_probe_with_no_checks_passes() {
    for probe in [Live, Ready, Startup] {
        assert_probe!(health([]), probe, Passing, "");
    }
}

#[tokio::test(start_paused = true)]
async fn a_result_is_served_until_its_ttl_ends_counted_from_the_end_of_its_run() {
    let db = Dependency::slow(ms(300));
    let health = health([db.db()]);
    assert_eq!(timed(&health, Ready).await, (Passing, ms(300)));
    db.fail();
    sleep(ms(999)).await;
    assert_eq!(timed(&health, Ready).await, (Passing, ms(0)));
    let report = health.report(Ready).await;
    let check = report.check("db").unwrap();
    assert_eq!((check.age(), check.duration()), (Some(ms(999)), Some(ms(300))));

    sleep(ms(1)).await;
    assert_eq!(timed(&health, Ready).await, (Failing, ms(300)));
    sleep(ms(999)).await;
    assert_eq!(timed(&health, Ready).await, (Failing, ms(0)));
    assert_eq!(db.runs(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_zero_ttl_runs_the_check_for_each_probe() {
    let db = Dependency::up();
    let health = health([db.db().ttl(ms(0))]);
    for run in 1..=3 {
        assert_probe!(health, Ready, Passing, "");
        assert_eq!(db.runs(), run);
    }
}

#[tokio::test(start_paused = true)]
async fn a_checks_own_options_win_over_the_builders_defaults() {
    let [default, own, failing, own_failing] =
        [Dependency::up(), Dependency::up(), Dependency::down(), Dependency::down()];
    let health = Health::builder()
        .check(Check::readiness("default", default.clone()))
        .check(Check::readiness("own", own.clone()).ttl(secs(2)))
        .check(Check::readiness("failing", failing.clone()))
        .check(Check::startup("hung", Dependency::slow(NEVER)))
        .ttl(secs(10))
        .failure_ttl(secs(5))
        .timeout(ms(100))
        .build()
        .unwrap();
    health.add(Check::readiness("own-failing", own_failing.clone()).failure_ttl(secs(1))).unwrap();
    assert_probe!(health, Startup, Failing, "hung: TIMEOUT");
    health.remove("hung");
    for _ in 0..20 {
        health.report(Ready).await;
        sleep(secs(1)).await;
    }
    assert_eq!([default, own, failing, own_failing].map(|check| check.runs()), [2, 10, 4, 20]);
}

#[tokio::test(start_paused = true)]
async fn each_burst_of_probes_shares_one_run() {
    let db = Dependency::slow(ms(500));
    let health = health([db.db()]);
    for (burst, status) in [(1, Passing), (2, Failing)] {
        let answers = join_all((0..1000).map(|_| timed(&health, Ready))).await;
        assert!(answers.iter().all(|&answer| answer == (status, ms(500))));
        assert_eq!(db.runs(), burst);
        db.fail();
        sleep(secs(1)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_probe_takes_as_long_as_its_slowest_check() {
    let health =
        health((0..100).map(|n| Check::readiness(format!("c{n}"), Dependency::slow(ms(50)))));
    assert_eq!(timed(&health, Ready).await, (Passing, ms(50)));
}

#[tokio::test(start_paused = true)]
async fn a_caller_that_hangs_up_neither_cancels_the_run_nor_loses_its_result() {
    let db = Dependency::slow(ms(500));
    let health = health([db.db()]);
    assert!(tokio::time::timeout(ms(100), health.report(Ready)).await.is_err());
    sleep(ms(500)).await;
    assert_eq!(timed(&health, Ready).await, (Passing, ms(0)));
    assert_eq!(db.runs(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_hung_check_is_pending_at_the_deadline_and_dropped_at_its_timeout() {
    let db = Dependency::slow(NEVER);
    let health = health([Check::liveness("db", db.clone())]);
    assert_eq!(timed(&health, Ready).await, (Failing, ms(800)));
    assert_probe!(health, Ready, Failing, "db: PENDING");
    assert_probe!(health, Live, Degraded, "db: PENDING");
    sleep(ms(4199)).await;
    assert_eq!(timed(&health, Live).await, (Degraded, ms(0)));
    sleep(ms(2)).await;
    assert_probe!(health, Live, Failing, "db: TIMEOUT");
    assert_eq!((db.runs(), db.in_flight()), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn the_deadline_counts_from_the_start_of_the_run() {
    let health =
        Health::builder().check(Dependency::slow(NEVER).db()).deadline(ms(300)).build().unwrap();
    let late = async {
        sleep(ms(200)).await;
        timed(&health, Ready).await
    };
    assert_eq!(tokio::join!(timed(&health, Ready), late), ((Failing, ms(300)), (Failing, ms(100))));
}

#[tokio::test(start_paused = true)]
async fn past_the_deadline_the_last_result_stands_until_it_is_stale() {
    let db = Dependency::up();
    let health = health([db.db().timeout(NEVER)]);
    health.report(Ready).await;
    db.take(NEVER);
    sleep(secs(1)).await;
    assert_eq!(timed(&health, Ready).await, (Passing, ms(800)));
    sleep(ms(59_199)).await;
    assert_probe!(health, Ready, Passing, "");
    sleep(ms(1)).await;
    assert_probe!(health, Ready, Failing, "db: STALE");
}

#[tokio::test(start_paused = true)]
async fn a_max_age_under_the_ttl_brings_the_next_run_forward() {
    let db = Dependency::up();
    let health = health([db.db().ttl(secs(10)).max_age(secs(2))]);
    health.report(Ready).await;
    sleep(secs(2)).await;
    assert_probe!(health, Ready, Passing, "");
    assert_eq!(db.runs(), 2);
}

#[tokio::test(start_paused = true)]
async fn many_hung_checks_cost_one_timeout() {
    let latency = |n| if n < 10 { NEVER } else { ms(0) };
    let health =
        health((0..15).map(|n| {
            Check::readiness(format!("c{n}"), Dependency::slow(latency(n))).timeout(ms(200))
        }));
    assert_eq!(timed(&health, Ready).await, (Failing, ms(200)));
    let report = health.report(Ready).await;
    let reasons: Vec<_> =
        report.checks().take(15).map(|check| check.failure().map(Failure::reason)).collect();
    assert_eq!(reasons, [&[Some("TIMEOUT"); 10][..], &[None; 5]].concat());
}

#[tokio::test(start_paused = true)]
async fn the_probe_after_a_timeout_gets_a_run_of_its_own() {
    let db = Dependency::slow(NEVER);
    let health = health([db.db().timeout(ms(100)).ttl(ms(0))]);
    assert_probe!(health, Ready, Failing, "db: TIMEOUT");
    db.take(ms(0));
    assert_probe!(health, Ready, Passing, "");
}

#[tokio::test(start_paused = true)]
async fn a_startup_check_that_has_passed_never_runs_again() {
    let (lazy, background) = (Dependency::down(), Dependency::down());
    let health = health([
        Check::startup("lazy", lazy.clone()),
        Check::startup("timer", background.clone()).every(secs(10)),
    ]);
    assert_probe!(health, Startup, Failing, "lazy: DOWN; timer: DOWN");
    lazy.pass();
    background.pass();
    sleep(secs(11)).await;
    assert_probe!(health, Startup, Passing, "");
    lazy.fail();
    background.fail();
    sleep(secs(3600)).await;
    assert_probe!(health, Ready, Passing, "");
    assert_eq!((lazy.runs(), background.runs()), (2, 2));
}

#[tokio::test(start_paused = true)]
async fn checks_can_be_added_and_removed_while_a_probe_waits() {
    let hung = Dependency::slow(NEVER);
    let health = health([hung.db().group("stores")]);
    let change = async {
        sleep(ms(100)).await;
        health.add(Check::readiness("new", Dependency::down())).unwrap();
        assert!(health.remove("db"));
    };
    // At no moment were all its checks passing.
    assert_eq!(tokio::join!(timed(&health, Ready), change).0, (Failing, ms(100)));
    assert_probe!(health, Ready, Failing, "new: DOWN");
    assert_eq!(hung.in_flight(), 0);
    assert!(!health.remove("db") && !health.remove("shutdown"));
    // Its group went with its last member.
    health.add(Check::readiness("stores", Dependency::up())).unwrap();
}

#[tokio::test(start_paused = true)]
async fn never_is_allowed_everywhere() {
    for never in [NEVER, secs(u64::MAX / 2), secs(i64::MAX as u64 - 1_000_000)] {
        let (lazy, background) = (Dependency::up(), Dependency::down());
        let all = |check: Check| {
            check
                .ttl(never)
                .failure_ttl(never)
                .timeout(never)
                .max_age(never)
                .tolerate(never)
                .restart_after(never)
        };
        let health = Health::builder()
            .check(all(lazy.db()))
            .check(all(Check::readiness("timer", background.clone())).every(never))
            .deadline(never)
            .build()
            .unwrap();
        for _ in 0..2 {
            assert_probe!(health, Ready, Failing, "timer: DOWN");
            assert_probe!(health, Live, Passing, "");
            sleep(secs(365 * 86_400)).await;
        }
        assert_eq!((lazy.runs(), background.runs()), (1, 1));
    }
}
