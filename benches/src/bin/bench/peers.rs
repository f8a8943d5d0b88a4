//! The other crates, each set up as its own docs advise, with checks that pass at once.

use std::sync::Arc;

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;

pub const NAMES: [&str; 4] = ["healthkit", "axum-health", "kube-health-check", "health"];

/// The app, and the path of its readiness probe.
pub async fn app(name: &str, checks: usize) -> Option<(Router, &'static str)> {
    let names = (0..checks).map(|n| format!("c{n}"));
    Some(match name {
        "healthkit" => {
            let registry = healthkit::HealthRegistry::new();
            // It takes a blocking lock, which it may not do inside a runtime.
            let add = || {
                names.for_each(|name| {
                    registry.add_check(name, || async { Ok(healthkit::HealthStatus::Healthy) })
                })
            };
            std::thread::scope(|scope| scope.spawn(add).join().unwrap());
            (healthkit::axum::readiness_route(registry), "/readyz")
        }
        "axum-health" => {
            let health = names.fold(axum_health::service::Health::builder(), |builder, name| {
                builder.with_indicator(Up(name))
            });
            (
                Router::new()
                    .route("/health", get(axum_health::health_check))
                    .layer(health.build())
                    .with_state(()),
                "/health",
            )
        }
        "kube-health-check" => {
            let builder = kube_health_check::HealthBuilder::new("bench");
            let health = Arc::new(
                names
                    .fold(builder, |builder, name| builder.custom(name, || async { Ok(()) }))
                    .build(),
            );
            health.mark_ready().await;
            (kube_health_check_axum::health_router(health), "/ready")
        }
        // It has no routes and no registry, so this is the least that a user would write.
        "health" => {
            use health::Reporter;
            let check =
                |name| health::check_future(name, || async { Ok::<_, std::fmt::Error>(()) });
            // Cached for as long as ours.
            let check_interval = std::time::Duration::from_secs(3600);
            let config =
                || health::Config { check_interval, leeway: check_interval, ..Default::default() };
            let reporters: Arc<[_]> =
                names.map(|name| health::PeriodicChecker::new(check(name), config())).collect();
            reporters.iter().for_each(|reporter| drop(tokio::spawn(reporter.clone().run())));
            tokio::time::sleep(std::time::Duration::from_millis(50)).await;
            let handler = async move || match reporters
                .iter()
                .all(|reporter| reporter.status() == Some(health::Status::Healthy))
            {
                true => (StatusCode::OK, "ok"),
                false => (StatusCode::SERVICE_UNAVAILABLE, "unhealthy"),
            };
            (Router::new().route("/readyz", get(handler)).with_state(()), "/readyz")
        }
        _ => return None,
    })
}

struct Up(String);

#[async_trait::async_trait]
impl axum_health::indicator::HealthIndicator for Up {
    fn name(&self) -> String {
        self.0.clone()
    }

    async fn details(&self) -> axum_health::indicator::HealthDetail {
        axum_health::indicator::HealthDetail::up()
    }
}
