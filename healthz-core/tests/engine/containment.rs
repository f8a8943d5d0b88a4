//! What a check does wrong stays that check's failure.

use std::error::Error;
use std::fmt;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock, mpsc};
use std::task::Poll;

use healthz_core::{Check, Failure, Flag, Health, Source, blocking};
use parking_lot::Mutex;

use crate::support::*;

fn explode() -> Result<(), Failure> {
    panic!("the password is {}", String::from("hunter2"))
}

#[tokio::test(start_paused = true)]
async fn a_panic_fails_that_check_alone_and_it_runs_again() {
    let runs = Arc::new(AtomicUsize::new(0));
    let once =
        move || async move { if runs.fetch_add(1, SeqCst) == 0 { explode() } else { Ok(()) } };
    let health = health([
        Check::readiness("future", once),
        Check::readiness("closure", || -> std::future::Ready<_> { panic!("early") }),
        Dependency::up().db(),
    ]);
    let report = health.report(Ready).await;
    assert_eq!(report.reason(), "future: PANIC; closure: PANIC");
    let details: Vec<_> =
        report.checks().filter_map(|check| check.failure()?.private_detail()).collect();
    assert_eq!(details, ["the password is hunter2", "early"]);
    sleep(secs(1)).await;
    assert_probe!(health, Ready, Failing, "closure: PANIC");
}

#[tokio::test(start_paused = true)]
async fn a_future_that_panics_when_dropped_does_not_end_the_background_runs() {
    struct Bomb;
    impl Drop for Bomb {
        fn drop(&mut self) {
            panic!("in drop");
        }
    }
    let db = Dependency::slow(NEVER);
    let source = db.clone();
    let bomb = move || async move {
        let bomb = Bomb;
        source.check().await?;
        std::mem::forget(bomb);
        Ok(())
    };
    let health = health([Check::readiness("db", bomb).every(secs(1)).timeout(ms(100))]);
    assert_probe!(health, Ready, Failing, "db: TIMEOUT");
    db.take(ms(0));
    sleep(secs(2)).await;
    assert_probe!(health, Ready, Passing, "");
}

#[tokio::test(start_paused = true)]
async fn a_check_may_use_its_own_health() {
    let (slot, flag) = (Arc::new(OnceLock::<Health>::new()), Flag::new());
    let (own, set) = (slot.clone(), flag.clone());
    let meddle = move || async move {
        let health = own.get().unwrap();
        health.add(Check::startup("late", Dependency::up()))?;
        set.pass();
        assert!(health.report(Live).await.is_healthy() && health.remove("late"));
        Ok(())
    };
    let health = slot.get_or_init(|| {
        health([Check::readiness("meddle", meddle), Check::liveness("flag", flag)])
    });
    assert_probe!(health, Ready, Passing, "");
}

#[tokio::test]
async fn a_run_that_blocks_past_its_timeout_and_then_passes_is_a_timeout() {
    let late = || async {
        std::thread::sleep(ms(60));
        Ok(())
    };
    assert_probe!(
        health([Check::readiness("late", late).timeout(ms(20))]),
        Ready,
        Failing,
        "late: TIMEOUT"
    );
}

#[tokio::test]
async fn blocking_gives_results_errors_and_panics() {
    let health = Health::builder()
        .check(Check::readiness("ok", blocking(|| Ok(()))))
        .check(Check::readiness(
            "io",
            blocking(|| Ok(std::fs::metadata("no such file").map(drop)?)),
        ))
        .check(Check::readiness("panic", blocking(explode)))
        .deadline(NEVER)
        .ttl(ms(0))
        .build()
        .unwrap();
    for _ in 0..2 {
        assert_probe!(health, Ready, Failing, "io: ERROR; panic: PANIC");
    }
}

