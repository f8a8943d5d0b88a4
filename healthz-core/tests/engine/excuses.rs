//! `excused_by`, with nothing but liveness probed.

use std::time::Duration;

use healthz_core::{Alarm, Check, Failure, Health, Heartbeat, Status, Work};
use tokio::time::Instant;

use crate::support::*;

const EXCUSED: &str = "work: STUCK (excused by db)";

fn stuck_on(dependency: Check, work: &Work) -> Health {
    health([Check::liveness("work", work.stuck_after(secs(60))).excused_by("db"), dependency])
}

/// Probes each second until liveness has this status, for at most an hour.
async fn time_until(health: &Health, status: Status) -> Option<Duration> {
    let began = Instant::now();
    while health.status(Live).await != status {
        sleep(secs(1)).await;
        if began.elapsed() > secs(3600) {
            return None;
        }
    }
    Some(began.elapsed())
}

#[tokio::test(start_paused = true)]
async fn each_kind_of_trouble_excuses_and_then_the_limit_starts_anew() {
    type Trouble = (fn(&Dependency), fn(Check) -> Check);
    let troubles: [Trouble; 5] = [
        (Dependency::fail, |db| db),
        (Dependency::fail, |db| db.tolerate(NEVER)),
        (Dependency::fail, Check::optional),
        (|db| db.fail_with(Failure::warning("BUSY")), |db| db),
        (|db| db.take(NEVER), |db| db.timeout(ms(500)).ttl(ms(500))),
    ];
    for (trouble, options) in troubles {
        let (db, work) = (Dependency::up(), Work::new());
        let health = stuck_on(options(db.db()), &work);
        assert_probe!(health, Live, Passing, "");
        trouble(&db);
        let _job = work.begin();
        assert_eq!(time_until(&health, Failing).await, None);
        assert_probe!(health, Live, Degraded, EXCUSED);

        db.pass();
        db.take(ms(0));
        let time = time_until(&health, Failing).await.unwrap();
        assert!((secs(60)..=secs(62)).contains(&time), "{time:?}");
        assert_probe!(health, Live, Failing, "work: STUCK");
    }
}

#[tokio::test(start_paused = true)]
async fn the_log_has_the_excuse_before_the_first_probe() {
    let (log, alarm) = (Log::capture(), Alarm::new());
    let _health =
        health([Check::liveness("BAD", alarm.clone()).excused_by("db"), Dependency::up().db()]);
    alarm.raise();
    let cause = "check=BAD reason=BAD (excused until db has answered)";
    assert_eq!(log.lines(), [format!("WARN healthz: check degraded {cause}")]);
}

#[tokio::test(start_paused = true)]
async fn a_dependency_that_passes_excuses_nothing() {
    let work = Work::new();
    let health = stuck_on(Dependency::up().db(), &work);
    let _job = work.begin();
    assert_eq!(time_until(&health, Failing).await, Some(secs(60)));
}

#[tokio::test(start_paused = true)]
async fn an_old_pass_is_no_proof_and_liveness_does_not_wait_for_a_new_one() {
    let (db, work) = (Dependency::up(), Work::new());
    let health = stuck_on(db.db(), &work);
    health.report(Ready).await;
    db.take(secs(2));
    let _job = work.begin();
    sleep(secs(60)).await;

    assert_eq!(timed(&health, Live).await, (Degraded, ms(0)));
    assert_probe!(health, Live, Degraded, "work: STUCK (excused until db has answered)");
    assert_eq!(health.status(Live).await, Degraded);
    sleep(ms(2001)).await;
    assert_eq!(health.status(Live).await, Failing);
}

#[tokio::test(start_paused = true)]
async fn the_time_to_recover_stands_still_without_work() {
    let (down, work) = (Alarm::new(), Work::new());
    let health = stuck_on(Check::readiness("db", down.clone()), &work);
    down.raise();
    let job = work.begin();
    sleep(secs(100)).await;
    drop(job);
    down.clear();
    assert_eq!(time_until(&health, Failing).await, None);

    let _job = work.begin();
    assert_eq!(time_until(&health, Failing).await, Some(secs(60)));
}

