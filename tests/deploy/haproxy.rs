//! Rolling restarts behind a real HAProxy, with the documented settings and no retries.

use std::cell::Cell;
use std::error::Error;
use std::io::Write;
use std::net::SocketAddr;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Command;

use futures_util::future::join_all;
use http_body_util::BodyExt;
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::sleep;
use tonic::transport::{Channel, Server, server::TcpIncoming};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;

use crate::DEPLOYMENT;
use crate::support::client::request;
use crate::support::process::{Process, example, this_test_again};
use crate::support::{code_block, eventually, free_address, health, ms, secs};

const CLIENTS: usize = 32;

/// A client that keeps its connection, and repeats no request that a server may have begun.
trait Client {
    fn new(front: SocketAddr) -> Self;
    async fn call(&mut self) -> Result<(), Box<dyn Error>>;
}

/// It leaves only when told to. So a connection that is cut always counts as a lost request, and not
/// only if one was on its way at that moment.
struct Http(SocketAddr, Option<SendRequest<String>>);

impl Client for Http {
    fn new(front: SocketAddr) -> Self {
        Self(front, None)
    }

    async fn call(&mut self) -> Result<(), Box<dyn Error>> {
        let mut sender = match self.1.take() {
            Some(sender) => sender,
            None => {
                let stream = TokioIo::new(TcpStream::connect(self.0).await?);
                let (sender, connection) = http1::handshake(stream).await?;
                tokio::spawn(connection);
                sender
            }
        };
        sender.ready().await?;
        let (head, body) = sender.send_request(request("GET /")).await?.into_parts();
        body.collect().await?;
        if head.headers.get("connection").is_none_or(|value| value != "close") {
            self.1 = Some(sender);
        }
        if head.status == 200 { Ok(()) } else { Err(head.status.to_string().into()) }
    }
}

struct Grpc(HealthClient<Channel>);

impl Client for Grpc {
    fn new(front: SocketAddr) -> Self {
        let channel = Channel::from_shared(format!("http://{front}")).unwrap().connect_lazy();
        Self(HealthClient::new(channel))
    }

    async fn call(&mut self) -> Result<(), Box<dyn Error>> {
        let request = HealthCheckRequest { service: "liveness".into() };
        let answer = match self.0.check(request.clone()).await {
            Err(status) if crossed_goaway(&status) => self.0.check(request).await,
            answer => answer,
        };
        Ok(answer.map(drop)?)
    }
}

/// HTTP/2 leaves it to the client to move a call that crosses GOAWAY to the next connection, and
/// tonic's does not. Such a call was still in hyper's queue, or is one that GOAWAY has declined.
fn crossed_goaway(status: &tonic::Status) -> bool {
    let causes = std::iter::successors(status.source(), |&error| error.source());
    causes.filter_map(|error| error.downcast_ref::<hyper::Error>()).any(|error| {
        error.is_canceled() || format!("{error:?}").contains(r#"GoAway(b"", NO_ERROR, Remote)"#)
    })
}

/// How many servers have passed a check and are in rotation.
fn servers_up(socket: &Path) -> usize {
    let Ok(mut stream) = UnixStream::connect(socket) else { return 0 };
    stream.write_all(b"show stat\n").unwrap();
    std::io::read_to_string(stream)
        .unwrap()
        .lines()
        .filter(|line| line.contains(",UP,") && line.contains("L7OK"))
        .count()
}

fn instance(command: &mut Command, address: SocketAddr) -> Process {
    let mut process = Process::piped(command.env("ADDR", address.to_string()));
    process.address();
    process
}

/// Restarts both instances in turn, and gives how many requests succeeded and why others failed.
async fn rolling_restart<C: Client>(
    mode: &str,
    command: &mut Command,
    signals: &[&str],
) -> (usize, Vec<String>) {
    let (directory, [front, a, b]) =
        (tempfile::tempdir().unwrap(), [(); 3].map(|()| free_address()));
    let (config, stats) = (directory.path().join("haproxy.cfg"), directory.path().join("stats"));
    let documented = code_block(DEPLOYMENT, "haproxy")
        .replace("mode http", mode)
        .replace(":80\n", &format!("{front}\n"))
        .replace("app-1:3000", &a.to_string())
        .replace("app-2:3000", &b.to_string());
    // The backend is the last section.
    std::fs::write(
        &config,
        format!("global\n    stats socket {}\n{documented}    retries 0\n", stats.display()),
    )
    .unwrap();
    let mut instances = [a, b].map(|address| (address, instance(command, address)));
    let _haproxy = Process::quiet(Command::new("haproxy").arg("-db").arg("-f").arg(config));
    eventually(2, async || servers_up(&stats)).await;

    let (done, passed) = (Cell::new(false), Cell::new(0));
    let client = async || {
        let (mut client, mut failures) = (C::new(front), Vec::new());
        for _ in (0..10_000).take_while(|_| !done.get()) {
            match client.call().await {
                Ok(()) => passed.set(passed.get() + 1),
                Err(error) => failures.push(error.to_string()),
            }
            sleep(ms(5)).await;
        }
        failures
    };
    let restarts = async {
        eventually(true, async || passed.get() > 2 * CLIENTS).await;
        for (address, process) in &mut instances {
            signals.iter().for_each(|signal| process.signal(signal));
            assert!(process.exit().await.success());
            eventually(1, async || servers_up(&stats)).await;
            *process = instance(command, *address);
            eventually(2, async || servers_up(&stats)).await;
        }
        done.set(true);
    };
    let failures = tokio::join!(join_all((0..CLIENTS).map(|_| client())), restarts).0.concat();
    println!("{mode}, {signals:?}: {} passed, {} failed", passed.get(), failures.len());
    (passed.get(), failures)
}

async fn assert_only_the_drain_loses_nothing<C: Client>(mode: &str, mut command: Command) {
    let (passed, failures) = rolling_restart::<C>(mode, &mut command, &["TERM"]).await;
    assert!(passed > 200 && failures.is_empty(), "{passed} passed: {failures:?}");
    // A second signal skips the delay, which leaves only the framework's graceful shutdown.
    assert!(!rolling_restart::<C>(mode, &mut command, &["TERM", "INT"]).await.1.is_empty());
}

#[tokio::test]
#[ignore = "needs HAProxy"]
async fn axum_loses_no_request_but_does_without_the_drain() {
    for mode in ["mode http", "mode tcp"] {
        assert_only_the_drain_loses_nothing::<Http>(mode, example("production")).await;
    }
}

#[tokio::test]
#[ignore = "needs HAProxy"]
async fn actix_loses_no_request_but_does_without_the_drain() {
    for mode in ["mode http", "mode tcp"] {
        assert_only_the_drain_loses_nothing::<Http>(mode, example("actix")).await;
    }
}

#[tokio::test]
#[ignore = "needs HAProxy"]
async fn tonic_loses_no_request_but_does_without_the_drain() {
    if let Some(again) = this_test_again("") {
        return assert_only_the_drain_loses_nothing::<Grpc>("mode tcp", again).await;
    }
    let health = health([]);
    let drained = health.drain_on_signal(secs(2));
    let listener = TcpListener::bind(std::env::var("ADDR").unwrap()).await.unwrap();
    println!("listening on http://{}", listener.local_addr().unwrap());
    Server::builder()
        .accept_http1(true)
        .layer(healthz::tower::HealthLayer::new(health.clone()))
        .add_service(healthz::grpc::service(health))
        .serve_with_incoming_shutdown(TcpIncoming::from(listener).with_nodelay(Some(true)), drained)
        .await
        .unwrap();
}
