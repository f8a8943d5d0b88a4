//! Random schedules against a reference model that knows the rules and nothing of the engine.
//!
//! The model reads each source's own record of its runs, and replays it from the start.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use futures_util::FutureExt;
use healthz_core::adapter::{Answer, Request, Responder};
use healthz_core::{Alarm, Check, Class, Failure, Health, Heartbeat, Probe, Reply, Source, Status};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::support::*;

const DEADLINE: Duration = ms(800);

struct Get<'a>(Option<&'a str>);

impl Request for Get<'_> {
    fn method(&self) -> &str {
        "GET"
    }

    fn query(&self) -> Option<&str> {
        self.0
    }

    fn headers(&self, _: &str) -> impl Iterator<Item = &[u8]> {
        std::iter::empty()
    }
}

pub(crate) fn answer(responder: &Responder, path: &str, query: Option<&str>) -> Answer {
    responder.route(path).unwrap().answer(&Get(query))
}

/// Asks as an adapter does.
pub(crate) async fn get(responder: &Responder, path: &str, query: Option<&str>) -> Reply {
    answer(responder, path, query).await
}

#[derive(Clone, Copy)]
struct Run {
    started: Instant,
    latency: Duration,
    reason: Option<&'static str>,
}

/// Does something random in each run, and keeps a record.
#[derive(Clone)]
struct Random(Arc<Mutex<(Rng, Vec<Run>)>>);

impl Source for Random {
    async fn check(&self) -> Result<(), Failure> {
        let run = {
            let (rng, runs) = &mut *self.0.lock();
            let latency = rng.choice([ms(0), ms(0), ms(33), ms(611), ms(1777), NEVER]).unwrap();
            let reason = rng
                .choice([
                    None,
                    None,
                    None,
                    None,
                    Some("DOWN"),
                    Some("DOWN"),
                    Some("SLOW"),
                    Some("PANIC"),
                ])
                .unwrap();
            runs.push(Run { started: Instant::now(), latency, reason });
            runs[runs.len() - 1]
        };
        if !run.latency.is_zero() {
            sleep(run.latency).await;
        }
        match run.reason {
            None => Ok(()),
            Some("SLOW") => Err(Failure::warning("SLOW")),
            // Without the hook, which would print.
            Some("PANIC") => std::panic::resume_unwind(Box::new(())),
            Some(reason) => Err(Failure::new(reason)),
        }
    }
}

struct Runs {
    source: Random,
    background: bool,
    interval: Duration,
    timeout: Duration,
    max_age: Duration,
    fall: u32,
    rise: u32,
}

impl Runs {
    fn end(&self, run: &Run) -> Instant {
        run.started + run.latency.min(self.timeout)
    }

    fn verdict(&self, now: Instant, latches: bool) -> (Status, &'static str) {
        let (mut down, mut streak, mut last) = (None, 0, None::<(Instant, Option<&str>)>);
        for run in self.source.0.lock().1.iter().filter(|run| self.end(run) <= now) {
            let reason = if run.latency >= self.timeout { Some("TIMEOUT") } else { run.reason };
            let failure = reason.filter(|&reason| reason != "SLOW");
            let decides = last.is_none_or(|(at, _)| self.end(run) - at >= self.max_age);
            streak = if failure.is_some() == down.is_some() { u32::MAX } else { streak + 1 };
            if decides || streak >= if failure.is_some() { self.fall } else { self.rise } {
                (down, streak) = (failure, 0);
                if latches && reason.is_none() {
                    return (Passing, "");
                }
            }
            last = Some((self.end(run), reason));
        }
        match (last, down) {
            (None, _) => (Failing, "PENDING"),
            (Some((at, _)), _) if now - at >= self.max_age => (Failing, "STALE"),
            (_, Some(reason)) => (Failing, reason),
            (Some((_, Some(reason))), _) => (Degraded, reason),
            _ => (Passing, ""),
        }
    }

