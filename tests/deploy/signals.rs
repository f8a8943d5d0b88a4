//! A repeated signal ends a process in which nothing awaits the drain, and no other.

use std::future::pending;
use std::process::Command;
use std::time::Duration;

use futures_util::FutureExt;
use healthz::{Check, Probe, Watchdog};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::sleep;

use crate::support::process::{Process, this_test_again};
use crate::support::{health, ms};

/// Enough for a signal to have its effect.
const PAUSE: Duration = ms(500);

/// The process prints `listening`, and then `draining` at the first signal.
fn draining(command: &mut Command, signal: &str) -> Process {
    let mut service = Process::piped(command);
    service.after("listening");
    service.signal(signal);
    service.after("draining");
    service
}

#[tokio::test]
async fn a_second_signal_ends_a_process_that_never_polled_the_future_or_dropped_it() {
    let Some(mut again) = this_test_again("") else {
        let health = health([]);
        let case = std::env::var("CASE").unwrap();
        let delay = if case == "late" { Duration::ZERO } else { Duration::MAX };
        let mut drained = Some(Box::pin(health.drain_on_signal(delay)));
        if case == "dropped" {
            assert!(drained.take().unwrap().now_or_never().is_none());
        }
        println!("listening");
        health.stopping().await;
        println!("draining");
        return pending().await;
    };
    for (case, signal, code) in
        [("unpolled", "TERM", 143), ("dropped", "INT", 130), ("late", "TERM", 143)]
    {
        let mut service = draining(again.env("CASE", case), signal);
        sleep(PAUSE).await;
        assert!(service.is_running(), "{case}");
        service.signal(signal);
        assert_eq!(service.exit().await.code(), Some(code), "{case}");
    }
}

#[tokio::test]
async fn with_an_awaited_drain_only_ctrl_c_hurries() {
    let Some(mut again) = this_test_again("") else {
        let (health, other) = (health([]), health([]));
        drop(other.drain_on_signal(Duration::MAX));
        let drained = tokio::spawn(health.drain_on_signal(Duration::MAX));
        println!("listening");
        tokio::join!(health.stopping(), other.stopping());
        println!("draining");
        drained.await.unwrap();
        println!("finishing");
        return pending().await;
    };
    let mut service = draining(&mut again, "TERM");
    for is_finishing in [false, true] {
        if is_finishing {
            service.after("finishing");
        }
        sleep(PAUSE).await;
        service.signal("TERM");
        sleep(PAUSE).await;
        assert!(service.is_running());
        service.signal("INT");
    }
    assert_eq!(service.exit().await.code(), Some(130));
}

#[tokio::test]
async fn the_first_signal_ends_a_process_that_has_dropped_both_the_future_and_the_health() {
    let Some(mut again) = this_test_again("") else {
        drop(health([]).drain_on_signal(Duration::MAX));
        println!("listening");
        return pending().await;
    };
    let mut service = Process::piped(&mut again);
    service.after("listening");
    service.signal("TERM");
    assert_eq!(service.exit().await.code(), Some(143));
}

#[tokio::test]
async fn a_task_that_hears_the_signal_itself_only_degrades() {
    let Some(mut again) = this_test_again("") else {
        let mut terminate = signal(SignalKind::terminate()).unwrap();
        let (task, alive) = Watchdog::task(async move { terminate.recv().await });
        let health = health([Check::liveness("worker", alive)]);
        let drained = health.drain_on_signal(ms(0));
        println!("listening");
        task.await;
        let is_live = health.status(Probe::Live).await.is_healthy();
        drained.await;
        return assert!(is_live && health.status(Probe::Live).await.is_healthy());
    };
    for _ in 0..40 {
        let mut service = Process::piped(&mut again);
        service.after("listening");
        service.signal("TERM");
        assert!(service.exit().await.success());
    }
}
