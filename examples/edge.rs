//! OpenYurt's edge proxy in small. It probes several cloud servers by renewing the node's Lease,
//! asks a coordinator to relay its heartbeat while the cloud is down, and answers reads from a
//! picked server or else from its cache.
//!
//! `KUBECONFIG=... cargo run --example edge --features axum,kube`
//!
//! `CLOUD_SERVERS` (URLs, with commas between) and `COORDINATOR` default to the server of the
//! kubeconfig. Whoever can reach `ADDR` reads with the kubeconfig's rights, so keep it on loopback.

use std::collections::HashMap;
use std::env;
use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::http::{Request, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, put};
use healthz::kube::LeaseRenewal;
use healthz::{Backends, Check, Health, Heartbeat, gate};
use kube::{Client, Config};
use parking_lot::Mutex;

/// The cloud must have a Node of this name, or no Lease is made.
const NODE: &str = "healthz-edge";
const PERIOD: Duration = Duration::from_secs(2);
const CACHED_ANSWERS: usize = 1000;

struct Proxy {
    cloud: Backends<Client>,
    kubelet: Heartbeat,
    cache: Mutex<HashMap<Uri, String>>,
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let config = Config::infer().await?;
    let setting = |name| env::var(name).unwrap_or(config.cluster_url.to_string());
    let client = |url: &str| -> Result<Client, Box<dyn Error>> {
        let mut config = config.clone();
        config.cluster_url = url.trim().parse()?;
        Ok(config.try_into()?)
    };

    // Once the kubelet has been heard from, stop vouching for it if it falls silent.
    let kubelet = Heartbeat::unarmed(Duration::from_secs(40));
    let mut cloud = Backends::builder().every(PERIOD).timeout(PERIOD).stop_at_first_success();
    for (n, url) in setting("CLOUD_SERVERS").split(',').enumerate() {
        let server = client(url)?;
        let renewal =
            LeaseRenewal::new(server.clone(), "kube-node-lease", NODE).owned_by_node(NODE);
        cloud = cloud.backend(format!("server-{n}"), server, gate(kubelet.clone(), renewal));
    }
    let cloud = cloud.build()?;
    cloud.first_verdicts().await;

    let seen = cloud.clone();
    let relay = LeaseRenewal::new(client(&setting("COORDINATOR"))?, "default", NODE)
        .annotation("openyurt.io/delegate-heartbeat", move || {
            (!seen.is_healthy()).then(|| "true".into())
        });
    // Both are optional: cut off from everything, the proxy still serves its cache.
    let health = Health::builder()
        .check(Check::readiness("cloud", cloud.clone()).optional())
        .check(
            Check::readiness("coordinator", gate(kubelet.clone(), relay)).every(PERIOD).optional(),
        )
        .timeout(PERIOD)
        .build()?;

    let app = axum::Router::new()
        .route("/kubelet/heartbeat", put(heartbeat))
        .fallback(get(read))
        .with_state(Arc::new(Proxy { cloud, kubelet, cache: Mutex::default() }));
    let app = healthz::axum::HealthLayer::new(health).around(app);
    let listener =
        tokio::net::TcpListener::bind(env::var("ADDR").unwrap_or("127.0.0.1:3000".into())).await?;
    let address = listener.local_addr()?;
    println!("listening on http://{address}");
    println!("try: curl -i {address}/version; curl '{address}/healthz?verbose'");
    Ok(axum::serve(listener, app.into_make_service()).await?)
}

async fn heartbeat(proxy: State<Arc<Proxy>>) {
    proxy.kubelet.arm();
    proxy.kubelet.beat();
}

async fn read(proxy: State<Arc<Proxy>>, uri: Uri) -> Response {
    if let (Some(server), Ok(request)) = (proxy.cloud.pick(), Request::get(&uri).body(Vec::new())) {
        match tokio::time::timeout(PERIOD, server.request_text(request)).await {
            Ok(Ok(body)) => {
                let mut cache = proxy.cache.lock();
                if cache.len() < CACHED_ANSWERS || cache.contains_key(&uri) {
                    cache.insert(uri, body.clone());
                }
                return ([("x-served-from", "cloud")], body).into_response();
            }
            // The server has answered, so the cache must not contradict it.
            Ok(Err(kube::Error::Api(refusal))) if refusal.code < 500 => {
                proxy.cache.lock().remove(&uri);
                let status = StatusCode::from_u16(refusal.code).unwrap_or(StatusCode::BAD_GATEWAY);
                return (status, refusal.message).into_response();
            }
            _ => {}
        }
    }
    match proxy.cache.lock().get(&uri) {
        Some(body) => ([("x-served-from", "cache")], body.clone()).into_response(),
        None => (StatusCode::INTERNAL_SERVER_ERROR, "no healthy server, and nothing cached\n")
            .into_response(),
    }
}
