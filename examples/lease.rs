//! Gardener's agent: renews a Lease every 2 s while its API server answers, and fails `/healthz`
//! when it cannot.
//!
//! `KUBECONFIG=... cargo run --example lease --features axum,kube`

use std::time::Duration;

use healthz::kube::{LeaseRenewal, api_server};
use healthz::{Check, Health, gate};

const PERIOD: Duration = Duration::from_secs(2);

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    // A real agent has two clients: one for its own cluster, and one for the central one.
    let client = kube::Client::try_default().await?;

    let api = Check::readiness("apiserver", api_server(client.clone()));
    let renewal = gate(api.verdict(), LeaseRenewal::new(client, "default", "healthz-example"));
    let health = Health::builder()
        .check(api)
        // Readiness, since a restart does not bring an API server back.
        .check(Check::readiness("lease", renewal).every(PERIOD).max_age(10 * PERIOD))
        .timeout(PERIOD)
        .build()?;

    let listener =
        tokio::net::TcpListener::bind(std::env::var("ADDR").unwrap_or("127.0.0.1:3000".into()))
            .await?;
    let address = listener.local_addr()?;
    println!("listening on http://{address}");
    println!("try: curl '{address}/healthz?verbose'; kubectl get lease healthz-example -o yaml");
    let app: axum::Router = healthz::axum::router(health);
    Ok(axum::serve(listener, app).await?)
}
