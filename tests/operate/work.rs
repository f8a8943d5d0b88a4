//! `WorkLayer` in a real tonic server.

use std::convert::Infallible;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use futures_util::stream;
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
            let _ = request.into_body().collect().await;
            if hangs {
                std::future::pending::<()>().await;
            }
            Ok(tonic::Status::internal("broken").into_http())
        })
    }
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
