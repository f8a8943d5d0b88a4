use axum::Router;
use healthz::{Endpoints, tower::HealthLayer};
use tokio::net::TcpListener;

pub async fn serve(
    listener: TcpListener,
    app: Router,
    endpoints: Endpoints,
) -> std::io::Result<()> {
    // The outer router has no route, so every request passes through the layer. It is served here
    // and not returned, since a fallback that was added to it would answer the probes.
    let app = Router::new().fallback_service(app).layer(HealthLayer::new(endpoints));
    axum::serve(listener, app).await
}
