//! Every way to mount the routes, each around an app that answers anything with 418.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::rc::Rc;

use actix_web::body::MessageBody;
use actix_web::dev::{ServiceFactory, ServiceRequest, ServiceResponse};
use actix_web::{App, HttpResponse, HttpServer, test, web};
use axum::Router;
use futures_util::future::LocalBoxFuture;
use healthz::Endpoints;
use healthz::actix::HealthMiddleware;
use healthz::axum::HealthLayer;
use healthz::server::HealthServer;
use http::{Response, StatusCode};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tower::{Layer, Service, ServiceExt, service_fn};

use crate::support::client::{self, Reply};
use crate::support::serve;

/// Sends a request in the form that [`client::request`] reads.
pub(crate) type Ask = Box<dyn Fn(String) -> LocalBoxFuture<'static, Reply>>;

pub(crate) const APP: (u16, &str) = (418, "the app");

fn axum_app() -> Router {
    Router::new().fallback(async || (StatusCode::IM_A_TEAPOT, APP.1))
}

fn plain_app<B>()
-> impl Service<http::Request<B>, Response = Response<String>, Error = Infallible, Future: Send> + Clone
{
    service_fn(|_| {
        std::future::ready(Ok(Response::builder().status(APP.0).body(APP.1.to_owned()).unwrap()))
    })
}

async fn actix_app() -> HttpResponse {
    HttpResponse::ImATeapot().body(APP.1)
}

pub(crate) fn tower<S, B>(service: S) -> Ask
where
    S: Service<http::Request<String>, Response = Response<B>, Error: std::fmt::Debug>
        + Clone
        + 'static,
    B: hyper::body::Body<Error: std::fmt::Debug>,
{
    Box::new(move |text| {
        let response = service.clone().oneshot(client::request(&text));
        Box::pin(async { Reply::read(response.await.unwrap()).await })
    })
}

pub(crate) async fn actix<F, B>(app: App<F>) -> Ask
where
    F: ServiceFactory<
            ServiceRequest,
            Config = (),
            Response = ServiceResponse<B>,
            Error = actix_web::Error,
            InitError = (),
        > + 'static,
    B: MessageBody + 'static,
{
    let app = Rc::new(test::init_service(app).await);
    Box::new(move |text| {
        let (app, given) = (app.clone(), client::request(&text));
        let mut request = test::TestRequest::with_uri(&given.uri().to_string())
            .method(given.method().as_str().parse().unwrap());
        for (name, value) in given.headers() {
            request = request.append_header((name.as_str(), value.as_bytes()));
        }
        Box::pin(async move {
            let response = test::call_service(&*app, request.to_request()).await;
            let head = Response::builder().status(response.status().as_u16());
            let head = response
                .headers()
                .iter()
                .fold(head, |head, (name, value)| head.header(name.as_str(), value.as_bytes()));
            Reply::read(head.body(axum::body::Body::from(test::read_body(response).await)).unwrap())
                .await
        })
    })
}

pub(crate) async fn in_memory(endpoints: &Endpoints) -> Vec<(&'static str, Ask)> {
    let ours = || endpoints.clone();
    vec![
        ("Router::layer", tower(axum_app().layer(HealthLayer::new(ours())))),
        ("router()", tower(healthz::axum::router(ours()).merge(axum_app()))),
        ("axum, wrapping", tower(HealthLayer::new(ours()).around(plain_app()))),
        ("tower", tower(healthz::tower::HealthLayer::new(ours()).around(plain_app()))),
        (
            "actix routes",
            actix(
                App::new()
                    .service(healthz::actix::routes(ours()))
                    .default_service(web::to(actix_app)),
            )
            .await,
        ),
        (
            "actix middleware",
            actix(
                App::new().default_service(web::to(actix_app)).wrap(HealthMiddleware::new(ours())),
            )
            .await,
        ),
    ]
}

pub(crate) async fn on_sockets(endpoints: &Endpoints) -> Vec<(&'static str, Ask)> {
    let http1 = |address| -> Ask {
        Box::new(move |text| Box::pin(async move { client::send(address, &text).await }))
    };
    let http2 = |address| -> Ask {
        Box::new(move |text| Box::pin(async move { client::send_http2(address, &text).await }))
    };
    let layered = serve(axum_app().layer(HealthLayer::new(endpoints.clone()))).await;
    let (wrapping, hyper) =
        (serve_wrapping(endpoints, axum_app()).await, serve_hyper(endpoints).await);
    let actix = serve_actix(endpoints, 1);
    let server = HealthServer::bind("127.0.0.1:0", endpoints.clone()).unwrap();
    vec![
        ("axum, HTTP/1", http1(layered)),
        ("axum, HTTP/2", http2(layered)),
        ("axum wrapping, HTTP/1", http1(wrapping)),
        ("axum wrapping, HTTP/2", http2(wrapping)),
        ("hyper, HTTP/1", http1(hyper)),
        ("hyper, HTTP/2", http2(hyper)),
        ("actix, HTTP/1", http1(actix)),
        ("actix, HTTP/2", http2(actix)),
        ("HealthServer", Box::new(move |text| http1(server.local_addr())(text))),
    ]
}

pub(crate) async fn serve_wrapping(endpoints: &Endpoints, app: Router) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let service = HealthLayer::new(endpoints.clone()).around(app);
    tokio::spawn(axum::serve(listener, service.into_make_service()).into_future());
    address
}

async fn serve_hyper(endpoints: &Endpoints) -> SocketAddr {
    let (listener, layer) = (
        TcpListener::bind("127.0.0.1:0").await.unwrap(),
        healthz::tower::HealthLayer::new(endpoints.clone()),
    );
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let service = TowerToHyperService::new(layer.layer(plain_app()));
            tokio::spawn(async {
                auto::Builder::new(TokioExecutor::new())
                    .serve_connection(TokioIo::new(stream), service)
                    .await
            });
        }
    });
    address
}

pub(crate) fn serve_actix(endpoints: &Endpoints, workers: usize) -> SocketAddr {
    let endpoints = endpoints.clone();
    let app = move || {
        App::new()
            .service(healthz::actix::routes(endpoints.clone()))
            .default_service(web::to(actix_app))
    };
    let server =
        HttpServer::new(app).workers(workers).disable_signals().bind("127.0.0.1:0").unwrap();
    let address = server.addrs()[0];
    tokio::spawn(server.run());
    address
}
