use axum::{routing::get, Router};
use healthz::{axum::HealthLayer, Check, Health};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let pool = sqlx::PgPool::connect_lazy("postgres://127.0.0.1/app")?;
    let health =
        Health::builder().check(Check::readiness("db", healthz::sqlx_08::ping(pool))).build()?;
    healthz::metrics_024::start(&health)?;
    let app = Router::new().route("/", get(|| async { "hello" }));
    let app = HealthLayer::new(health).around(app);
    let listener = tokio::net::TcpListener::bind("127.0.0.1:3000").await?;
    Ok(axum::serve(listener, app.into_make_service()).await?)
}
