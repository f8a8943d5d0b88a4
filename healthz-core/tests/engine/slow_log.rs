//! What happens while a thread is in the subscriber, which may be slow or blocked.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, mpsc};

use futures_util::FutureExt;
use healthz_core::{Alarm, Backends, Check, Failure, Health};
use parking_lot::Mutex;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn every_check_of_a_handle_knows_before_the_log_can_block() {
    let (log, alarm) = (Log::capture(), Alarm::new());
    let health =
        health([Check::readiness("a", alarm.clone()), Check::liveness("b", alarm.clone())]);
    assert_eq!(health.status(Live).await, Passing);
    let seen = Rc::new(Cell::new(None));
    let (probed, record) = (health.clone(), seen.clone());
    log.before_the_next_line(move || record.set(probed.status(Live).now_or_never()));
    alarm.raise();
    assert_eq!(seen.get(), Some(Failing));
}

#[tokio::test(start_paused = true)]
async fn a_hook_is_called_before_the_log_can_block() {
    let (log, db, alarm) = (Log::capture(), Dependency::up(), Alarm::new());
    let calls = Arc::new(AtomicUsize::new(0));
    let counter = calls.clone();
    let builder = Backends::builder().backend("db", (), db.clone()).backend("a", (), alarm.clone());
    let builder =
        builder.every(secs(10)).on_failure(move |_, _, _| _ = counter.fetch_add(1, SeqCst));
    let backends = builder.build().unwrap();
    backends.first_verdicts().await;

    let seen = Rc::new(Cell::new(0));
    let count_at_the_next_line = || {
        let (seen, calls) = (seen.clone(), calls.clone());
        log.before_the_next_line(move || seen.set(calls.load(SeqCst)));
    };
    count_at_the_next_line();
    db.fail();
    sleep(secs(11)).await;
    assert_eq!(seen.get(), 1);
    count_at_the_next_line();
    alarm.raise();
    assert_eq!(seen.get(), 2);
}

#[test]
fn a_line_that_blocks_holds_up_no_probe_and_no_later_run() {
    for every in [None, Some(ms(10))] {
        let _log = Log::capture();
        let (release, released) = mpsc::channel::<()>();
        let (released, runs) = (Arc::new(Mutex::new(released)), Arc::new(AtomicUsize::new(0)));
        let counter = runs.clone();
        let source = move || async move {
            // Its line is written on this thread, and each run has one.
            Log.before_the_next_line(move || _ = released.lock().recv());
            Err(Failure::warning(format!("SLOW-{}", counter.fetch_add(1, SeqCst))))
        };
        let app =
            tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build();
        let app = app.unwrap();
        let check = Check::liveness("db", source).ttl(ms(0)).timeout(NEVER);
        let health = Health::builder().check(every.into_iter().fold(check, Check::every));
        let health = health.deadline(NEVER).runtime(app.handle().clone()).build().unwrap();

        let (done, is_done) = mpsc::channel();
        app.spawn(async move {
            while runs.load(SeqCst) < 5 {
                assert_eq!(health.status(Live).await, Degraded);
                sleep(ms(1)).await;
            }
            done.send(()).unwrap();
        });
        let result = is_done.recv_timeout(secs(20));
        drop(release);
        assert_eq!(result, Ok(()), "every: {every:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn lines_keep_their_order_when_a_change_overtakes_one() {
    for is_second_line in [false, true] {
        let (log, alarm) = (Log::capture(), Alarm::new());
        let _health = health([Check::readiness("a", alarm.clone())]);
        // As another thread would, while this one is in the subscriber.
        let same = alarm.clone();
        let overtake = move || same.clear();
        match is_second_line {
            false => log.before_the_next_line(overtake),
            true => log.before_the_next_line(|| Log.before_the_next_line(overtake)),
        }
        alarm.raise();
        assert_eq!(
            log.lines(),
            [
                "WARN healthz: check failing check=a reason=a",
                "WARN healthz: service not ready check=a reason=a",
                "INFO healthz: check recovered check=a",
                "INFO healthz: service ready",
            ]
        );
    }
}

#[tokio::test(start_paused = true)]
async fn only_the_newest_lines_wait_for_a_blocked_log() {
    let (log, alarm) = (Log::capture(), Alarm::new());
    let _health = health([Check::readiness("a", alarm.clone())]);
    let same = alarm.clone();
    log.before_the_next_line(move || {
        for _ in 0..5000 {
            same.clear();
            same.raise();
        }
        same.clear();
    });
    alarm.raise();
    let (lines, made, kept) = (log.lines(), 4 * 5001, 1 + 16_384);
    let note = "WARN healthz: the log was blocked, and lines were dropped";
    assert_eq!(lines[1], format!("{note} lines={}", made - kept));
    assert_eq!((lines.len(), &*lines[kept]), (kept + 1, "INFO healthz: service ready"));
}
