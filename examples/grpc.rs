//! `grpc.health.v1` in a tonic server, with reflection so that grpcurl needs no proto file.
//!
//! `cargo run --example grpc --features grpc`

use std::time::Duration;

use healthz::{Check, Health, Watchdog, blocking};
use tonic::transport::{Server, server::TcpIncoming};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let scratch = blocking(|| Ok(std::fs::metadata(std::env::temp_dir()).map(drop)?));
    let health = Health::builder()
        .check(Check::liveness("runtime", Watchdog::runtime(Duration::from_secs(30))))
        .check(Check::readiness("scratch", scratch).group("storage"))
        .build()?;
    let drained = health.drain_on_signal(Duration::from_secs(2));
    let reflection = tonic_reflection::server::Builder::configure()
        .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        .build_v1()?;

    let listener =
        tokio::net::TcpListener::bind(std::env::var("ADDR").unwrap_or("127.0.0.1:3000".into()))
            .await?;
    let address = listener.local_addr()?;
    println!("listening on http://{address}");
    println!(
        r#"try: grpcurl -plaintext -d '{{"service":"liveness"}}' {address} grpc.health.v1.Health/Check"#
    );
    Server::builder()
        .add_service(healthz::grpc::service(health))
        .add_service(reflection)
        .serve_with_incoming_shutdown(TcpIncoming::from(listener), drained)
        .await?;
    Ok(())
}
