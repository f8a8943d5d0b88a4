//! `Service`. It reads the environment, catches signals and exits, so each test has a
//! process of its own.

mod app;
mod environment;
mod in_tests;
mod mailroom;
mod pool;
mod random_stops;
mod rows;
#[allow(dead_code, reason = "only PostgreSQL is needed here")]
#[path = "../checks/servers.rs"]
mod servers;
mod serving;
mod stopping;
mod stuck;
#[path = "../support/mod.rs"]
mod support;

use std::net::SocketAddr;
use std::process::Command;

use healthz::service::{Service, ServiceBuilder};

use crate::support::client::try_send;
use crate::support::process::Process;
use crate::support::{eventually, free_address};

fn builder() -> ServiceBuilder {
    Service::builder("orders", "1.4.2")
}

/// Starts the process, and waits until its dedicated port answers.
async fn with_dedicated_port(command: &mut Command) -> (Process, SocketAddr) {
    let address = free_address();
    let process = Process::piped(command.env("HEALTHZ_ADDR", address.to_string()));
    eventually(true, async || try_send(address, "GET /livez").await.is_ok()).await;
    (process, address)
}
