//! What is known about one check. Everything here is a plain function of its input and `now`: no
//! clock, no task and no lock.

mod verdict;

use std::time::Duration;

pub(crate) use self::verdict::Verdict;
use crate::check::{Lifetime, Policy};
use crate::clock::Moment;
use crate::failure::{Failure, Kind, Outcome, hard_failure};
use crate::probe::Class;
use crate::source::handle::Reading;

#[derive(Clone, Debug, Default)]
pub(crate) struct State {
    last: Option<Evidence>,
    /// The failure that the thresholds have confirmed.
    outage: Option<Outage>,
    /// Results in a row that disagree with the standing verdict.
    streak: u32,
    has_passed: bool,
    /// A startup check has passed, or the check was removed: there will be no more runs.
    finished: bool,
    run: Option<Run>,
    runs_begun: u64,
    /// Whether a task owns the runs: one in flight, or a background loop.
    has_task: bool,
    /// Extra life for each result, for a backend that waits for its turn.
    slack: Duration,
    /// What `slack` becomes with the next result.
    next_slack: Duration,
}

/// The newest result.
#[derive(Clone, Debug)]
struct Evidence {
    outcome: Outcome,
    origin: Origin,
}

#[derive(Clone, Copy, Debug)]
enum Origin {
    Run { ended: Moment, took: Duration },
    Handle { until: Moment },
}

#[derive(Clone, Debug)]
struct Outage {
    failure: Failure,
    /// Since the last pass: what `tolerate` counts from.
    since: Moment,
    /// Since the last gap in the evidence: what `restart_after` counts from.
    unbroken_since: Moment,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Run {
    pub(crate) id: u64,
    pub(crate) started: Moment,
    /// It has been counted as `TIMEOUT`, but its task has not let go of it.
    timed_out: bool,
}

/// A run that has been counted.
pub(crate) struct Counted {
    pub(crate) outcome: Outcome,
    pub(crate) took: Duration,
}

impl State {
    pub(crate) fn run(&self) -> Option<Run> {
        self.run
    }

    pub(crate) fn is_finished(&self) -> bool {
        self.finished
    }

    pub(crate) fn is_failing(&self) -> bool {
        self.outage.is_some()
    }

    /// When the last run ended, and how long it took.
    pub(crate) fn last_run(&self) -> Option<(Moment, Duration)> {
        match self.last.as_ref()?.origin {
            Origin::Run { ended, took } => Some((ended, took)),
            Origin::Handle { .. } => None,
        }
    }

    pub(crate) fn last_run_passed(&self) -> bool {
        self.run.is_none()
            && self.last.as_ref().is_some_and(|last| hard_failure(&last.outcome).is_none())
    }

    /// Whether there is no result young enough to use.
    pub(crate) fn lacks_evidence(&self, policy: &Policy, now: Moment) -> bool {
        !self.finished && (self.last.is_none() || now >= self.stale_at(policy))
    }

    /// The run in flight, if probes wait for it.
    pub(crate) fn awaited_run(&self, policy: &Policy) -> Option<Run> {
        let only_in_background = policy.background && self.last.is_some();
        self.run.filter(|_| !self.finished && !only_in_background)
    }

    /// From when a probe has to call [`refresh`](Self::refresh).
    pub(crate) fn due_at(&self, policy: &Policy, now: Moment) -> Moment {
        let stuck = self.run.is_some_and(|run| run.timed_out);
        match &self.last {
            _ if self.finished || (self.has_task && !stuck) => Moment::NEVER,
            None => now,
            Some(last) => match last.origin {
                Origin::Handle { .. } => Moment::NEVER,
                // As long as a run would have taken to time out again.
                Origin::Run { ended, .. } if stuck => {
                    ended + policy.failure.fresh.max(policy.timeout)
                }
                Origin::Run { ended, .. } => ended + last.lifetime(policy).fresh,
            },
        }
    }

    /// Begins a run if one is due, which the caller must give a task. While an earlier run is
    /// stuck, one that falls due counts as `TIMEOUT` instead.
    pub(crate) fn refresh(
        &mut self,
        policy: &Policy,
        now: Moment,
    ) -> (Option<Run>, Option<Counted>) {
        if now < self.due_at(policy, now) {
            (None, None)
        } else if self.has_task {
            let failure = Failure::timeout().detail("an earlier run has not given way");
            (None, Some(self.count(policy, Err(failure), now, now)))
        } else {
            (Some(self.begin(now)), None)
        }
    }

