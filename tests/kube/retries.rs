//! What kube's own retries do to the sources, with a client as an app makes it.

use healthz::kube::{LeaseRenewal, api_server};
use healthz::{Check, Probe};

use crate::mock::Mock;
use crate::support::{eventually, health, reason, secs};

#[tokio::test]
async fn a_default_client_repeats_a_refused_request_until_it_is_served_or_the_run_times_out() {
    for status in [429, 503, 504] {
        let mock = Mock::default();
        let client = mock.real_client(|_| {}).await;
        let renewal = LeaseRenewal::new(client.clone(), "default", "node-1");
        mock.state().script = [status; 4].into();
        assert_eq!(reason(&renewal).await, "");
        assert_eq!(mock.requests(), "GET GET GET GET GET POST");

        mock.state().script = [status; 64].into();
        let health = health([
            Check::readiness("api", api_server(client)).timeout(secs(1)),
            Check::readiness("lease", renewal).timeout(secs(1)),
        ]);
        eventually("api: TIMEOUT; lease: TIMEOUT", async || {
            health.report(Probe::Ready).await.reason()
        })
        .await;
    }
}

#[tokio::test]
async fn without_default_retry_the_status_is_the_reason_after_at_most_three_attempts() {
    for (status, expected, requests) in
        [(429, "EXHAUSTED", "GET"), (503, "HTTP_503", "GET GET GET")]
    {
        let mock = Mock::default();
        let client = mock.real_client(|config| config.default_retry = false).await;
        mock.state().script = [status; 64].into();
        assert_eq!(reason(&api_server(client.clone())).await, expected);
        assert_eq!(mock.requests(), "GET");
        assert_eq!(mock.state().last_path, "/readyz");
        assert_eq!(reason(&LeaseRenewal::new(client, "default", "node-1")).await, expected);
        assert_eq!(mock.requests(), requests);
    }
}

#[tokio::test]
async fn retries_of_the_node_s_read_do_not_hold_up_the_renewal() {
    let mock = Mock::default();
    let renewal = LeaseRenewal::new(mock.real_client(|_| {}).await, "default", "node-1");
    mock.state().throttles_nodes = true;
    let health = health([Check::readiness("lease", renewal.owned_by_node("node-1"))]);
    eventually("", async || health.report(Probe::Ready).await.reason()).await;
    assert!(mock.requests().contains("NODE NODE"));
}
