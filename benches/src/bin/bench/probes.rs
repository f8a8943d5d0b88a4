//! Time, instructions and allocations for one request, in process.

use std::process::Command;
use std::time::{Duration, Instant};

use tokio::runtime::Runtime;

use crate::cases::{Case, case};
use crate::{allocations, median, peers, runtime};

const SIZES: [usize; 4] = [1, 10, 100, 1000];
const ROUNDS: usize = 101;
const SAMPLE: Duration = Duration::from_millis(3);
const COUNTED: usize = 100;

const SIZED: [&str; 14] = [
    "wrapping layer",
    "Router::layer",
    "router()",
    "actix",
    "one check's route",
    "?verbose",
    "?exclude=",
    "own path",
    "own path and body",
    "probe that runs its checks",
    "the same, each excused by a group of as many",
    "bare task and timeout for each check",
    "Backends::pick",
    "Health::peek",
];
/// Their size is the number of routes.
const ROUTED: [&str; 4] = [
    "watched request in Router::layer",
    "request in an empty Router::layer",
    "watched request that yields once",
    "request that yields once, in an empty layer",
];
const UNSIZED: [&str; 14] = [
    "constant axum route",
    "cached probe of a Service",
    "bare service",
    "request for the app",
    "constant Router::layer",
    "constant Router::layer with a clock",
    "constant router",
    "constant actix",
    "actix app",
    "actix app behind the middleware",
    "Heartbeat::beat",
    "watched request",
    "watched actix request",
    "Work::begin and succeed",
];

struct Row {
    name: &'static str,
    checks: usize,
    /// Its own, so that one case's background tasks do not run in another's time.
    runtime: Runtime,
    case: Case,
    batch: usize,
    samples: Vec<f64>,
}

impl Row {
    fn new(name: &'static str, checks: usize) -> Self {
        let runtime = runtime();
        let mut row = Self {
            case: warm_case(&runtime, name, checks),
            name,
            checks,
            runtime,
            batch: 10,
            samples: Vec::new(),
        };
        row.batch = (SAMPLE.as_nanos() as f64 / row.sample()).ceil() as usize;
        row
    }

    /// Nanoseconds for one request.
    fn sample(&self) -> f64 {
        // The other cases have emptied the processor's caches. With 500 routes, filling them takes 500 requests.
        measured(&self.runtime, &self.case, self.batch.min(500));
        let start = Instant::now();
        measured(&self.runtime, &self.case, self.batch);
        start.elapsed().as_nanos() as f64 / self.batch as f64
    }

    fn allocations(&self) -> usize {
        let before = allocations::count();
        measured(&self.runtime, &self.case, COUNTED);
        (allocations::count() - before) / COUNTED
    }

    /// `None` without valgrind.
    fn instructions(&self) -> Option<usize> {
        let mut callgrind = Command::new("valgrind");
        callgrind.args([
            "--tool=callgrind",
            "--callgrind-out-file=/dev/null",
            "--toggle-collect=*probes::counted*",
        ]);
        let output = callgrind
            .arg(std::env::current_exe().unwrap())
            .args(["count", self.name, &self.checks.to_string()])
            .output()
            .ok()?;
        let log = String::from_utf8_lossy(&output.stderr).into_owned();
        assert!(output.status.success(), "{log}");
        Some(log.split_once("Collected : ")?.1.lines().next()?.parse::<usize>().ok()? / COUNTED)
    }
}

fn warm_case(runtime: &Runtime, name: &str, checks: usize) -> Case {
    let case = runtime.block_on(case(name, checks));
    measured(runtime, &case, if ROUTED.contains(&name) { checks } else { 5 });
    case
}

fn measured(runtime: &Runtime, case: &Case, count: usize) {
    runtime.block_on(case(count));
}

pub fn count(name: &str, checks: usize) {
    let runtime = runtime();
    counted(&runtime, &warm_case(&runtime, name, checks));
}

#[inline(never)]
fn counted(runtime: &Runtime, case: &Case) {
    measured(runtime, case, COUNTED);
}

