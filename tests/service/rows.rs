//! The table of stops: real processes with the default times, and one signal. The rows mostly wait,
//! so those of one framework run side by side.

use std::convert::Infallible;
use std::future::ready;
use std::net::SocketAddr;
use std::ops::Range;
use std::process::Command;
use std::time::Instant;

use futures_util::future::{BoxFuture, join_all};
use futures_util::{FutureExt, StreamExt, stream};
use http_body_util::BodyExt;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::sleep;

use self::Client::{Cut, HalfRequest, Idle, Left, Returns, Silent, Stalled, Uploads, Whole};
use crate::support::client::{get, request};
use crate::support::process::this_test_again;
use crate::support::{eventually, free_address, ms, secs};
use crate::{mailroom, with_dedicated_port};

/// What a client does before the signal, and what it must see.
#[derive(Clone, Copy, Debug)]
enum Client {
    /// It gets all of the answer, which has this many bytes.
    Whole(&'static str, usize),
    /// It can tell that its answer is not complete.
    Cut(&'static str),
    /// It reads nothing of the answer.
    Stalled(&'static str),
    /// It has had an answer, and keeps its connection.
    Idle(&'static str),
    /// It has opened a stream, and has closed it.
    Left(&'static str),
    /// It sends these bytes of a gRPC request each 10 ms, so many times. The call must end well, unless
    /// that is for ever.
    Uploads(&'static [u8], usize),
    /// It sends its next request on a kept connection after so many seconds, and must get no 200.
    Returns(u64),
    HalfRequest,
    Silent,
}

struct Row {
    /// `NAME=value`, separated by spaces.
    environment: &'static str,
    workers: &'static str,
    clients: &'static [Client],
    code: i32,
    /// From the signal to the exit, in seconds.
    takes: Range<u64>,
    /// What the output has, in any order. It must lack what follows a `!`.
    output: &'static [&'static str],
}

const KUBERNETES: &str = "KUBERNETES_SERVICE_HOST=api";
const ACCEPT: Client = Whole("Accept", 0);
const WRITTEN: &str = "the batcher wrote 1";
const CLEAN: &str = "stopped cleanly took=";

macro_rules! rows {
    ($($environment:expr, $workers:expr, $clients:expr, $code:expr, $takes:expr, $output:expr;)*) => {
        vec![$(Row { environment: $environment, workers: $workers, clients: const { &$clients }, code: $code, takes: $takes, output: &$output }),*]
    };
}

#[rustfmt::skip]
fn for_every_server() -> Vec<Row> {
    rows! {
        KUBERNETES, "batcher relay", [Idle("Accept")], 0, 5..8, [WRITTEN, "relayed 1", CLEAN, "!WARN"];
        KUBERNETES, "mailer-100-20-200", [], 0, 22..25, ["sent 100", "the task mailer"];
        KUBERNETES, "mailer-300-2-50", [], 0, 15..25, ["sent 300", "!WARN"];
        KUBERNETES, "mailer-3-2-20000", [], 1, 25..27, ["Error: the stop has cut off the task mailer", "waits task=\"mailer\" on=sleep"];
        KUBERNETES, "mailer-30-20-0.panics", [], 1, 5..8, ["mailer has failed with PANIC: no address", "stopped with an error"];
        KUBERNETES, "mailer-30-20-0.fails", [], 1, 5..8, ["mailer has failed with ERROR: no route"];
        KUBERNETES, "leaked", [ACCEPT], 1, 25..27, ["Error: the stop has cut off the task leaked", "a clone of the sender"];
        KUBERNETES, "batcher", [ACCEPT, Cut("Events")], 0, 20..23, [WRITTEN, "have not ended work=\"", "/mail.Room/Events (1)", "says goodbye"];
        KUBERNETES, "batcher", [ACCEPT, Cut("Poll")], 0, 20..23, [WRITTEN, "/mail.Room/Poll (1)"];
        KUBERNETES, "batcher", [ACCEPT, Whole("Finite", 12)], 0, 9..15, [WRITTEN, "!WARN"];
        KUBERNETES, "batcher", [ACCEPT, Whole("Goodbye", 1)], 0, 5..8, [WRITTEN, "!WARN"];
        "", "batcher", [ACCEPT, Cut("Events")], 0, 8..10, [WRITTEN];
        "", "batcher relay", [Whole("Report", 0), Cut("Events")], 0, 9..15, [WRITTEN, "relayed 1"];
        "HEALTHZ_FINISH_LIMIT=12s", "", [Whole("Finite", 12), Cut("Events")], 0, 14..17, [CLEAN];
    }
}

/// For a server whose connections the stop sees.
#[rustfmt::skip]
fn with_connections() -> Vec<Row> {
    rows! {
        KUBERNETES, "batcher", [ACCEPT, HalfRequest, Silent], 0, 5..23, [WRITTEN];
        KUBERNETES, "batcher", [ACCEPT, Stalled("Firehose")], 0, 20..23, [WRITTEN];
        KUBERNETES, "batcher", [ACCEPT, Cut("Hang")], 1, 25..27, [WRITTEN, "the stop has cut off", "/mail.Room/Hang (1)"];
        KUBERNETES, "", [Whole("FollowUp", 0)], 0, 5..10, ["followed up"];
        "", "relay", [Whole("FollowUp", 0)], 0, 5..10, ["relayed 1"];
        "", "", [Cut("Charge")], 1, 8..10, ["charge has failed with DROPPED"];
        "ECS_CONTAINER_METADATA_URI_V4=agent", "", [Cut("Events")], 0, 20..23, [CLEAN];
        "K_SERVICE=room", "batcher", [ACCEPT], 0, 0..3, [WRITTEN];
        "K_SERVICE=room", "batcher", [ACCEPT, Cut("Events"), Cut("Poll")], 0, 8..10, [WRITTEN];
        "K_SERVICE=room KUBERNETES_SERVICE_HOST=api", "", [], 0, 5..8, [CLEAN];
        "FLY_APP_NAME=room", "batcher", [ACCEPT, Cut("Events"), Cut("Poll"), HalfRequest], 0, 4..6, [WRITTEN];
        "NOMAD_ALLOC_ID=7", "batcher", [ACCEPT, Cut("Events")], 0, 4..6, [WRITTEN];
        KUBERNETES, "mailer-80-20-200 batcher relay", [ACCEPT, Whole("Report", 0), Whole("FollowUp", 0), Whole("Finite", 12), Cut("Events"), Cut("Poll"), Stalled("Firehose"), HalfRequest, Silent], 0, 20..25, ["sent 82", "the batcher wrote 2", "relayed 3", "followed up", CLEAN];
    }
}

#[rustfmt::skip]
fn with_web_sockets() -> Vec<Row> {
    rows! {
        KUBERNETES, "", [Whole("Result", 1)], 0, 10..16, [CLEAN, "!WARN"];
        "K_SERVICE=room", "", [Idle("Short")], 0, 0..3, [CLEAN];
        "NOMAD_ALLOC_ID=7", "batcher", [Whole("FollowUp", 0), Returns(4)], 0, 5..10, ["the batcher wrote 0"];
        KUBERNETES, "", [Left("Socket")], 0, 5..8, [CLEAN, "!WARN"];
        "", "batcher", [ACCEPT, Stalled("Socket")], 0, 8..10, [WRITTEN, "have not ended work=\"GET /mail.Room/Socket (1)"];
    }
}

#[rustfmt::skip]
fn with_grpc() -> Vec<Row> {
    rows! {
        KUBERNETES, "flush", [], 0, 12..15, ["flushed", "the future of `run`"];
        "", "batcher", [ACCEPT, Uploads(b"", usize::MAX)], 0, 8..10, [WRITTEN];
        "", "batcher", [ACCEPT, Uploads(&[0; 5], usize::MAX)], 0, 8..10, [WRITTEN];
        // One message, whose length is 0x04_04.
        "", "batcher", [Uploads(b"\x04", 0x0404)], 0, 9..25, [WRITTEN];
    }
}

/// Makes a request, and gives a future of the answer's length. `None` stands for one that is cut.
async fn call(
    app: SocketAddr,
    is_grpc: bool,
    action: &str,
    client: Client,
) -> BoxFuture<'static, Option<usize>> {
    let mut socket = TcpStream::connect(app).await.unwrap();
    if matches!(action, "Socket" | "Result") {
        let head = "HTTP/1.1\r\nhost: test\r\nconnection: upgrade\r\nupgrade: websocket\r\n\r\n";
        socket.write_all(format!("GET /mail.Room/{action} {head}").as_bytes()).await.unwrap();
        let mut answer = Vec::new();
        while !answer.ends_with(b"\r\n\r\n") {
            answer.push(socket.read_u8().await.unwrap());
        }
        return async move {
            let mut rest = Vec::new();
            socket.read_to_end(&mut rest).await.ok()?;
            Some(rest.iter().filter(|&&byte| byte == b'x').count())
        }
        .boxed();
    }
    let body = match client {
        Uploads(bytes, count) => {
            let first = stream::iter((count < usize::MAX).then_some(&[0, 0, 0, 4, 4][..]));
            let rest = stream::repeat(bytes).take(count).then(|it| sleep(ms(10)).map(move |()| it));
            axum::body::Body::from_stream(
                first.chain(rest).filter(|it| ready(!it.is_empty())).map(Ok::<_, Infallible>),
            )
        }
        _ => axum::body::Body::empty(),
    };
    let (response, sender): (_, Box<dyn Send>) = if is_grpc {
        let handshake =
            hyper::client::conn::http2::handshake(TokioExecutor::new(), TokioIo::new(socket));
        let (mut sender, connection) = handshake.await.unwrap();
        tokio::spawn(connection);
        let call = request(&format!(
            "POST http://test/mail.Room/{action}\ncontent-type: application/grpc"
        ));
        (sender.send_request(call.map(|_| body)).boxed(), Box::new(sender))
    } else {
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(socket)).await.unwrap();
        tokio::spawn(connection);
        (
            sender.send_request(request(&format!("GET /mail.Room/{action}")).map(|_| body)).boxed(),
            Box::new(sender),
        )
    };
    async move {
        // The connection stays open until the test ends.
        std::mem::forget(sender);
        let response = response.await.ok().filter(|response| response.status() == 200)?;
        let body = response.into_body().collect().await.ok()?;
        (!is_grpc || body.trailers().is_some()).then(|| body.to_bytes().len())
    }
    .boxed()
}

async fn play(again: &Command, framework: &str, row: Row) {
    let (mut command, app, is_grpc) =
        (Command::new(again.get_program()), free_address(), framework == "tonic");
    command.args(again.get_args()).envs(again.get_envs().map(|(name, it)| (name, it.unwrap())));
    command.env_remove("KUBERNETES_SERVICE_HOST");
    command.envs(row.environment.split_whitespace().map(|it| it.split_once('=').unwrap()));
    command.env("FRAMEWORK", framework).env("WORKERS", row.workers).env("ADDR", app.to_string());
    let (mut service, own) = with_dedicated_port(&mut command).await;
    eventually(200, async || get(own, "/startupz").await.status).await;

    let (mut answers, mut kept) = (Vec::new(), Vec::<Box<dyn Send>>::new());
    for &client in row.clients {
        let call = |action| call(app, is_grpc, action, client);
        match client {
            Whole(action, length) => {
                answers.push((client, tokio::spawn(call(action).await), Some(length)))
            }
            Cut(action) => answers.push((client, tokio::spawn(call(action).await), None)),
            Uploads(_, count) => answers.push((
                client,
                tokio::spawn(call("Accept").await),
                (count < usize::MAX).then_some(0),
            )),
            Returns(after) => {
                let mut socket = TcpStream::connect(app).await.unwrap();
                socket.write_all(b"GET /none HTTP/1.1\r\nhost: test\r\n\r\n").await.unwrap();
                let again = async move {
                    let _ = socket.read(&mut [0; 1024]).await;
                    sleep(secs(after)).await;
                    socket
                        .write_all(b"GET /mail.Room/Accept HTTP/1.1\r\nhost: test\r\n\r\n")
                        .await
                        .ok()?;
                    let mut status = [0; 12];
                    socket.read_exact(&mut status).await.ok().filter(|_| status.ends_with(b"200"))
                };
                answers.push((client, tokio::spawn(again), None));
            }
            Idle(action) => assert!(call(action).await.await.is_some()),
            Stalled(action) => kept.push(Box::new(call(action).await)),
            Left(action) => drop(call(action).await),
            HalfRequest | Silent => {
                let mut socket = TcpStream::connect(app).await.unwrap();
                let sent: &[u8] = if matches!(client, Silent) { b"" } else { b"GET / HT" };
                socket.write_all(sent).await.unwrap();
                kept.push(Box::new(socket));
            }
        }
    }
    sleep(ms(500)).await;
    let signalled = Instant::now();
    service.signal("TERM");
    let (code, took) = (service.exit().await.code(), signalled.elapsed());

    let output = service.rest().replace("WARN healthz: setting ignored", "");
    let context = format!(
        "{framework}, {:?}, {:?}, {:?}, {took:?}:\n{output}",
        row.environment, row.workers, row.clients
    );
    assert!(
        code == Some(row.code) && (secs(row.takes.start)..secs(row.takes.end)).contains(&took),
        "{context}"
    );
    for text in row.output {
        let is_right =
            text.strip_prefix('!').map_or(output.contains(text), |it| !output.contains(it));
        assert!(is_right, "{text} in {context}");
    }
    for (client, answer, length) in answers {
        assert_eq!(answer.await.unwrap(), length, "{client:?} in {context}");
    }
}

async fn play_all(framework: &str, tables: &[fn() -> Vec<Row>]) {
    let Some(again) = this_test_again("") else { return mailroom::main().await };
    // One after the other, so that no start takes the CPU from another's stop.
    let rows = tables.iter().flat_map(|table| table()).zip(0..);
    let again = &again;
    join_all(
        rows.map(|(row, index)| sleep(ms(150 * index)).then(move |()| play(again, framework, row))),
    )
    .await;
}

#[tokio::test]
async fn in_axum() {
    play_all("axum", &[for_every_server, with_connections, with_web_sockets]).await;
}

#[tokio::test]
async fn in_actix() {
    play_all("actix", &[for_every_server, with_connections, with_web_sockets]).await;
}

#[tokio::test]
async fn in_tonic() {
    play_all("tonic", &[for_every_server, with_connections, with_grpc]).await;
}

#[tokio::test]
async fn in_actix_under_run() {
    let streams =
        || rows! { "", "batcher", [ACCEPT, Cut("Events"), Cut("Poll")], 0, 8..12, [WRITTEN]; };
    play_all("actix under run", &[streams]).await;
}
