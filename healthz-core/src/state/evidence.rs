//! What a check's source has said so far, and how each new outcome changes that.

use std::time::Duration;

use super::excuse::{Dependencies, Excuses};
use super::phase::Phase;
use crate::check::{Label, Lifetime, Policy};
use crate::clock::Moment;
use crate::failure::{Failure, Outcome, hard_failure};
use crate::probe::Class;
use crate::source::handle::{Confirmed, Reading};

/// The least time to recover from an excused outage, for a source that has no limit of its own.
const SHORTEST_RECOVERY: Duration = Duration::from_secs(30);

#[derive(Clone, Debug)]
pub(crate) struct State {
    pub(super) phase: Phase,
    /// The newest outcome, and where it came from.
    pub(super) last: Outcome,
    pub(super) origin: Origin,
    pub(super) outage: Option<Outage>,
    /// When it was last known to have no outage. Until it has been so once, nothing is tolerated.
    pub(super) fine_at: Option<Moment>,
    /// How long its handle takes to show trouble, such as the limit of a `Heartbeat`.
    pub(super) limit: Option<Duration>,
    pub(super) excuses: Option<Box<Excuses>>,
    /// Runs in a row that disagree with `outage`: failures while there is none, or passes during one.
    streak: u32,
    runs_counted: u64,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Origin {
    Nothing,
    /// `counted_at` is later than `run.ended` for a timeout that nobody noticed at once.
    Run {
        run: CountedRun,
        counted_at: Moment,
        stale_at: Moment,
    },
    /// These are the fields of its last `Reading`.
    Handle {
        since: Option<Moment>,
        until: Moment,
        underway: Option<Moment>,
        confirmed: Confirmed,
        waiting_since: Option<Moment>,
        recovery_ends_at: Option<Moment>,
        will_fail_at: Option<Moment>,
    },
}

/// A run that has been counted.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CountedRun {
    pub(crate) started: Moment,
    pub(crate) ended: Moment,
}

impl CountedRun {
    pub(crate) fn took(self) -> Duration {
        self.ended.since(self.started)
    }
}

/// A failure that the thresholds have confirmed. It may still be tolerated.
#[derive(Clone, Debug)]
pub(super) struct Outage {
    pub(super) failure: Failure,
    /// What `tolerate` counts from. A handle can date it from before its check was added.
    pub(super) since: Moment,
    /// What `restart_after` counts from. A pass, a gap or `PENDING` clears it.
    pub(super) unbroken_since: Option<Moment>,
}

impl State {
    pub(crate) fn new(label: &Label, added_at: Moment) -> Self {
        Self {
            phase: Phase::Idle,
            last: Err(Failure::pending()),
            origin: Origin::Nothing,
            outage: None,
            fine_at: None,
            limit: None,
            excuses: Excuses::new(label, added_at),
            streak: 0,
            runs_counted: 0,
        }
    }

    pub(crate) fn phase(&self) -> Phase {
        self.phase
    }

    pub(crate) fn is_in_outage(&self) -> bool {
        self.outage.is_some()
    }

    /// If it has an outage now and has been fine before, when it last was.
    pub(crate) fn fine_before_outage(&self) -> Option<Moment> {
        self.outage.as_ref().filter(|it| !it.failure.is_self_inflicted()).and(self.fine_at)
    }

    pub(crate) fn last_outcome(&self) -> &Outcome {
        &self.last
    }

    pub(crate) fn last_run(&self) -> Option<CountedRun> {
        match self.origin {
            Origin::Run { run, .. } => Some(run),
            _ => None,
        }
    }

    pub(crate) fn runs_counted(&self) -> u64 {
        self.runs_counted
    }

    /// How long its source may need to show that it works again, as after a pause of the process.
    pub(crate) fn time_to_pass(&self, policy: &Policy) -> Duration {
        self.limit.unwrap_or(policy.run_cycle())
    }

