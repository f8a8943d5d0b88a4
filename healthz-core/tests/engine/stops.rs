//! A worker that stops on purpose, and one that had stalled before.

use healthz_core::{Check, Failure, Heartbeat, Watchdog, Work};
use tokio::sync::watch;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn only_a_stall_from_before_the_drain_fails() {
    for (drain_after, status) in [(59, Degraded), (61, Failing)] {
        let (work, log) = (Work::new(), Log::capture());
        let health = health([
            Check::liveness("loop", Heartbeat::new(secs(60))),
            Check::liveness("work", work.stuck_after(secs(60))),
        ]);
        let _job = work.begin();
        sleep(secs(drain_after)).await;
        health.drain();
        sleep(secs(600)).await;
        assert_probe!(health, Live, status, "loop: STALE; work: STUCK");
        assert_eq!(log.lines().iter().any(|line| line.starts_with("ERROR")), status == Failing);
    }
}

#[tokio::test(start_paused = true)]
async fn a_task_that_hears_the_trigger_first_is_only_degraded() {
    for (is_triggered, status) in [(true, Degraded), (false, Failing)] {
        let ((stop, mut stopped), log) = (watch::channel(()), Log::capture());
        let (task, alive) = Watchdog::task(async {});
        let health = health([Check::liveness("worker", alive)]);
        let _drained = health.drain_on(async move { stopped.changed().await }, secs(5));
        task.await;
        assert_eq!(health.status(Live).await, Degraded);

        sleep(ms(100)).await;
        if is_triggered {
            stop.send(()).unwrap();
        }
        sleep(ms(900)).await;
        assert_eq!(health.status(Live).await, status);
        assert_eq!(log.lines().iter().all(|line| line.starts_with("INFO")), is_triggered);
        stop.send_replace(());
        sleep(secs(60)).await;
        assert_probe!(health, Live, status, "worker: RETURNED");
    }
}

#[tokio::test(start_paused = true)]
async fn a_task_that_panics_fails_at_once_although_a_drain_may_come() {
    let (task, alive) = Watchdog::task(async { std::panic::resume_unwind(Box::new(())) });
    let health = health([Check::liveness("worker", alive)]);
    let _drained = health.drain_on(std::future::pending::<()>(), secs(5));
    assert!(tokio::spawn(task).await.is_err());
    assert_probe!(health, Live, Failing, "worker: PANIC");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn no_drain_loses_the_race_with_its_worker() {
    for _ in 0..400 {
        let (stop, stopped) = watch::channel(());
        let hear = |mut stopped: watch::Receiver<()>| async move { stopped.changed().await };
        let (task, alive) = Watchdog::task(hear(stopped.clone()));
        let health = health([Check::liveness("worker", alive)]);
        let (task, drained) = (tokio::spawn(task), health.drain_on(hear(stopped), ms(0)));
        tokio::task::yield_now().await;
        stop.send(()).unwrap();
        task.await.unwrap().unwrap();
        drained.await;
        assert_probe!(health, Live, Degraded, "worker: RETURNED");
    }
}

#[tokio::test(start_paused = true)]
async fn a_former_leader_disarms_its_heartbeat_and_can_arm_it_again() {
    let leading = Heartbeat::new(secs(10));
    let health = health([Check::liveness("leader", leading.clone())]);
    leading.fail(Failure::new("LOST"));
    leading.disarm();
    sleep(secs(3600)).await;
    assert_eq!(health.status(Live).await, Passing);

    leading.arm();
    assert_eq!(health.status(Live).await, Passing);
    sleep(secs(10)).await;
    assert_eq!(health.status(Live).await, Failing);
}
