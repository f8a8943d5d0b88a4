//! Whether an answer is true, judged by what the sources really did.
//!
//! Where the record leaves room for doubt, `hopeful` decides it in the check's favour. An answer
//! must lie between the hopeful judgement and the other one.

use std::time::Duration;

use healthz_core::{Class, Probe, Report};
use tokio::time::Instant;

use super::subject::{Kind, Pool, Subject};
use super::world::{Server, Temper, Timeline, Truth, of_quorum};
use crate::support::*;

/// One probe, as its caller saw it.
pub(super) struct Asked {
    pub(super) probe: Probe,
    pub(super) at: Instant,
    /// The one that the app has set, if any.
    pub(super) deadline: Option<Duration>,
}

impl Asked {
    fn deadline(&self) -> Duration {
        self.deadline.unwrap_or(ms(800))
    }

    /// Call it in the instant in which the answer came.
    pub(super) fn judge(&self, report: &Report, subjects: &[Subject]) {
        let may_outlast = self.deadline.is_none()
            && self.probe != Live
            && subjects.iter().any(|subject| {
                subject.timeline(true).iter().rev().take(4).any(|&(_, truth)| truth == Truth::Aged)
            });
        let timeouts = subjects.iter().filter_map(|subject| match &subject.kind {
            Kind::Runs(server) if may_outlast => Some(server.rules.timeout),
            _ => None,
        });
        let limit = timeouts.fold(self.deadline(), Duration::max);
        assert!(self.at.elapsed() <= limit, "the answer came late");
        assert_eq!(report.is_healthy(), report.checks().all(|check| check.status().is_healthy()));
        for subject in subjects {
            let check = report.check(&subject.name);
            let fails = check.is_some_and(|check| check.status() == Failing);
            let story = || format!("{:?} says {:?}, but {subject}", self.probe, report.reason());
            let dependency =
                subjects.iter().find(|it| subject.excused_by.as_ref() == Some(&it.name));
            let reason = check.and_then(|check| check.failure()).map_or("", |it| it.reason());
            // Whether it gets the right time to recover is judged in `work`.
            let may_be_excused =
                subject.excused_by.is_some() && (check.is_none() || reason.contains("(excused "));
            assert!(
                !fails
                    || ["PENDING", "STALE"].contains(&reason)
                    || !dependency.is_some_and(Subject::is_down),
                "not excused: {}",
                story()
            );
            assert!(
                !report.is_healthy() || may_be_excused || !subject.must_fail(self.probe),
                "a false pass: {}",
                story()
            );
            assert!(!fails || subject.may_fail(self), "a false failure: {}", story());
            assert!(!subject.is_asked_by(self.probe) || check.is_some(), "left out: {}", story());
            if check.and_then(|check| check.failure()).is_some_and(|failure| failure.is_pending()) {
                let waited = subject.added.elapsed() >= self.deadline()
                    || self.at.elapsed() >= self.deadline();
                let has_runs = matches!(subject.kind, Kind::Runs(_) | Kind::Backends(_));
                assert!(waited || !has_runs, "pending before the deadline: {}", story());
            }
            if let (Kind::Runs(server), true) = (&subject.kind, subject.is_asked_by(self.probe)) {
                let is_exempt = subject.class == Class::Startup || subject.added >= self.at;
                assert!(
                    is_exempt || !subject.is_enabled || server.is_fresh_for(self.at),
                    "no run: {}",
                    story()
                );
            }
        }
    }
}

impl Subject {
    fn is_asked_by(&self, probe: Probe) -> bool {
        matches!(
            (probe, self.class),
            (Ready, _) | (Live, Class::Liveness) | (Startup, Class::Startup)
        )
    }

    fn is_down(&self) -> bool {
        // A startup check stops running once it has passed.
        self.class != Class::Startup
            && self.timeline(true).last().is_some_and(|&(_, truth)| truth == Truth::Down)
    }