    pub(crate) fn begin(&mut self, now: Moment) -> Run {
        self.runs_begun += 1;
        self.has_task = true;
        *self.run.insert(Run { id: self.runs_begun, started: now, timed_out: false })
    }

    /// Counts a run that is past its timeout, whether or not its task has noticed.
    pub(crate) fn expire(&mut self, policy: &Policy, now: Moment) -> Option<Counted> {
        let run = self.run.as_mut().filter(|run| !run.timed_out && !self.finished)?;
        let (started, limit) = (run.started, run.started + policy.timeout);
        if now < limit {
            return None;
        }
        run.timed_out = true;
        let failure = Failure::timeout().detail(format_args!("no result in {:?}", policy.timeout));
        Some(self.count(policy, Err(failure), started, limit))
    }

    /// Ends the run in flight. Its outcome counts unless it came too late.
    pub(crate) fn end(
        &mut self,
        policy: &Policy,
        outcome: Outcome,
        now: Moment,
    ) -> Option<Counted> {
        let run = self.run.take().filter(|run| !run.timed_out && !self.finished)?;
        Some(self.count(policy, outcome, run.started, now))
    }

    /// A result never loses life: its backend's turn may still be as far off as it was.
    pub(crate) fn set_slack(&mut self, slack: Duration) {
        (self.slack, self.next_slack) = (self.slack.max(slack), slack);
    }

    pub(crate) fn release_task(&mut self) {
        self.has_task = false;
    }

    pub(crate) fn finish(&mut self) {
        self.finished = true;
    }

    /// Takes in what a handle says. No threshold applies.
    pub(crate) fn observe(&mut self, policy: &Policy, reading: Reading, now: Moment) {
        if !self.finished {
            let origin = Origin::Handle { until: reading.until };
            self.decide(policy, &reading.outcome, reading.since.unwrap_or(now));
            self.last = Some(Evidence { outcome: reading.outcome, origin });
        }
    }

    fn count(
        &mut self,
        policy: &Policy,
        outcome: Outcome,
        started: Moment,
        ended: Moment,
    ) -> Counted {
        let failed = hard_failure(&outcome).is_some();
        let after_gap = ended >= self.stale_at(policy);
        if after_gap {
            let since = self.stale_since(policy, started);
            self.outage =
                Some(Outage { failure: Failure::stale(), since, unbroken_since: Moment::NEVER });
        }
        self.streak += 1;
        let threshold = if failed { policy.failure_threshold } else { policy.success_threshold };
        let unknown = self.last.is_none() || after_gap || self.is_pending();
        if unknown || failed == self.is_failing() || self.streak >= threshold {
            self.decide(policy, &outcome, ended);
        }
        self.slack = self.next_slack;
        let took = ended.since(started);
        self.last =
            Some(Evidence { outcome: outcome.clone(), origin: Origin::Run { ended, took } });
        Counted { outcome, took }
    }

    fn decide(&mut self, policy: &Policy, outcome: &Outcome, at: Moment) {
        self.streak = 0;
        let earlier = self.outage.take();
        self.outage = hard_failure(outcome).map(|failure| Outage {
            failure: failure.clone(),
            since: earlier.as_ref().map_or(at, |outage| outage.since),
            unbroken_since: match failure.kind() {
                Kind::Pending => Moment::NEVER,
                _ => earlier.map_or(at, |outage| outage.unbroken_since.min(at)),
            },
        });
        self.has_passed |= self.outage.is_none();
        self.finished |= policy.class == Class::Startup && outcome.is_ok();
    }

    fn is_pending(&self) -> bool {
        self.outage.as_ref().is_some_and(|outage| outage.failure.kind() == Kind::Pending)
    }

    fn stale_at(&self, policy: &Policy) -> Moment {
        match &self.last {
            Some(last @ Evidence { origin: Origin::Run { ended, .. }, .. }) => {
                *ended + last.lifetime(policy).usable + self.slack
            }
            _ => Moment::NEVER,
        }
    }

    /// Since when a stale check has been failing. One that waits for probes is not at fault for
    /// the time in which nobody asked.
    fn stale_since(&self, policy: &Policy, asked: Moment) -> Moment {
        match &self.outage {
            Some(outage) => outage.since,
            None if policy.background => self.stale_at(policy),
            None => self.stale_at(policy).max(asked),
        }
    }
}

impl Evidence {
    fn lifetime(&self, policy: &Policy) -> Lifetime {
        if hard_failure(&self.outcome).is_some() { policy.failure } else { policy.pass }
    }
}
