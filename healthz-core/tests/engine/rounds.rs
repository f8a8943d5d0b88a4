//! What can happen while a probe waits: other probes, and checks that come and go.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::thread::{self, ThreadId};

use futures_util::future::join_all;
use healthz_core::{Alarm, Check, Failure, Health, Report, Source};
use parking_lot::Mutex;

use crate::support::*;

/// Checks that pass at once. Probes share a round only if there are many.
fn quiet(count: usize) -> impl Iterator<Item = Check> {
    (0..count).map(|n| Check::readiness(format!("c{n}"), Dependency::up()))
}

fn are_one(a: &Report, b: &Report) -> bool {
    std::ptr::eq(a.check("c0").unwrap(), b.check("c0").unwrap())
}

#[tokio::test(start_paused = true)]
async fn probes_that_come_together_share_one_evaluation() {
    let health = health(quiet(100).chain([Dependency::slow(NEVER).db().ttl(ms(0))]));
    let ask = async |n: u64| {
        sleep(ms(n % 700)).await;
        health.report(Ready).await
    };
    let reports = join_all((0..1000).map(ask)).await;
    assert!(reports.iter().all(|report| are_one(report, &reports[0])));
    assert_eq!(reports[0].reason(), "db: PENDING");
}

#[tokio::test(start_paused = true)]
async fn so_do_those_that_wait_past_the_deadline_for_a_lapsed_check() {
    let db = Dependency::up();
    let health = health([db.db()].into_iter().chain(quiet(100)));
    health.report(Ready).await;
    db.take(secs(4));
    sleep(secs(300)).await;
    let ask = async |n: u64| {
        sleep(ms(if n == 0 { 0 } else { 2000 })).await;
        health.report(Ready).await
    };
    let reports = join_all((0..100).map(ask)).await;
    assert!(reports[1..].iter().all(|report| are_one(report, &reports[1])));
    assert!(reports[1].is_healthy());
}

#[tokio::test(start_paused = true)]
async fn checks_that_lapse_in_turn_cannot_keep_a_probe_waiting() {
    let tiny = |name, latency| Check::readiness(name, Dependency::slow(latency)).max_age(ms(10));
    for deadline in [None, Some(NEVER)] {
        let checks = [tiny("a", ms(4900)), tiny("b", ms(3300)), tiny("c", ms(2500))];
        let builder = deadline.into_iter().fold(Health::builder(), |it, limit| it.deadline(limit));
        let health = builder.checks(checks).build().unwrap();
        for _ in 0..5 {
            let (status, waited) = timed(&health, Ready).await;
            assert!(status == Failing && waited <= secs(5), "{status:?} after {waited:?}");
            sleep(secs(300)).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_probe_does_not_join_others_if_a_check_has_fallen_due_or_was_added() {
    for adds in [false, true] {
        let db = Dependency::up();
        let health = health(quiet(40).chain([Check::readiness("slow", Dependency::slow(ms(500)))]));
        if !adds {
            health.add(db.db().ttl(ms(100))).unwrap();
        }
        let later = async {
            sleep(ms(200)).await;
            db.fail();
            if adds {
                db.take(ms(700));
                health.add(db.db()).unwrap();
            }
            health.report(Ready).await.reason()
        };
        assert_eq!(tokio::join!(health.report(Ready), later).1, "db: DOWN");
    }
}

#[tokio::test(start_paused = true)]
async fn a_probe_that_is_no_longer_polled_holds_up_no_other() {
    let health = health(quiet(40).chain([Dependency::slow(NEVER).db()]));
    let mut stuck = std::pin::pin!(health.report(Ready));
    assert!(tokio::time::timeout(ms(100), &mut stuck).await.is_err());
    assert_eq!(timed(&health, Ready).await, (Failing, ms(700)));
    // Nor is it given that old answer when it comes back.
    sleep(secs(10)).await;
    assert_eq!(stuck.await.reason(), "db: TIMEOUT");
}

#[tokio::test(start_paused = true)]
async fn a_check_that_is_added_during_the_wait_is_run_within_the_same_deadline() {
    for (latency, expected) in [(ms(300), (Passing, ms(400))), (NEVER, (Failing, ms(800)))] {
        let health = health([Dependency::slow(NEVER).db()]);
        let swap = async {
            sleep(ms(100)).await;
            health.add(Check::readiness("new", Dependency::slow(latency))).unwrap();
            health.remove("db");
        };
        assert_eq!(tokio::join!(timed(&health, Ready), swap).0, expected);
    }
}

#[test]
fn two_checks_that_never_pass_together_never_pass_a_probe() {
    let (first, last) = (Alarm::new(), Alarm::new());
    first.raise();
    let others = (0..20).map(|n| Check::readiness(format!("c{n}"), Alarm::new()));
    let health = health(
        [Check::readiness("first", first.clone())]
            .into_iter()
            .chain(others)
            .chain([Check::readiness("last", last.clone())]),
    );
    let is_done = AtomicBool::new(false);
    let passes = thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(SeqCst) {
                last.raise();
                first.clear();
                first.raise();
                last.clear();
            }
        });
        let runtime = paused_runtime();
        let reports = (0..3000).map(|_| runtime.block_on(health.report(Ready)));
        let passes = reports.filter(Report::is_healthy).count();
        is_done.store(true, SeqCst);
        passes
    });
    assert_eq!(passes, 0);
}

#[tokio::test(start_paused = true)]
async fn a_verdict_that_is_awaited_fails_when_its_check_is_removed() {
    let db = Dependency::up();
    let check = db.db();
    let (verdict, health) = (check.verdict(), health([check]));
    assert!(verdict.check().await.is_ok());
    db.take(NEVER);
    sleep(secs(3600)).await;
    let remove = async {
        sleep(ms(100)).await;
        health.remove("db")
    };
    assert_eq!(tokio::join!(verdict.check(), remove).0.unwrap_err().reason(), "ERROR");
}

/// Its destructor says where it ran, and then panics.
struct Hostile(Dependency, Mutex<mpsc::Sender<ThreadId>>);

impl Source for Hostile {
    async fn check(&self) -> Result<(), Failure> {
        self.0.check().await
    }
}

impl Drop for Hostile {
    fn drop(&mut self) {
        self.1.lock().send(thread::current().id()).unwrap();
        std::panic::resume_unwind(Box::new(()));
    }
}

#[test]
fn no_probe_runs_the_destructor_of_a_source() {
    // Removed in the middle of its run, or after it while the probe waits for another.
    for latency in [NEVER, ms(0)] {
        let ((sender, dropped_on), db) = (mpsc::channel(), Dependency::slow(latency));
        let (gate, runtime) = (Arc::new(tokio::sync::Notify::new()), paused_runtime());
        let opened = gate.clone();
        let other = move || async move {
            opened.notified().await;
            Ok(())
        };
        let health = Health::builder()
            .check(Check::readiness("db", Hostile(db.clone(), Mutex::new(sender))))
            .check(Check::readiness("other", other))
            .runtime(runtime.handle().clone())
            .build()
            .unwrap();
        let remove = async {
            sleep(ms(100)).await;
            assert!(thread::scope(|scope| scope.spawn(|| health.remove("db")).join().unwrap()));
            gate.notify_one();
        };
        let (answer, ()) = runtime.block_on(async { tokio::join!(timed(&health, Ready), remove) });
        assert_eq!(answer, (Passing, ms(100)));
        assert_ne!(dropped_on.recv_timeout(secs(30)).unwrap(), thread::current().id());
    }
}
