//! The configuration on the manual's first page.

use crate::support::cluster::Cluster;
use crate::support::code_block;
use crate::support::process::run;

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver, kubectl and openssl"]
async fn a_real_api_server_accepts_the_pod() {
    let (cluster, file) = (Cluster::start().await, tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&file, code_block(include_str!("../../docs/getting-started.md"), "yaml"))
        .unwrap();
    // In a whole cluster, a controller makes this account.
    run(cluster.kubectl().args(["create", "serviceaccount", "default"])).await;
    let apply = ["apply", "--validate=strict", "--warnings-as-errors", "-f"];
    let (passed, output) = run(cluster.kubectl().args(apply).arg(file.path())).await;
    assert!(passed && output.contains("pod/orders created"), "{output}");
}
