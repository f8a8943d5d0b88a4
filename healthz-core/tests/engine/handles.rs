//! Flags, alarms, the drain and the maintenance switch.

use futures_util::FutureExt;
use healthz_core::{Alarm, Check, Failure, Flag, Health};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn the_first_probe_after_a_change_of_a_flag_sees_it_whatever_the_defaults() {
    let flag = Flag::default();
    let health = Health::builder()
        .ttl(secs(60))
        .check(Check::liveness("manager", flag.clone()))
        .build()
        .unwrap();
    assert_probe!(health, Ready, Failing, "manager: PENDING");
    assert_probe!(health, Live, Degraded, "manager: PENDING");
    flag.pass();
    assert_probe!(health, Live, Passing, "");
    flag.fail(Failure::warning("SLOW"));
    assert_probe!(health, Live, Degraded, "manager: SLOW");
    flag.fail(Failure::new("STOPPED"));
    sleep(secs(86_400)).await;
    assert_probe!(health, Live, Failing, "manager: STOPPED");
}

#[tokio::test(start_paused = true)]
async fn alarms_are_named_once_each_in_the_order_added_and_never_fail_liveness() {
    let (no_space, corrupt) = (Alarm::default(), Alarm::new());
    let health = health([
        Check::readiness("NOSPACE", no_space.clone()),
        Check::readiness("CORRUPT", corrupt.clone()),
    ]);
    assert_probe!(health, Ready, Passing, "");
    corrupt.raise();
    no_space.raise();
    assert_probe!(health, Ready, Failing, "NOSPACE; CORRUPT");
    assert_probe!(health, Live, Passing, "");
    no_space.clear();
    assert_probe!(health, Ready, Failing, "CORRUPT");
    assert!(corrupt.is_raised() && !no_space.is_raised());
}

#[tokio::test(start_paused = true)]
async fn a_startup_handle_stays_passed_even_if_no_probe_saw_the_pass() {
    let (flag, alarm) = (Flag::new(), Alarm::new());
    alarm.raise();
    let health = health([Check::startup("cache", flag.clone()), Check::startup("LOADING", alarm)]);
    flag.pass();
    flag.fail(Failure::new("LATE"));
    assert_probe!(health, Startup, Failing, "LOADING");
}

#[tokio::test(start_paused = true)]
async fn a_handles_failure_is_timed_from_its_change_and_pending_never_restarts() {
    let flag = Flag::new();
    let health = health([Check::readiness("sync", flag.clone()).restart_after(secs(10))]);
    sleep(secs(60)).await;
    assert_probe!(health, Live, Passing, "");
    flag.fail(Failure::new("A"));
    sleep(secs(9)).await;
    flag.pass();
    flag.fail(Failure::new("A"));
    sleep(secs(9)).await;
    flag.fail(Failure::new("B"));
    assert_probe!(health, Live, Passing, "");
    sleep(secs(1)).await;
    assert_probe!(health, Live, Failing, "sync: B");
}

#[tokio::test(start_paused = true)]
async fn one_handle_can_feed_many_checks_that_come_and_go() {
    let (flag, health) = (Flag::new(), health([]));
    health.add(Check::startup("kept", flag.clone())).unwrap();
    for _ in 0..20 {
        health.add(Check::startup("passing", flag.clone())).unwrap();
        health.remove("passing");
    }
    flag.pass();
    flag.fail(Failure::new("LATE"));
    assert_probe!(health, Startup, Passing, "");
}

#[tokio::test(start_paused = true)]
async fn a_drain_fails_readiness_alone_and_wakes_the_workers() {
    let health = health([]);
    let worker = tokio::spawn(health.draining());
    sleep(secs(1)).await;
    assert!(!worker.is_finished() && !health.is_draining());
    health.drain();
    assert_probe!(health, Ready, Failing, "shutdown: DRAINING");
    assert_probe!(health, Live, Passing, "");
    assert_probe!(health, Startup, Passing, "");
    tokio::time::timeout(ms(1), worker).await.unwrap().unwrap();
    assert!(health.is_draining() && health.draining().now_or_never().is_some());
}

#[tokio::test(start_paused = true)]
async fn maintenance_goes_both_ways_and_is_no_drain() {
    let health = health([]);
    health.set_maintenance(true);
    assert_probe!(health, Ready, Failing, "shutdown: MAINTENANCE");
    assert!(!health.is_draining());
    health.set_maintenance(false);
    assert_probe!(health, Ready, Passing, "");
    health.drain();
    health.set_maintenance(false);
    assert_probe!(health, Ready, Failing, "shutdown: DRAINING");
}
