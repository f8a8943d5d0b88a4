//! `HealthServer` with clients that ask for too much, or read too little.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use healthz::server::HealthServer;
use healthz::testing::{Fake, Step};
use healthz::{Check, Endpoints, Probe, Reply};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use tokio::time::{sleep, timeout};

use crate::support::client::get;
use crate::support::process::{open_sockets, passed_in_own_process};
use crate::support::{PATIENCE, eventually, health, ms, secs};

const MIB: usize = 1024 * 1024;

/// Sends a request for `target` `count` times at once, and reads nothing yet.
async fn ask(address: SocketAddr, target: &str, count: usize) -> TcpStream {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_recv_buffer_size(128 * 1024).unwrap();
    let mut stream = socket.connect(address).await.unwrap();
    let request = format!("GET {target} HTTP/1.1\r\nhost: test\r\n\r\n");
    stream.write_all(request.repeat(count).as_bytes()).await.unwrap();
    stream
}

/// Like `ask`, and reads whatever comes.
async fn pipeline(address: SocketAddr, target: &str, count: usize) {
    let mut stream = ask(address, target, count).await;
    tokio::spawn(async move { tokio::io::copy(&mut stream, &mut tokio::io::sink()).await });
}

/// A server whose `/page` has this many bytes.
fn serve_page(bytes: usize) -> HealthServer {
    let page = move |_: &_| Reply::text(200, "x".repeat(bytes));
    let endpoints = Endpoints::new(health([])).route_with("/page", Probe::Live, page);
    HealthServer::bind("127.0.0.1:0", endpoints).unwrap()
}

/// A client of `/page` whose answer has begun.
async fn reader(server: &HealthServer) -> TcpStream {
    let mut stream = ask(server.local_addr(), "/page", 1).await;
    stream.read_u8().await.unwrap();
    stream
}

/// Whether at least `bytes` more arrive.
async fn gets(stream: &mut TcpStream, bytes: usize) -> bool {
    timeout(PATIENCE, stream.read_exact(&mut vec![0; bytes])).await.unwrap().is_ok()
}

#[tokio::test]
async fn a_probe_waits_for_only_a_few_costly_answers() {
    for (target, clients, requests) in
        [("/costly", 1, 1500), ("/costly?a", 1, 1500), ("/costly?a", 100, 15)]
    {
        let answered = Arc::new(AtomicUsize::new(0));
        let (counted, seen) = (answered.clone(), answered.clone());
        let endpoints = Endpoints::new(health([]))
            .route_with("/costly", Probe::Live, move |_| {
                std::thread::sleep(ms(20));
                counted.fetch_add(1, SeqCst);
                Reply::empty(204)
            })
            .route_with("/probe", Probe::Live, move |_| {
                Reply::text(200, seen.load(SeqCst).to_string())
            });
        let server = HealthServer::bind("127.0.0.1:0", endpoints).unwrap();
        for _ in 0..clients {
            pipeline(server.local_addr(), target, requests).await;
        }
        // All of them have been accepted once this one has.
        get(server.local_addr(), "/livez").await;

        let before = answered.load(SeqCst);
        let after: usize = get(server.local_addr(), "/probe").await.body.parse().unwrap();
        assert!(after - before < 15 && after < 1000, "{target}, {clients}: {before} to {after}");
    }
}

#[tokio::test]
async fn a_request_that_takes_turns_gets_its_answer_while_another_waits_for_a_check() {
    let hung = Fake::new([Step::Hang]);
    let health = healthz::Health::builder().check(Check::readiness("db", hung.clone()));
    let health = health.deadline(PATIENCE).timeout(PATIENCE).build().unwrap();
    let server = HealthServer::bind("127.0.0.1:0", health).unwrap();
    let _waiting = ask(server.local_addr(), "/readyz?verbose", 1).await;
    eventually(1, async || hung.runs()).await;
    let reply = timeout(secs(20), get(server.local_addr(), "/livez?verbose")).await;
    assert_eq!(reply.unwrap().status, 200);
}

#[tokio::test]
async fn clients_that_always_have_a_next_request_make_room_for_a_probe() {
    if passed_in_own_process("ulimit -n 4096").await {
        return;
    }
    let slow = || async {
        sleep(ms(200)).await;
        Ok(())
    };
    let health = health([Check::readiness("db", slow).ttl(ms(0))]);
    let server = HealthServer::bind("127.0.0.1:0", health).unwrap();
    for _ in 0..256 {
        pipeline(server.local_addr(), "/readyz", 1000).await;
    }
    assert_eq!(timeout(secs(10), get(server.local_addr(), "/livez")).await.unwrap().status, 200);
}

#[tokio::test]
async fn a_client_that_stops_reading_or_trickles_is_dropped_and_a_slow_one_is_not() {
    let (server, start) = (serve_page(16 * MIB), Instant::now());
    let (mut stopped, mut trickling, mut slow) =
        (reader(&server).await, reader(&server).await, reader(&server).await);
    let trickle = async {
        while gets(&mut trickling, 64 * 1024).await {
            sleep(ms(200)).await;
        }
        start.elapsed()
    };
    let pause_and_stop = async {
        sleep(secs(11)).await;
        assert!(gets(&mut slow, 16 * MIB).await);
        sleep(secs(19).saturating_sub(start.elapsed())).await;
        assert!(!gets(&mut stopped, 16 * MIB).await);
    };
    // The whole page would take it 50 s.
    let (dropped_after, ()) = tokio::join!(trickle, pause_and_stop);
    assert!((secs(15)..secs(30)).contains(&dropped_after), "{dropped_after:?}");
}

#[tokio::test]
async fn unread_answers_take_a_bounded_amount_of_memory() {
    if passed_in_own_process("").await {
        return;
    }
    let server = serve_page(10 * MIB);
    let before = open_sockets(std::process::id());
    let mut clients = Vec::new();
    for _ in 0..30 {
        clients.push(reader(&server).await);
    }
    // About a dozen pages fit, and those of the newest clients are kept.
    get(server.local_addr(), "/livez").await;
    let kept = open_sockets(std::process::id()) - before - clients.len();
    assert!((10..18).contains(&kept), "{kept}");
    assert!(!gets(&mut clients[0], 10 * MIB).await && gets(&mut clients[29], 10 * MIB).await);
}

#[tokio::test]
async fn idle_clients_do_not_cut_a_page_that_is_being_read() {
    if passed_in_own_process("ulimit -n 4096").await {
        return;
    }
    let server = serve_page(8 * MIB);
    let mut reading = reader(&server).await;
    sleep(secs(1)).await;
    let mut idle = Vec::new();
    for _ in 0..600 {
        idle.push(TcpStream::connect(server.local_addr()).await.unwrap());
    }
    assert_eq!(get(server.local_addr(), "/livez").await.status, 200);
    assert!(gets(&mut reading, 8 * MIB).await);
}

#[tokio::test]
async fn clients_that_do_not_read_make_room_for_a_probe() {
    if passed_in_own_process("ulimit -n 4096").await {
        return;
    }
    let server = serve_page(MIB / 4);
    let mut stalled = Vec::new();
    for _ in 0..256 {
        stalled.push(ask(server.local_addr(), "/page", 20).await);
    }
    sleep(secs(1)).await;
    // If these had to share one place, each would hold it for a moment before the probe could.
    for _ in 0..200 {
        stalled.push(TcpStream::connect(server.local_addr()).await.unwrap());
    }
    // Well before they would be dropped anyway.
    assert_eq!(timeout(secs(5), get(server.local_addr(), "/livez")).await.unwrap().status, 200);
}
