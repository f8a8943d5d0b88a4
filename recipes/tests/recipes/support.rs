//! What the tests share.

use std::net::SocketAddr;
use std::time::Duration;

use healthz::{Alarm, Check, Health, Probe};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep};

/// How long a real server may take. It only bounds a test that is failing.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub fn health(check: Check) -> Health {
    Health::builder().check(check).build().unwrap()
}

/// A service with one check, `disk`, and the alarm that fails it.
pub fn service() -> (Health, Alarm) {
    let alarm = Alarm::new();
    (health(Check::readiness("disk", alarm.clone())), alarm)
}

/// Waits until readiness gives this verdict and this reason.
pub async fn becomes(health: &Health, is_healthy: bool, reason: &str) {
    let start = Instant::now();
    loop {
        let report = health.report(Probe::Ready).await;
        if report.is_healthy() == is_healthy && report.reason() == reason {
            return;
        }
        assert!(start.elapsed() < PATIENCE, "expected {reason:?}, but it stayed {report:#?}");
        sleep(Duration::from_millis(50)).await;
    }
}

pub struct Response {
    pub status: u16,
    head: String,
    pub body: String,
}

impl Response {
    /// All the values of a header.
    pub fn header(&self, name: &str) -> Vec<&str> {
        let headers = self.head.lines().filter_map(|line| line.split_once(": "));
        headers.filter(|(given, _)| *given == name).map(|(_, value)| value).collect()
    }
}

/// Sends `request`, such as `GET /readyz`, on a new connection. Each header ends with CRLF.
pub async fn send(address: SocketAddr, request: &str, headers: &str) -> Response {
    let mut stream = TcpStream::connect(address).await.unwrap();
    let request = format!("{request} HTTP/1.1\r\nhost: app\r\nconnection: close\r\n{headers}\r\n");
    stream.write_all(request.as_bytes()).await.unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).await.unwrap();
    let (head, body) = response.split_once("\r\n\r\n").unwrap();
    Response { status: head[9..12].parse().unwrap(), head: head.to_owned(), body: body.to_owned() }
}
