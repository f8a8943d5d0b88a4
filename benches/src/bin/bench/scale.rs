//! Many checks: the time to add and to refresh them, and the memory that they keep.

use std::time::{Duration, Instant};

use healthz::{Health, Probe};

use crate::cases::check;
use crate::{allocations, median, runtime};

const ROUNDS: usize = 41;

/// Milliseconds to add the checks one by one, milliseconds to refresh them, and idle bytes for each.
async fn measure(checks: usize) -> [f64; 3] {
    let health = Health::builder().ttl(Duration::ZERO).deadline(Duration::MAX).build().unwrap();
    let (before, start) = (allocations::live_bytes(), Instant::now());
    (0..checks).for_each(|n| health.add(check(n)).unwrap());
    let adding = start.elapsed();
    health.report(Probe::Ready).await;
    let start = Instant::now();
    assert!(health.report(Probe::Ready).await.is_healthy());
    let refreshing = start.elapsed();
    let bytes = (allocations::live_bytes() - before) as f64 / checks as f64;
    [adding.as_secs_f64() * 1e3, refreshing.as_secs_f64() * 1e3, bytes]
}

pub fn report() {
    let rounds: Vec<_> = (0..ROUNDS)
        .map(|_| [1000, 10_000].map(|checks| runtime().block_on(measure(checks))))
        .collect();
    println!("| | 1,000 checks | 10,000 | Ratio |\n|---|---|---|---|");
    for (index, name) in
        ["Adding one by one, ms", "Refreshing all, ms", "Heap bytes for each idle check"]
            .into_iter()
            .enumerate()
    {
        let [few, many] =
            [0, 1].map(|size| median(rounds.iter().map(|round| round[size][index]).collect()));
        println!("| {name} | {few:.2} | {many:.2} | {:.1} |", many / few);
    }
    println!();
}
