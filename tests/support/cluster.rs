//! A real etcd and kube-apiserver on loopback, for one test.

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;

use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use tempfile::TempDir;

use super::process::{Process, run};
use super::{eventually, free_address};

pub(crate) struct Cluster {
    pub(crate) address: SocketAddr,
    pub(crate) api_server: Process,
    pub(crate) etcd: Process,
    etcd_url: String,
    directory: TempDir,
}

impl Cluster {
    /// The token `admin` may do anything, and `nobody` nothing.
    pub(crate) async fn start() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let (address, etcd_url, peer) = (
            free_address(),
            format!("http://{}", free_address()),
            format!("http://{}", free_address()),
        );
        let etcd = Process::quiet(Command::new("etcd").current_dir(&directory).args([
            format!("--listen-client-urls={etcd_url}"),
            format!("--advertise-client-urls={etcd_url}"),
            format!("--listen-peer-urls={peer}"),
            format!("--initial-advertise-peer-urls={peer}"),
            format!("--initial-cluster=default={peer}"),
        ]));
        let file = |name: &str, text: &str| fs::write(directory.path().join(name), text).unwrap();
        file("tokens.csv", "admin,admin,1,system:masters\nnobody,nobody,2\n");
        let kubeconfig = serde_json::json!({
            "current-context": "test",
            "contexts": [{ "name": "test", "context": { "cluster": "test", "user": "test" } }],
            "users": [{ "name": "test", "user": { "token": "admin" } }],
            "clusters": [{ "name": "test", "cluster": {
                "server": format!("https://{address}"),
                "certificate-authority": directory.path().join("apiserver.crt"),
            } }],
        });
        file("kubeconfig", &kubeconfig.to_string());
        assert!(
            run(Command::new("openssl").current_dir(&directory).args([
                "genrsa",
                "-out",
                "accounts.key",
                "2048"
            ]))
            .await
            .0
        );

        let cluster = Self {
            api_server: api_server(&directory, address, &etcd_url),
            address,
            etcd,
            etcd_url,
            directory,
        };
        cluster.ready().await;
        cluster
    }

    pub(crate) async fn restart_api_server(&mut self) {
        self.api_server = api_server(&self.directory, self.address, &self.etcd_url);
        self.ready().await;
    }

    async fn ready(&self) {
        let ready = async || run(self.kubectl().args(["get", "--raw=/readyz"])).await.1;
        eventually("ok", ready).await;
        // A controller makes the namespaces, a little later.
        eventually(true, async || {
            run(self.kubectl().args(["get", "namespace", "default", "kube-node-lease"])).await.0
        })
        .await;
    }

    pub(crate) fn kubeconfig(&self) -> PathBuf {
        self.directory.path().join("kubeconfig")
    }

    pub(crate) fn kubectl(&self) -> Command {
        let mut command = Command::new("kubectl");
        command
            .env("KUBECONFIG", self.kubeconfig())
            .env("KUBECACHEDIR", self.directory.path().join("cache"));
        command
    }

    pub(crate) async fn client(&self, token: &str) -> Client {
        let file = Kubeconfig::read_from(self.kubeconfig()).unwrap();
        let mut config =
            Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await.unwrap();
        config.auth_info.token = Some(token.into());
        config.try_into().unwrap()
    }
}

fn api_server(directory: &TempDir, address: SocketAddr, etcd_url: &str) -> Process {
    let mut command = Command::new("kube-apiserver");
    command
        .current_dir(directory)
        .args([format!("--etcd-servers={etcd_url}"), format!("--secure-port={}", address.port())]);
    Process::quiet(command.args([
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        // The default one refuses to advertise a loopback address.
        "--endpoint-reconciler-type=none",
        "--cert-dir=.",
        "--token-auth-file=tokens.csv",
        "--authorization-mode=RBAC",
        "--service-cluster-ip-range=10.0.0.0/24",
        "--service-account-issuer=https://127.0.0.1",
        "--service-account-key-file=accounts.key",
        "--service-account-signing-key-file=accounts.key",
    ]))
}
