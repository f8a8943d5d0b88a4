//! What the suites share.

#![allow(dead_code, reason = "each suite uses a part of it")]

pub(crate) mod client;
pub(crate) mod cluster;
pub(crate) mod log;
pub(crate) mod process;

use std::fmt::Debug;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use healthz::testing::{Fake, Step};
use healthz::{Check, Failure, Health, Source};
use tokio::net::TcpSocket;

/// How long a real process or server may take. It only bounds a test that is failing.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub(crate) const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub(crate) fn health(checks: impl IntoIterator<Item = Check>) -> Health {
    checks
        .into_iter()
        .fold(Health::builder(), |builder, check| builder.check(check))
        .build()
        .unwrap()
}

pub(crate) fn failing(reason: &'static str) -> Fake {
    Fake::new([Step::Fail(Failure::new(reason))])
}

/// The reason of one run: empty for a pass, and after a `~` for a warning.
pub(crate) async fn reason(source: &impl Source) -> String {
    match source.check().await {
        Ok(()) => String::new(),
        Err(warning) if warning.is_warning() => format!("~{warning}"),
        Err(failure) => failure.to_string(),
    }
}

/// Why a check of this source cannot be built.
pub(crate) fn config_error(source: impl Source) -> String {
    Health::builder().check(Check::readiness("it", source)).build().unwrap_err().to_string()
}

/// A loopback address that refuses connections until the test starts a server on it, and again once
/// that has stopped.
///
/// The port stays bound, but not listening, until this process ends, so the system gives it to no one
/// else. Linux still lets a server listen there if it sets `SO_REUSEADDR`, as servers do.
pub(crate) fn free_address() -> SocketAddr {
    let reservation = TcpSocket::new_v4().unwrap();
    reservation.set_reuseaddr(true).unwrap();
    reservation.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = reservation.local_addr().unwrap();
    std::mem::forget(reservation);
    address
}

/// The first block of this language in a page of the manual.
pub(crate) fn code_block(page: &'static str, language: &str) -> &'static str {
    page.split_once(&format!("```{language}\n")).unwrap().1.split_once("```").unwrap().0
}

/// Waits for something outside this process to become `expected`.
pub(crate) async fn eventually<T: Debug + PartialEq<E>, E: Debug>(
    expected: E,
    mut look: impl AsyncFnMut() -> T,
) {
    let start = Instant::now();
    loop {
        let seen = look().await;
        if seen == expected {
            return;
        }
        assert!(start.elapsed() < PATIENCE, "expected {expected:?}, but it stayed {seen:?}");
        tokio::time::sleep(ms(50)).await;
    }
}

pub(crate) async fn serve(app: axum::Router) -> SocketAddr {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(axum::serve(listener, app).into_future());
    address
}