    fn assert_one_at_a_time_and_none_early(&self) {
        let shortest = if self.background { self.interval.mul_f64(0.899) } else { self.interval };
        for pair in self.source.0.lock().1.windows(2) {
            assert!(pair[1].started >= self.end(&pair[0]) + shortest);
        }
    }

    /// A probe that began at `asked` must have found a fresh result or a run.
    fn assert_refreshed(&self, asked: Instant) {
        let last = *self.source.0.lock().1.last().expect("it has run");
        assert!(self.background || self.end(&last) + self.interval >= asked);
    }
}

enum Kind {
    Runs(Runs),
    Alarm(Alarm),
    Heartbeat(Heartbeat, Instant),
}

struct Modelled {
    name: String,
    class: Class,
    optional: bool,
    /// The model leaves `tolerate` and `restart_after` to their own tests. Checks with them still
    /// take part, for the deadline and the ready-made response.
    is_exact: bool,
    kind: Kind,
}

const BEAT_LIMIT: Duration = ms(2500);

fn add_random(rng: &mut Rng, health: &Health, name: String) -> Modelled {
    fn check(class: Class, name: &str, source: impl Source) -> Check {
        match class {
            Class::Liveness => Check::liveness(name, source),
            Class::Readiness => Check::readiness(name, source),
            _ => Check::startup(name, source),
        }
    }
    let mut class = rng.choice([Class::Liveness, Class::Readiness]).unwrap();
    let (mut check, kind) = match rng.u8(0..6) {
        0 => {
            let alarm = Alarm::new();
            (check(class, &name, alarm.clone()), Kind::Alarm(alarm))
        }
        1 => {
            let beat = Heartbeat::new(BEAT_LIMIT);
            (check(class, &name, beat.clone()), Kind::Heartbeat(beat, Instant::now()))
        }
        n => {
            let interval = ms(rng.choice([100, 1000, 3000]).unwrap());
            let runs = Runs {
                source: Random(Arc::new(Mutex::new((rng.fork(), Vec::new())))),
                background: rng.bool(),
                interval,
                timeout: ms(rng.choice([200, 1000, 5000]).unwrap()),
                max_age: interval + ms(rng.choice([500, 4000, 60_000]).unwrap()),
                fall: rng.u32(1..=3),
                rise: rng.u32(1..=2),
            };
            class = if n == 2 { Class::Startup } else { class };
            let check = check(class, &name, runs.source.clone());
            let check = if runs.background { check.every(interval) } else { check.ttl(interval) };
            let check = check.timeout(runs.timeout).max_age(runs.max_age);
            (check.failure_threshold(runs.fall).success_threshold(runs.rise), Kind::Runs(runs))
        }
    };
    let (optional, is_exact) = (rng.u8(0..4) == 0, class != Class::Readiness || rng.bool());
    if optional {
        check = check.optional();
    }
    if !is_exact {
        check = check.tolerate(ms(rng.choice([0, 1500]).unwrap())).restart_after(ms(2000));
    }
    health.add(check).unwrap();
    Modelled { name, class, optional, is_exact, kind }
}

impl Modelled {
    fn is_asked_by(&self, probe: Probe) -> bool {
        matches!(
            (probe, self.class),
            (Ready, _) | (Live, Class::Liveness) | (Startup, Class::Startup)
        )
    }

    fn assert_matches(&self, report: &healthz_core::Report, probe: Probe, asked: Instant) {
        let now = Instant::now();
        let (mut status, reason) = match &self.kind {
            Kind::Runs(runs) => runs.verdict(now, self.class == Class::Startup),
            Kind::Alarm(alarm) if alarm.is_raised() => (Failing, &*self.name),
            Kind::Heartbeat(_, last) if now - *last >= BEAT_LIMIT => (Failing, "STALE"),
            _ => (Passing, ""),
        };
        let check = report.check(&self.name).unwrap();
        if let Kind::Runs(runs) = &self.kind {
            let record = runs.source.0.lock().1.clone();
            // Which of two tasks runs first within one instant is not a rule.
            if record.iter().any(|run| runs.end(run) == now) && check.age() != Some(ms(0)) {
                return;
            }
            if self.class != Class::Startup {
                runs.assert_refreshed(asked);
            } else if status != Passing
                && record.iter().any(|run| run.reason != Some("DOWN") && runs.end(run) <= now)
            {
                // It may have been let in by a warning.
                return assert_ne!(check.status(), Passing);
            }
        }
        if self.optional || (probe == Live && reason == "PENDING") {
            status = status.min(Degraded);
        }
        assert_eq!(
            (check.status(), check.failure().map_or("", Failure::reason)),
            (status, reason),
            "{}",
            self.name
        );
    }
}

