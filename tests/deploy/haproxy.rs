//! Rolling restarts behind a real HAProxy, with the documented settings and no retries.

use std::cell::Cell;
use std::io::Write;
use std::net::SocketAddr;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Command;

use futures_util::future::join_all;
use tokio::time::sleep;

use crate::DEPLOYMENT;
use crate::support::client::try_send;
use crate::support::process::{Process, example};
use crate::support::{code_block, eventually, free_address, ms};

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

fn instance(name: &str, address: SocketAddr) -> Process {
    let mut process = Process::piped(example(name).env("ADDR", address.to_string()));
    process.address();
    process
}

/// Restarts both instances in turn, and gives how many requests succeeded and how many failed.
async fn rolling_restart(name: &str, signals: &[&str]) -> (usize, usize) {
    let (directory, [front, a, b]) =
        (tempfile::tempdir().unwrap(), [(); 3].map(|()| free_address()));
    let (config, stats) = (directory.path().join("haproxy.cfg"), directory.path().join("stats"));
    let documented = code_block(DEPLOYMENT, "haproxy")
        .replace(":80\n", &format!("{front}\n"))
        .replace("app-1:3000", &a.to_string())
        .replace("app-2:3000", &b.to_string());
    // The backend is the last section.
    std::fs::write(
        &config,
        format!("global\n    stats socket {}\n{documented}    retries 0\n", stats.display()),
    )
    .unwrap();
    let mut instances = [a, b].map(|address| (address, instance(name, address)));
    let _haproxy = Process::quiet(Command::new("haproxy").arg("-db").arg("-f").arg(config));
    eventually(2, async || servers_up(&stats)).await;

    let (done, passed, failed) = (Cell::new(false), Cell::new(0), Cell::new(0));
    let client = async || {
        for _ in (0..10_000).take_while(|_| !done.get()) {
            let count = if try_send(front, "GET /").await.is_ok_and(|reply| reply.status == 200) {
                &passed
            } else {
                &failed
            };
            count.set(count.get() + 1);
            sleep(ms(10)).await;
        }
    };
    let restarts = async {
        for (address, process) in &mut instances {
            signals.iter().for_each(|signal| process.signal(signal));
            assert!(process.exit().await.success());
            eventually(1, async || servers_up(&stats)).await;
            *process = instance(name, *address);
            eventually(2, async || servers_up(&stats)).await;
        }
        done.set(true);
    };
    tokio::join!(join_all((0..4).map(|_| client())), restarts);
    println!("{name}, {signals:?}: {} passed, {} failed", passed.get(), failed.get());
    (passed.get(), failed.get())
}

#[tokio::test]
#[ignore = "needs HAProxy"]
async fn a_rolling_restart_loses_no_request_but_does_without_the_drain() {
    for name in ["production", "actix"] {
        let (passed, failed) = rolling_restart(name, &["TERM"]).await;
        assert!(passed > 200 && failed == 0);
        // A second signal skips the delay, which leaves only the framework's graceful shutdown.
        assert!(rolling_restart(name, &["TERM", "INT"]).await.1 > 0);
    }
}