    /// Takes in how the checks that excuse it stand now.
    pub(crate) fn consult(
        &mut self,
        all: Dependencies,
        is_enabled: &dyn Fn(&str) -> bool,
        now: Moment,
    ) {
        if let Some(excuses) = &mut self.excuses {
            excuses.consult(all, is_enabled, now);
        }
    }

    /// When its dependencies came back, while it still has time to recover from their trouble.
    pub(crate) fn recovering_since(&self) -> Option<Moment> {
        self.excuses.as_ref()?.recovering_since()
    }

    /// Call it after its handle has been read, and before its verdict is taken. That verdict holds
    /// at most until the moment that this gives.
    pub(crate) fn catch_up_excuses(&mut self, policy: &Policy, now: Moment) -> Moment {
        let Some(excuses) = &mut self.excuses else { return Moment::NEVER };
        let length = self.limit.unwrap_or_else(|| policy.run_cycle().max(SHORTEST_RECOVERY));
        let mut ends_at = None;
        if let Origin::Handle { waiting_since, recovery_ends_at, .. } = self.origin {
            excuses.note_waiting(waiting_since, length);
            ends_at = recovery_ends_at;
        }
        excuses.catch_up(length, ends_at, self.last.is_ok(), now).if_after(now)
    }

    /// Begins the run that is due. True if it did: the caller must then hand it to a task. While an
    /// earlier run is overdue, the new one counts as `TIMEOUT` instead. `is_in_source` says that a
    /// thread is polling the source. If none is, the runtime is blocked, and the dependency is not at fault.
    pub(crate) fn begin_run(&mut self, policy: &Policy, is_in_source: bool, now: Moment) -> bool {
        if let Phase::Overdue { .. } = self.phase {
            let failure = match is_in_source {
                true => Failure::timeout().detail("an earlier run has not given way"),
                false => Failure::timeout().detail("the runtime does not run it").self_inflicted(),
            };
            self.count(policy, Err(failure), CountedRun { started: now, ended: now }, now);
            return false;
        }
        self.enter(Phase::Running { started: now });
        true
    }

    /// Counts a run that is past its timeout, whether or not its task has noticed.
    pub(crate) fn time_out(&mut self, policy: &Policy, now: Moment) {
        let Phase::Running { started } = self.phase else { return };
        let ended = started + policy.timeout;
        if now >= ended {
            self.phase = Phase::Overdue { started };
            let detail = format!("no result in {:?}", policy.timeout);
            self.count(
                policy,
                Err(Failure::timeout().detail(detail)),
                CountedRun { started, ended },
                now,
            );
        }
    }

    /// Counts the outcome of the run in flight, unless it comes too late.
    pub(crate) fn finish_run(&mut self, policy: &Policy, outcome: Outcome, now: Moment) {
        if let Phase::Running { started } = self.phase {
            self.count(policy, outcome, CountedRun { started, ended: now }, now);
        }
    }

    pub(crate) fn enter(&mut self, phase: Phase) {
        if !self.phase.is_final() || phase == Phase::Removed {
            self.phase = phase;
        }
    }

    /// Lets the last result be used for this much longer than `max_age`, unless it is stale already.
    pub(crate) fn prolong(&mut self, policy: &Policy, extra: Duration, now: Moment) {
        let usable = self.lifetime(policy).usable;
        match &mut self.origin {
            Origin::Run { run, stale_at, .. } if now < *stale_at => {
                *stale_at = (run.ended + usable + extra).max(*stale_at);
            }
            _ => {}
        }
    }

