//! A service that accepts items for its workers, in axum, in actix-web and in tonic. The variables
//! `FRAMEWORK` and `WORKERS` choose which.

use std::convert::Infallible;
use std::future::pending;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::task::{Context, Poll};

use axum::body::{Body, Bytes};
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use futures_util::{FutureExt, StreamExt, stream};
use healthz::Work;
use healthz::service::Service;
use http_body_util::StreamBody;
use hyper::body::Frame;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::time::sleep;

use crate::support::{ms, secs};

/// Each framework has the route `/mail.Room/<action>`, so that it is also a gRPC method.
const ACTIONS: [&str; 13] = [
    "Charge", "Short", "Accept", "FollowUp", "Report", "Hang", "Poll", "Events", "Finite",
    "Goodbye", "Firehose", "Socket", "Result",
];

#[derive(Clone)]
pub(crate) struct Room {
    queues: Vec<UnboundedSender<()>>,
    outbox: Arc<AtomicUsize>,
    service: Service,
}

type Parts = BoxStream<'static, Bytes>;

impl Room {
    /// Gives the parts of a stream, or `None` for an ordinary answer.
    async fn handle(self, path: &str) -> Option<Parts> {
        let each_second = stream::repeat(()).then(|()| sleep(secs(1)).map(|()| Bytes::from("x")));
        let parts = match path.rsplit('/').next().unwrap() {
            "Events" | "Socket" => each_second.boxed(),
            "Short" => stream::iter(["x".into()]).boxed(),
            "Finite" => each_second.take(12).boxed(),
            "Result" => stream::once(sleep(secs(13)).map(|()| "x".into())).boxed(),
            "Goodbye" => stream::once(self.service.drained().map(|()| "x".into())).boxed(),
            "Firehose" => stream::repeat(Bytes::from(vec![b'x'; 10_000])).boxed(),
            action => return self.act(action).map(|()| None).await,
        };
        // A stream holds the app's state, as a handler's does.
        Some(parts.inspect(move |_| _ = &self).boxed())
    }

    async fn act(self, action: &str) {
        match action {
            "Accept" => self.accept(),
            "Report" => sleep(secs(12)).map(|()| self.accept()).await,
            "FollowUp" => {
                let outbox = self.outbox.clone();
                let job = async move {
                    sleep(secs(7)).await;
                    outbox.fetch_add(1, SeqCst);
                    println!("followed up");
                    io::Result::Ok(())
                };
                tokio::spawn(self.service.work().run("follow-up", secs(60), job));
            }
            "Charge" => self
                .service
                .work()
                .run("charge", secs(60), pending::<io::Result<()>>())
                .await
                .unwrap(),
            _ => pending().await,
        }
    }

    fn accept(&self) {
        self.queues.iter().for_each(|queue| _ = queue.send(()));
        self.outbox.fetch_add(1, SeqCst);
    }
}

fn spawn_worker(room: &mut Room, name: &str) {
    let (service, (queue, mut items)) = (room.service.clone(), unbounded_channel());
    let (work, outbox, kind) = (service.work().clone(), room.outbox.clone(), name.to_owned());
    if name == "leaked" {
        std::mem::forget(queue.clone());
    }
    let backlog = |count| (0..count).for_each(|_| queue.send(()).unwrap());
    let (mut ticker, draining) = (service.ticker(secs(3600)), service.health().draining());
    let task = match name.split(['-', '.']).collect::<Vec<_>>()[..] {
        ["mailer", count, takes, pause, ref fault @ ..] => {
            let [count, takes, pause] = [count, takes, pause].map(|it| it.parse::<u64>().unwrap());
            backlog(count);
            let fault = fault.concat();
            async move {
                // So that the signal finds the whole backlog.
                draining.await;
                println!("sent {}", mail(work, items, (takes, pause), &fault).await?);
                Ok(())
            }
            .boxed()
        }
        ["relay"] => async move {
            let mut relayed = 0;
            while ticker.tick().await {
                relayed += outbox.swap(0, SeqCst);
            }
            println!("relayed {relayed}");
            Ok(())
        }
        .boxed(),
        _ => async move {
            let batch = stream::poll_fn(|cx| items.poll_recv(cx)).count().await;
            sleep(ms(500)).await;
            println!("the {kind} wrote {batch}");
            Ok(())
        }
        .boxed(),
    };
    room.queues.push(queue);
    service.spawn(name.split('-').next().unwrap(), task).unwrap();
}

async fn mail(
    work: Work,
    mut items: tokio::sync::mpsc::UnboundedReceiver<()>,
    (takes, pause): (u64, u64),
    fault: &str,
) -> Result<usize, healthz::Failure> {
    let mut sent = 0;
    while items.recv().await.is_some() {
        let send = async {
            sleep(ms(takes)).await;
            match (sent, fault) {
                (3, "panics") => std::panic::resume_unwind(Box::new("no address")),
                (3, "fails") => Err(io::Error::other("no route")),
                _ => Ok(()),
            }
        };
        work.run("mail", secs(60), send).await?;
        sent += 1;
        sleep(ms(pause)).await;
    }
    Ok(sent)
}

