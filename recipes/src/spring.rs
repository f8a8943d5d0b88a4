use healthz::{Endpoints, Health, Probe, Reply, Report};
use serde_json::{Map, json};

pub fn endpoints(health: Health) -> Endpoints {
    Endpoints::new(health)
        .route_with("/actuator/health", Probe::Ready, reply)
        .route_with("/actuator/health/liveness", Probe::Live, reply)
        .route_with("/actuator/health/readiness", Probe::Ready, reply)
}

fn reply(report: &Report) -> Reply {
    let word = |is_healthy| if is_healthy { "UP" } else { "DOWN" };
    let mut components = Map::new();
    for check in report.checks() {
        let status = word(check.own_status().is_healthy());
        components.insert(check.name().to_owned(), json!({"status": status}));
    }
    let code = if report.is_healthy() { 200 } else { 503 };
    Reply::json(code, &json!({"status": word(report.is_healthy()), "components": components}))
}