    /// Takes in what a handle says. No threshold applies.
    pub(crate) fn observe(&mut self, policy: &Policy, reading: Reading, now: Moment) {
        if self.phase.is_final() {
            return;
        }
        let Reading { outcome, since, until, underway, confirmed, limit, .. } = reading;
        let Reading { waiting_since, recovery_ends_at, will_fail_at, .. } = reading;
        if self.fine_at.is_some() && !self.is_in_outage() {
            // A handle has no runs that would renew `fine_at`. It was fine until its failure's `since`.
            self.fine_at = Some(since.unwrap_or(now));
        }
        // `Work` tells nobody of progress, so it may have recovered and got stuck anew since the last look.
        self.outage.take_if(|outage| waiting_since.is_some() && since > Some(outage.since));
        (self.last, self.limit) = (outcome, limit);
        self.origin = Origin::Handle {
            since,
            until,
            underway,
            confirmed,
            waiting_since,
            recovery_ends_at,
            will_fail_at,
        };
        let had_break = self.outage.as_ref().is_some_and(|outage| outage.unbroken_since.is_none());
        self.accept_last(policy, since.unwrap_or(now));
        // `Backends` is `InDoubt` while one that counts as down is recovering or has no result. That is
        // a break for `restart_after`, whose time then begins now and not at the reading's `since`.
        match &mut self.outage {
            Some(outage) if confirmed == Confirmed::InDoubt => outage.unbroken_since = None,
            Some(outage) if had_break => {
                outage.unbroken_since = outage.unbroken_since.map(|since| since.max(now));
            }
            _ => {}
        }
    }

    fn count(&mut self, policy: &Policy, outcome: Outcome, run: CountedRun, now: Moment) {
        // The last outcome went stale before this run ended. `tolerate` counts that gap as an outage.
        let is_after_gap = run.ended >= self.stale_at();
        if is_after_gap {
            let since = self.stale_since(policy, run.started);
            self.outage = Some(Outage { failure: Failure::stale(), since, unbroken_since: None });
        }
        // With no usable outcome to weigh this one against, no threshold applies.
        let knew_nothing = is_after_gap
            || matches!(self.origin, Origin::Nothing)
            || self.outage.as_ref().is_some_and(|outage| outage.failure.is_pending());
        let failed = hard_failure(&outcome).is_some();
        self.last = outcome;
        let stale_at = run.ended + self.lifetime(policy).usable;
        self.origin = Origin::Run { run, counted_at: now, stale_at };
        self.runs_counted += 1;
        self.streak += 1;

        let threshold = if failed { policy.failure_threshold } else { policy.success_threshold };
        if knew_nothing || failed == self.is_in_outage() || self.streak >= threshold {
            self.accept_last(policy, run.ended);
        } else if let Some(outage) = &mut self.outage {
            // A pass short of `success_threshold` does not end the outage, but is a break for `restart_after`.
            outage.unbroken_since = None;
        }
    }

    /// Begins, goes on with or ends the `outage`, as the last outcome says. That came about at `at`.
    fn accept_last(&mut self, policy: &Policy, at: Moment) {
        self.streak = 0;
        let earlier = self.outage.take();
        self.outage = hard_failure(&self.last).map(|failure| {
            let since = earlier.as_ref().map_or(at, |outage| outage.since);
            let unbroken_since = earlier.and_then(|outage| outage.unbroken_since).unwrap_or(at);
            let unbroken_since = (!failure.is_pending()).then_some(unbroken_since);
            Outage { failure: failure.clone(), since, unbroken_since }
        });
        if self.outage.is_none() {
            self.fine_at = Some(at);
        }
        if policy.class == Class::Startup && self.last.is_ok() {
            self.enter(Phase::Done);
        }
    }

    pub(super) fn lifetime(&self, policy: &Policy) -> Lifetime {
        if hard_failure(&self.last).is_some() { policy.failure } else { policy.pass }
    }

    pub(super) fn stale_at(&self) -> Moment {
        match self.origin {
            Origin::Run { stale_at, .. } => stale_at,
            _ => Moment::NEVER,
        }
    }

    /// Since when a stale check has been failing. One without `every` runs only when a probe comes, so
    /// it is not at fault for the time before it was `asked`.
    pub(super) fn stale_since(&self, policy: &Policy, asked: Moment) -> Moment {
        match &self.outage {
            Some(outage) => outage.since,
            None if policy.background => self.stale_at(),
            None => self.stale_at().max(asked),
        }
    }
}