#[tokio::test(start_paused = true)]
async fn any_source_can_be_excused_by_a_group_and_gets_its_own_time() {
    let (alarm, failing) = (Alarm::new(), Dependency::down().db());
    alarm.raise();
    for (check, recovery) in [
        (Check::liveness("own", Heartbeat::new(secs(7))), 7),
        (Check::liveness("own", alarm), 30),
        (Check::liveness("own", Dependency::down()).every(secs(40)), 45),
        (failing.restart_after(secs(10)), 30 + 10),
    ] {
        let down = Alarm::new();
        down.raise();
        let health = health([
            Check::readiness("first", Alarm::new()).group("brokers"),
            Check::readiness("second", down.clone()).group("brokers"),
            check.excused_by("brokers"),
        ]);
        assert_eq!(time_until(&health, Failing).await, None);
        down.clear();
        assert_eq!(time_until(&health, Failing).await, Some(secs(recovery)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_failure_that_began_after_the_recovery_counts_at_once() {
    let (down, own) = (Alarm::new(), Alarm::new());
    let excused = Check::liveness("own", own.clone()).excused_by("db");
    let health = health([Check::readiness("db", down.clone()), excused]);
    down.raise();
    down.clear();
    sleep(secs(1)).await;
    own.raise();
    assert_eq!(health.status(Live).await, Failing);
    down.raise();
    assert_eq!(health.status(Live).await, Degraded);
}

#[tokio::test(start_paused = true)]
async fn a_check_that_is_switched_off_or_replaced_in_its_outage_causes_no_restart_for_that() {
    let off = || Some(Dependency::up().db().enabled(false));
    for successor in [None, off(), Some(Dependency::down().db())] {
        let work = Work::new();
        let health = stuck_on(Dependency::down().db(), &work);
        let job = work.begin();
        health.report(Ready).await;
        health.remove("db");
        let is_gone = successor.as_ref().is_none() || {
            health.add(successor.unwrap()).unwrap();
            !health.report(Ready).await.check("db").unwrap().is_enabled()
        };
        assert_eq!(time_until(&health, Failing).await, None);
        assert_probe!(health, Live, Degraded, EXCUSED);

        // That outage is over, so the next deadlock is the service's own.
        job.succeed();
        let _job = work.begin();
        assert_eq!(time_until(&health, Failing).await, is_gone.then_some(secs(60)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_successor_that_passes_starts_the_limit_anew() {
    let work = Work::new();
    let health = stuck_on(Dependency::down().db(), &work);
    let _job = work.begin();
    assert_eq!(time_until(&health, Failing).await, None);
    health.remove("db");
    health.add(Dependency::up().db()).unwrap();
    assert_probe!(health, Live, Degraded, "work: STUCK (excused for now: db is back)");
    assert_eq!(time_until(&health, Failing).await, Some(secs(60)));
}

#[tokio::test(start_paused = true)]
async fn of_the_readiness_checks_only_one_that_fails_or_is_busy_excuses() {
    let (down, leaked) = (Failure::new("DOWN"), Failure::new("EXHAUSTED").self_inflicted());
    type Options = fn(Check) -> Check;
    let cases: [(_, Options, _); 9] = [
        (down.clone(), |db| db, true),
        (down.clone(), |db| db.tolerate(NEVER), true),
        (Failure::warning("BUSY"), |db| db, true),
        (down.clone(), Check::optional, true),
        (down, |db| db.excused_by("work"), false),
        (Failure::warning("LOW_SPACE"), |db| db, false),
        (Failure::warning("BUSY"), Check::optional, false),
        (leaked.clone(), Check::optional, false),
        (leaked, |db| db, false),
    ];
    for (failure, options, excuses) in cases {
        let (db, work) = (Dependency::up(), Work::new());
        let health =
            health([Check::liveness("work", work.stuck_after(secs(60))).excused_by_readiness()]);
        health.add(options(db.db())).unwrap();
        health.set_maintenance(true);
        health.report(Ready).await;
        db.fail_with(failure.clone());
        let _job = work.begin();
        assert_eq!(time_until(&health, Failing).await, (!excuses).then_some(secs(60)), "{failure}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_optional_check_excuses_only_if_it_passed_within_a_limit_before_the_waiting() {
    for (down_for, has_passed, excuses) in
        [(0, true, true), (59, true, true), (62, true, false), (0, false, false)]
    {
        let (vendor, work) = (Dependency::up(), Work::new());
        let stuck = Check::liveness("work", work.stuck_after(secs(60))).excused_by_readiness();
        let health = health([vendor.db().optional(), stuck]);
        if has_passed {
            health.report(Ready).await;
        }
        vendor.fail();
        for _ in 0..down_for {
            sleep(secs(1)).await;
            health.report(Live).await;
        }
        let _job = work.begin();
        assert_eq!(
            time_until(&health, Failing).await,
            (!excuses).then_some(secs(60)),
            "{down_for}"
        );
        if excuses {
            assert_probe!(health, Live, Degraded, "work: STUCK (excused by db)");
            vendor.pass();
            let restart = time_until(&health, Failing).await.unwrap();
            assert!((secs(60)..secs(63)).contains(&restart), "{restart:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_pass_from_the_second_half_of_the_waiting_shows_no_excuse() {
    for (passed_after, reason) in
        [(29, "work: STUCK (excused until db has answered)"), (30, "work: STUCK")]
    {
        let (db, work) = (Dependency::slow(ms(5)), Work::new());
        let stuck = Check::liveness("work", work.stuck_after(secs(60))).excused_by_readiness();
        let health =
            health([db.db(), stuck, Check::readiness("errors", work.errors_within(secs(60)))]);
        let _job = work.begin();
        sleep(secs(passed_after)).await;
        health.report(Live).await;
        sleep(secs(60 - passed_after)).await;
        assert_eq!(health.report(Live).await.reason(), reason);
    }
}

#[test]
fn a_run_that_a_blocked_runtime_never_gets_to_excuses_nothing() {
    for in_background in [false, true] {
        let (prober, app, work) = (paused_runtime(), paused_runtime(), Work::new());
        let db = Dependency::up().db();
        let db = if in_background { db.every(secs(1)) } else { db };
        let health = app.block_on(async {
            let health = stuck_on(db, &work);
            assert_probe!(health, Ready, Passing, "");
            health
        });
        prober.block_on(async {
            let _job = work.begin();
            assert!(time_until(&health, Failing).await.is_some_and(|time| time < secs(130)));
        });
    }
}

#[tokio::test(start_paused = true)]
async fn a_plain_deadlock_is_one_step_in_the_history() {
    let work = Work::new();
    let health = stuck_on(Dependency::up().db(), &work);
    let _job = work.begin();
    time_until(&health, Failing).await.unwrap();
    let report = health.report(Live).await;
    let steps: Vec<_> = report.check("work").unwrap().history().map(|it| it.status()).collect();
    assert_eq!(steps, [Passing, Failing]);
}

#[tokio::test(start_paused = true)]
async fn a_watcher_of_liveness_keeps_the_dependency_running() {
    let (db, work) = (Dependency::down(), Work::new());
    let health = stuck_on(db.db(), &work);
    let (mut changes, _job) = (health.watch(Live), work.begin());
    changes.next().await;
    assert_eq!(changes.next().await.unwrap().reason(), EXCUSED);

    let began = Instant::now();
    db.pass();
    while changes.next().await.unwrap().is_healthy() {}
    assert!((secs(60)..=secs(62)).contains(&began.elapsed()));
}

#[test]
fn an_unknown_name_and_a_circle_are_refused() {
    let check = |name: &str, by: &str| Check::liveness(name, Alarm::new()).excused_by(by);
    for (checks, cause) in [
        (
            vec![check("a", "db")],
            r#"check "a": `excused_by`: no other check or group is named "db""#,
        ),
        (vec![check("a", "a")], "circle"),
        (vec![check("a", "all").group("all")], "circle"),
        (vec![check("a", "b"), check("b", "g"), check("c", "a").group("g")], "circle"),
    ] {
        let error = Health::builder().checks(checks).build().unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }

    let health = health([check("a", "g"), Check::readiness("b", Alarm::new()).group("g")]);
    assert!(health.add(check("c", "d")).is_err());
    assert!(health.add(check("c", "a").group("g")).is_err());
    assert_eq!(health.peek("c"), None);
    assert!(health.add(check("c", "a")).is_ok());
}
