//! An app under `serve_axum` and under `serve_actix`.

use std::io::ErrorKind;
use std::net::TcpStream;
use std::time::Instant;

use healthz::testing::{Fake, Step};
use healthz::{Check, Details, Failure, Probe};
use tokio::time::{sleep, timeout};

use crate::app::{FRAMEWORKS, serve, start};
use crate::support::client::{get, try_send};
use crate::support::process::{Process, run, this_test_again};
use crate::support::{PATIENCE, eventually, free_address, ms, secs};
use crate::{builder, with_dedicated_port};

#[tokio::test]
async fn it_serves_through_the_delay_and_finishes_what_is_in_flight() {
    let Some(mut again) = this_test_again("") else { return serve(builder()).await };
    again.env("HEALTHZ_DRAIN_DELAY", "1s").env("HEALTHZ_FINISH_LIMIT", "never");
    for framework in FRAMEWORKS {
        let (mut service, app, own) = start(&mut again, framework).await;
        let in_flight = tokio::spawn(get(app, "/slow"));
        sleep(ms(100)).await;

        let signalled = Instant::now();
        service.signal("TERM");
        eventually("shutdown: DRAINING", async || get(app, "/readyz").await.reason()).await;
        // A balancer tries another instance after a refusal, but not after a wait and a reset.
        let refused = Err(ErrorKind::ConnectionRefused);
        eventually(refused, async || TcpStream::connect(app).map(drop).map_err(|it| it.kind()))
            .await;
        assert!(signalled.elapsed() >= secs(1), "{framework}");
        assert!(!in_flight.is_finished(), "{framework}");
        assert_eq!(get(own, "/livez").await.status, 200, "{framework}");
        assert_eq!(in_flight.await.unwrap().status, 200, "{framework}");
        assert!(service.exit().await.success(), "{framework}");
    }
}

#[tokio::test]
async fn actix_binds_a_host_name_and_says_when_its_port_is_taken() {
    let Some(mut again) = this_test_again("") else { return serve(builder()).await };
    let app = free_address();
    again.env("FRAMEWORK", "actix").env("ADDR", format!("localhost:{}", app.port()));
    let _first = Process::piped(&mut again);
    eventually(true, async || try_send(app, "GET /ping").await.is_ok()).await;
    let error = Process::piped(again.env("ADDR", app.to_string())).after("Error: ");
    assert!(error.contains("in use"), "{error}");
}

#[tokio::test]
async fn errors_only_degrade() {
    let Some(mut again) = this_test_again("") else { return serve(builder()).await };
    for framework in FRAMEWORKS {
        let (_service, app, _) = start(&mut again, framework).await;
        for _ in 0..30 {
            assert_eq!(get(app, "/error").await.status, 500);
        }
        eventually(true, async || get(app, "/readyz").await.reason().starts_with("errors: ")).await;
        assert_eq!(get(app, "/readyz").await.status, 200, "{framework}");
    }
}

#[tokio::test]
async fn a_blocked_worker_fails_liveness_on_the_dedicated_port() {
    let Some(mut again) = this_test_again("") else { return serve(builder()).await };
    for framework in FRAMEWORKS {
        let (_service, app, own) = start(again.env("HEALTHZ_RUNTIME_LIMIT", "1s"), framework).await;
        tokio::spawn(try_send(app, "GET /block"));
        eventually("runtime: STALLED", async || get(own, "/livez").await.reason()).await;
    }
}

#[tokio::test]
async fn only_the_dedicated_port_has_its_own_options_and_the_metrics() {
    let Some(mut again) = this_test_again("") else {
        let db = Fake::new([Step::Fail(Failure::new("DOWN").detail("hunter2"))]);
        let builder = builder()
            .check(Check::readiness("db", db))
            .dedicated_endpoints(|endpoints| endpoints.details(Details::always()))
            .endpoints(|endpoints| endpoints.health_alias())
            .endpoints(|endpoints| endpoints.html())
            .metrics(|| "orders_total 7\n".into());
        return serve(builder).await;
    };
    let (_service, app, own) = start(again.env("HOSTNAME", "pod-7"), "axum").await;
    for (address, format) in
        [app, own].into_iter().flat_map(|it| [(it, "html"), (it, "health-json")])
    {
        let page = get(address, &format!("/health?format={format}")).await.body;
        assert!(page.contains("orders") && page.contains("DOWN"), "{page}");
        for private in ["1.4.2", "pod-7", "hunter2"] {
            assert_eq!(page.contains(private), address == own, "{private}: {page}");
        }
    }
    assert_eq!(get(own, "/metrics").await.parts(), (200, "orders_total 7\n"));
    assert_eq!(get(app, "/metrics").await.status, 404);

    Process::piped(again.env("HEALTHZ_ADDR", "").env("ADDR", "127.0.0.1:0"))
        .after("HEALTHZ_ADDR is not set");
}

#[tokio::test]
async fn a_render_that_blocks_holds_up_no_probe() {
    let Some(mut again) = this_test_again("") else {
        let render = || {
            println!("rendering");
            std::thread::sleep(PATIENCE);
            String::new()
        };
        return serve(builder().metrics(render)).await;
    };
    let (mut service, _, own) = start(&mut again, "axum").await;
    (0..32).for_each(|_| drop(tokio::spawn(try_send(own, "GET /metrics"))));
    sleep(ms(300)).await;
    service.after("rendering");
    assert_eq!(timeout(secs(1), get(own, "/livez")).await.unwrap().status, 200);
}

#[tokio::test]
async fn it_is_not_ready_before_the_workers_of_actix_have_their_apps() {
    let Some(mut again) = this_test_again("") else { return serve(builder()).await };
    let app = free_address();
    again.env("FRAMEWORK", "actix").env("ADDR", app.to_string()).env("SLOW_FACTORY", "yes");
    let began = Instant::now();
    let (_service, own) = with_dedicated_port(&mut again).await;
    eventually(200, async || get(own, "/readyz").await.status).await;
    assert!(began.elapsed() >= secs(3));
    assert_eq!(timeout(secs(2), get(app, "/ping")).await.unwrap().status, 200);
}

#[tokio::test]
async fn a_process_with_no_descriptor_left_is_not_live() {
    let Some(mut again) = this_test_again("ulimit -n 200") else {
        let service = builder().start().unwrap();
        let exhaust = async {
            let files: Vec<_> = std::iter::from_fn(|| std::fs::File::open("/").ok()).collect();
            let reason = async || {
                let report = service.health().report(Probe::Live).await;
                (report.is_healthy(), report.reason())
            };
            eventually((false, "runtime: EXHAUSTED".into()), reason).await;
            drop(files);
            eventually((true, String::new()), reason).await;
            std::io::Result::Ok(())
        };
        return service.run(exhaust).await.unwrap();
    };
    let (passed, output) = run(again.env("HEALTHZ_RUNTIME_LIMIT", "1s")).await;
    assert!(passed && output.contains("1 passed"), "{output}");
}
