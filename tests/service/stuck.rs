//! What a `Service` does about a service that gets nothing done, with no other line.

use std::future::pending;
use std::net::SocketAddr;

use healthz::Probe;
use healthz::service::Service;
use healthz::tower::WorkLayer;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tower::ServiceExt;

use crate::app::{FRAMEWORKS, serve, serve_on, start};
use crate::support::client::{get, try_send};
use crate::support::process::this_test_again;
use crate::support::{PATIENCE, eventually, ms, secs};
use crate::{builder, with_dedicated_port};

/// Users who give up after two seconds, beside a ping, a scanner and a wrong password.
pub(crate) fn traffic(app: SocketAddr) -> JoinSet<()> {
    let flows =
        [("GET /users/7", 300), ("GET /ping", 2000), ("GET /.env", 100), ("GET /private", 100)];
    let flow = move |(request, period)| async move {
        loop {
            tokio::spawn(timeout(secs(2), try_send(app, request)));
            sleep(ms(period)).await;
        }
    };
    flows.into_iter().map(flow).collect()
}

#[tokio::test(start_paused = true)]
async fn by_default_it_warns_at_a_minute_and_fails_liveness_at_ten() {
    let service = Service::test_builder().start().unwrap();
    let app = axum::Router::new().fallback(async |uri: http::Uri| match uri.path() {
        "/" => sleep(ms(1)).await,
        _ => pending().await,
    });
    let app = app.layer(WorkLayer::new(service.work().clone()));
    let call = |path| app.clone().oneshot(http::Request::get(path).body(String::new()).unwrap());
    call("/").await.unwrap();
    (0..5).for_each(|_| drop(tokio::spawn(call("/hang"))));
    let start = Instant::now();
    for (seconds, is_live, reason) in [
        (59, true, ""),
        (60, true, "work: STUCK"),
        (599, true, "work: STUCK"),
        (600, false, "work: STUCK"),
    ] {
        tokio::time::sleep_until(start + secs(seconds)).await;
        let report = service.health().report(Probe::Live).await;
        assert_eq!((report.is_healthy(), &*report.reason()), (is_live, reason), "{seconds} s");
    }
    let report = service.health().report(Probe::Ready).await;
    assert!(report.checks().all(|check| check.description().is_some()));

    let _job = service.work().begin();
    call("/").await.unwrap();
    for _ in 0..100 {
        sleep(secs(60)).await;
        call("/").await.unwrap();
        assert!(service.health().status(Probe::Live).await.is_healthy(), "a job has no limit");
    }
}

#[tokio::test]
async fn a_deadlock_is_named_and_restarted_unless_that_is_switched_off() {
    let Some(mut again) = this_test_again("") else { return serve(builder()).await };
    again.env("HEALTHZ_EXIT_UNLESS_LIVE", "1s");
    for framework in FRAMEWORKS {
        let (mut kept, other, _) = start(again.env("HEALTHZ_STUCK_LIMIT", "off"), framework).await;
        let (mut service, app, own) =
            start(again.env("HEALTHZ_STUCK_LIMIT", "4s"), framework).await;
        let _traffic = [traffic(app), traffic(other)];
        sleep(secs(1)).await;
        assert_eq!(get(own, "/livez").await.reason(), "");
        for address in [other, app] {
            get(address, "/deadlock").await;
        }
        eventually(503, async || get(app, "/livez").await.status).await;
        assert_eq!(service.exit().await.code(), Some(1));
        let line = service.after("exiting: not live reason=work: STUCK detail=");
        assert!(line.starts_with("GET /users/{id} has waited"), "{framework}: {line}");
        assert!(kept.is_running());
    }
}

#[tokio::test]
async fn a_blocked_main_thread_fails_liveness_under_serve_axum_and_not_under_run() {
    let Some(mut again) = this_test_again("") else {
        let main = async || {
            let service = builder().start().unwrap();
            let block = async {
                sleep(ms(500)).await;
                std::thread::sleep(PATIENCE);
                Ok(())
            };
            match std::env::var_os("FRAMEWORK") {
                Some(_) => tokio::try_join!(serve_on(&service), block).map(drop),
                None => service.run(block).await,
            }
        };
        let thread =
            std::thread::spawn(move || tokio::runtime::Runtime::new().unwrap().block_on(main()));
        return thread.join().unwrap().unwrap();
    };
    let (_worker, worker) = with_dedicated_port(again.env("HEALTHZ_RUNTIME_LIMIT", "2s")).await;
    let (_server, server) =
        with_dedicated_port(again.env("FRAMEWORK", "axum").env("ADDR", "127.0.0.1:0")).await;
    eventually("runtime: STALLED", async || get(server, "/livez").await.reason()).await;
    assert_eq!(get(server, "/livez").await.status, 503);
    assert_eq!(get(worker, "/livez").await.status, 200);
}

#[tokio::test]
async fn a_pause_of_the_process_is_no_stall() {
    let Some(mut again) = this_test_again("") else { return serve(builder()).await };
    again.env("HEALTHZ_RUNTIME_LIMIT", "2s").env("HEALTHZ_STUCK_LIMIT", "3s");
    let (mut service, app, own) =
        start(again.env("HEALTHZ_EXIT_UNLESS_LIVE", "100ms"), "axum").await;
    get(app, "/users/7").await;
    get(app, "/deadlock").await;
    // Their clients leave during the pause.
    (0..5).for_each(|_| drop(tokio::spawn(timeout(secs(2), try_send(app, "GET /users/7")))));
    sleep(ms(100)).await;
    for _ in 0..3 {
        service.signal("STOP");
        sleep(ms(3500)).await;
        let probes = [own, app].map(|address| tokio::spawn(get(address, "/livez")));
        sleep(ms(100)).await;
        service.signal("CONT");
        for probe in probes {
            let reply = probe.await.unwrap();
            assert!(reply.status == 200 && !reply.body.contains("ST"), "{reply:?}");
        }
        sleep(ms(500)).await;
    }
    assert!(service.is_running());

    let _traffic = traffic(app);
    assert_eq!(service.exit().await.code(), Some(1));
}
