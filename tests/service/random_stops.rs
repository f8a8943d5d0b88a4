//! Stops of an axum app on the paused clock, over connections in memory.

use std::convert::Infallible;
use std::future::pending;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use axum::body::{Body, Bytes};
use axum::extract::Path;
use axum::routing::get;
use fastrand::Rng;
use futures_util::{FutureExt, StreamExt, stream};
use healthz::service::Service;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::{Instant, sleep};

use crate::support::{ms, secs};

struct InMemory(UnboundedReceiver<DuplexStream>);

impl axum::serve::Listener for InMemory {
    type Io = DuplexStream;
    type Addr = ();

    async fn accept(&mut self) -> (DuplexStream, ()) {
        let Some(io) = self.0.recv().await else { return pending().await };
        (io, ())
    }

    fn local_addr(&self) -> io::Result<()> {
        Ok(())
    }
}

/// Sends `request`, and reads a kilobyte after each pause until the connection ends.
async fn client(server: UnboundedSender<DuplexStream>, request: String, pause: u64) -> Vec<u8> {
    let ((mut own, theirs), mut answer, mut part) = (duplex(1024), Vec::new(), [0; 1024]);
    let _ = server.send(theirs);
    let _ = own.write_all(request.as_bytes()).await;
    while let Ok(length @ 1..) = sleep(ms(pause)).then(|()| own.read(&mut part)).await {
        answer.extend(&part[..length]);
    }
    answer
}

fn request(path: &str) -> String {
    format!("GET {path} HTTP/1.1\r\nhost: test\r\n\r\n")
}

fn events() -> impl axum::response::IntoResponse {
    let parts = stream::repeat(()).then(|()| sleep(ms(700)).map(|()| Ok::<_, Infallible>("x")));
    ([("content-type", "text/event-stream")], Body::from_stream(parts))
}

/// Spawns a random worker, which adds to `done`. Gives its queue, and whether it is sure to end in time.
fn worker(
    service: &Service,
    name: &str,
    done: Arc<AtomicU64>,
    rng: &mut Rng,
) -> (UnboundedSender<()>, bool) {
    let ((queue, mut items), work) = (unbounded_channel(), service.work().clone());
    let (takes, pause) =
        (rng.choice([0, 20, 300, 4000]).unwrap(), rng.choice([0, 50, 400, 3000]).unwrap());
    let (fault, mut ticker) = (rng.u8(..12), service.ticker(ms(rng.u64(1..30_000))));
    let job = move |count| {
        let done = done.clone();
        work.run("job", secs(60), async move {
            sleep(ms(takes)).await;
            match fault {
                0 => std::panic::resume_unwind(Box::new(())),
                1 => return Err("it failed"),
                _ => done.fetch_add(count, SeqCst),
            };
            Ok(())
        })
    };
    let kind = rng.u8(..4);
    let task = async move {
        match kind {
            0 => drop(job(stream::poll_fn(|cx| items.poll_recv(cx)).count().await as u64).await),
            1 => {
                while ticker.tick().await {
                    let _ = job(std::iter::from_fn(|| items.try_recv().ok()).count() as u64).await;
                }
            }
            _ => {
                while items.recv().await.is_some() {
                    if kind == 2 {
                        _ = job(1).await
                    } else {
                        drop(tokio::spawn(job(1)))
                    }
                    sleep(ms(pause)).await;
                }
            }
        }
        Ok(())
    };
    service.spawn(name, task).unwrap();
    if fault == 2 {
        std::mem::forget(queue.clone());
    }
    (queue, fault > 2 && takes + pause < 1000)
}

