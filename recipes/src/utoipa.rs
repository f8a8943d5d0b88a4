use healthz::{Endpoints, Health, Probe, Reply, Report};
use serde::Serialize;
use utoipa::{OpenApi, ToSchema};

#[derive(Serialize, ToSchema)]
struct Readiness {
    ready: bool,
    /// Names the checks that do not pass. It is empty when all of them pass.
    reason: String,
}

/// Says whether the service can take requests.
#[utoipa::path(get, path = "/health", responses(
    (status = 200, description = "The service is ready.", body = Readiness),
    (status = 503, description = "The service is not ready.", body = Readiness),
))]
fn readiness(report: &Report) -> Reply {
    let body = Readiness { ready: report.is_healthy(), reason: report.reason() };
    Reply::json(if body.ready { 200 } else { 503 }, &body)
}

#[derive(OpenApi)]
#[openapi(paths(readiness))]
pub struct Api;

pub fn endpoints(health: Health) -> Endpoints {
    Endpoints::new(health).route_with("/health", Probe::Ready, readiness)
}
