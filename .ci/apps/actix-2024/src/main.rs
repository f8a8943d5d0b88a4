use actix_web::{App, HttpServer};
use healthz::{Check, Health};

#[actix_web::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let pool = sqlx::PgPool::connect_lazy("postgres://127.0.0.1/app")?;
    let health =
        Health::builder().check(Check::readiness("db", healthz::sqlx_08::ping(pool))).build()?;
    let app = move || App::new().service(healthz::actix::routes(health.clone()));
    Ok(HttpServer::new(app).bind("127.0.0.1:3000")?.run().await?)
}
