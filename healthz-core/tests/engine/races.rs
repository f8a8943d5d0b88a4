//! The cached response against changes on real threads.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Barrier};
use std::thread;

use futures_util::FutureExt;
use healthz_core::adapter::Responder;
use healthz_core::{Alarm, Backends, Check, Failure, Flag, Health, Heartbeat};

use crate::support::*;

/// Handles need no waiting, so the answer is there at the first poll.
fn passes(responder: &Responder) -> bool {
    get(responder, "/readyz", None).now_or_never().unwrap().status() == 200
}

/// Runs `changes` while other threads keep remaking the cached response.
fn race(health: &Health, changes: impl FnOnce(&dyn Fn() -> bool)) {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, SeqCst);
        }
    }
    let (responder, stop, start) =
        (Responder::new(health.clone()), AtomicBool::new(false), Barrier::new(3));
    thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| {
                start.wait();
                while !stop.load(SeqCst) {
                    passes(&responder);
                }
            });
        }
        let _stop = Stop(&stop);
        start.wait();
        changes(&|| passes(&responder));
    });
}

/// Quiet checks after the first widen the gap between reading it and storing the response.
fn first_of_many(check: Check) -> Health {
    health(
        [check].into_iter().chain((0..10).map(|n| Check::readiness(format!("c{n}"), Alarm::new()))),
    )
}

/// Alternates the two changes, and probes twice after each.
fn alternate(health: &Health, fail: impl Fn(), pass: impl Fn()) {
    race(health, |passes| {
        for _ in 0..1000 {
            fail();
            assert!(!passes() && !passes());
            pass();
            assert!(passes() && passes());
        }
    });
}

#[test]
fn once_raise_has_returned_no_probe_passes() {
    let alarm = Alarm::new();
    alternate(
        &first_of_many(Check::readiness("NOSPACE", alarm.clone())),
        || alarm.raise(),
        || alarm.clear(),
    );
}

#[test]
fn once_add_or_remove_has_returned_every_probe_knows() {
    let health = first_of_many(Check::readiness("NOSPACE", Alarm::new()));
    alternate(
        &health,
        || health.add(Check::readiness("new", Flag::new())).unwrap(),
        || assert!(health.remove("new")),
    );
}

#[test]
fn once_a_heartbeat_has_failed_or_beaten_every_probe_knows() {
    let beat = Heartbeat::new(secs(3600));
    alternate(
        &first_of_many(Check::readiness("loop", beat.clone())),
        || beat.fail(Failure::new("DOWN")),
        || beat.beat(),
    );
}

#[test]
fn a_change_reaches_the_probe_through_backends() {
    let (runtime, alarm) = (tokio::runtime::Runtime::new().unwrap(), Alarm::new());
    let cloud = Backends::builder()
        .backend("a", (), alarm.clone())
        .runtime(runtime.handle().clone())
        .build()
        .unwrap();
    alternate(&first_of_many(Check::readiness("cloud", cloud)), || alarm.raise(), || alarm.clear());
}

#[test]
fn once_any_of_two_drains_has_returned_no_probe_passes() {
    for _ in 0..50 {
        let health = first_of_many(Check::readiness("NOSPACE", Alarm::new()));
        race(&health, |passes| {
            thread::scope(|scope| {
                scope.spawn(|| health.drain());
                health.drain();
                assert!(!passes() && !passes());
            });
        });
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn probes_on_many_threads_never_cause_two_runs_at_once() {
    let running = Arc::new(AtomicUsize::new(0));
    let exclusive = move || async move {
        let others = running.fetch_add(1, SeqCst);
        tokio::task::yield_now().await;
        running.fetch_sub(1, SeqCst);
        if others == 0 { Ok(()) } else { Err(Failure::new("OVERLAP")) }
    };
    let health = Health::builder()
        .check(Check::readiness("db", exclusive).ttl(ms(0)))
        .deadline(NEVER)
        .build()
        .unwrap();
    let probers = (0..8).map(|_| {
        let health = health.clone();
        tokio::spawn(async move {
            for _ in 0..300 {
                assert_probe!(health, Ready, Passing, "");
            }
        })
    });
    futures_util::future::try_join_all(probers).await.unwrap();
}
