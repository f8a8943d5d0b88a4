//! The benchmark. Everything that is compared is measured side by side, in one run.

mod allocations;
mod cases;
mod load;
mod peers;
mod probes;
mod scale;

use tokio::runtime::{Builder, Runtime};

fn runtime() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>().as_slice() {
        // How `probes` runs this program under callgrind.
        ["count", case, checks] => probes::count(case, checks.parse().unwrap()),
        [] => ["probes", "scale", "wrk"].into_iter().for_each(part),
        parts => parts.iter().copied().for_each(part),
    }
}

fn part(name: &str) {
    match name {
        "probes" => probes::report(),
        "scale" => scale::report(),
        "wrk" => load::report(),
        _ => {
            eprintln!("unknown part {name:?}; the parts are probes, scale and wrk");
            std::process::exit(2);
        }
    }
}
