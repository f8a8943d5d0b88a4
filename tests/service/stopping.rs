//! A stop loses nothing, or says what it has lost, and ends in bounded time whatever the app does.

use std::future::pending;
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::time::Instant;

use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::time::sleep;

use crate::app::{FRAMEWORKS, serve_on, start};
use crate::support::client::{get, try_send};
use crate::support::process::{Process, example, this_test_again};
use crate::support::{PATIENCE, eventually, ms, secs};
use crate::{builder, with_dedicated_port};

#[tokio::test]
async fn by_default_an_event_stream_lets_the_example_exit_within_dockers_grace() {
    let mut service = Process::piped(&mut example("service"));
    let mut events = TcpStream::connect(service.address()).unwrap();
    events.write_all(b"GET /events HTTP/1.1\r\nhost: test\r\n\r\n").unwrap();
    let mut status = [0; 12];
    events.read_exact(&mut status).unwrap();
    assert_eq!(&status, b"HTTP/1.1 200");

    let signalled = Instant::now();
    service.signal("TERM");
    assert!(service.exit().await.success());
    assert!((secs(8)..secs(10)).contains(&signalled.elapsed()), "{:?}", signalled.elapsed());
}

#[tokio::test]
async fn a_worker_finishes_its_job_and_does_not_wait_for_the_delay() {
    let Some(mut again) = this_test_again("") else {
        let service = builder().start().unwrap();
        let worker = async {
            println!("working");
            service.health().draining().await;
            sleep(ms(300)).await;
            Err(io::Error::other("the worker's own result"))
        };
        return println!("ended with {}", service.run(worker).await.unwrap_err());
    };
    let (mut service, own) = with_dedicated_port(again.env("HEALTHZ_DRAIN_DELAY", "never")).await;
    service.after("working");
    assert_eq!(get(own, "/readyz").await.status, 200);
    service.signal("TERM");
    assert!(service.exit().await.success());
    assert_eq!(service.after("ended with "), "the worker's own result");
}

#[tokio::test]
async fn a_process_that_does_not_end_by_itself_is_ended() {
    let Some(mut again) = this_test_again("") else {
        let service = builder().start().unwrap();
        let case = std::env::var("CASE").unwrap();
        if case == "starting" {
            println!("ready for the signal");
            return pending().await;
        }
        let app = async {
            println!("ready for the signal");
            if case == "blocked" {
                std::thread::sleep(PATIENCE);
            }
            service.drained().await;
            if case == "failed" { Err(io::Error::other("it failed")) } else { Ok(()) }
        };
        let _ = service.run(app).await;
        return pending().await;
    };
    again.env("HEALTHZ_DRAIN_DELAY", "100ms").env("HEALTHZ_FINISH_LIMIT", "100ms");
    for (case, startupz, code) in
        [("starting", 503, 1), ("blocked", 200, 1), ("failed", 200, 1), ("finished", 200, 0)]
    {
        let (mut service, own) = with_dedicated_port(again.env("CASE", case)).await;
        service.after("ready for the signal");
        assert_eq!(get(own, "/startupz").await.status, startupz, "{case}");
        let signalled = Instant::now();
        service.signal("TERM");
        assert_eq!(service.exit().await.code(), Some(code), "{case}");
        assert!(signalled.elapsed() < secs(5), "{case}");
    }
}

/// A server with a worker, whose `main` flushes for a second and returns the result.
async fn main_with_a_job(job_takes: std::time::Duration) {
    tracing_subscriber::fmt().with_ansi(false).init();
    let service = builder().start().unwrap();
    service.work().ignore("GET /poll");
    let (work, draining) = (service.work().clone(), service.health().draining());
    let mailer = async move {
        draining.await;
        work.run("mail", secs(60), async {
            sleep(job_takes).await;
            io::Result::Ok(())
        })
        .await?;
        println!("the job has ended");
        Ok(())
    };
    service.spawn("mailer", mailer).unwrap();
    let result = serve_on(&service).await;
    if std::env::var_os("HEALTHZ_FINISH_LIMIT").is_none() {
        sleep(secs(1)).await;
        println!("flushed");
    }
    crate::app::end_as_main(result);
}