pub fn report() {
    let sized = SIZED
        .into_iter()
        .chain(peers::NAMES)
        .flat_map(|name| SIZES.map(|checks| Row::new(name, checks)));
    let routed = ROUTED.into_iter().flat_map(|name| [1, 500].map(|routes| Row::new(name, routes)));
    let mut rows: Vec<_> =
        UNSIZED.into_iter().map(|name| Row::new(name, 1)).chain(routed).collect();
    let single = rows.len();
    rows.extend(sized);
    for _ in 0..ROUNDS {
        rows.iter_mut().for_each(|row| row.samples.push(row.sample()));
    }

    let cell = |row: &Row| {
        let instructions =
            row.instructions().map_or("no valgrind".into(), |count| count.to_string());
        format!("{:.0} / {instructions} / {}", median(row.samples.clone()), row.allocations())
    };
    println!(
        "Nanoseconds / instructions / allocations\n\n| Case | 1 check | 10 | 100 | 1,000 |\n|---|---|---|---|---|"
    );
    for rows in rows[single..].chunks(SIZES.len()) {
        println!(
            "| {} | {} |",
            rows[0].name,
            rows.iter().map(cell).collect::<Vec<_>>().join(" | ")
        );
    }
    println!("\n| Case | |\n|---|---|");
    for row in &rows[..single] {
        let routes =
            if row.checks > 1 { format!(", {} routes", row.checks) } else { String::new() };
        println!("| {}{routes} | {} |", row.name, cell(row));
    }

    // Round by round, since the machine's speed drifts.
    let samples = |(name, checks)| {
        &rows.iter().find(|row| (row.name, row.checks) == (name, checks)).unwrap().samples
    };
    let ratio = |a, b| median(samples(a).iter().zip(samples(b)).map(|(a, b)| a / b).collect());
    let worst = |name, base| {
        SIZES.map(|checks| ratio((name, checks), (base, 1))).into_iter().fold(0.0, f64::max)
    };
    let fastest_peer = |checks| {
        peers::NAMES
            .map(|peer| ratio((peer, checks), ("wrapping layer", checks)))
            .into_iter()
            .fold(f64::MAX, f64::min)
    };
    let to_axum_health =
        |checks| ratio(("probe that runs its checks", checks), ("axum-health", checks));
    let bare_to_axum_health =
        |checks| ratio(("bare task and timeout for each check", checks), ("axum-health", checks));
    println!("\n| Ratio of times | |\n|---|---|");
    for (name, value) in [
        (
            "wrapping layer, at its worst size, to a constant axum route",
            worst("wrapping layer", "constant axum route"),
        ),
        (
            "bare service to a constant axum route",
            ratio(("bare service", 1), ("constant axum route", 1)),
        ),
        (
            "wrapping layer, 1,000 checks to 1",
            ratio(("wrapping layer", 1000), ("wrapping layer", 1)),
        ),
        ("fastest peer to the wrapping layer, 1 check", fastest_peer(1)),
        ("fastest peer to the wrapping layer, 100 checks", fastest_peer(100)),
        (
            "Router::layer, at its worst size, to its constant",
            worst("Router::layer", "constant Router::layer"),
        ),
        (
            "that constant with a clock read, to itself without",
            ratio(("constant Router::layer with a clock", 1), ("constant Router::layer", 1)),
        ),
        ("router(), at its worst size, to its constant", worst("router()", "constant router")),
        ("actix, at its worst size, to its constant", worst("actix", "constant actix")),
        (
            "one check's route, 1,000 checks to 10",
            ratio(("one check's route", 1000), ("one check's route", 10)),
        ),
        (
            "one check's route, 100 checks, to a constant axum route",
            ratio(("one check's route", 100), ("constant axum route", 1)),
        ),
        (
            "?verbose, 100 checks, to a constant axum route",
            ratio(("?verbose", 100), ("constant axum route", 1)),
        ),
        ("?verbose, 1,000 checks to 100", ratio(("?verbose", 1000), ("?verbose", 100))),
        ("?exclude=, 1,000 checks to 100", ratio(("?exclude=", 1000), ("?exclude=", 100))),
        ("probe that runs 1 check, to axum-health", to_axum_health(1)),
        ("probe that runs 10 checks, to axum-health", to_axum_health(10)),
        ("probe that runs 100 checks, to axum-health", to_axum_health(100)),
        ("bare tasks for 10 checks, to axum-health", bare_to_axum_health(10)),
        ("bare tasks for 100 checks, to axum-health", bare_to_axum_health(100)),
        (
            "Backends::pick, 1,000 backends to 10",
            ratio(("Backends::pick", 1000), ("Backends::pick", 10)),
        ),
        (
            "watched request to a constant axum route",
            ratio(("watched request", 1), ("constant axum route", 1)),
        ),
        (
            "watched request to one in an empty layer, 1 route",
            ratio((ROUTED[0], 1), (ROUTED[1], 1)),
        ),
        ("the same with 500 routes", ratio((ROUTED[0], 500), (ROUTED[1], 500))),
        ("the same with 1 route, whose handler yields once", ratio((ROUTED[2], 1), (ROUTED[3], 1))),
        (
            "cached probe of a Service to a constant axum route",
            ratio(("cached probe of a Service", 1), ("constant axum route", 1)),
        ),
        (
            "watched actix request to the actix app",
            ratio(("watched actix request", 1), ("actix app", 1)),
        ),
        (
            "Health::peek, at its worst size, to a cached probe",
            worst("Health::peek", "wrapping layer"),
        ),
    ] {
        println!("| {name} | {value:.2} |");
    }
    println!();
}
