//! The bounds of `HealthServer`.

use std::fs::File;
use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};

use healthz::server::HealthServer;
use healthz::testing::Fake;
use healthz::{Check, blocking};

use crate::support::client::{get, try_send};
use crate::support::process::{Process, passed_in_own_process, this_test_again};
use crate::support::{PATIENCE, eventually, free_address, health, ms, secs};

fn server() -> HealthServer {
    HealthServer::bind("127.0.0.1:0", health([])).unwrap()
}

fn connect(address: SocketAddr) -> TcpStream {
    let stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream
}

#[test]
fn it_runs_checks_for_a_program_with_no_runtime() {
    let health = health([
        Check::readiness("config", blocking(|| Err("missing".into()))),
        Check::readiness("timer", Fake::default()).every(secs(1)),
    ]);
    let server = HealthServer::bind("localhost:0", health).unwrap();
    let mut stream = connect(server.local_addr());
    stream.write_all(b"GET /readyz HTTP/1.1\r\nhost: test\r\n\r\n").unwrap();
    stream.shutdown(std::net::Shutdown::Write).unwrap();
    assert!(
        std::io::read_to_string(stream)
            .unwrap()
            .ends_with(r#"{"health":"false","reason":"config: ERROR"}"#)
    );
}

#[tokio::test]
async fn a_port_in_use_is_an_error_that_names_it_and_dropping_frees_it() {
    // A process that another test is starting would hold the socket for a moment.
    if passed_in_own_process("").await {
        return;
    }
    let address = free_address();
    for _ in 0..20 {
        let server = HealthServer::bind(address, health([])).unwrap();
        let error = HealthServer::bind(address, health([])).unwrap_err();
        assert!(
            error.kind() == ErrorKind::AddrInUse
                && error.to_string().contains(&address.to_string()),
            "{error}"
        );
        let mut open = connect(address);
        assert_eq!(get(address, "/livez").await.status, 200);
        drop(server);
        assert!(TcpStream::connect(address).is_err());
        assert_eq!(open.read(&mut [0]).unwrap(), 0);
    }
    assert!(HealthServer::bind("no port", health([])).unwrap_err().to_string().contains("no port"));
}

#[tokio::test]
async fn a_thousand_silent_connections_starve_neither_a_new_probe_nor_one_under_way() {
    if passed_in_own_process("ulimit -n 4096").await {
        return;
    }
    let (started, finish) = (Fake::default(), std::sync::Arc::new(tokio::sync::Notify::new()));
    let finished = finish.clone();
    let slow = healthz::gate(started.clone(), move || async move {
        finished.notified().await;
        Ok(())
    });
    let health = healthz::Health::builder()
        .check(Check::readiness("slow", slow))
        .deadline(PATIENCE)
        .timeout(PATIENCE);
    let server = HealthServer::bind("127.0.0.1:0", health.build().unwrap()).unwrap();
    let under_way = tokio::spawn(get(server.local_addr(), "/readyz"));
    eventually(1, async || started.runs()).await;

    let silent: Vec<_> = (0..1000).map(|_| connect(server.local_addr())).collect();
    // As long as a kubelet waits.
    assert_eq!(
        tokio::time::timeout(secs(1), get(server.local_addr(), "/livez")).await.unwrap().status,
        200
    );
    finish.notify_one();
    assert_eq!(under_way.await.unwrap().status, 200);
    let is_open = |mut stream: &TcpStream| {
        stream.set_nonblocking(true).is_ok() && stream.read(&mut [0]).is_err()
    };
    assert!((200..=256).contains(&silent.iter().filter(|stream| is_open(stream)).count()));
}

#[tokio::test]
async fn more_probes_than_connections_are_all_answered() {
    if passed_in_own_process("ulimit -n 4096").await {
        return;
    }
    let hung = Check::readiness("db", Fake::new([healthz::testing::Step::Hang]));
    let server = HealthServer::bind("127.0.0.1:0", health([hung])).unwrap();
    let probes: Vec<_> = (0..600)
        .map(|_| {
            let mut stream = connect(server.local_addr());
            stream.write_all(b"GET /readyz HTTP/1.0\r\n\r\n").unwrap();
            stream
        })
        .collect();
    for probe in probes {
        assert!(std::io::read_to_string(probe).unwrap().starts_with("HTTP/1.0 503"));
    }
}

#[tokio::test]
async fn a_huge_head_is_refused_and_a_silent_or_dawdling_client_is_dropped() {
    let server = server();
    let (mut silent, mut dawdling) = (connect(server.local_addr()), connect(server.local_addr()));
    dawdling.write_all(b"GET /livez HTTP/1.1\r\n").unwrap();
    let huge =
        try_send(server.local_addr(), &format!("GET /livez\nx-padding: {}", "x".repeat(100_000)))
            .await;
    // The refusal may be overtaken by the reset.
    assert!(huge.as_ref().map_or(true, |reply| reply.status == 431), "{huge:?}");
    assert!(
        silent.read_to_end(&mut Vec::new()).is_ok()
            && dawdling.read_to_end(&mut Vec::new()).is_ok()
    );
}

/// Probes on a connection that stays open.
fn probe(mut stream: &TcpStream) {
    stream.write_all(b"GET /livez HTTP/1.1\r\nhost: test\r\n\r\n").unwrap();
    let mut answer = Vec::new();
    BufReader::new(stream).read_until(b'}', &mut answer).unwrap();
    assert!(answer.starts_with(b"HTTP/1.1 200"), "{answer:?}");
}

#[test]
fn a_sidecar_keeps_its_connection_between_probes() {
    let server = server();
    let used = connect(server.local_addr());
    probe(&used);
    std::thread::sleep(secs(11));
    probe(&used);
}

#[tokio::test]
async fn silent_and_dawdling_clients_lose_their_places_before_a_sidecar_does() {
    if passed_in_own_process("ulimit -n 4096").await {
        return;
    }
    let (server, began) = (server(), std::time::Instant::now());
    let [sidecar, silent, mut dawdling] = [(); 3].map(|()| connect(server.local_addr()));
    dawdling.write_all(b"GET /livez HTTP/1.1\r\n").unwrap();
    let mut others = Vec::new();
    for _ in 0..4 {
        others.extend((0..100).map(|_| connect(server.local_addr())));
        // All of them have been accepted once this one has. Then their grace has to end.
        get(server.local_addr(), "/livez").await;
        tokio::time::sleep(ms(150)).await;
        probe(&sidecar);
    }
    for mut dropped in [silent, dawdling] {
        assert_eq!(dropped.read(&mut [0]).unwrap(), 0);
    }
    assert!(began.elapsed() < secs(9), "only the 10 s limit for a first request closed them");
}

#[tokio::test]
async fn it_survives_running_out_of_descriptors() {
    let Some(mut again) = this_test_again("ulimit -n 64") else {
        let server = server();
        let mut hoard: Vec<_> = std::iter::from_fn(|| File::open("/dev/null").ok()).collect();
        println!("starved on http://{}", server.local_addr());
        std::thread::sleep(secs(1));
        hoard.truncate(hoard.len() - 5);
        return std::thread::sleep(PATIENCE);
    };
    let mut starved = Process::piped(&mut again);
    let address = starved.address();
    // With none left the probe waits. With five, it gets in although silent clients want twenty.
    assert!(tokio::time::timeout(ms(100), get(address, "/livez")).await.is_err());
    let _silent: Vec<_> = (0..20).map(|_| connect(address)).collect();
    assert_eq!(tokio::time::timeout(secs(6), get(address, "/livez")).await.unwrap().status, 200);
}