/// Runs `test` for both frameworks side by side, since it mostly waits.
async fn with_both(again: Command, test: impl AsyncFn(Command, &'static str)) {
    let copy = || {
        let mut command = Command::new(again.get_program());
        command.args(again.get_args()).envs(again.get_envs().map(|(name, it)| (name, it.unwrap())));
        command
    };
    join_all(FRAMEWORKS.map(|framework| test(copy(), framework))).await;
}

#[tokio::test]
async fn by_default_a_long_request_a_download_a_job_and_a_flush_all_end() {
    let Some(again) = this_test_again("") else { return main_with_a_job(secs(12)).await };
    with_both(again, async |mut again, framework| {
        let (mut service, app, _) = start(&mut again, framework).await;
        let [report, download, events] = ["GET /report", "GET /download", "GET /events"]
            .map(|it| tokio::spawn(try_send(app, it)));
        sleep(ms(300)).await;
        service.signal("TERM");
        sleep(secs(7)).await;
        service.signal("TERM");

        assert!(events.await.unwrap().is_err(), "{framework}: the stream looks complete");
        assert_eq!(download.await.unwrap().unwrap().body.len(), 12, "{framework}");
        assert_eq!(report.await.unwrap().unwrap().status, 200, "{framework}");
        assert_eq!(service.exit().await.code(), Some(0), "{framework}");
        let awaited = service.after("waiting for open work");
        for name in ["GET /report (1)", "GET /download (1)"] {
            assert!(awaited.contains(name), "{framework}: {awaited}");
        }
        service.after("the job has ended");
        service.after("flushed");
    })
    .await;
}

#[tokio::test]
async fn at_the_limit_the_log_names_what_is_cut() {
    let Some(mut again) = this_test_again("") else {
        return main_with_a_job(secs(std::env::var("JOB").unwrap().parse().unwrap())).await;
    };
    again.env("HEALTHZ_DRAIN_DELAY", "0s").env("HEALTHZ_FINISH_LIMIT", "1.5s");
    with_both(again, async |mut again, framework| {
        for (request, job, cut) in [
            ("GET /hang", "0", "GET /hang (1)"),
            ("GET /download", "0", "GET /download (1)"),
            ("GET /ping", "60", "mail (1), the task mailer"),
        ] {
            let (mut service, app, _) = start(again.env("JOB", job), framework).await;
            tokio::spawn(try_send(app, request));
            sleep(ms(300)).await;
            let signalled = Instant::now();
            service.signal("TERM");
            assert_eq!(service.exit().await.code(), Some(1), "{framework} {cut}");
            assert!((ms(1500)..secs(4)).contains(&signalled.elapsed()), "{framework} {cut}");
            assert_eq!(
                service.after("cutting off what has not finished work="),
                format!("{cut:?}")
            );
        }
    })
    .await;
}

#[tokio::test]
async fn a_request_that_has_been_called_stuck_is_answered() {
    let Some(mut again) = this_test_again("") else { return crate::app::serve(builder()).await };
    again.env("HEALTHZ_DRAIN_DELAY", "0s").env("HEALTHZ_STUCK_LIMIT", "1s");
    with_both(again, async |mut again, framework| {
        let (mut service, app, _) = start(&mut again, framework).await;
        let report = tokio::spawn(get(app, "/report"));
        eventually("work: STUCK", async || get(app, "/livez").await.reason()).await;
        service.signal("TERM");
        assert_eq!(report.await.unwrap().status, 200, "{framework}");
        assert_eq!(service.exit().await.code(), Some(0), "{framework}");
    })
    .await;
}

#[tokio::test]
async fn a_client_of_http_1_0_sees_that_its_stream_is_cut() {
    let mut service = Process::piped(
        example("service").env("HEALTHZ_DRAIN_DELAY", "0s").env("HEALTHZ_FINISH_LIMIT", "1s"),
    );
    let mut events = TcpStream::connect(service.address()).unwrap();
    events.write_all(b"GET /events HTTP/1.0\r\n\r\n").unwrap();
    events.read_exact(&mut [0; 12]).unwrap();
    service.signal("TERM");
    assert!(service.exit().await.success());
    assert_eq!(
        events.read_to_end(&mut Vec::new()).unwrap_err().kind(),
        io::ErrorKind::ConnectionReset
    );
}

#[tokio::test]
async fn on_fly_and_nomad_even_an_event_stream_fits_the_grace_of_five_seconds() {
    for variable in ["FLY_APP_NAME", "NOMAD_ALLOC_ID"] {
        let mut service = Process::piped(example("service").env(variable, "orders"));
        let app = service.address();
        eventually(200, async || get(app, "/readyz").await.status).await;
        tokio::spawn(try_send(app, "GET /events"));
        sleep(ms(200)).await;
        let signalled = Instant::now();
        service.signal("INT");
        assert!(service.exit().await.success());
        assert!((secs(4)..secs(5)).contains(&signalled.elapsed()), "{:?}", signalled.elapsed());
    }
}

#[tokio::test]
async fn a_second_signal_ends_a_start_up_that_hangs() {
    let Some(mut again) = this_test_again("") else {
        let _service = builder().start().unwrap();
        return pending().await;
    };
    let (mut service, own) = with_dedicated_port(again.env("HEALTHZ_DRAIN_DELAY", "never")).await;
    sleep(ms(300)).await;
    service.signal("TERM");
    eventually("DRAINING", async || get(own, "/readyz/shutdown").await.reason()).await;
    service.signal("TERM");
    assert_eq!(service.exit().await.code(), Some(143));
}

#[tokio::test]
async fn a_job_that_a_handler_has_spawned_and_a_large_body_both_end() {
    let Some(mut again) = this_test_again("") else { return crate::app::serve(builder()).await };
    again.env("HEALTHZ_DRAIN_DELAY", "0s");
    with_both(again, async |mut again, framework| {
        let (mut service, app, _) = start(&mut again, framework).await;
        assert_eq!(get(app, "/spawn").await.status, 200);
        service.signal("TERM");
        assert_eq!(service.exit().await.code(), Some(0), "{framework}");
        service.after("the export has ended");

        let (mut service, app, _) = start(&mut again, framework).await;
        let mut reader = TcpStream::connect(app).unwrap();
        reader.write_all(b"GET /large HTTP/1.0\r\n\r\n").unwrap();
        sleep(ms(500)).await;
        service.signal("TERM");
        // Longer than a connection with no open work is given.
        sleep(secs(9)).await;
        let read = tokio::task::spawn_blocking(move || io::copy(&mut reader, &mut io::sink()));
        assert!(read.await.unwrap().unwrap() > crate::app::LARGE as u64, "{framework}");
        assert_eq!(service.exit().await.code(), Some(0), "{framework}");
    })
    .await;
}

#[tokio::test]
async fn a_new_request_on_a_route_that_once_hung_is_answered_and_half_a_request_is_not_awaited() {
    let Some(mut again) = this_test_again("") else { return crate::app::serve(builder()).await };
    again.env("HEALTHZ_DRAIN_DELAY", "0s").env("HEALTHZ_STUCK_LIMIT", "2s");
    let (mut service, app, _) = start(&mut again, "axum").await;
    assert!(tokio::time::timeout(ms(2500), get(app, "/slow")).await.is_err());
    let mut dawdler = TcpStream::connect(app).unwrap();
    dawdler.write_all(b"GET /ping HT").unwrap();
    let request = tokio::spawn(get(app, "/slow"));
    sleep(ms(300)).await;
    assert_eq!(get(app, "/livez").await.reason(), "work: STUCK");
    let signalled = Instant::now();
    service.signal("TERM");
    assert_eq!(request.await.unwrap().status, 200);
    assert_eq!(service.exit().await.code(), Some(0));
    assert!(signalled.elapsed() < secs(12));
}

#[tokio::test]
async fn under_run_stuck_work_does_not_shorten_the_delay_and_a_signal_does_not_cut_a_stop() {
    let Some(mut again) = this_test_again("") else {
        let service = builder().start().unwrap();
        let stuck = service.work().run("stuck", ms(100), service.drained().map(io::Result::Ok));
        let stop = async {
            sleep(ms(300)).await;
            service.stop();
            println!("stopping");
        };
        let _ = tokio::join!(service.run(stuck), stop);
        println!("returned");
        return sleep(secs(2)).await;
    };
    let (mut service, _) = with_dedicated_port(again.env("HEALTHZ_DRAIN_DELAY", "2s")).await;
    service.after("stopping");
    let stopped = Instant::now();
    service.after("returned");
    assert!(stopped.elapsed() > secs(1));
    for _ in 0..2 {
        service.signal("TERM");
        sleep(ms(200)).await;
    }
    assert_eq!(service.exit().await.code(), Some(0));
}

#[tokio::test]
async fn a_process_whose_app_has_failed_ends_without_a_signal() {
    let Some(mut again) = this_test_again("") else {
        let _ = builder().start().unwrap().run(async { Err(io::Error::other("it failed")) }).await;
        return pending().await;
    };
    again.env("HEALTHZ_DRAIN_DELAY", "100ms").env("HEALTHZ_FINISH_LIMIT", "100ms");
    assert_eq!(Process::piped(&mut again).exit().await.code(), Some(1));
}
