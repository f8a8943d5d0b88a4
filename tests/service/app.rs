//! One app under `serve_axum` and under `serve_actix`.

use std::future::pending;
use std::net::SocketAddr;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use healthz::service::{Service, ServiceBuilder};
use tokio::net::TcpListener;
use tokio::time::sleep;

use crate::support::client::try_send;
use crate::support::process::Process;
use crate::support::{PATIENCE, eventually, free_address, ms, secs};
use crate::with_dedicated_port;

pub(crate) const FRAMEWORKS: [&str; 2] = ["axum", "actix"];
const ROUTES: [&str; 8] =
    ["/ping", "/private", "/users/{id}", "/deadlock", "/slow", "/hang", "/block", "/error"];

static IS_DEADLOCKED: AtomicBool = AtomicBool::new(false);

async fn handle(path: &str) -> u16 {
    match path {
        "/ping" => {}
        "/private" => return 401,
        "/error" => return 500,
        "/deadlock" => IS_DEADLOCKED.store(true, SeqCst),
        "/slow" => sleep(secs(3)).await,
        "/hang" => pending().await,
        "/block" => std::thread::sleep(PATIENCE),
        _ if IS_DEADLOCKED.load(SeqCst) => pending().await,
        _ => sleep(ms(1)).await,
    }
    200
}

/// Logs to the output that the test reads.
pub(crate) async fn serve(builder: ServiceBuilder) {
    tracing_subscriber::fmt().with_ansi(false).init();
    serve_on(&builder.start().unwrap()).await.unwrap();
}

pub(crate) async fn serve_on(service: &Service) -> std::io::Result<()> {
    let address = std::env::var("ADDR").unwrap();
    if std::env::var("FRAMEWORK").unwrap() == "axum" {
        let handler = axum::routing::get(async |uri: http::Uri| {
            http::StatusCode::from_u16(handle(uri.path()).await).unwrap()
        });
        let app = ROUTES.iter().fold(axum::Router::new(), |app, it| app.route(it, handler.clone()));
        return service.serve_axum(TcpListener::bind(address).await.unwrap(), app).await;
    }
    use actix_web::{App, HttpRequest, HttpResponse, http::StatusCode, web};
    let handler = async |request: HttpRequest| {
        HttpResponse::new(StatusCode::from_u16(handle(request.path()).await).unwrap())
    };
    let app = move || ROUTES.iter().fold(App::new(), |app, it| app.route(it, web::to(handler)));
    service.serve_actix(address, app).await
}

/// Gives the app's address, and then the dedicated one.
pub(crate) async fn start(
    command: &mut Command,
    framework: &str,
) -> (Process, SocketAddr, SocketAddr) {
    let app = free_address();
    command.env("FRAMEWORK", framework).env("ADDR", app.to_string());
    let (process, own) = with_dedicated_port(command).await;
    eventually(true, async || try_send(app, "GET /startupz").await.is_ok_and(|r| r.status == 200))
        .await;
    (process, app, own)
}