/// Gives how many cached replies it compared.
async fn run_schedule(seed: u64) -> usize {
    let (mut rng, health) = (Rng::with_seed(seed), health([]));
    let responder = Responder::new(health.clone());
    let (mut checks, mut compared) = (Vec::<Modelled>::new(), 0);
    for step in 0..150 {
        let (probe, path) =
            rng.choice([(Live, "/livez"), (Ready, "/readyz"), (Startup, "/startupz")]).unwrap();
        let (chosen, has_room) = (rng.usize(0..checks.len().max(1)), checks.len() < 5);
        match (rng.u8(0..20), checks.get_mut(chosen).map(|check| &mut check.kind)) {
            (0..=1, _) if has_room => {
                checks.push(add_random(&mut rng, &health, format!("c{step}")))
            }
            (0, Some(_)) => assert!(health.remove(&checks.remove(chosen).name)),
            (2..=5, Some(Kind::Alarm(alarm))) if alarm.is_raised() => alarm.clear(),
            (2..=5, Some(Kind::Alarm(alarm))) => alarm.raise(),
            (2..=5, Some(Kind::Heartbeat(beat, last))) => {
                beat.beat();
                *last = Instant::now();
            }
            (6, _) => health.set_maintenance(rng.u8(0..4) == 0),
            (7, _) => drop(tokio::time::timeout(ms(rng.u64(0..100)), health.report(probe)).await),
            (8..=12, _) => {
                sleep(ms(rng.choice([1, 50, 100, 500, 1000, 2500, 9000]).unwrap())).await
            }
            (13..=15, _) => {
                let asked = Instant::now();
                get(&responder, path, None).await;
                assert!(asked.elapsed() <= DEADLINE);
            }
            _ => {
                let asked = Instant::now();
                let report = health.report(probe).await;
                assert!(asked.elapsed() <= DEADLINE);
                for check in checks.iter().filter(|check| check.is_exact) {
                    match check.is_asked_by(probe) {
                        true => check.assert_matches(&report, probe, asked),
                        false => assert!(report.check(&check.name).is_none()),
                    }
                }
            }
        }
        for path in ["/livez", "/readyz", "/startupz"] {
            let cached = answer(&responder, path, None);
            if cached.is_ready() {
                // An `exclude` makes it visit the checks, and it must find nothing to wait for.
                assert_eq!(
                    cached.now_or_never(),
                    get(&responder, path, Some("exclude=none")).now_or_never()
                );
                compared += 1;
            }
        }
        for check in &checks {
            if let Kind::Runs(runs) = &check.kind {
                runs.assert_one_at_a_time_and_none_early();
            }
        }
    }
    compared
}

#[test]
fn random_schedules_agree_with_the_model() {
    let seeds = std::env::var("HEALTHZ_SEEDS").map_or(150, |seeds| seeds.parse().unwrap());
    let mut compared = 0;
    for seed in 0..seeds {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_time()
            .start_paused(true)
            .build()
            .unwrap();
        let schedule = std::panic::AssertUnwindSafe(run_schedule(seed)).catch_unwind();
        compared += runtime
            .block_on(schedule)
            .unwrap_or_else(|_| panic!("the schedule of seed {seed} failed"));
    }
    assert!(compared as u64 > 20 * seeds, "only {compared} cached replies");
}
