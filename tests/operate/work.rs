//! `WorkLayer` in a real tonic server.

use std::convert::Infallible;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt, stream};
use healthz::tower::WorkLayer;
use healthz::{Source, Work};
use http::{Request, Response};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Bytes, Frame};
use tokio::time::sleep;
use tonic::body::Body;
use tonic::server::NamedService;
use tonic::transport::{Channel, Server, server::TcpIncoming};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;
use tower::ServiceExt;

use crate::support::{eventually, health, ms, reason, secs};

/// It reads the whole request, and then fails or hangs.
#[derive(Clone)]
struct Orders;

impl NamedService for Orders {
    const NAME: &str = "shop.Orders";
}

impl tower::Service<Request<Body>> for Orders {
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response<Body>, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        Box::pin(async {
            let hangs = request.uri().path().ends_with("Hang");
            let code = request.uri().path().split_once("Stream").map(|(_, code)| code.to_owned());
            let _ = request.into_body().collect().await;
            if let Some(code) = code {
                return Ok(stream_that_ends_with(code.parse::<i32>().unwrap().into()));
            }
            if hangs {
                std::future::pending::<()>().await;
            }
            Ok(tonic::Status::internal("broken").into_http())
        })
    }
}

fn stream_that_ends_with(code: tonic::Code) -> Response<Body> {
    let mut trailers = http::HeaderMap::new();
    tonic::Status::new(code, "storage broke").add_header(&mut trailers).unwrap();
    let frames = [Frame::data(Bytes::from_static(&[0; 5])), Frame::trailers(trailers)];
    let frames = stream::iter(frames).then(|it| sleep(ms(1)).map(|()| Ok::<_, Infallible>(it)));
    let response = Response::builder().header("content-type", "application/grpc");
    response.body(Body::new(StreamBody::new(frames))).unwrap()
}

#[tokio::test]
async fn statuses_count_and_neither_a_silent_client_nor_a_probe_does() {
    let work = Work::new();
    let (stuck, errors) = (work.stuck_after(ms(500)), work.errors_within(secs(60)).min_jobs(1));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let server = Server::builder().layer(WorkLayer::new(work)).add_service(Orders);
    let server = server.add_service(healthz::grpc::service(health([])));
    tokio::spawn(server.serve_with_incoming(TcpIncoming::from(listener)));
    let channel = Channel::from_shared(url).unwrap().connect().await.unwrap();
    let call = |method: &str, body| {
        let request = Request::post(format!("/shop.Orders/{method}"));
        let request = request.header("content-type", "application/grpc").body(body).unwrap();
        channel.clone().oneshot(request)
    };

    call("Place", Body::empty()).await.unwrap();
    assert_eq!(
        errors.check().await.unwrap_err().private_detail(),
        Some("/shop.Orders/Place has failed 1 of 1 times, last with gRPC status 13: broken")
    );

    for (code, is_named) in [(0, false), (5, false), (13, true)] {
        let response = call(&format!("Stream{code}"), Body::empty()).await.unwrap();
        response.into_body().collect().await.unwrap();
        let detail = errors.check().await.unwrap_err().private_detail().unwrap().to_owned();
        let failed = "has failed 1 of 1 times, last with gRPC status 13: storage broke";
        assert_eq!(
            detail.contains(&format!("/shop.Orders/Stream{code} {failed}")),
            is_named,
            "{detail}"
        );
        assert_eq!(detail.contains("Stream"), is_named, "{detail}");
    }

    let silence = StreamBody::new(stream::pending::<Result<Frame<Bytes>, Infallible>>());
    tokio::spawn(call("Place", Body::new(silence)));
    sleep(secs(2)).await;
    assert_eq!(reason(&stuck).await, "");

    tokio::spawn(call("Hang", Body::empty()));
    eventually("~STUCK", async || {
        HealthClient::new(channel.clone()).check(HealthCheckRequest::default()).await.unwrap();
        reason(&stuck).await
    })
    .await;
}

#[tokio::test]
async fn a_method_that_hangs_is_named_although_its_deadline_is_short() {
    let work = Work::new();
    let stuck = work.stuck_after(secs(3));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let server = Server::builder().layer(WorkLayer::new(work)).add_service(Orders);
    tokio::spawn(server.serve_with_incoming(TcpIncoming::from(listener)));
    let channel = Channel::from_shared(url).unwrap().connect().await.unwrap();
    eventually("~STUCK", async || {
        let request = Request::post("/shop.Orders/Hang").header("content-type", "application/grpc");
        let request = request.header("grpc-timeout", "500m").body(Body::empty()).unwrap();
        tokio::spawn(channel.clone().oneshot(request));
        reason(&stuck).await
    })
    .await;
    let detail = stuck.check().await.unwrap_err().private_detail().unwrap().to_owned();
    assert!(detail.starts_with("/shop.Orders/Hang has not answered"), "{detail}");
}
