//! What the operator can learn afterwards: the log and the history.

use std::time::SystemTime;

use healthz_core::{Alarm, Check, Failure, Flag, Health, Heartbeat, Status};

use crate::support::*;

async fn history(health: &Health, name: &str) -> Vec<(Status, String)> {
    let report = health.report(Ready).await;
    let changes = report.check(name).unwrap().history();
    changes
        .map(|change| {
            (change.status(), change.failure().map(Failure::to_string).unwrap_or_default())
        })
        .collect()
}

#[tokio::test(start_paused = true)]
async fn the_log_has_a_line_for_each_change_and_none_for_a_probe() {
    let (log, db) = (Log::capture(), Dependency::up());
    let health = health([db.db().ttl(ms(0)).failure_threshold(2).restart_after(secs(60))]);
    health.report(Ready).await;
    for n in 0..100 {
        db.fail_with(
            Failure::new("DO\nWN").detail(format!("hunter2\r\nERROR forged\u{1b}\u{2028}{n}")),
        );
        health.report(Ready).await;
        sleep(secs(1)).await;
    }
    db.pass();
    health.report(Ready).await;
    // Old by now, but only until the run that this probe waits for.
    sleep(secs(3600)).await;
    health.report(Ready).await;
    assert_eq!(
        log.lines(),
        [
            "WARN healthz: check degraded check=db reason=DO WN detail=hunter2  ERROR forged  0",
            "WARN healthz: check failing check=db reason=DO WN detail=hunter2  ERROR forged  1",
            "ERROR healthz: check failing past `restart_after` check=db reason=DO WN detail=hunter2  ERROR forged  60",
            "INFO healthz: check recovered check=db",
        ]
    );
}

#[tokio::test(start_paused = true)]
async fn handles_and_slow_first_runs_are_logged_too() {
    let (log, alarm) = (Log::capture(), Alarm::new());
    let health =
        health([Check::readiness("NOSPACE", alarm.clone()), Dependency::slow(secs(1)).db()]);
    alarm.raise();
    alarm.raise();
    assert_eq!(log.lines(), ["WARN healthz: check failing check=NOSPACE reason=NOSPACE"]);
    health.report(Ready).await;
    assert_eq!(log.lines()[1..], ["INFO healthz: check pending check=db reason=PENDING"]);
}

#[tokio::test(start_paused = true)]
async fn the_history_keeps_the_last_sixteen_changes() {
    let flag = Flag::new();
    let health = health([Check::readiness("flag", flag.clone()).optional()]);
    for n in 0..40 {
        flag.fail(Failure::new(format!("F{n}")));
    }
    flag.pass();
    let expected: Vec<_> =
        (25..40).map(|n| (Failing, format!("F{n}"))).chain([(Passing, String::new())]).collect();
    assert_eq!(history(&health, "flag").await, expected);
}

#[tokio::test(start_paused = true)]
async fn a_gap_that_no_probe_saw_is_in_the_history() {
    let beat = Heartbeat::new(secs(20));
    let health = health([Check::liveness("loop", beat.clone())]);
    sleep(secs(3600)).await;
    beat.beat();
    assert_eq!(
        history(&health, "loop").await,
        [(Passing, "".into()), (Failing, "STALE".into()), (Passing, "".into())]
    );
}

#[tokio::test]
async fn a_change_is_dated_when_it_happened_not_when_it_was_noticed() {
    let health = health([Check::liveness("loop", Heartbeat::new(ms(200)))]);
    let start = SystemTime::now();
    sleep(ms(1500)).await;
    let report = health.report(Live).await;
    let went_stale = report.check("loop").unwrap().history().last().unwrap().time();
    assert!((start..start + secs(1)).contains(&went_stale));
}
