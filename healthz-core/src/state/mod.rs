//! What is known about one check. Everything here is a plain function of its input and `now`: no
//! clock, no task and no lock.

mod phase;
mod verdict;

use std::time::Duration;

pub(crate) use self::phase::Phase;
pub(crate) use self::verdict::{Basis, Verdict};
use crate::check::{Lifetime, Policy};
use crate::clock::Moment;
use crate::failure::{Failure, Outcome, hard_failure};
use crate::probe::Class;
use crate::source::handle::Reading;

#[derive(Debug)]
pub(crate) struct State {
    phase: Phase,
    /// The newest outcome, and where it came from.
    last: Outcome,
    origin: Origin,
    /// The failure that the thresholds have confirmed.
    outage: Option<Outage>,
    /// Runs in a row that disagree with the standing verdict.
    streak: u32,
    has_passed: bool,
    runs_counted: u64,
}

#[derive(Clone, Copy, Debug)]
enum Origin {
    Nothing,
    Run { run: Run, stale_at: Moment },
    Handle { until: Moment, underway: Option<Moment>, confirmed_at: Moment },
}

/// A run that has been counted.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Run {
    pub(crate) started: Moment,
    pub(crate) ended: Moment,
}

#[derive(Debug)]
struct Outage {
    failure: Failure,
    /// What `tolerate` counts from.
    since: Moment,
    /// What `restart_after` counts from. A pass, a gap or `PENDING` sets it back to never.
    unbroken_since: Moment,
    /// A run has been counted, or a probe answered, after its tolerance ended.
    is_seen_to_count: bool,
}

impl State {
    pub(crate) fn new() -> Self {
        Self {
            phase: Phase::Idle,
            last: Err(Failure::pending()),
            origin: Origin::Nothing,
            outage: None,
            streak: 0,
            has_passed: false,
            runs_counted: 0,
        }
    }

    pub(crate) fn phase(&self) -> Phase {
        self.phase
    }

    pub(crate) fn is_in_outage(&self) -> bool {
        self.outage.is_some()
    }

    pub(crate) fn last_outcome(&self) -> &Outcome {
        &self.last
    }

    pub(crate) fn last_run(&self) -> Option<Run> {
        match self.origin {
            Origin::Run { run, .. } => Some(run),
            _ => None,
        }
    }

    pub(crate) fn runs_counted(&self) -> u64 {
        self.runs_counted
    }

    /// Begins a run if one is due. True if it did: the caller must then hand it to a task. While an
    /// earlier run is overdue, one that falls due counts as `TIMEOUT` instead.
    #[inline]
    pub(crate) fn begin_if_due(&mut self, policy: &Policy, now: Moment) -> bool {
        if now < self.due_at(policy, now) {
            return false;
        }
        if let Phase::Overdue { .. } = self.phase {
            let failure = Failure::timeout().detail("an earlier run has not given way");
            self.count(policy, Err(failure), Run { started: now, ended: now }, now);
            return false;
        }
        self.enter(Phase::Running { started: now });
        true
    }

    /// Counts a run that is past its timeout, whether or not its task has noticed.
    #[inline]
    pub(crate) fn time_out(&mut self, policy: &Policy, now: Moment) {
        let Phase::Running { started } = self.phase else { return };
        let ended = started + policy.timeout;
        if now >= ended {
            self.phase = Phase::Overdue { started };
            let detail = format!("no result in {:?}", policy.timeout);
            self.count(policy, Err(Failure::timeout().detail(detail)), Run { started, ended }, now);
        }
    }

    /// Counts the outcome of the run in flight, unless it comes too late.
    #[inline]
    pub(crate) fn finish(&mut self, policy: &Policy, outcome: Outcome, now: Moment) {
        if let Phase::Running { started } = self.phase {
            self.count(policy, outcome, Run { started, ended: now }, now);
        }
    }

    #[inline]
    pub(crate) fn enter(&mut self, phase: Phase) {
        if !self.phase.is_final() || phase == Phase::Removed {
            self.phase = phase;
        }
    }

