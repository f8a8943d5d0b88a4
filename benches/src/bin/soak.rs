//! Ten minutes of misbehaving checks and clients, on loopback. It fails if memory, tasks, threads
//! or descriptors grow. An argument gives another number of seconds. Linux only.

use std::net::SocketAddr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use healthz::server::HealthServer;
use healthz::{
    Alarm, Backends, Check, Details, Endpoints, Failure, Health, Heartbeat, Probe, blocking,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};

const PERIODS: u32 = 10;
const SAMPLES: u32 = 60;

static ANSWERS: AtomicUsize = AtomicUsize::new(0);

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

async fn erratic() -> Result<(), Failure> {
    match fastrand::u8(0..6) {
        0 => std::future::pending().await,
        1 => std::panic::resume_unwind(Box::new("a panic that is not printed")),
        2 => Err(Failure::new(format!("R{}", fastrand::u64(..))).detail("x".repeat(10_000))),
        _ => Ok(()),
    }
}

/// Asks something new each time, and often hangs up before the answer.
async fn client(address: SocketAddr) {
    loop {
        let new = fastrand::u64(..);
        let targets = [
            "",
            "/erratic",
            "?verbose&exclude=",
            "?format=html&t=",
            "?format=health-json&t=",
            "?t=",
            "/",
        ];
        let target = fastrand::choice(targets).unwrap();
        let suffix = if target.ends_with(['=', '/']) { new.to_string() } else { String::new() };
        let mut stream = TcpStream::connect(address).await.unwrap();
        stream
            .write_all(format!("GET /readyz{target}{suffix} HTTP/1.0\r\n\r\n").as_bytes())
            .await
            .unwrap();
        if fastrand::bool() {
            let mut answer = Vec::new();
            timeout(ms(5000), stream.read_to_end(&mut answer))
                .await
                .expect("an answer in time")
                .unwrap();
            assert!(answer.starts_with(b"HTTP/1.0 "));
            ANSWERS.fetch_add(1, Relaxed);
        }
        drop(stream);
        sleep(ms(20)).await;
    }
}

/// Changes handles, checks and backends, and starts and drops watches.
async fn churn(health: Health, cloud: Backends<()>) {
    let (alarm, beat) = (Alarm::new(), Heartbeat::new(ms(15)));
    for n in 0_u64.. {
        let name = format!("n{n}");
        health.add(Check::readiness(&name, erratic).every(ms(5)).group(format!("g{n}"))).unwrap();
        health.add(Check::readiness("alarm", alarm.clone())).unwrap();
        health.add(Check::liveness("beat", beat.clone())).unwrap();
        cloud.add(&name, (), erratic).unwrap();
        if fastrand::bool() {
            alarm.raise()
        } else {
            alarm.clear()
        }
        beat.beat();
        let _ = timeout(ms(10), health.watch(Probe::Ready).next()).await;
        sleep(ms(10)).await;
        assert!(
            health.remove(&name)
                && health.remove("alarm")
                && health.remove("beat")
                && cloud.remove(&name)
        );
    }
}

/// Resident KiB, tasks, threads and descriptors.
fn usage() -> [usize; 4] {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let field = |name| {
        status.split_once(name).unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
    };
    let tasks = tokio::runtime::Handle::current().metrics().num_alive_tasks();
    [field("VmRSS:"), tasks, field("Threads:"), std::fs::read_dir("/proc/self/fd").unwrap().count()]
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let duration =
        Duration::from_secs(std::env::args().nth(1).map_or(Ok(600), |seconds| seconds.parse())?);
    let stuck = blocking(|| {
        std::thread::sleep(ms(fastrand::choice([0, 0, 0, 2000]).unwrap()));
        Ok(())
    });
    let cloud =
        Backends::builder().backend("a", (), erratic).every(ms(20)).timeout(ms(50)).build()?;
    let health = Health::builder()
        .check(Check::readiness("erratic", erratic))
        .check(Check::readiness("timer", erratic).every(ms(10)).restart_after(ms(100)))
        .check(Check::readiness("hung", std::future::pending))
        .check(Check::readiness("stuck", stuck))
        .check(Check::readiness("cloud", cloud.clone()))
        .ttl(ms(20))
        .timeout(ms(100))
        .deadline(ms(30))
        .build()?;
    let endpoints = Endpoints::new(health.clone()).details(Details::always()).html();
    let (own, listener) = (
        HealthServer::bind("127.0.0.1:0", endpoints.clone())?,
        TcpListener::bind("127.0.0.1:0").await?,
    );
    let mut tasks = tokio::task::JoinSet::new();
    for address in [own.local_addr(), listener.local_addr()?].repeat(8) {
        tasks.spawn(client(address));
    }
    tasks.spawn(churn(health, cloud));
    tokio::spawn(axum::serve(listener, healthz::axum::router::<()>(endpoints)).into_future());

    println!(
        "| Period | Answers read | Resident KiB | Tasks | Threads | Descriptors |\n|---|---|---|---|---|---|"
    );
    let mut means = Vec::new();
    for period in 1..=PERIODS {
        let mut sums = [0; 4];
        for _ in 0..SAMPLES {
            sleep(duration / PERIODS / SAMPLES).await;
            sums.iter_mut().zip(usage()).for_each(|(sum, value)| *sum += value);
        }
        assert!(tasks.try_join_next().is_none(), "a client or the churn has failed");
        let mean = sums.map(|sum| sum / SAMPLES as usize);
        println!(
            "| {period} | {} | {} |",
            ANSWERS.load(Relaxed),
            mean.map(|value| value.to_string()).join(" | ")
        );
        means.push(mean);
    }
    // The first period is for warming up.
    for (early, late) in means[1].into_iter().zip(means[means.len() - 1]) {
        assert!(late <= early + early / 10 + 3, "{early} grew to {late}");
    }
    Ok(())
}