    /// No answer passes that should fail.
    fn must_fail(&self, probe: Probe) -> bool {
        let timeline = self.timeline(true);
        let is_beyond_doubt = match timeline[timeline.len() - 1].1 {
            Truth::Pending => false,
            Truth::Aged => self.has_missed_a_run(),
            _ => true,
        };
        match probe {
            _ if self.is_optional => false,
            Live if self.class == Class::Liveness => {
                is_beyond_doubt && self.has_failed(&timeline, true)
            }
            Live => self.has_failed_past_restart_after(&timeline, true),
            _ => self.is_asked_by(probe) && self.has_failed(&timeline, true),
        }
    }

    /// No answer fails without a cause.
    fn may_fail(&self, asked: &Asked) -> bool {
        let timeline = self.timeline(false);
        let truth = timeline[timeline.len() - 1].1;
        // With default ages and deadline, a check whose runs all pass fails no probe after its
        // first result, however rarely it is asked.
        let is_blameless = |server: &Server| {
            matches!(server.temper, Temper::Reliable) && server.rules.max_age.is_none()
        };
        let is_blameless = match &self.kind {
            Kind::Runs(server) => is_blameless(server) && self.added < asked.at,
            Kind::Backends(pool) => pool.loops.is_empty() && pool.servers.iter().all(is_blameless),
            _ => false,
        };
        if self.is_optional || (is_blameless && asked.deadline.is_none() && truth != Truth::Pending)
        {
            return false;
        }
        // `/livez` fails only for a failed or a missed run, or a failing handle.
        let is_at_fault = match (truth, &self.kind) {
            (Truth::Aged, Kind::Runs(server)) => {
                self.has_missed_a_run() || server.is_too_slow_for_its_age()
            }
            _ => truth != Truth::Pending,
        };
        match asked.probe {
            Live if self.class == Class::Liveness => {
                is_at_fault && self.has_failed(&timeline, false)
            }
            Live => self.has_failed_past_restart_after(&timeline, false),
            probe => self.is_asked_by(probe) && self.has_failed(&timeline, false),
        }
    }

    /// Whether its result has aged out for another reason than that nobody asked.
    fn has_missed_a_run(&self) -> bool {
        let Kind::Runs(server) = &self.kind else { return false };
        server.rules.background || server.last_result().is_some_and(|(_, passed)| !passed)
    }

    /// Since when its present trouble counts. The time in which nobody asked is in doubt.
    fn counts_since(&self, timeline: &Timeline, hopeful: bool) -> Option<Instant> {
        let Some(last_up) = timeline.iter().rposition(|&(_, truth)| truth == Truth::Up) else {
            return Some(self.added);
        };
        let mut trouble = timeline[last_up + 1..].iter();
        let is_lenient = hopeful && !self.tolerate.is_zero();
        let (began, _) = trouble.find(|&&(_, truth)| truth != Truth::Aged || !is_lenient)?;
        (self.class != Class::Startup || !self.has_fully_passed(hopeful))
            .then(|| *began + self.tolerate)
    }

    /// Only that ends a startup check. Backends that meet their quorum warn while any is down.
    fn has_fully_passed(&self, hopeful: bool) -> bool {
        match &self.kind {
            Kind::Runs(server) => server.has_fully_passed(),
            Kind::Backends(pool) if !hopeful => {
                let members = pool.timelines();
                of_quorum(&members, members.len(), false).iter().any(|event| event.1 == Truth::Up)
            }
            _ => true,
        }
    }

    fn has_failed(&self, timeline: &Timeline, hopeful: bool) -> bool {
        self.counts_since(timeline, hopeful).is_some_and(|since| since <= Instant::now())
    }

