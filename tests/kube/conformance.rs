//! `Format::Kubernetes`, read by kubectl and compared with a live kube-apiserver.

use std::process::Command;

use healthz::server::HealthServer;
use healthz::{Alarm, Check, Endpoints, Format, Health};
use http_body_util::BodyExt;

use crate::support::client::get;
use crate::support::cluster::Cluster;
use crate::support::process::run;
use crate::support::{eventually, health};

fn serve(health: Health) -> HealthServer {
    HealthServer::bind("127.0.0.1:0", Endpoints::new(health).format(Format::Kubernetes)).unwrap()
}

#[tokio::test]
#[ignore = "needs kubectl"]
async fn kubectl_reads_a_passing_and_a_failing_service() {
    let (alarm, home) = (Alarm::new(), tempfile::tempdir().unwrap());
    let server = serve(health([Check::readiness("db", alarm.clone())]));
    let mut kubectl = Command::new("kubectl");
    kubectl.env("HOME", home.path()).env_remove("KUBECONFIG");
    kubectl.args([
        "--server",
        &format!("http://{}", server.local_addr()),
        "get",
        "--raw",
        "/readyz?verbose",
    ]);
    assert_eq!(
        run(&mut kubectl).await,
        (true, "[+]db ok\n[+]shutdown ok\nreadyz check passed\n".into())
    );
    alarm.raise();
    let (passed, output) = run(&mut kubectl).await;
    assert!(
        !passed
            && output
                .contains(r"[-]db failed: reason withheld\n[+]shutdown ok\nreadyz check failed"),
        "{output}"
    );
}

/// Queries from pieces that have a meaning to a parser. None makes an `exclude` that is empty,
/// padded, a list or not ASCII, where the two differ on purpose.
fn random_target(rng: &mut fastrand::Rng) -> String {
    let path = [
        "/readyz",
        "/readyz",
        "/readyz",
        "/readyz/ping",
        "/readyz/p%69ng",
        "/readyz/nope",
        "/readyz/ping/x",
    ];
    let keys = [
        "verbose",
        "v%65rbose=",
        "verbose=%",
        "format=x",
        "",
        "=",
        "exclude=ping",
        "exclude=etcd",
        "exclude=shutdown",
    ];
    let pieces = [
        "", "a", "B", "+", "%20", "%2B", "%22", "%5C", "%0A", "%00", "%7f", "%", "%4", "%zz", ";",
        "%3B", "=", "?", "/", "'",
    ];
    let pairs: Vec<_> = (0..rng.usize(0..5))
        .map(|_| match rng.bool() {
            true => rng.choice(keys).unwrap().to_owned(),
            false => format!(
                "verbose&exclude=x{}{}y",
                rng.choice(pieces).unwrap(),
                rng.choice(pieces).unwrap()
            ),
        })
        .collect();
    format!("{}?{}", rng.choice(path).unwrap(), pairs.join("&"))
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
async fn given_the_same_checks_it_answers_as_kube_apiserver_does() {
    let cluster = Cluster::start().await;
    let client = cluster.client("admin").await;
    let theirs = async |target: &str| {
        let response = client
            .send(http::Request::get(target).body(kube::client::Body::empty()).unwrap())
            .await
            .unwrap();
        (
            response.status().as_u16(),
            String::from_utf8(response.into_body().collect().await.unwrap().to_bytes().into())
                .unwrap(),
        )
    };
    let (lines, etcd_down) = (theirs("/readyz?verbose").await.1, Alarm::new());
    let names = lines
        .lines()
        .filter_map(|line| line.strip_prefix("[+]")?.strip_suffix(" ok"))
        .filter(|&name| name != "shutdown");
    let server = serve(health(names.map(|name| {
        Check::readiness(
            name,
            if name.starts_with("etcd") { etcd_down.clone() } else { Alarm::new() },
        )
    })));

    let mut rng = fastrand::Rng::with_seed(1);
    let mut compare = async |count| {
        for target in std::iter::repeat_with(|| random_target(&mut rng)).take(count) {
            let (ours, (status, body)) =
                (get(server.local_addr(), &target).await, theirs(&target).await);
            assert_eq!(ours.parts(), (status, &*body), "{target}");
        }
    };
    compare(1000).await;
    cluster.etcd.signal("KILL");
    etcd_down.raise();
    eventually(2, async || theirs("/readyz").await.1.matches("[-]etcd").count()).await;
    // Few, since each takes kube-apiserver seconds now.
    compare(6).await;
}
