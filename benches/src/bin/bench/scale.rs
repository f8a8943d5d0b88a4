//! Many checks and many backends: how the costs grow with their number.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use healthz::{Alarm, Backends, Check, Failure, Health, Probe};

use crate::cases::{check, judged_work};
use crate::{allocations, median, runtime};

const ROUNDS: usize = 15;
const SIZES: [usize; 2] = [1000, 10_000];
const ROWS: [&str; 9] = [
    "Adding the checks one by one, ms",
    "One probe that runs them all, ms",
    "Removing them one by one, ms",
    "Heap for each idle check, bytes",
    "All backends fail in one round, ms",
    "Adding and removing backends one by one, ms",
    "1,000 probes at once while one check hangs, ms past the deadline",
    "Heap that a Work has gained when that many jobs have ended in turn, bytes",
    "Heap for each job in flight, bytes",
];

fn millis_since(start: Instant) -> f64 {
    start.elapsed().as_secs_f64() * 1e3
}

async fn measure(size: usize) -> [f64; ROWS.len()] {
    let health = Health::builder().ttl(Duration::ZERO).deadline(Duration::MAX).build().unwrap();
    let (before, start) = (allocations::live_bytes(), Instant::now());
    (0..size).for_each(|n| health.add(check(n)).unwrap());
    let adding = millis_since(start);

    health.report(Probe::Ready).await;
    let start = Instant::now();
    assert!(health.report(Probe::Ready).await.is_healthy());
    let running = millis_since(start);
    let bytes = (allocations::live_bytes() - before) as f64 / size as f64;

    let start = Instant::now();
    (0..size).for_each(|n| assert!(health.remove(&format!("c{n}"))));
    let removing = millis_since(start);
    let (failing, late, (ended, in_flight)) =
        (all_fail(size).await, stampede(size).await, jobs(size));
    [adding, running, removing, bytes, failing, come_and_go(size), late, ended, in_flight]
}

/// The heap for all ended jobs, and for each job in flight.
fn jobs(size: usize) -> (f64, f64) {
    let (work, mut in_flight) = (judged_work(), Vec::with_capacity(size));
    let before = allocations::live_bytes();
    let gained = || (allocations::live_bytes() - before) as f64;
    (0..size).for_each(|_| work.begin().succeed());
    let ended = gained();
    in_flight.extend((0..size).map(|_| work.begin()));
    (ended, gained() / size as f64)
}

/// From the first failed run until the check of the whole has heard of the last.
async fn all_fail(size: usize) -> f64 {
    let is_down = Arc::new(AtomicBool::new(false));
    let flag = is_down.clone();
    let source =
        move || async move { if flag.load(Relaxed) { Err(Failure::new("DOWN")) } else { Ok(()) } };
    let builder = (0..size)
        .fold(Backends::builder(), |all, n| all.backend(format!("b{n}"), n, source.clone()));
    let interval = Duration::from_millis(200);
    let backends = builder.every(interval).build().unwrap();
    let health =
        Health::builder().check(Check::readiness("all", backends.clone())).build().unwrap();
    backends.first_verdicts().await;
    // Behind every backend's task, so that each has begun its wait.
    tokio::spawn(async {}).await.unwrap();
    is_down.store(true, Relaxed);
    // Blocks the runtime, so that every run is due when it goes on.
    std::thread::sleep(interval);
    let start = Instant::now();
    while backends.pick().is_some() {
        tokio::task::yield_now().await;
    }
    assert!(!health.report(Probe::Ready).await.is_healthy());
    millis_since(start)
}

fn come_and_go(size: usize) -> f64 {
    let backends = Backends::builder().backend("first", (), Alarm::new()).build().unwrap();
    let start = Instant::now();
    (0..size).for_each(|n| backends.add(format!("b{n}"), (), Alarm::new()).unwrap());
    (0..size).for_each(|n| assert!(backends.remove(&format!("b{n}"))));
    millis_since(start)
}

async fn stampede(size: usize) -> f64 {
    let deadline = Duration::from_millis(200);
    let builder = Health::builder().check(Check::readiness("hangs", pending)).deadline(deadline);
    let health = (0..size).map(check).fold(builder, |all, check| all.check(check)).build().unwrap();
    let start = Instant::now();
    let reports = join_all((0..1000).map(|_| health.report(Probe::Ready))).await;
    assert!(reports.iter().all(|report| !report.is_healthy()));
    millis_since(start + deadline)
}

pub fn report() {
    let rounds: Vec<_> =
        (0..ROUNDS).map(|_| SIZES.map(|size| runtime().block_on(measure(size)))).collect();
    println!("| | 1,000 | 10,000 | Ratio |\n|---|---|---|---|");
    for (index, name) in ROWS.into_iter().enumerate() {
        let [few, many] =
            [0, 1].map(|size| median(rounds.iter().map(|round| round[size][index]).collect()));
        println!("| {name} | {few:.1} | {many:.1} | {:.1} |", many / few);
    }
    println!();
}
