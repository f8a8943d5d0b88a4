//! One app under `serve_axum` and under `serve_actix`.

use std::convert::Infallible;
use std::future::pending;
use std::net::SocketAddr;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use axum::body::Bytes;
use futures_util::{FutureExt, Stream, StreamExt, stream};
use healthz::service::{Service, ServiceBuilder};
use tokio::net::TcpListener;
use tokio::time::sleep;

use crate::support::client::try_send;
use crate::support::process::Process;
use crate::support::{PATIENCE, eventually, free_address, ms, secs};
use crate::with_dedicated_port;

pub(crate) const FRAMEWORKS: [&str; 2] = ["axum", "actix"];
pub(crate) const LARGE: usize = 30_000_000;
const ROUTES: [&str; 12] = [
    "/ping",
    "/private",
    "/users/{id}",
    "/deadlock",
    "/slow",
    "/report",
    "/hang",
    "/poll",
    "/block",
    "/error",
    "/events",
    "/download",
];

static IS_DEADLOCKED: AtomicBool = AtomicBool::new(false);

async fn handle(path: &str) -> u16 {
    match path {
        "/ping" => {}
        "/private" => return 401,
        "/error" => return 500,
        "/deadlock" => IS_DEADLOCKED.store(true, SeqCst),
        "/slow" => sleep(secs(3)).await,
        "/report" => sleep(secs(14)).await,
        "/hang" | "/poll" => pending().await,
        "/block" => std::thread::sleep(PATIENCE),
        _ if IS_DEADLOCKED.load(SeqCst) => pending().await,
        _ => sleep(ms(1)).await,
    }
    200
}

/// The `Content-Type` and the body. Each part of a stream takes a second.
fn body(path: &str) -> (&'static str, impl Stream<Item = Result<Bytes, Infallible>> + use<>) {
    let (content_type, parts) = match path {
        "/events" => ("text/event-stream", usize::MAX),
        "/download" => ("text/csv", 12),
        _ => ("text/plain", 0),
    };
    (content_type, stream::iter(0..parts).then(|_| sleep(secs(1)).map(|()| Ok("x".into()))))
}

/// It prints inside the job, since a stop does not wait for what follows one.
fn export(work: healthz::Work) -> impl Future<Output = Result<(), Infallible>> {
    work.run("export", secs(60), async {
        sleep(secs(3)).await;
        println!("the export has ended");
        Ok(())
    })
}

/// Logs to the output that the test reads.
pub(crate) async fn serve(builder: ServiceBuilder) {
    tracing_subscriber::fmt().with_ansi(false).init();
    end_as_main(serve_on(&builder.start().unwrap()).await);
}

/// An error gives the code 1, without the noise of a panic in the test's output.
pub(crate) fn end_as_main(result: std::io::Result<()>) {
    if let Err(error) = result {
        println!("Error: {error}");
        std::process::exit(1);
    }
}

pub(crate) async fn serve_on(service: &Service) -> std::io::Result<()> {
    let address = std::env::var("ADDR").unwrap();
    let work = service.work().clone();
    let spawn = move || async move { tokio::spawn(export(work)).id().to_string() };
    let large = async || vec![0_u8; LARGE];
    if std::env::var("FRAMEWORK").unwrap() == "axum" {
        let handler = axum::routing::get(async |uri: http::Uri| {
            let status = http::StatusCode::from_u16(handle(uri.path()).await).unwrap();
            let (content_type, body) = body(uri.path());
            (status, [("content-type", content_type)], axum::body::Body::from_stream(body))
        });
        let app = ROUTES.iter().fold(axum::Router::new(), |app, it| app.route(it, handler.clone()));
        let app = app.route("/large", axum::routing::get(large));
        let app = app.route("/spawn", axum::routing::get(spawn));
        return service.serve_axum(TcpListener::bind(address).await.unwrap(), app).await;
    }
    use actix_web::{App, HttpRequest, HttpResponse, http::StatusCode, web};
    let handler = async |request: HttpRequest| {
        let status = StatusCode::from_u16(handle(request.path()).await).unwrap();
        let (content_type, body) = body(request.path());
        HttpResponse::build(status).content_type(content_type).streaming(body)
    };
    let app = move || {
        if std::env::var_os("SLOW_FACTORY").is_some() {
            std::thread::sleep(secs(3));
        }
        let spawn = spawn.clone();
        let app = App::new().route("/spawn", web::to(move || spawn.clone()()));
        let app = app.route("/large", web::to(large));
        ROUTES.iter().fold(app, |app, it| app.route(it, web::to(handler)))
    };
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