    /// It takes a failure at or after the limit, and nothing but failures on the way there.
    fn has_failed_past_restart_after(&self, timeline: &Timeline, hopeful: bool) -> bool {
        let unbroken = timeline.iter().rev().take_while(|&&(_, truth)| truth == Truth::Down);
        let (Some(limit), Some(&(first, _))) = (self.restart_after, unbroken.last()) else {
            return false;
        };
        let (first, confirmed) = match &self.kind {
            Kind::Runs(_) => (first, timeline[timeline.len() - 1].0),
            Kind::Backends(pool) => match pool.failed_runs() {
                Some((unbroken, at)) => {
                    (unbroken.filter(|_| hopeful).map_or(first, |it| it.max(first)), at)
                }
                None => return false,
            },
            _ => (first, Instant::now()),
        };
        self.counts_since(timeline, hopeful)
            .is_some_and(|since| since.max(first) + limit <= confirmed)
    }
}

impl Server {
    /// A probe that began at `asked` must have found a fresh result or a run.
    fn is_fresh_for(&self, asked: Instant) -> bool {
        let Some(last) = self.runs().pop() else { return false };
        let is_fresh = |(ended, passed)| ended + self.rules.ttl(passed) >= asked;
        self.rules.background || self.result(&last).is_none_or(is_fresh)
    }

    /// Whether the run in flight has taken longer than an age that the app has set allows for.
    fn is_too_slow_for_its_age(&self) -> bool {
        let (Some(age), Some(last)) = (self.rules.max_age, self.runs().pop()) else { return false };
        self.result(&last).is_none() && last.started.elapsed() >= age - self.rules.ttl(true)
    }

    pub(super) fn assert_one_run_at_a_time_and_none_early(&self) {
        for pair in self.runs().windows(2) {
            let (ended, passed) = self.result(&pair[0]).expect("two runs at once");
            let ttl = self.rules.ttl(passed);
            assert!(
                pair[1].started >= ended + if self.rules.background { ttl * 9 / 10 } else { ttl }
            );
        }
    }
}

impl Pool {
    /// Since when no backend has been recovering or without a result, and the oldest failed run
    /// that makes one count as down. `None` while one is recovering or without a result.
    fn failed_runs(&self) -> Option<(Option<Instant>, Instant)> {
        let (mut unbroken, mut oldest) = (None, Instant::now());
        for timeline in self.servers.iter().map(Server::timeline) {
            let is_break =
                |event: &(Instant, Truth)| matches!(event.1, Truth::Rising | Truth::Aged);
            if let Some(last_break) = timeline.iter().rposition(is_break) {
                unbroken = unbroken.max(Some(timeline.get(last_break + 1)?.0));
            }
            if let Some(&(at, Truth::Down)) = timeline.last() {
                oldest = oldest.min(at);
            }
        }
        Some((unbroken, oldest))
    }

    pub(super) fn judge(&self) {
        let timelines = self.timelines();
        let is_up = |index: usize| timelines[index].last().unwrap().1 == Truth::Up;
        let up = (0..timelines.len()).filter(|&index| is_up(index)).count();
        let picked = self.backends.pick();
        assert!(picked.map_or(up == 0, is_up), "picked {picked:?} of {timelines:?}");
        assert_eq!(self.backends.is_healthy(), up >= self.needed);

        if let Some(interval) = self.switched_interval() {
            let is_long_over = !self.outage.0.is_raised() && self.outage.1.elapsed() > interval * 3;
            // While a heartbeat makes the quorum, those that recover wait for their turn.
            assert!(
                !is_long_over || picked.is_some() || !self.loops.is_empty(),
                "none is back after three intervals"
            );
        }
        for (index, timeline) in timelines.iter().enumerate().skip(self.servers.len()) {
            let failures = self.failures.lock();
            let heard: Vec<_> =
                failures.iter().filter(|call| call.0 == index).map(|call| call.1).collect();
            let went_stale =
                timeline.iter().filter(|event| event.1 == Truth::Down).map(|event| event.0);
            for (nth, at) in went_stale.enumerate().filter(|(_, at)| at.elapsed() > ms(1)) {
                assert!(
                    heard.get(nth).is_some_and(|&heard| heard - at <= ms(1)),
                    "the hook was not on time"
                );
            }
        }
    }
}
