//! `Backends` when nobody looks, when all fail at once, and inside each other.

use std::sync::{Arc, OnceLock};

use futures_util::FutureExt;
use healthz_core::{Alarm, Backends, Check, Failure, Flag, Health, Heartbeat};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::support::*;

fn of_one(name: &str, source: impl healthz_core::Source) -> Backends<()> {
    Backends::builder().backend(name, (), source).build().unwrap()
}

#[test]
fn tolerance_counts_from_when_the_quorum_was_lost_even_if_their_runtime_is_stalled() {
    // `a` goes stale at 10 s and `b` at 100 s.
    for (all, fails_at) in [(true, 40), (false, 130)] {
        for (asked_at, status) in
            [(fails_at - 1, Degraded), (fails_at + 1, Failing), (3600, Failing)]
        {
            let (stalled, prober) = (paused_runtime(), paused_runtime());
            prober.block_on(async {
                let builder = Backends::builder()
                    .backend("b", (), Heartbeat::new(secs(100)))
                    .backend("a", (), Heartbeat::new(secs(10)))
                    .runtime(stalled.handle().clone());
                let cloud = if all { builder.require_all() } else { builder }.build().unwrap();
                let health = health([Check::readiness("cloud", cloud.clone()).tolerate(secs(30))]);
                sleep(secs(asked_at)).await;
                assert_eq!(health.report(Ready).await.status(), status, "at {asked_at} s");
                assert!(!cloud.is_healthy());
            });
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_hook_hears_of_a_stale_heartbeat_when_it_goes_stale_and_not_when_it_beats() {
    let (beat, start, heard) =
        (Heartbeat::new(secs(20)), Instant::now(), Arc::new(Mutex::new(vec![])));
    let record = heard.clone();
    let cloud = Backends::builder()
        .backend("a", (), beat.clone())
        .on_failure(move |_, _, failure| record.lock().push((failure.to_string(), start.elapsed())))
        .build()
        .unwrap();
    for pause in [15, 3600, 30] {
        sleep(secs(pause)).await;
        beat.beat();
        assert!(cloud.is_healthy());
    }
    assert_eq!(*heard.lock(), [("STALE".into(), secs(35)), ("STALE".into(), secs(3635))]);
}

#[tokio::test(start_paused = true)]
async fn in_rotation_one_of_many_is_back_within_three_intervals() {
    let server = Dependency::up();
    let builder =
        (0..20).fold(Backends::builder(), |all, n| all.backend(format!("b{n}"), n, server.clone()));
    let cloud = builder.stop_at_first_success().build().unwrap();
    cloud.first_verdicts().await;
    server.fail();
    sleep(secs(35)).await;
    assert_eq!(cloud.pick(), None);
    server.pass();
    let runs = server.runs();
    sleep(secs(21)).await;
    assert!(cloud.pick().is_some() && server.runs() - runs <= 3);
    sleep(secs(400)).await;
    assert_eq!(cloud.report().status(), Passing);
}

#[tokio::test(start_paused = true)]
async fn probes_wait_for_first_runs_until_their_own_deadline() {
    for (deadline, expected) in [(secs(5), (Passing, secs(2))), (secs(1), (Failing, secs(1)))] {
        // Also through backends that are made of others.
        let cloud = of_one("region", of_one("a", Dependency::slow(secs(2))));
        let health = Health::builder().check(Check::readiness("cloud", cloud)).deadline(deadline);
        assert_eq!(timed(&health.build().unwrap(), Ready).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn backends_can_be_nested_and_a_circle_is_no_deadlock() {
    let alarm = Alarm::new();
    let inner = of_one("server", alarm.clone());
    let outer = of_one("middle", of_one("inner", inner.clone()));
    assert!(outer.is_healthy());
    alarm.raise();
    assert!(!outer.is_healthy());

    // One that is added later is read in each interval.
    let spare = Alarm::new();
    let slow = healthz_core::gate(spare.clone(), Dependency::slow(secs(1)));
    inner.add("spare", (), of_one("server", slow)).unwrap();
    inner.first_verdicts().await;
    assert!(outer.is_healthy());
    spare.raise();
    sleep(secs(21)).await;
    assert!(!outer.is_healthy());
    inner.add("circle", (), outer.clone()).unwrap();
    inner.first_verdicts().await;
    assert!(!outer.is_healthy());
}

#[tokio::test(start_paused = true)]
async fn when_hundreds_fail_the_reason_names_the_first_and_the_log_has_each_once() {
    let (log, flags) = (Log::capture(), Vec::from_iter((0..300).map(|_| Flag::new())));
    flags.iter().for_each(Flag::pass);
    let named = flags.iter().enumerate();
    let cloud = named
        .fold(Backends::builder(), |all, (n, flag)| all.backend(format!("b{n}"), n, flag.clone()));
    let cloud = cloud.build().unwrap();
    let health = health([Check::readiness("cloud", cloud.clone())]);
    for (n, flag) in flags.iter().enumerate() {
        assert_eq!(cloud.pick(), Some(n));
        flag.fail(Failure::new("X"));
    }
    let report = health.report(Ready).await;
    let reason = report.reason();
    assert!(
        reason.starts_with("cloud: DOWN b0 (X), b1 (X)") && reason.ends_with("..."),
        "{reason}"
    );
    assert_eq!((report.status(), cloud.pick()), (Failing, None));
    assert!((300..400).contains(&log.lines().len()));
}

#[tokio::test(start_paused = true)]
async fn the_wait_for_first_runs_ends_soon_after_the_quorum_is_met_and_not_before() {
    let five_seconds = |cloud: Backends<()>| {
        Health::builder().check(Check::readiness("cloud", cloud)).deadline(secs(5)).build().unwrap()
    };
    let cloud = of_one("a", Dependency::slow(ms(10)));
    cloud.add("silent", (), Dependency::slow(NEVER)).unwrap();
    assert_eq!(timed(&five_seconds(cloud), Ready).await, (Passing, ms(800)));

    let cloud = of_one("good", Dependency::slow(secs(2)));
    for n in 0..6 {
        sleep(ms(1)).await;
        let server = Dependency::slow(ms(60 - n * 10));
        server.fail();
        cloud.add(format!("b{n}"), (), server).unwrap();
    }
    assert_eq!(timed(&five_seconds(cloud), Ready).await, (Degraded, ms(1994)));
}

#[tokio::test(start_paused = true)]
async fn a_restart_needs_a_backends_run_that_fails_after_the_limit() {
    for recovers in [true, false] {
        let server = Dependency::down();
        let cloud =
            Backends::builder().backend("a", (), server.clone()).every(secs(120)).build().unwrap();
        let health = health([Check::readiness("cloud", cloud).restart_after(secs(60))]);
        assert!(!health.report(Ready).await.is_healthy());
        if recovers {
            server.pass();
        }
        for (after, is_live) in [(100, true), (21, recovers), (300, recovers)] {
            sleep(secs(after)).await;
            assert_eq!(health.status(Live).await.is_healthy(), is_live);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_sweep_stops_at_a_success_that_has_outlasted_its_share() {
    let write = Dependency::slow(ms(600));
    let builder =
        (0..20).fold(Backends::builder(), |all, n| all.backend(format!("b{n}"), n, write.clone()));
    let _cloud = builder.stop_at_first_success().build().unwrap();
    sleep(secs(55)).await;
    assert!((10..=12).contains(&(write.runs() - 20)), "{} runs", write.runs());
}

#[test]
fn tolerance_counts_from_when_a_rotation_went_stale() {
    let (app, prober) = (paused_runtime(), paused_runtime());
    let health = app.block_on(async {
        let builder =
            Backends::builder().backend("a", (), Dependency::up()).stop_at_first_success();
        let health =
            health([Check::readiness("cloud", builder.build().unwrap()).tolerate(secs(30))]);
        assert_probe!(health, Ready, Passing, "");
        health
    });
    prober.block_on(async {
        sleep(secs(3600)).await;
        assert_probe!(health, Ready, Failing, "cloud: DOWN a (STALE)");
    });
}

#[tokio::test(start_paused = true)]
async fn a_backend_that_passes_now_and_then_or_is_only_slow_restarts_nothing() {
    let (flapping, slow) = (Dependency::down(), Dependency::slow(secs(30)));
    let turn = flapping.clone();
    let flap = move || async move {
        if turn.runs() % 2 == 0 {
            turn.fail()
        } else {
            turn.pass()
        }
        healthz_core::Source::check(&turn).await
    };
    let stale = Backends::builder().backend("a", (), slow).every(secs(1)).max_age(secs(5));
    let health = health([
        Check::readiness("flapping", of_one("a", flap)).restart_after(secs(60)),
        Check::readiness("stale", stale.timeout(secs(60)).build().unwrap()).restart_after(secs(10)),
    ]);
    for _ in 0..200 {
        assert_probe!(health, Live, Passing, "");
        sleep(secs(1)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_probe_waits_for_the_first_run_of_a_backend_that_was_just_added() {
    let cloud = of_one("silent", Dependency::slow(NEVER));
    let health = health([Check::readiness("cloud", cloud.clone())]);
    sleep(secs(2)).await;
    cloud.add("new", (), Dependency::slow(ms(10))).unwrap();
    assert_eq!(health.report(Ready).await.status(), Passing);
}

#[tokio::test(start_paused = true)]
async fn a_run_that_begins_late_and_then_blocks_its_runtime_is_seen_to_time_out() {
    // No other task runs while the time passes, as on a runtime that is blocked.
    let block = |time| tokio::time::advance(time).now_or_never();
    let (shared, picks) = (Arc::new(OnceLock::<Backends<()>>::new()), Arc::new(Mutex::new(vec![])));
    let (later, seen) = (Arc::downgrade(&shared), picks.clone());
    let cloud = of_one("a", move || {
        if let Some(cloud) = later.upgrade().and_then(|shared| shared.get().cloned()) {
            for time in [secs(4), secs(2)] {
                block(time);
                seen.lock().push(cloud.pick());
            }
        }
        std::future::ready(Ok(()))
    });
    sleep(secs(1)).await;
    shared.set(cloud.clone()).unwrap();
    block(secs(30));
    assert_eq!(cloud.pick(), Some(()));
    sleep(ms(1)).await;
    assert_eq!(*picks.lock(), [Some(()), None]);
}

#[tokio::test(start_paused = true)]
async fn the_hook_hears_of_a_stale_heartbeat_that_pick_has_seen_first() {
    let heard = Arc::new(Mutex::new(0));
    let count = heard.clone();
    let builder = Backends::builder().backend("a", (), Heartbeat::new(secs(20)));
    let cloud = builder.on_failure(move |_, _, _| *count.lock() += 1).build().unwrap();
    sleep(secs(1)).await;
    tokio::time::advance(secs(30)).now_or_never();
    assert_eq!((cloud.pick(), *heard.lock()), (None, 0));
    sleep(ms(1)).await;
    assert_eq!(*heard.lock(), 1);
}

#[tokio::test(start_paused = true)]
async fn each_loss_of_the_quorum_is_tolerated_from_its_own_beginning() {
    let alarm = Alarm::new();
    let health = health([Check::readiness("cloud", of_one("a", alarm.clone())).tolerate(secs(30))]);
    for _ in 0..2 {
        alarm.raise();
        for status in [Degraded, Failing] {
            sleep(secs(20)).await;
            assert_eq!(health.status(Ready).await, status);
        }
        alarm.clear();
    }
}