    /// Lets the last result be used for this much longer than `max_age`, unless it is stale already.
    pub(crate) fn prolong(&mut self, policy: &Policy, extra: Duration, now: Moment) {
        let usable = self.lifetime(policy).usable;
        match &mut self.origin {
            Origin::Run { run, stale_at } if now < *stale_at => {
                *stale_at = (run.ended + usable + extra).max(*stale_at);
            }
            _ => {}
        }
    }

    /// If the tolerance has ended, the outage now counts whatever the next run says.
    #[inline]
    pub(crate) fn see_outage(&mut self, policy: &Policy, now: Moment) {
        let fails_at = self.outage.as_ref().map(|outage| self.fails_at(policy, outage.since));
        if let Some(outage) = &mut self.outage {
            outage.is_seen_to_count = fails_at <= Some(now);
        }
    }

    /// Takes in what a handle says. No threshold applies.
    pub(crate) fn observe(&mut self, policy: &Policy, reading: Reading, now: Moment) {
        if !self.phase.is_final() {
            let Reading { outcome, since, until, underway, confirmed_at } = reading;
            (self.last, self.origin) = (outcome, Origin::Handle { until, underway, confirmed_at });
            let had_break =
                self.outage.as_ref().is_some_and(|it| it.unbroken_since == Moment::NEVER);
            self.decide(policy, since.unwrap_or(now));
            match &mut self.outage {
                Some(outage) if confirmed_at == Moment::FIRST => {
                    outage.unbroken_since = Moment::NEVER
                }
                Some(outage) if had_break => outage.unbroken_since = outage.unbroken_since.max(now),
                _ => {}
            }
        }
    }

    #[inline]
    fn count(&mut self, policy: &Policy, outcome: Outcome, run: Run, now: Moment) {
        let after_gap = run.ended >= self.stale_at();
        if after_gap {
            let since = self.stale_since(policy, run.started);
            self.outage = Some(Outage {
                failure: Failure::stale(),
                since,
                unbroken_since: Moment::NEVER,
                is_seen_to_count: false,
            });
        }
        let knew_nothing = after_gap
            || matches!(self.origin, Origin::Nothing)
            || self.outage.as_ref().is_some_and(|outage| outage.failure.is_pending());
        let failed = hard_failure(&outcome).is_some();
        self.last = outcome;
        self.origin = Origin::Run { run, stale_at: run.ended + self.lifetime(policy).usable };
        self.runs_counted += 1;
        self.streak += 1;

        let threshold = if failed { policy.failure_threshold } else { policy.success_threshold };
        if knew_nothing || failed == self.is_in_outage() || self.streak >= threshold {
            self.decide(policy, run.ended);
        } else if let Some(outage) = &mut self.outage {
            // Too few passes to recover, but enough to show that it is not wedged.
            outage.unbroken_since = Moment::NEVER;
        }
        self.see_outage(policy, now);
    }

    /// Makes the last outcome, which came about at `at`, the standing one.
    #[inline]
    fn decide(&mut self, policy: &Policy, at: Moment) {
        self.streak = 0;
        let earlier = self.outage.take();
        self.outage = hard_failure(&self.last).map(|failure| Outage {
            failure: failure.clone(),
            since: earlier.as_ref().map_or(at, |outage| outage.since),
            unbroken_since: match failure.is_pending() {
                true => Moment::NEVER,
                false => earlier
                    .map(|outage| outage.unbroken_since)
                    .filter(|&it| it != Moment::NEVER)
                    .unwrap_or(at),
            },
            is_seen_to_count: false,
        });
        self.has_passed |= self.outage.is_none();
        if policy.class == Class::Startup && self.last.is_ok() {
            self.enter(Phase::Done);
        }
    }

    #[inline]
    fn lifetime(&self, policy: &Policy) -> Lifetime {
        if hard_failure(&self.last).is_some() { policy.failure } else { policy.pass }
    }

    #[inline]
    fn stale_at(&self) -> Moment {
        match self.origin {
            Origin::Run { stale_at, .. } => stale_at,
            _ => Moment::NEVER,
        }
    }

    /// Since when a stale check has been failing. One that waits for probes is not at fault for
    /// the time in which nobody asked.
    fn stale_since(&self, policy: &Policy, asked: Moment) -> Moment {
        match &self.outage {
            Some(outage) => outage.since,
            None if policy.background => self.stale_at(),
            None => self.stale_at().max(asked),
        }
    }
}
