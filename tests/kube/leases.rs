//! Each request that the sources make, against the mock.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use healthz::kube::{LeaseRenewal, api_server, lease_observer};
use healthz::testing::{Fake, Step};
use healthz::{Backends, Check, Probe, gate};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::mock::{CUT, Mock, SERVE};
use crate::support::{config_error, health, ms, reason, secs};

fn renewal(mock: &Mock) -> LeaseRenewal {
    LeaseRenewal::new(mock.client(), "kube-node-lease", "node-1")
}

async fn run(mock: &Mock, source: &LeaseRenewal, script: &[u16]) -> String {
    mock.state().script = script.iter().copied().collect();
    let reason = reason(source).await;
    format!("{}: {reason}", mock.requests())
}

#[tokio::test(start_paused = true)]
async fn a_missing_lease_is_created_and_then_renewed_with_one_request() {
    let mock = Mock::default();
    let source = renewal(&mock);
    assert_eq!(run(&mock, &source, &[]).await, "GET POST: ");
    assert_eq!(
        mock.state().last_path,
        "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"
    );
    let created = mock.lease();
    let written = json!([
        created["metadata"]["name"],
        created["spec"]["holderIdentity"],
        created["spec"]["leaseDurationSeconds"]
    ]);
    assert_eq!(written, json!(["node-1", "node-1", 40]));
    assert_eq!(run(&mock, &source, &[]).await, "PUT: ");
    assert_ne!(mock.lease()["spec"]["renewTime"], created["spec"]["renewTime"]);
}

#[tokio::test(start_paused = true)]
async fn an_existing_lease_keeps_its_duration_unless_one_is_given() {
    let mock = Mock::default();
    mock.edit(|lease| {
        lease["spec"] = json!({ "leaseDurationSeconds": 7, "holderIdentity": "other" })
    });
    assert_eq!(run(&mock, &renewal(&mock), &[]).await, "GET PUT: ");
    assert_eq!(mock.lease()["spec"]["leaseDurationSeconds"], 7);

    let owner = OwnerReference {
        api_version: "v1".into(),
        kind: "Seed".into(),
        name: "eu".into(),
        uid: "2".into(),
        ..Default::default()
    };
    let (replaced, other) = (
        OwnerReference { uid: "1".into(), ..owner.clone() },
        OwnerReference { name: "us".into(), ..owner.clone() },
    );
    mock.edit(|lease| lease["metadata"]["ownerReferences"] = json!([replaced, other]));
    let source = renewal(&mock).holder("agent").duration(ms(1500)).owner(owner.clone());
    for requests in ["GET PUT: ", "PUT: "] {
        assert_eq!(run(&mock, &source, &[]).await, requests);
        let lease = mock.lease();
        let written = json!([
            lease["spec"]["holderIdentity"],
            lease["spec"]["leaseDurationSeconds"],
            lease["metadata"]["ownerReferences"]
        ]);
        assert_eq!(written, json!(["agent", 2, [other, owner]]));
    }
}