#[tokio::test]
async fn while_a_blocking_check_hangs_no_other_thread_is_started() {
    let (release, released) = mpsc::channel::<()>();
    let (released, threads) = (Arc::new(Mutex::new(released)), Arc::new(AtomicUsize::new(0)));
    let counter = threads.clone();
    let source = blocking(move || {
        counter.fetch_add(1, SeqCst);
        let _ = released.lock().recv();
        Ok(())
    });
    // A closure is cloned for each run, and the source with it.
    let wrapped = move || async move { source.check().await };
    let health = health([Check::readiness("nfs", wrapped).timeout(ms(300)).ttl(ms(0))]);
    for _ in 0..5 {
        assert_probe!(health, Ready, Failing, "nfs: TIMEOUT");
    }
    assert_eq!(threads.load(SeqCst), 1);
    drop(release);
    let mut changes = health.watch(Ready);
    let recovery = async { while !changes.next().await.unwrap().is_healthy() {} };
    tokio::time::timeout(secs(10), recovery).await.unwrap();
}

#[tokio::test]
async fn checks_that_share_a_blocking_source_take_turns() {
    let source = blocking(|| {
        std::thread::sleep(ms(20));
        Ok(())
    });
    let both = [Check::readiness("a", source.clone()), Check::readiness("b", source)];
    assert_probe!(health(both), Ready, Passing, "");
}

#[derive(Debug)]
struct Chain(String, Option<Box<Chain>>);

impl fmt::Display for Chain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Error for Chain {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.1.as_deref().map(|source| source as _)
    }
}

#[test]
fn any_error_becomes_a_private_detail_with_its_whole_chain() {
    let chained =
        Failure::from(Chain("query".into(), Some(Box::new(Chain("socket".into(), None)))));
    assert_eq!((chained.reason(), chained.private_detail()), ("ERROR", Some("query: socket")));
    assert_eq!(chained.to_string(), "ERROR");
    let repeating = Chain("query: socket".into(), Some(Box::new(Chain("socket".into(), None))));
    assert_eq!(Failure::from(repeating), chained);
    assert_eq!(
        Failure::from(anyhow::anyhow!("inner").context("outer")).private_detail(),
        Some("outer: inner")
    );
    assert_eq!(Failure::from("text").private_detail(), Some("text"));
    assert_eq!(Failure::new("").reason(), "ERROR");
}

#[tokio::test(start_paused = true)]
async fn long_texts_are_cut_on_a_character_boundary_and_show_it() {
    assert_eq!(Failure::new("x".repeat(256)).reason(), "x".repeat(256));
    assert_eq!(Failure::new("x".repeat(257)).reason(), "x".repeat(253) + "...");
    assert_eq!(Failure::new("é".repeat(500_000)).reason(), "é".repeat(126) + "...");
    assert_eq!(Failure::from("x".repeat(2048)).private_detail().unwrap(), "x".repeat(2048));
    assert_eq!(
        Failure::from("é".repeat(500_000)).private_detail().unwrap(),
        "é".repeat(1022) + "..."
    );

    let health = health((0..9).map(|n| {
        Check::readiness(format!("c{n}"), || async { Err(Failure::new("x".repeat(200))) })
    }));
    let reason = health.report(Ready).await.reason();
    assert!(
        reason.len() == 1024 && reason.starts_with("c0: xxx") && reason.ends_with("x..."),
        "{reason}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_future_that_keeps_its_first_waker_is_woken() {
    let source = || {
        let (done, mut has_begun) = (Arc::new(AtomicUsize::new(0)), false);
        std::future::poll_fn(move |cx| {
            if !std::mem::replace(&mut has_begun, true) {
                let (done, waker) = (done.clone(), cx.waker().clone());
                tokio::spawn(async move {
                    sleep(ms(20)).await;
                    done.store(1, SeqCst);
                    waker.wake();
                });
            }
            if done.load(SeqCst) == 1 { Poll::Ready(Ok(())) } else { Poll::Pending }
        })
    };
    assert_eq!(timed(&health([Check::readiness("a", source)]), Ready).await, (Passing, ms(20)));
}
