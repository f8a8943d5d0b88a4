//! Sources that behave at random and keep a record, and what that record says was true.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use healthz_core::{Alarm, Failure, Heartbeat, Source};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Truth {
    Pending,
    Up,
    Down,
    /// Its last run passed, but too few in a row have.
    Rising,
    /// Its last result is older than `max_age`.
    Aged,
}

/// What was true from each moment on, oldest first.
pub(super) type Timeline = Vec<(Instant, Truth)>;

#[derive(Clone)]
pub(super) enum Temper {
    /// Each run passes within its timeout.
    Reliable,
    Flaky,
    /// It fails at once while the alarm is raised, and passes at once otherwise.
    Switched(Alarm),
}

#[derive(Clone, Copy)]
pub(super) struct Run {
    pub(super) started: Instant,
    /// When it returned, and whether it had passed.
    returned: Option<(Instant, bool)>,
    warns: bool,
}

/// The options of a source with runs, as the manual states them.
#[derive(Clone, Copy, Debug)]
pub(super) struct Rules {
    pub(super) background: bool,
    pub(super) ttl: Duration,
    pub(super) failure_ttl: Duration,
    pub(super) timeout: Duration,
    pub(super) max_age: Option<Duration>,
    /// What a rotation adds to that age.
    pub(super) cycle: Duration,
    pub(super) fall: u32,
    pub(super) rise: u32,
}

impl Rules {
    pub(super) fn ttl(&self, passed: bool) -> Duration {
        let ttl = if passed || self.background { self.ttl } else { self.failure_ttl };
        ttl.min(self.max_age.unwrap_or(NEVER))
    }

    fn max_age(&self, passed: bool) -> Duration {
        let default = self.ttl(passed) + secs(60).max(self.timeout + secs(10));
        self.max_age.unwrap_or(default) + self.cycle
    }
}

#[derive(Clone)]
pub(super) struct Server {
    pub(super) rules: Rules,
    pub(super) temper: Temper,
    added: Instant,
    record: Arc<Mutex<(Rng, bool, Vec<Run>)>>,
}

impl Server {
    pub(super) fn new(rng: &mut Rng, rules: Rules, temper: Temper) -> Self {
        let record = Arc::new(Mutex::new((rng.fork(), rng.bool(), Vec::new())));
        Self { rules, temper, added: Instant::now(), record }
    }

    pub(super) fn runs(&self) -> Vec<Run> {
        self.record.lock().2.clone()
    }

    /// When `run` ended and whether it passed, unless it is still in flight.
    pub(super) fn result(&self, run: &Run) -> Option<(Instant, bool)> {
        let limit = run.started + self.rules.timeout;
        run.returned.or((limit <= Instant::now()).then_some((limit, false)))
    }

    pub(super) fn last_result(&self) -> Option<(Instant, bool)> {
        self.runs().iter().rev().find_map(|run| self.result(run))
    }

    /// Whether a run has passed without a warning, and met the threshold.
    pub(super) fn has_fully_passed(&self) -> bool {
        let timeline = self.timeline();
        let mut results =
            self.runs().into_iter().filter(|run| !run.warns).flat_map(|run| run.returned);
        results.any(|(at, passed)| passed && timeline.contains(&(at, Truth::Up)))
    }

    pub(super) fn timeline(&self) -> Timeline {
        let (mut timeline, mut streak, mut ages_at) = (vec![(self.added, Truth::Pending)], 0, None);
        for (ended, passed) in self.runs().iter().filter_map(|run| self.result(run)) {
            timeline.extend(ages_at.filter(|&at| at <= ended).map(|at| (at, Truth::Aged)));
            ages_at = Some(ended + self.rules.max_age(passed));
            streak += 1;
            let truth = match (timeline[timeline.len() - 1].1, passed) {
                (Truth::Up, false) if streak < self.rules.fall => Truth::Up,
                (Truth::Down | Truth::Rising, true) if streak < self.rules.rise => Truth::Rising,
                _ => {
                    streak = 0;
                    if passed { Truth::Up } else { Truth::Down }
                }
            };
            timeline.push((ended, truth));
        }
        timeline.extend(ages_at.filter(|&at| at <= Instant::now()).map(|at| (at, Truth::Aged)));
        timeline
    }
}

