//! A real process whose log goes to a pipe that is full, or broken.

use std::io::Write;

use healthz::server::HealthServer;
use healthz::{Check, Failure, Health, Watchdog};
use tokio::time::{sleep, timeout};

use crate::support::client::get;
use crate::support::process::{Process, this_test_again};
use crate::support::{PATIENCE, eventually, health, ms, secs};

/// Both outputs go to the pipe that the test reads, as with `app 2>&1 | logger`.
const ONE_PIPE: &str = "exec 2>&1";

fn serve(health: &Health) -> HealthServer {
    tracing_subscriber::fmt().init();
    let server = HealthServer::bind("127.0.0.1:0", health.clone()).unwrap();
    println!("health on http://{}", server.local_addr());
    server
}

/// Has a new reason for each probe, so that each probe causes a line in the log.
fn restless() -> Check {
    let source = || async { Err(Failure::new(format!("DOWN-{}", fastrand::u64(..)))) };
    Check::readiness("db", source).ttl(ms(0))
}

/// Probes get fresh answers, and SIGTERM begins the drain and ends the process.
async fn assert_unharmed(mut service: Process, address: std::net::SocketAddr) {
    let ask = async |path| timeout(secs(10), get(address, path)).await.unwrap();
    // More lines than can wait for the log.
    for _ in 0..1500 {
        assert!(ask("/readyz").await.reason().starts_with("db: DOWN"));
    }
    assert_eq!(ask("/livez").await.status, 200);
    service.signal("TERM");
    eventually("DRAINING", async || ask("/readyz/shutdown").await.reason()).await;
    assert_eq!(service.exit().await.code(), Some(0));
}

#[test]
fn a_full_pipe_stops_neither_the_answers_nor_the_drain() {
    let runtime = || tokio::runtime::Runtime::new().unwrap();
    let Some(mut again) = this_test_again(ONE_PIPE) else {
        // Without a runtime of the app, runs and their lines happen on the server's thread.
        let health = health([restless()]);
        let drained = health.drain_on_signal(secs(2));
        let _server = serve(&health);
        std::thread::spawn(|| std::io::stdout().write_all(&[b'x'; 1 << 20]));
        runtime().block_on(drained);
        std::process::exit(0);
    };
    let mut service = Process::piped(&mut again);
    let address = service.address();
    runtime().block_on(assert_unharmed(service, address));
}

#[tokio::test]
async fn an_app_that_is_stuck_in_its_log_is_reported_as_stalled() {
    let Some(mut again) = this_test_again(ONE_PIPE) else {
        let health = health([Check::liveness("runtime", Watchdog::runtime(secs(1)))]);
        let _server = serve(&health);
        return tracing::info!("{}", "x".repeat(1 << 20));
    };
    let mut service = Process::piped(&mut again);
    let address = service.address();
    let live = async || timeout(secs(10), get(address, "/livez")).await.unwrap().reason();
    eventually("runtime: STALLED", live).await;
}

#[tokio::test]
async fn a_broken_pipe_changes_no_verdict_and_ends_no_task() {
    let Some(mut again) = this_test_again(ONE_PIPE) else {
        let health = health([restless(), Check::liveness("runtime", Watchdog::runtime(PATIENCE))]);
        let (drained, _server) = (health.drain_on_signal(secs(2)), serve(&health));
        while writeln!(std::io::stdout(), "waiting").is_ok() {
            sleep(ms(10)).await;
        }
        assert!(std::panic::catch_unwind(|| tracing::info!("the subscriber panics")).is_err());
        // The runtime lags once.
        std::thread::sleep(ms(2500));
        drained.await;
        std::process::exit(0);
    };
    let mut service = Process::piped(&mut again);
    let address = service.address();
    service.close_output();
    for reason in ["runtime: LAGGING", ""] {
        eventually(reason, async || get(address, "/livez").await.reason()).await;
    }
    assert_unharmed(service, address).await;
}
