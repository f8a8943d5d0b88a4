//! Watchdogs on runtimes and on tasks.

use healthz_core::{Check, Health, Watchdog};
use tokio::time::{Instant, advance};

use crate::support::*;

fn watching(source: impl healthz_core::Source) -> Health {
    health([Check::liveness("dog", source)])
}

#[test]
fn a_late_runtime_is_degraded_and_only_one_that_is_silent_for_the_whole_limit_fails() {
    // Each paused clock starts at the real time. The prober's is behind, and all is measured from
    // the app's, so the gap between them does not matter.
    let (prober, app) = (paused_runtime(), paused_runtime());
    let (watchdog, start) = app.block_on(async { (Watchdog::runtime(secs(30)), Instant::now()) });
    prober.block_on(async {
        let health = watching(watchdog);
        let mut watch = health.watch(Live);
        watch.next().await;
        for (reason, after) in [("dog: LAGGING", ms(1500)), ("dog: STALLED", ms(30_500))] {
            assert_eq!(watch.next().await.unwrap().reason(), reason);
            // A timer rounds up to the next millisecond of its own clock.
            assert!((after..after + ms(2)).contains(&start.elapsed()), "{:?}", start.elapsed());
        }
    });
}

#[tokio::test(start_paused = true)]
async fn a_runtime_recovers_with_its_first_punctual_tick() {
    let health = watching(Watchdog::runtime(secs(2)));
    sleep(secs(600)).await;
    assert_probe!(health, Live, Passing, "");
    // A jump of the clock is a stall.
    for (stall, status) in [(ms(450), Passing), (ms(750), Degraded), (secs(3), Degraded)] {
        advance(stall).await;
        sleep(ms(1)).await;
        assert_eq!(health.report(Live).await.status(), status);
        sleep(ms(200)).await;
        assert_probe!(health, Live, Passing, "");
    }
    let report = health.report(Live).await;
    assert!(report.check("dog").unwrap().history().any(|change| change.status() == Failing));
}

#[test]
fn any_stalled_worker_fails_it_and_one_that_has_stopped_does_not() {
    let (main, stalled) = (paused_runtime(), paused_runtime());
    let watchdog = main.block_on(async { Watchdog::runtime(secs(5)) });
    stalled.block_on(async { watchdog.attach() });
    let health = watching(watchdog);
    main.block_on(async {
        sleep(secs(6)).await;
        assert_probe!(health, Live, Failing, "dog: STALLED");
    });
    drop(stalled);
    assert_eq!(main.block_on(health.report(Live)).status(), Passing);
    drop(main);
    assert_eq!(paused_runtime().block_on(health.report(Live)).reason(), "dog: STOPPED");
}

#[test]
fn outside_a_runtime_it_is_pending() {
    let health = watching(Watchdog::runtime(NEVER));
    assert_eq!(paused_runtime().block_on(health.report(Ready)).reason(), "dog: PENDING");
}

#[tokio::test(start_paused = true)]
async fn its_task_ends_with_it() {
    drop(Watchdog::runtime(secs(30)));
    sleep(ms(1)).await;
    assert_eq!(live_tasks(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_task_that_ends_fails_at_once_and_says_how() {
    let (task, alive) = Watchdog::task(async {
        sleep(secs(1)).await;
        7
    });
    let (health, task) = (watching(alive), tokio::spawn(task));
    assert_probe!(health, Live, Passing, "");
    assert_eq!(task.await.unwrap(), 7);
    assert_probe!(health, Live, Failing, "dog: RETURNED");

    let (task, alive) = Watchdog::task(async { panic!("boom") });
    assert!(tokio::spawn(task).await.unwrap_err().is_panic());
    assert_probe!(watching(alive), Live, Failing, "dog: PANIC");

    let (task, alive) = Watchdog::task(sleep(NEVER));
    drop(task);
    assert_probe!(watching(alive), Live, Failing, "dog: DROPPED");
}

#[tokio::test(start_paused = true)]
async fn a_task_that_ends_during_a_drain_is_only_degraded_unlike_one_that_ended_before() {
    let health = health([]);
    let ((during, during_alive), (before, before_alive)) =
        (Watchdog::task(health.draining()), Watchdog::task(async {}));
    health.add(Check::liveness("during", during_alive)).unwrap();
    health.add(Check::liveness("before", before_alive)).unwrap();
    before.await;
    health.drain();
    during.await;
    assert_probe!(health, Live, Failing, "before: RETURNED");
    health.remove("before");
    assert_probe!(health, Live, Degraded, "during: RETURNED");
}
