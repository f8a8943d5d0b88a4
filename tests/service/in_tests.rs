//! A `Service` as an app's own tests use it, and with it the rules for tasks on the paused clock.

use std::future::pending;
use std::io;
use std::sync::Arc;

use axum::extract::ConnectInfo;
use futures_util::FutureExt;
use healthz::service::Service;
use healthz::{Failure, Probe};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream, unix};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};

use crate::support::process::{run, this_test_again};
use crate::support::{eventually, ms, secs};

fn service() -> Service {
    Service::test_builder().start().unwrap()
}

/// Stops it, with an app that ends at that cue. Gives the error's text, and the whole seconds taken.
async fn stop(service: &Service) -> (String, u64) {
    let start = Instant::now();
    service.stop();
    let result = service
        .run(async {
            service.drained().await;
            io::Result::Ok(())
        })
        .await;
    (result.err().map(|error| error.to_string()).unwrap_or_default(), start.elapsed().as_secs())
}

fn spawn_job(service: &Service, limit: u64, takes: u64) {
    let work = service.work().clone();
    let task = async move {
        work.run("mail", secs(limit), async {
            sleep(secs(takes)).await;
            io::Result::Ok(())
        })
        .await?;
        Ok(())
    };
    service.spawn("mailer", task).unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_stop_waits_for_a_job_even_if_that_is_stuck() {
    let cut = "the stop has cut off mail (1), the task mailer";
    let not_live = "stopped while not live: work: STUCK";
    for (limit, takes, expected) in
        [(60, 25, ("", 15)), (15, 25, ("", 15)), (60, 40, (cut, 20)), (5, 25, (not_live, 15))]
    {
        let service = service();
        spawn_job(&service, limit, takes);
        sleep(secs(10)).await;
        let (error, took) = stop(&service).await;
        assert_eq!((error.split('.').next().unwrap(), took), expected, "{limit} {takes}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_task_that_never_returns_is_an_error_and_an_idle_service_stops_at_once() {
    assert_eq!(stop(&service()).await, (String::new(), 0));
    let service = service();
    service.spawn("idle", pending()).unwrap();
    assert!(service.spawn("idle", pending()).is_err());
    let (error, took) = stop(&service).await;
    assert!(error.starts_with("the stop has cut off the task idle. A task must return"), "{error}");
    assert_eq!(took, 20);
}

#[tokio::test(start_paused = true)]
async fn only_a_job_that_fails_during_the_stop_makes_that_an_error() {
    for (fails_after, error) in [(0, ""), (15, "mail has failed with ERROR: bounced")] {
        let service = service();
        let job = sleep(secs(fails_after)).map(|()| Err::<(), _>("bounced"));
        tokio::spawn(service.work().run("mail", secs(60), job));
        sleep(secs(10)).await;
        assert_eq!(stop(&service).await.0, error);
    }
}

#[tokio::test(start_paused = true)]
async fn a_ticker_can_pace_the_future_of_run() {
    let (service, start, mut ticks) = (service(), Instant::now(), Vec::new());
    let mut ticker = service.ticker(secs(10));
    let relay = async {
        while ticker.tick().await {
            ticks.push(start.elapsed().as_secs());
        }
        io::Result::Ok(())
    };
    tokio::join!(service.run(relay), sleep(secs(25)).map(|()| service.stop())).0.unwrap();
    assert_eq!(ticks, [0, 10, 20, 25]);
}

#[tokio::test(start_paused = true)]
async fn a_job_that_the_last_work_queues_is_waited_for() {
    let (service, (queue, mut queued)) = (service(), mpsc::unbounded_channel());
    let (first, second) = (service.work().begin(), service.work().clone());
    let consumer = async move {
        queued.recv().await;
        sleep(ms(50)).await;
        Ok(second
            .run("mail", secs(60), async {
                sleep(secs(3)).await;
                io::Result::Ok(())
            })
            .await?)
    };
    service.spawn("mailer", consumer).unwrap();
    tokio::spawn(async move {
        sleep(secs(10)).await;
        queue.send(()).unwrap();
        first.succeed();
    });
    assert_eq!(stop(&service).await, (String::new(), 13));
}

#[tokio::test(start_paused = true)]
async fn a_task_that_ends_or_panics_fails_liveness_and_then_the_stop() {
    for (panics, reason) in [(false, "mailer: RETURNED"), (true, "mailer: PANIC")] {
        let service = service();
        let task = async move {
            assert!(!panics);
            Err(Failure::from("the queue has closed"))
        };
        service.spawn("mailer", task).unwrap();
        sleep(ms(1001)).await;
        let report = service.health().report(Probe::Live).await;
        assert_eq!((report.is_healthy(), &*report.reason()), (false, reason));
        assert_eq!(stop(&service).await.0, format!("stopped while not live: {reason}"));
    }
}

#[tokio::test(start_paused = true)]
async fn once_the_app_has_returned_an_error_it_is_not_ready() {
    let service = service();
    let app = async {
        assert!(service.health().status(Probe::Ready).await.is_healthy());
        Err(io::Error::other("broken"))
    };
    assert_eq!(service.run(app).await.unwrap_err().to_string(), "broken");
    assert!(!service.health().status(Probe::Ready).await.is_healthy());
}

#[tokio::test]
async fn it_serves_any_listener_and_leaves_nothing_behind() {
    let Some(mut again) = this_test_again("") else {
        let count = |directory| std::fs::read_dir(directory).unwrap().count();
        let tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
        let traces = async || (count("/proc/self/task"), count("/proc/self/fd"), tasks());
        let (before, directory, held) =
            (traces().await, tempfile::tempdir().unwrap(), Arc::new(()));

        let (service, path, clone) = (service(), directory.path().join("socket"), held.clone());
        let draining = service.health().draining();
        let task = async move {
            let _held = clone;
            draining.await;
            Ok(())
        };
        service.spawn("idle", task).unwrap();
        let app = axum::Router::new().fallback(async |_: ConnectInfo<unix::SocketAddr>| "hello");
        let client = async {
            let (mut stream, mut reply) = (UnixStream::connect(&path).await?, String::new());
            stream.write_all(b"GET / HTTP/1.0\r\n\r\n").await?;
            stream.read_to_string(&mut reply).await?;
            assert!(reply.ends_with("hello"), "{reply}");
            service.stop();
            Ok(())
        };
        tokio::try_join!(service.serve_axum(UnixListener::bind(&path).unwrap(), app), client)
            .unwrap();
        drop(service);

        let unstopped = self::service();
        let clone = held.clone();
        unstopped
            .spawn("idle", async move {
                let _held = clone;
                pending().await
            })
            .unwrap();
        drop(unstopped);
        eventually(before, traces).await;
        assert_eq!(Arc::strong_count(&held), 1);
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let caught = status.split("SigCgt:").nth(1).unwrap().split_whitespace().next().unwrap();
        return assert_eq!(u64::from_str_radix(caught, 16).unwrap() & (1 << 14 | 1 << 1), 0);
    };
    let (passed, output) = run(again.env("HEALTHZ_ADDR", "not for a test")).await;
    assert!(passed && output.contains("1 passed"), "{output}");
}
