//! The examples and the sources, against a real etcd and kube-apiserver.

use std::net::SocketAddr;
use std::time::Instant;

use healthz::kube::{LeaseRenewal, api_server, lease_observer};
use k8s_openapi::api::coordination::v1::Lease;
use kube::api::{Patch, PatchParams};
use kube::{Api, ResourceExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinHandle, JoinSet};

use crate::support::client::get;
use crate::support::cluster::Cluster;
use crate::support::process::{Process, example, run};
use crate::support::{code_block, eventually, free_address, reason, secs};

const NAME: &str = "healthz-example";

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
async fn the_agent_keeps_its_lease_through_deletion_and_outages_and_is_seen_to_stop() {
    let mut cluster = Cluster::start().await;
    let client = cluster.client("admin").await;
    let leases = Api::<Lease>::namespaced(client.clone(), "default");
    let mut agent = Process::piped(example("lease").env("KUBECONFIG", cluster.kubeconfig()));
    let address = agent.address();
    let healthz = async || {
        assert_eq!(get(address, "/livez").await.status, 200);
        get(address, "/healthz").await.reason()
    };
    eventually("", healthz).await;

    let first = leases.get(NAME).await.unwrap();
    let renewed = |lease: &Lease| lease.spec.clone().unwrap().renew_time;
    eventually(true, async || renewed(&leases.get(NAME).await.unwrap()) > renewed(&first)).await;
    leases.delete(NAME, &Default::default()).await.unwrap();
    eventually(true, async || leases.get(NAME).await.is_ok_and(|lease| lease.uid() != first.uid()))
        .await;
    assert_eq!(healthz().await, "");

    cluster.api_server.signal("STOP");
    let frozen = Instant::now();
    eventually(503, async || get(address, "/healthz/lease").await.status).await;
    // The interval and the timeout are 2 s each.
    assert!(frozen.elapsed() < secs(8));
    eventually("TIMEOUT", async || get(address, "/healthz/apiserver").await.reason()).await;
    cluster.api_server.signal("CONT");
    eventually("", healthz).await;

    cluster.api_server.signal("KILL");
    eventually("apiserver: UNREACHABLE; lease: GATED", healthz).await;
    cluster.restart_api_server().await;
    eventually("", healthz).await;

    let observer = lease_observer(client, "default", NAME, secs(5));
    eventually("", async || reason(&observer).await).await;
    drop(agent);
    eventually("STALE", async || reason(&observer).await).await;
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
async fn a_competing_writer_causes_a_conflict_and_a_retry_and_refusals_have_their_reasons() {
    let cluster = Cluster::start().await;
    let client = cluster.client("admin").await;
    let leases = Api::<Lease>::namespaced(client.clone(), "default");
    let source = LeaseRenewal::new(client.clone(), "default", NAME);
    assert_eq!(reason(&source).await, "");
    let rival = serde_json::json!({ "metadata": { "labels": { "rival": "yes" } }, "spec": { "holderIdentity": "rival" } });
    leases.patch(NAME, &PatchParams::default(), &Patch::Merge(rival)).await.unwrap();
    assert_eq!(reason(&source).await, "");
    let lease = leases.get(NAME).await.unwrap();
    assert_eq!(lease.labels()["rival"], "yes");
    assert_eq!(lease.spec.unwrap().holder_identity.unwrap(), NAME);
    let (_, metrics) = run(cluster.kubectl().args(["get", "--raw=/metrics"])).await;
    let is_conflict = |line: &str| {
        line.starts_with(r#"apiserver_request_total{code="409""#)
            && line.contains(r#"resource="leases""#)
    };
    assert!(metrics.lines().any(is_conflict));

    for (token, expected) in [("nobody", "FORBIDDEN"), ("unknown", "UNAUTHORIZED")] {
        assert_eq!(
            reason(&LeaseRenewal::new(cluster.client(token).await, "default", NAME)).await,
            expected
        );
    }
    assert_eq!(reason(&api_server(cluster.client("unknown").await)).await, "UNAUTHORIZED");
    assert_eq!(reason(&LeaseRenewal::new(client, "missing", NAME)).await, "NOT_FOUND");
}

/// Forwards connections until it is aborted, which cuts them all.
async fn path(from: SocketAddr, to: SocketAddr) -> JoinHandle<()> {
    let listener = TcpListener::bind(from).await.unwrap();
    tokio::spawn(async move {
        let mut connections = JoinSet::new();
        while let Ok((mut client, _)) = listener.accept().await {
            connections.spawn(async move {
                tokio::io::copy_bidirectional(&mut client, &mut TcpStream::connect(to).await?).await
            });
        }
    })
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
async fn the_edge_proxy_delegates_and_serves_its_cache_while_the_cloud_is_cut() {
    let (cluster, [a, b]) = (Cluster::start().await, [free_address(), free_address()]);
    let leases = Api::<Lease>::namespaced(cluster.client("admin").await, "default");
    let (path_a, path_b) = (path(a, cluster.address).await, path(b, cluster.address).await);
    let mut command = example("edge");
    let mut proxy = Process::piped(
        command
            .env("KUBECONFIG", cluster.kubeconfig())
            .env("CLOUD_SERVERS", format!("https://{a},https://{b}")),
    );
    let address = proxy.address();
    let source =
        async || get(address, "/version").await.header("x-served-from").unwrap().to_owned();
    let delegation = async || {
        let lease = leases.get("healthz-edge").await.ok();
        lease.map(|lease| lease.annotations().get("openyurt.io/delegate-heartbeat").cloned())
    };
    let admin = cluster.client("admin").await;
    let without_node = "DOWN server-0 (NOT_FOUND), server-1 (NOT_FOUND)";
    eventually(without_node, async || get(address, "/readyz/cloud").await.reason()).await;
    let node_leases = Api::<Lease>::namespaced(admin.clone(), "kube-node-lease");
    assert_eq!(node_leases.get_opt("healthz-edge").await.unwrap(), None);
    let mut node = k8s_openapi::api::core::v1::Node::default();
    node.metadata.name = Some("healthz-edge".into());
    Api::all(admin).create(&Default::default(), &node).await.unwrap();
    eventually("", async || get(address, "/readyz").await.reason()).await;
    eventually(Some(None), delegation).await;
    assert_eq!(source().await, "cloud");

    path_a.abort();
    eventually("cloud: DOWN server-0 (UNREACHABLE)", async || {
        get(address, "/readyz").await.reason()
    })
    .await;
    assert_eq!([source().await, source().await], ["cloud", "cloud"]);
    path_b.abort();
    eventually(Some(Some("true".to_owned())), delegation).await;
    assert_eq!(source().await, "cache");
    assert_eq!(
        (get(address, "/api").await.status, get(address, "/readyz").await.status),
        (500, 200)
    );

    let _restored = path(a, cluster.address).await;
    eventually(Some(None), delegation).await;
    assert_eq!(source().await, "cloud");
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
async fn the_documented_manifest_passes_a_server_side_dry_run() {
    let (cluster, file) = (Cluster::start().await, tempfile::NamedTempFile::new().unwrap());
    let manifest = code_block(include_str!("../../docs/deployment.md"), "yaml");
    for (text, is_valid) in
        [(manifest, true), (&manifest.replace("periodSeconds", "period"), false)]
    {
        std::fs::write(&file, text).unwrap();
        let (passed, output) = run(cluster
            .kubectl()
            .args(["apply", "--dry-run=server", "--validate=strict", "-f"])
            .arg(file.path()))
        .await;
        assert_eq!(passed, is_valid, "{output}");
    }
}
