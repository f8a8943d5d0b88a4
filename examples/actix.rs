//! A key-value store that raises `NOSPACE` when it is full, as etcd does, and drains before it stops.
//!
//! `cargo run --example actix --features actix`

mod store;

use std::time::Duration;

use actix_web::web::{self, Bytes, Data, Path};
use actix_web::{App, HttpResponse, HttpServer};
use healthz::{Check, Health, Watchdog, actix::HealthMiddleware};
use store::Store;

#[actix_web::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    tracing_subscriber::fmt().with_max_level(tracing::Level::WARN).init();
    let store = Data::new(Store::default());
    let workers = Watchdog::runtime(Duration::from_secs(30));
    // Outside the factory, so that all workers share one cache.
    let health = Health::builder()
        .check(Check::readiness("NOSPACE", store.no_space.clone()))
        .check(Check::liveness("workers", workers.clone()))
        .build()?;
    let drained = health.drain_on_signal(Duration::from_secs(2));

    let server = HttpServer::new(move || {
        workers.attach();
        App::new()
            .app_data(store.clone())
            .route("/", web::get().to(|| async { "PUT, GET or DELETE /kv/<key>\n" }))
            .service(web::resource("/kv/{key}").get(read).put(write).delete(delete))
            // Last, so that probes get past any other middleware.
            .wrap(HealthMiddleware::new(health.clone()))
    })
    // Without this, actix stops at the signal, before any load balancer has noticed.
    .shutdown_signal(drained)
    .bind(std::env::var("ADDR").unwrap_or("127.0.0.1:3000".into()))?;
    store::print_tour(server.addrs()[0]);
    Ok(server.run().await?)
}

async fn read(store: Data<Store>, key: Path<String>) -> Option<Vec<u8>> {
    store.get(&key)
}

async fn write(store: Data<Store>, key: Path<String>, value: Bytes) -> HttpResponse {
    match store.put(key.into_inner(), value.into()) {
        true => HttpResponse::Ok().body("stored\n"),
        false => HttpResponse::InsufficientStorage().body("no space\n"),
    }
}

async fn delete(store: Data<Store>, key: Path<String>) -> &'static str {
    store.delete(&key);
    "deleted\n"
}
