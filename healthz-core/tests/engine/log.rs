//! The story that the log tells.

use healthz_core::{Alarm, Check, Failure, Flag, Health, Source, Watchdog};

use crate::support::*;

async fn probe_for(health: &Health, seconds: u64) {
    for _ in 0..seconds {
        health.report(Ready).await;
        sleep(secs(1)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn it_has_a_line_for_each_change_and_none_for_a_probe() {
    let (log, db) = (Log::capture(), Dependency::up());
    let health = health([db.db().ttl(ms(0)).failure_threshold(2).restart_after(secs(60))]);
    health.report(Ready).await;
    db.fail_with(Failure::new("DO\nWN").detail("hunter2\r\nERROR forged\u{1b}\u{2028}!"));
    probe_for(&health, 100).await;
    db.pass();
    health.report(Ready).await;
    // Old by now, but only until the run that this probe waits for.
    sleep(secs(3600)).await;
    health.report(Ready).await;
    let cause = "check=db reason=DO WN detail=hunter2  ERROR forged  !";
    assert_eq!(
        log.lines(),
        [
            &*format!("WARN healthz: check degraded {cause}"),
            &format!("WARN healthz: check failing {cause}"),
            "WARN healthz: service not ready check=db reason=DO WN",
            &format!("ERROR healthz: check failing past `restart_after` {cause}"),
            "ERROR healthz: service not live check=db reason=DO WN",
            "INFO healthz: check recovered check=db",
            "INFO healthz: service ready",
            "INFO healthz: service live",
        ]
    );
}

#[tokio::test(start_paused = true)]
async fn a_new_detail_is_logged_at_once_and_then_once_a_minute() {
    let (log, db) = (Log::capture(), Dependency::up());
    let health = health([db.db()]);
    let details = || {
        let lines = log.lines();
        lines
            .iter()
            .filter_map(|line| Some(line.split_once("detail=")?.1.to_owned()))
            .collect::<Vec<_>>()
    };
    for detail in ["connection refused", "wrong password"] {
        db.fail_with(Failure::from(detail));
        probe_for(&health, 1).await;
    }
    assert_eq!(details(), ["connection refused", "wrong password"]);
    for second in 2..200 {
        db.fail_with(Failure::from(format!("at {second}")));
        probe_for(&health, 1).await;
    }
    assert_eq!(details()[2..], ["at 61", "at 121", "at 181"]);
    assert_eq!(health.report(Ready).await.check("db").unwrap().history().count(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_detail_that_had_to_wait_is_logged_even_if_every_answer_is_cached() {
    let (log, flag) = (Log::capture(), Flag::new());
    let health = health([Check::readiness("db", flag.clone())]);
    for detail in ["first", "second", "third"] {
        flag.fail(Failure::from(detail));
        health.status(Ready).await;
    }
    let has_third = || log.lines().iter().any(|line| line.ends_with("detail=third"));
    sleep(secs(59)).await;
    health.status(Ready).await;
    assert!(!has_third());
    sleep(secs(1)).await;
    health.status(Ready).await;
    assert!(has_third());
}

#[tokio::test(start_paused = true)]
async fn the_service_has_one_line_when_it_goes_down_and_one_when_it_is_back() {
    let (log, [a, b, live, spare]) = (Log::capture(), [(); 4].map(|()| Alarm::new()));
    let health = health([
        Check::readiness("a", a.clone()),
        Check::readiness("b", b.clone()),
        Check::liveness("live", live.clone()),
        Check::readiness("spare", spare.clone()).optional(),
    ]);
    spare.raise();
    a.raise();
    a.raise();
    b.raise();
    a.clear();
    live.raise();
    live.clear();
    health.remove("b");
    assert_eq!(
        log.lines(),
        [
            "WARN healthz: optional check failing check=spare reason=spare",
            "WARN healthz: check failing check=a reason=a",
            "WARN healthz: service not ready check=a reason=a",
            "WARN healthz: check failing check=b reason=b",
            "INFO healthz: check recovered check=a",
            "WARN healthz: check failing check=live reason=live",
            "ERROR healthz: service not live check=live reason=live",
            "INFO healthz: check recovered check=live",
            "INFO healthz: service live",
            "INFO healthz: service ready",
        ]
    );
}

#[tokio::test(start_paused = true)]
async fn a_start_logs_no_warning_and_is_ready_only_when_every_check_has_answered() {
    let (log, warmed) = (Log::capture(), Flag::new());
    let health = health([Check::startup("cache", warmed.clone()), Dependency::slow(secs(1)).db()]);
    warmed.pass();
    probe_for(&health, 1).await;
    assert_eq!(
        log.lines(),
        [
            "INFO healthz: check pending check=cache reason=PENDING",
            "INFO healthz: service not ready check=cache reason=PENDING",
            "INFO healthz: check passing check=cache",
            "INFO healthz: check pending check=db reason=PENDING",
            "INFO healthz: check passing check=db",
            "INFO healthz: service ready",
        ]
    );
}

#[test]
fn maintenance_and_a_clean_shutdown_log_no_warning() {
    let (log, runtime, db) = (Log::capture(), paused_runtime(), Dependency::up());
    let health = runtime.block_on(async {
        let health = health([db.db(), Check::liveness("runtime", Watchdog::runtime(secs(30)))]);
        let (worker, alive) = Watchdog::task(health.draining());
        health.add(Check::liveness("worker", alive)).unwrap();
        health.add(Check::liveness("timer", Dependency::slow(ms(600))).every(ms(1))).unwrap();
        health.set_maintenance(true);
        health.set_maintenance(false);
        health.drain();
        worker.await;
        // The app closes its pool.
        db.fail();
        probe_for(&health, 3).await;
        health
    });
    drop(runtime);
    drop(health);
    let lines = log.lines();
    assert!(lines.iter().all(|line| line.starts_with("INFO")), "{lines:#?}");
    assert!(lines.iter().any(|line| line.contains("check=shutdown reason=DRAINING")), "{lines:#?}");
}

#[tokio::test(start_paused = true)]
async fn a_liveness_failure_during_a_drain_is_still_a_warning() {
    let (log, wedged) = (Log::capture(), Alarm::new());
    let health = health([Check::liveness("wedged", wedged.clone())]);
    health.drain();
    wedged.raise();
    assert!(log.lines().contains(&"WARN healthz: check failing check=wedged reason=wedged".into()));
}

#[tokio::test(start_paused = true)]
async fn a_subscriber_that_panics_changes_no_verdict_and_ends_no_task() {
    let (log, db, alarm) = (Log::capture(), Dependency::down(), Alarm::new());
    log.panic_on_each_line();
    let health = health([
        db.db().every(secs(1)),
        Check::readiness("alarm", alarm.clone()),
        Check::liveness("runtime", Watchdog::runtime(secs(2))),
    ]);
    alarm.raise();
    assert_probe!(health, Ready, Failing, "db: DOWN; alarm");
    tokio::time::advance(secs(3)).await;
    alarm.clear();
    db.pass();
    sleep(secs(60)).await;
    assert_probe!(health, Ready, Passing, "");
    assert!(log.lines().len() >= 6, "each line was tried");
}

#[tokio::test(start_paused = true)]
async fn a_backend_that_its_hook_mends_is_logged_in_order() {
    let (log, alarm) = (Log::capture(), Alarm::new());
    let builder = healthz_core::Backends::builder().backend("a", alarm.clone(), alarm.clone());
    let _cloud = builder.on_failure(|_, alarm, _| alarm.clear()).build().unwrap();
    alarm.raise();
    assert_eq!(
        log.lines(),
        ["WARN healthz: check failing check=a reason=a", "INFO healthz: check recovered check=a"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_tolerance_that_ends_between_probes_is_an_outage_only_if_a_probe_could_fail() {
    for (next, fails) in
        [(Dependency::up(), false), (Dependency::down(), true), (Dependency::slow(secs(2)), true)]
    {
        let (log, db, is_next) = (Log::capture(), Dependency::up(), Alarm::new());
        let (first, switch) = (db.clone(), is_next.clone());
        let source =
            move || async move { if switch.is_raised() { next } else { first }.check().await };
        let health = health([Check::liveness("db", source).tolerate(secs(5))]);
        assert_eq!(health.status(Live).await, Passing);
        sleep(secs(10)).await;
        db.fail();
        assert_eq!(health.status(Live).await, Degraded);
        is_next.raise();
        sleep(secs(10)).await;

        let report = health.report(Live).await;
        assert_eq!(report.is_healthy(), !fails);
        assert_eq!(log.lines().iter().any(|line| line.contains("service not live")), fails);
        let mut history = report.check("db").unwrap().history();
        assert_eq!(history.any(|change| change.status() == Failing), fails);
    }
}

#[tokio::test(start_paused = true)]
async fn restart_after_does_nothing_for_an_optional_check() {
    let log = Log::capture();
    let health = health([Dependency::down().db().restart_after(secs(5)).optional()]);
    probe_for(&health, 10).await;
    assert_probe!(health, Live, Passing, "");
    assert_eq!(log.lines(), ["WARN healthz: optional check failing check=db reason=DOWN"]);
}

#[tokio::test(start_paused = true)]
async fn a_tolerance_that_ends_while_a_probe_waits_for_another_check_is_logged() {
    let (log, db, slow) = (Log::capture(), Dependency::up(), Dependency::up());
    let db_check = db.db().ttl(ms(0)).tolerate(ms(500));
    let health = health([db_check, Check::readiness("slow", slow.clone()).ttl(ms(0))]);
    health.report(Ready).await;
    db.fail();
    slow.take(secs(2));
    assert_probe!(health, Ready, Failing, "db: DOWN");
    assert_eq!(log.lines().pop().unwrap(), "WARN healthz: service not ready check=db reason=DOWN");
}

#[test]
fn a_timeout_that_is_noticed_only_after_its_tolerance_is_logged() {
    let (log, db, runtime) = (Log::capture(), Dependency::up(), paused_runtime());
    runtime.block_on(async {
        let health = health([db.db().ttl(ms(0)).timeout(secs(2)).tolerate(secs(3))]);
        health.report(Ready).await;
        db.take(NEVER);
        health.report(Ready).await;
        // As if the runtime had been blocked.
        tokio::time::advance(secs(10)).await;
        sleep(ms(1)).await;
    });
    assert!(log.lines()[0].contains("check failing check=db reason=TIMEOUT"));
}