#[test]
fn either_every_accepted_item_is_done_or_the_call_returns_an_error() {
    let seeds = std::env::var("HEALTHZ_SEEDS").map_or(300, |seeds| seeds.parse().unwrap());
    let mut seen = [0; 2];
    for seed in 0..seeds {
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
        runtime.unwrap().block_on(async {
            let (mut rng, service) =
                (Rng::with_seed(seed), Service::test_builder().start().unwrap());
            let (accepted, done) = (Arc::new(AtomicU64::new(0)), Arc::new(AtomicU64::new(0)));
            let workers = (0..rng.u8(1..3))
                .map(|it| worker(&service, &format!("w{it}"), done.clone(), &mut rng));
            let (queues, are_quick): (Vec<_>, Vec<_>) = workers.unzip();
            let (mut must_be_clean, count) = (!are_quick.contains(&false), accepted.clone());
            let accept = async move |Path(takes)| {
                sleep(ms(takes)).await;
                queues.iter().for_each(|queue| _ = queue.send(()));
                count.fetch_add(queues.len() as u64, SeqCst);
            };
            service.work().ignore("/poll");
            let app = axum::Router::new().route("/accept/{takes}", get(accept));
            let app =
                app.route("/events", get(async || events())).route("/poll", get(pending::<()>));

            let (server, connections) = unbounded_channel();
            for _ in 0..rng.u8(..9) {
                let takes = rng.choice([0, 0, 0, 900, 7990, 9000, 30_000]).unwrap();
                let others =
                    [request("/events"), request("/poll"), "GET / HT".into(), String::new()];
                let sent = others.into_iter().nth(rng.usize(..10));
                must_be_clean &= sent.is_some() || takes < 10_000;
                let sent = sent.unwrap_or(request(&format!("/accept/{takes}")));
                let client = client(server.clone(), sent, rng.choice([0, 0, 60_000]).unwrap());
                tokio::spawn(sleep(ms(rng.u64(..1100))).then(|()| client));
            }
            let stop = sleep(secs(1)).map(|()| (service.stop(), Instant::now()).1);
            let (result, stopped_at) =
                tokio::join!(service.serve_axum(InMemory(connections), app), stop);

            let (accepted, done) = (accepted.load(SeqCst), done.load(SeqCst));
            // A job that has failed before the stop is the business of the check `errors`.
            let has_failed_before = service
                .health()
                .report(healthz::Probe::Ready)
                .await
                .check("errors")
                .unwrap()
                .measurements()[2]
                .value()
                > 0.0;
            assert!(
                result.is_err() || accepted == done || has_failed_before,
                "seed {seed}: {done} of {accepted}"
            );
            assert!(result.is_ok() || !must_be_clean, "seed {seed}: {result:?}");
            assert!(stopped_at.elapsed() <= ms(21_010), "seed {seed}");
            seen[usize::from(result.is_ok())] += 1;
        });
    }
    assert!(seen.iter().all(|&count| count > seeds / 5), "too few of one outcome: {seen:?}");
}

#[tokio::test(start_paused = true)]
async fn a_slow_reader_gets_the_last_byte_although_a_stream_beside_it_is_cut() {
    let (service, (server, connections)) =
        (Service::test_builder().start().unwrap(), unbounded_channel());
    let app = axum::Router::new().route("/events", get(async || events()));
    // All of it fits the server's buffer, so the body is dropped long before it is written.
    let app = app.route("/file", get(async || Bytes::from(vec![b'y'; 150 * 1024])));
    let [file, events] =
        ["/file", "/events"].map(|it| tokio::spawn(client(server.clone(), request(it), 100)));
    let stop = sleep(secs(1)).map(|()| service.stop());
    tokio::join!(service.serve_axum(InMemory(connections), app), stop).0.unwrap();
    assert!(file.await.unwrap().ends_with(&[b'y'; 150 * 1024]));
    assert!(events.await.unwrap().ends_with(b"x\r\n"), "the stream looks complete");
}

#[tokio::test(start_paused = true)]
async fn a_request_of_72_seconds_is_answered_after_a_stop_at_62() {
    let (service, (server, connections)) =
        (Service::test_builder().start().unwrap(), unbounded_channel());
    let app = axum::Router::new().route("/", get(|| sleep(secs(72))));
    let answer = tokio::spawn(client(server, request("/"), 0));
    let stop = sleep(secs(62)).map(|()| service.stop());
    tokio::join!(service.serve_axum(InMemory(connections), app), stop).0.unwrap();
    assert!(answer.await.unwrap().starts_with(b"HTTP/1.1 200"));
}

#[tokio::test(start_paused = true)]
async fn so_does_a_slow_reader_over_http2() {
    use http_body_util::BodyExt;
    use hyper_util::rt::{TokioExecutor, TokioIo};

    let (service, (server, connections)) =
        (Service::test_builder().start().unwrap(), unbounded_channel());
    let app = axum::Router::new().route("/", get(async || Bytes::from(vec![b'y'; 100_000])));
    let read = async {
        let (own, theirs) = duplex(1 << 20);
        server.send(theirs).unwrap();
        let mut builder = hyper::client::conn::http2::Builder::new(TokioExecutor::new());
        let handshake = builder.initial_stream_window_size(65_535).handshake(TokioIo::new(own));
        let (mut sender, connection) = handshake.await.unwrap();
        tokio::spawn(connection);
        let response =
            sender.send_request(crate::support::client::request("GET http://test/")).await.unwrap();
        service.stop();
        sleep(secs(12)).await;
        response.into_body().collect().await.unwrap().to_bytes().len()
    };
    let (result, length) = tokio::join!(service.serve_axum(InMemory(connections), app), read);
    assert_eq!((result.unwrap(), length), ((), 100_000));
}