#[tokio::test(start_paused = true)]
async fn retries_are_bounded_and_only_a_write_that_succeeded_passes() {
    for (script, expected, took) in [
        (&[409][..], "PUT GET PUT: ", 0),
        (&[409, SERVE, 409, SERVE, 409], "PUT GET PUT GET PUT: CONFLICT", 0),
        (&[500], "PUT GET PUT: ", 200),
        (&[500, SERVE, 500, SERVE, 500], "PUT GET PUT GET PUT: HTTP_500", 400),
        (&[CUT, CUT, CUT], "PUT GET GET: UNREACHABLE", 400),
        (&[401], "PUT: UNAUTHORIZED", 0),
        (&[403], "PUT: FORBIDDEN", 0),
        (&[429], "PUT: EXHAUSTED", 0),
        // Someone else creates it between our read and our write.
        (&[404, 404], "PUT GET POST GET PUT: ", 0),
        // The namespace is missing.
        (&[404; 5], "PUT GET POST GET POST: NOT_FOUND", 0),
    ] {
        let mock = Mock::default();
        let (source, start) = (renewal(&mock), Instant::now());
        run(&mock, &source, &[]).await;
        assert_eq!((&*run(&mock, &source, script).await, start.elapsed()), (expected, ms(took)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_deleted_lease_comes_back_in_the_same_run() {
    let mock = Mock::default();
    let source = renewal(&mock);
    run(&mock, &source, &[]).await;
    mock.state().lease = None;
    assert_eq!(run(&mock, &source, &[]).await, "PUT GET POST: ");
}

#[tokio::test(start_paused = true)]
async fn the_node_becomes_the_owner_once_it_can_be_read() {
    let mock = Mock::default();
    let source = renewal(&mock).owned_by_node("node-1");
    assert_eq!(run(&mock, &source, &[SERVE, 403]).await, "GET NODE POST: ");
    mock.state().has_node = true;
    assert_eq!(run(&mock, &source, &[]).await, "NODE PUT: ");
    assert_eq!(run(&mock, &source, &[]).await, "PUT: ");
    assert_eq!(
        mock.lease()["metadata"]["ownerReferences"],
        json!([{ "apiVersion": "v1", "kind": "Node", "name": "node-1", "uid": "u-1" }])
    );

    // The Node is deleted, and its Lease with it.
    mock.state().has_node = false;
    mock.state().lease = None;
    assert_eq!(run(&mock, &source, &[]).await, "PUT GET NODE GET NODE: NOT_FOUND");
    assert_eq!(mock.state().lease, None);
    mock.state().has_node = true;
    assert_eq!(run(&mock, &source, &[]).await, "GET NODE POST: ");
}

#[tokio::test(start_paused = true)]
async fn an_annotation_is_decided_anew_for_a_creation_and_for_a_retry() {
    let (mock, writes) = (Mock::default(), AtomicUsize::new(0));
    let source = renewal(&mock)
        .annotation("write", move || Some((writes.fetch_add(1, SeqCst) + 1).to_string()));
    run(&mock, &source, &[]).await;
    assert_eq!(mock.lease()["metadata"]["annotations"], json!({ "write": "1" }));
    mock.edit(|_| {});
    assert_eq!(run(&mock, &source, &[]).await, "PUT GET PUT: ");
    assert_eq!(mock.lease()["metadata"]["annotations"], json!({ "write": "3" }));
}

#[tokio::test(start_paused = true)]
async fn the_coordinator_is_asked_to_delegate_only_while_the_cloud_is_down() {
    let (mock, server) = (Mock::default(), Fake::new([Step::Fail("cut".into())]));
    mock.edit(|lease| lease["metadata"]["annotations"] = json!({ "other": "kept" }));
    let cloud = Backends::builder().backend("a", (), server.clone()).build().unwrap();
    let relay =
        renewal(&mock).annotation("delegate", move || (!cloud.is_healthy()).then(|| "true".into()));
    let health = health([Check::readiness("coordinator", relay).every(secs(10))]);
    assert!(health.report(Probe::Ready).await.is_healthy());
    assert_eq!(
        mock.lease()["metadata"]["annotations"],
        json!({ "other": "kept", "delegate": "true" })
    );
    server.set([Step::Pass]);
    sleep(secs(31)).await;
    assert_eq!(mock.lease()["metadata"]["annotations"], json!({ "other": "kept" }));
}

#[tokio::test(start_paused = true)]
async fn only_200_from_the_api_server_passes_and_opens_the_gate() {
    let (own, central) = (Mock::default(), Mock::default());
    for (status, expected) in [
        (SERVE, ""),
        (204, "HTTP_204"),
        (500, "HTTP_500"),
        (401, "UNAUTHORIZED"),
        (403, "FORBIDDEN"),
        (CUT, "UNREACHABLE"),
    ] {
        own.state().script = [status, status].into();
        assert_eq!(reason(&api_server(own.client())).await, expected);
        let gated = reason(&gate(api_server(own.client()), renewal(&central))).await;
        assert_eq!(
            (&*gated, &*central.requests()),
            if status == SERVE { ("", "GET POST") } else { ("GATED", "") }
        );
    }
}

#[tokio::test(start_paused = true)]
async fn the_observer_judges_by_its_own_clock() {
    let mock = Mock::default();
    let source = lease_observer(mock.client(), "kube-node-lease", "node-1", secs(40));
    assert_eq!(reason(&source).await, "NOT_FOUND");
    // The holder's clock is far off, both ways.
    for (wait, year, expected) in [
        (0, Some(2999), "~UNCONFIRMED"),
        (40_000, None, "STALE"),
        (10_000, Some(1999), ""),
        (39_999, None, ""),
        (1, None, "STALE"),
        // It was renewed at some time in an hour when no one looked.
        (3_600_000, Some(2000), "~UNCONFIRMED"),
        (10_000, Some(2001), ""),
    ] {
        sleep(ms(wait)).await;
        mock.edit(|lease| {
            let time = year.map(|year| Value::from(format!("{year}-01-01T00:00:00.000000Z")));
            lease["spec"]["renewTime"] = time.unwrap_or(lease["spec"]["renewTime"].clone());
        });
        assert_eq!(reason(&source).await, expected, "{wait} {year:?}");
    }
}

#[tokio::test]
async fn a_senseless_lease_is_an_error() {
    let client = || Mock::default().client();
    assert!(config_error(LeaseRenewal::new(client(), "default", "a/b")).contains(r#"name "a/b""#));
    assert!(
        config_error(LeaseRenewal::new(client(), "default", "a").duration(ms(0)))
            .contains("`duration`")
    );
    assert!(config_error(lease_observer(client(), "", "a", secs(1))).contains(r#"namespace """#));
    assert!(config_error(lease_observer(client(), "default", "a", ms(0))).contains("limit"));
}