pub(crate) async fn main() {
    tracing_subscriber::fmt().with_ansi(false).init();
    let variable = |name| std::env::var(name).unwrap();
    let service = crate::builder().start().unwrap();
    service.work().ignore("/mail.Room/Poll");
    service.work().ignore("/mail.Room/Charge");
    let mut room = Room { queues: Vec::new(), outbox: Arc::default(), service: service.clone() };
    variable("WORKERS").split_whitespace().for_each(|name| spawn_worker(&mut room, name));
    let listen = TcpListener::bind(variable("ADDR"));
    crate::app::end_as_main(match &*variable("FRAMEWORK") {
        "axum" => service.serve_axum(listen.await.unwrap(), axum_app(room)).await,
        "actix" => service.serve_actix(variable("ADDR"), move || actix_app(room.clone())).await,
        "actix under run" => under_run(&service, room, variable("ADDR")).await,
        _ => {
            let incoming = tonic::transport::server::TcpIncoming::from(listen.await.unwrap());
            let server = tonic::transport::Server::builder()
                .layer(healthz::tower::WorkLayer::new(service.work().clone()))
                .add_service(room)
                .serve_with_incoming_shutdown(service.listener(incoming), service.drained());
            let flush = async {
                if std::env::var("WORKERS").unwrap().contains("flush") {
                    service.health().draining().await;
                    sleep(secs(12)).await;
                    println!("flushed");
                }
            };
            service.run(async { tokio::join!(server, flush).0.map_err(io::Error::other) }).await
        }
    });
}

fn axum_app(room: Room) -> axum::Router {
    let handler = async |axum::extract::State(room): axum::extract::State<Room>,
                         mut request: axum::extract::Request| {
        let upgrade =
            request.headers().contains_key("upgrade").then(|| hyper::upgrade::on(&mut request));
        let response = http::Response::builder();
        let (Some(mut parts), upgrade) = (room.handle(request.uri().path()).await, upgrade) else {
            return response.body(Body::empty()).unwrap();
        };
        let Some(upgrade) = upgrade else {
            let body = Body::from_stream(parts.map(Ok::<_, Infallible>));
            return response.header("content-type", "text/event-stream").body(body).unwrap();
        };
        tokio::spawn(async move {
            let (mut reader, mut writer) = tokio::io::split(TokioIo::new(upgrade.await.unwrap()));
            let write = async {
                while let Some(part) = parts.next().await {
                    writer.write_all(&part).await?;
                }
                writer.shutdown().await
            };
            tokio::select! { _ = write => {}, _ = reader.read_u8() => {} }
        });
        response.status(101).header("upgrade", "websocket").body(Body::empty()).unwrap()
    };
    let route = |app: axum::Router<Room>, it| {
        app.route(&format!("/mail.Room/{it}"), axum::routing::any(handler))
    };
    ACTIONS.iter().fold(axum::Router::new(), route).with_state(room)
}

fn actix_app(
    room: Room,
) -> actix_web::App<
    impl actix_web::dev::ServiceFactory<
        actix_web::dev::ServiceRequest,
        Config = (),
        Response = actix_web::dev::ServiceResponse,
        Error = actix_web::Error,
        InitError = (),
    >,
> {
    use actix_web::{App, HttpRequest, HttpResponse, web};
    let handler = async |room: web::Data<Room>, request: HttpRequest, mut payload: web::Payload| {
        let Some(parts) = Room::clone(&room).handle(request.path()).await else {
            return HttpResponse::Ok().finish();
        };
        let parts = parts.map(Ok::<_, Infallible>);
        if !request.headers().contains_key("upgrade") {
            let is_short = request.path().ends_with("Short");
            return HttpResponse::Ok()
                .content_type(if is_short { "text/csv" } else { "text/event-stream" })
                .streaming(parts);
        }
        let closed = async move { payload.next().await };
        HttpResponse::SwitchingProtocols().upgrade("websocket").streaming(parts.take_until(closed))
    };
    let app = App::new().app_data(web::Data::new(room));
    ACTIONS.iter().fold(app, |app, it| app.route(&format!("/mail.Room/{it}"), web::to(handler)))
}

/// An `HttpServer` with options of its own, as the manual has it.
async fn under_run(service: &Service, room: Room, address: String) -> io::Result<()> {
    let work = healthz::actix::WorkMiddleware::new(service.work().clone());
    let server = actix_web::HttpServer::new(move || actix_app(room.clone()).wrap(work.clone()));
    service.run(server.workers(1).shutdown_signal(service.drained()).bind(address)?.run()).await
}

impl tonic::server::NamedService for Room {
    const NAME: &str = "mail.Room";
}

impl tower::Service<http::Request<tonic::body::Body>> for Room {
    type Response = http::Response<tonic::body::Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<tonic::body::Body>) -> Self::Future {
        let room = self.clone();
        Box::pin(async move {
            let (head, body) = request.into_parts();
            if let Err(status) = http_body_util::BodyExt::collect(body).await {
                return Ok(status.into_http());
            }
            let parts = room.handle(head.uri.path()).await.unwrap_or(stream::empty().boxed());
            let trailers = [("grpc-status".parse().unwrap(), 0.into())].into_iter().collect();
            let frames = parts.map(Frame::data).chain(stream::iter([Frame::trailers(trailers)]));
            let body = tonic::body::Body::new(StreamBody::new(frames.map(Ok::<_, Infallible>)));
            Ok(http::Response::builder()
                .header("content-type", "application/grpc")
                .body(body)
                .unwrap())
        })
    }
}
