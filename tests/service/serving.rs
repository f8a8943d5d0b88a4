//! An app under `serve_axum` and under `serve_actix`.

use std::time::Instant;

use healthz::testing::{Fake, Step};
use healthz::{Check, Failure};
use tokio::time::sleep;

use crate::app::{FRAMEWORKS, serve, start};
use crate::builder;
use crate::support::client::{get, try_send};
use crate::support::process::this_test_again;
use crate::support::{eventually, ms, secs};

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
        eventually(true, async || try_send(app, "GET /").await.is_err()).await;
        assert!(signalled.elapsed() >= secs(1), "{framework}");
        assert_eq!(get(own, "/livez").await.status, 200, "{framework}");
        assert_eq!(in_flight.await.unwrap().status, 200, "{framework}");
        assert!(service.exit().await.success(), "{framework}");
    }
}

#[tokio::test]
async fn a_request_that_never_ends_is_cut_off_at_the_finish_limit() {
    let Some(mut again) = this_test_again("") else { return serve(builder()).await };
    again.env("HEALTHZ_DRAIN_DELAY", "0s").env("HEALTHZ_FINISH_LIMIT", "1.5s");
    for framework in FRAMEWORKS {
        let (mut service, app, _) = start(&mut again, framework).await;
        tokio::spawn(try_send(app, "GET /hang"));
        sleep(ms(300)).await;
        let signalled = Instant::now();
        service.signal("TERM");
        assert!(service.exit().await.success(), "{framework}");
        assert!((ms(1500)..secs(4)).contains(&signalled.elapsed()), "{framework}");
    }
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
async fn both_ports_have_the_options_and_no_details_and_only_the_dedicated_one_has_metrics() {
    let Some(mut again) = this_test_again("") else {
        let db = Fake::new([Step::Fail(Failure::new("DOWN").detail("hunter2"))]);
        let builder = builder()
            .check(Check::readiness("db", db))
            .endpoints(|endpoints| endpoints.health_alias())
            .endpoints(|endpoints| endpoints.html())
            .metrics(|| "orders_total 7\n".into());
        return serve(builder).await;
    };
    let (_service, app, own) = start(again.env("HOSTNAME", "pod-7"), "axum").await;
    for address in [app, own] {
        let page = get(address, "/health?format=html").await.body;
        for shown in ["orders", "1.4.2", "pod-7", "DOWN"] {
            assert!(page.contains(shown), "{shown}: {page}");
        }
        assert!(!page.contains("hunter2"));
    }
    assert_eq!(get(own, "/metrics").await.parts(), (200, "orders_total 7\n"));
    assert_eq!(get(app, "/metrics").await.body, "");
}
