//! A service that hangs on request, in the framework that its first argument names.

mod stock;

use std::convert::Infallible;
use std::error::Error;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::http::{Request, Response, StatusCode, Uri};
use futures_util::future::BoxFuture;
use healthz::service::Service;
use healthz::{Details, tower::WorkLayer};
use tokio::net::TcpListener;
use tonic::body::Body;
use tonic::transport::{Server, server::TcpIncoming};
use tonic::{Code, Status};

const ACTIONS: [&str; 10] =
    ["Ping", "Lock", "Late", "Reply", "Socket", "Select", "Join", "Retry", "Block", "Recover"];

async fn handle(path: &str) -> u16 {
    let action = path.rsplit('/').next().unwrap_or_default();
    if stock::handle(action).await { 200 } else { 504 }
}

#[tokio::main(worker_threads = 1)]
async fn main() -> Result<(), Box<dyn Error>> {
    tracing_subscriber::fmt().init();
    let builder = Service::builder("stock", "1");
    let service = builder.endpoints(|it| it.html().details(Details::always())).start()?;
    service.spawn("recount", async {
        stock::recount().await; // task
        Ok(())
    })?;
    if std::env::var_os("JOB").is_some() {
        tokio::spawn(service.work().run("order", Duration::from_secs(1), async {
            stock::handle("Late").await; // job
            Ok::<_, Infallible>(())
        }));
    }

    let address = std::env::var("ADDR")?;
    let paths = ACTIONS.map(|action| format!("/shop.Stock/{action}"));
    match std::env::args().nth(1).as_deref() {
        Some("axum") => {
            let handler = axum::routing::post(async |uri: Uri| {
                StatusCode::from_u16(handle(uri.path()).await).unwrap()
            });
            let app =
                paths.iter().fold(axum::Router::new(), |app, it| app.route(it, handler.clone()));
            Ok(service.serve_axum(TcpListener::bind(address).await?, app).await?)
        }
        Some("actix") => {
            use actix_web::{App, HttpRequest, HttpResponse, web};
            let handler = async |request: HttpRequest| {
                HttpResponse::new(handle(request.path()).await.try_into().unwrap())
            };
            let app =
                move || paths.iter().fold(App::new(), |app, it| app.route(it, web::to(handler)));
            Ok(service.serve_actix(address, app).await?)
        }
        _ => {
            let incoming = service.listener(TcpIncoming::bind(address.parse()?)?);
            let server =
                Server::builder().layer(WorkLayer::new(service.work().clone())).add_service(Stock);
            let server = server.serve_with_incoming_shutdown(incoming, service.drained());
            service.run(async { Ok(server.await?) }).await
        }
    }
}

#[derive(Clone)]
struct Stock;

impl tonic::server::NamedService for Stock {
    const NAME: &str = "shop.Stock";
}

impl tower::Service<Request<Body>> for Stock {
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response<Body>, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let path = request.uri().path().to_owned();
        Box::pin(async move {
            let code = if handle(&path).await == 200 { Code::Ok } else { Code::DeadlineExceeded };
            Ok(Status::new(code, "").into_http())
        })
    }
}