impl Source for Server {
    async fn check(&self) -> Result<(), Failure> {
        let (index, latency, outcome) = {
            let (rng, is_down, runs) = &mut *self.record.lock();
            *is_down ^= rng.u8(0..4) == 0;
            let nearly_timeout = self.rules.timeout - ms(7);
            let latencies = [ms(0), ms(0), ms(33), ms(611), ms(1531), nearly_timeout, NEVER];
            // Only a quick check can live with a tiny age.
            let choices = if self.rules.max_age == Some(ms(10)) { 2 } else { latencies.len() };
            let latency = latencies[rng.usize(..choices)];
            let (latency, outcome) = match &self.temper {
                Temper::Reliable => (latency.min(nearly_timeout), "PASS"),
                Temper::Flaky if *is_down => {
                    (latency, rng.choice(["DOWN", "DOWN", "PANIC"]).unwrap())
                }
                Temper::Flaky => (latency, rng.choice(["PASS", "PASS", "WARN"]).unwrap()),
                Temper::Switched(alarm) => (ms(0), if alarm.is_raised() { "DOWN" } else { "PASS" }),
            };
            runs.push(Run { started: Instant::now(), returned: None, warns: outcome == "WARN" });
            (runs.len() - 1, latency, outcome)
        };
        if !latency.is_zero() {
            sleep(latency).await;
        }
        self.record.lock().2[index].returned =
            Some((Instant::now(), matches!(outcome, "PASS" | "WARN")));
        match outcome {
            "PASS" => Ok(()),
            "WARN" => Err(Failure::warning("SLOW")),
            // Without the hook, which would print.
            "PANIC" => std::panic::resume_unwind(Box::new(())),
            reason => Err(Failure::new(reason)),
        }
    }
}

/// A heartbeat, and when it was beaten.
pub(super) struct Loop {
    pub(super) heartbeat: Heartbeat,
    limit: Duration,
    beats: Timeline,
}

impl Loop {
    pub(super) fn new(limit: Duration, is_pending: bool) -> Self {
        let (heartbeat, first) = match is_pending {
            true => (Heartbeat::pending(limit), Truth::Pending),
            false => (Heartbeat::new(limit), Truth::Up),
        };
        Self { heartbeat, limit, beats: vec![(Instant::now(), first)] }
    }

    pub(super) fn stir(&mut self, rng: &mut Rng) {
        if rng.u8(0..3) == 0 {
            self.heartbeat.fail(Failure::warning("SLOW"));
        } else {
            self.heartbeat.beat();
            self.beats.push((Instant::now(), Truth::Up));
        }
    }

    pub(super) fn timeline(&self) -> Timeline {
        let ends = self.beats.iter().skip(1).map(|&(at, _)| at).chain([Instant::now()]);
        let stretches = self.beats.iter().zip(ends).flat_map(|(&(at, truth), end)| {
            let went_stale = truth == Truth::Up && at + self.limit <= end;
            [(at, truth)].into_iter().chain(went_stale.then_some((at + self.limit, Truth::Down)))
        });
        stretches.collect()
    }
}

/// The timeline of a whole that needs `needed` of its members. What happens in one instant has no
/// order, so `hopeful` says whether the good news is taken first.
pub(super) fn of_quorum(members: &[Timeline], needed: usize, hopeful: bool) -> Timeline {
    let mut events = Vec::new();
    for (index, timeline) in members.iter().enumerate() {
        for (step, &(at, truth)) in timeline.iter().enumerate() {
            let last_at_once = timeline[step..].iter().take_while(|event| event.0 == at).last();
            let ends_up = last_at_once.is_some_and(|event| event.1 == Truth::Up);
            events.push((at, ends_up != hopeful, index, truth));
        }
    }
    events.sort_by_key(|&(at, is_late, ..)| (at, is_late));
    let mut truths = vec![Truth::Pending; members.len()];
    let whole = events.into_iter().map(|(at, _, index, truth)| {
        truths[index] = truth;
        let count = |wanted| truths.iter().filter(|&&truth| truth == wanted).count();
        match count(Truth::Up) {
            up if up >= needed => (at, Truth::Up),
            up if up + count(Truth::Pending) >= needed => (at, Truth::Pending),
            _ => (at, Truth::Down),
        }
    });
    whole.collect()
}
