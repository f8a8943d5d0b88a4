//! The verdict that a state gives at one moment, and for how long it holds.

use super::{Origin, Outage, Phase, State};
use crate::check::{Policy, STALE_GRACE, shortest_wait};
use crate::clock::{Moment, is_never};
use crate::failure::{Failure, hard_failure};
use crate::probe::Status;

#[derive(Clone, Debug)]
pub(crate) struct Verdict {
    pub(crate) status: Status,
    /// Why it is not passing.
    pub(crate) failure: Option<Failure>,
    pub(crate) basis: Basis,
    /// When its outage began; never if it has none.
    pub(crate) outage_since: Moment,
    /// When that outage counts, which is later if it is tolerated.
    pub(crate) fails_at: Moment,
    /// When a run last showed that outage. Never, if it shows at every moment, and the first moment
    /// if the newest evidence does not show it.
    pub(crate) confirmed_at: Moment,
    /// It has failed for all of `restart_after`.
    pub(crate) wants_restart: bool,
    /// The earliest moment at which time alone could change this verdict.
    pub(crate) changes_at: Moment,
    /// From when whoever asks has to start a run.
    pub(crate) due_at: Moment,
    /// The start of a run in flight whose result is worth waiting for.
    pub(crate) underway: Option<Moment>,
}

/// What a verdict rests on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Basis {
    /// An outcome that is young enough to use.
    Outcome,
    /// A failure whose tolerance has ended unseen. The next run may show that it was over in time.
    OnceTolerated,
    /// There has been no outcome yet, or the last is too old.
    Nothing,
    /// Nothing was wrong, and the last outcome is too old only because nobody asked. That is no
    /// fault of the check until its new run has had its time.
    Lapsed { excused_until: Moment },
}

impl Verdict {
    pub(crate) const PASSING: Self = Self {
        status: Status::Passing,
        failure: None,
        basis: Basis::Outcome,
        outage_since: Moment::NEVER,
        fails_at: Moment::NEVER,
        confirmed_at: Moment::NEVER,
        wants_restart: false,
        changes_at: Moment::NEVER,
        due_at: Moment::NEVER,
        underway: None,
    };

    pub(crate) fn reason(&self) -> &str {
        self.failure.as_ref().map_or("", Failure::reason)
    }

    pub(crate) fn is_pending(&self) -> bool {
        self.failure.as_ref().is_some_and(Failure::is_pending)
    }

    pub(crate) fn is_lapsed(&self) -> bool {
        matches!(self.basis, Basis::Lapsed { .. })
    }

    /// Whether it has to be looked at again sooner than `earlier` promised.
    #[inline]
    pub(crate) fn ends_before(&self, earlier: &Self) -> bool {
        self.changes_at < earlier.changes_at || self.due_at < earlier.due_at
    }

    /// Whether a probe could tell it from `earlier`.
    #[inline]
    pub(crate) fn differs_from(&self, earlier: &Self) -> bool {
        self.status != earlier.status
            || self.basis != earlier.basis
            || self.wants_restart != earlier.wants_restart
            || (self.failure.is_some()
                && (self.is_pending(), self.reason()) != (earlier.is_pending(), earlier.reason()))
    }
}

impl State {
    #[inline(always)]
    pub(crate) fn verdict(&self, policy: &Policy, now: Moment) -> Verdict {
        if self.phase.is_final() {
            return self.final_verdict(now);
        }
        let mut verdict = Verdict {
            changes_at: self.changes_at(policy, now),
            due_at: self.due_at(policy, now),
            underway: self.underway(policy),
            ..Verdict::PASSING
        };
        if self.last.is_err() || self.outage.is_some() || now >= self.stale_at() {
            self.add_trouble(&mut verdict, policy, now);
        }
        verdict
    }

    fn add_trouble(&self, verdict: &mut Verdict, policy: &Policy, now: Moment) {
        let (failure, since) = if let Origin::Nothing = self.origin {
            verdict.basis = Basis::Nothing;
            (Failure::pending(), now)
        } else if now >= self.stale_at() {
            (verdict.basis, verdict.confirmed_at) = (Basis::Nothing, Moment::FIRST);
            if let Some(excused_until) = self.excused_until(policy).filter(|&until| now < until) {
                verdict.basis = Basis::Lapsed { excused_until };
                verdict.changes_at = verdict.changes_at.min(excused_until);
            }
            // Only a tolerance needs to be spared the time in which nobody asked.
            let asked = self.phase.run_started().unwrap_or(now);
            let asked = if policy.tolerate.is_zero() { Moment::FIRST } else { asked };
            (Failure::stale(), self.stale_since(policy, asked))
        } else if let Some(outage) = &self.outage {
            // An old failure in the cache does not show that it still fails.
            let restarts_at = self.restarts_at(policy, outage);
            verdict.confirmed_at = self.confirmed_at();
            verdict.wants_restart = now.min(verdict.confirmed_at) >= restarts_at;
            if verdict.confirmed_at >= restarts_at {
                verdict.changes_at = verdict.changes_at.min(restarts_at.if_after(now));
            }
            if let (Origin::Handle { underway: Some(_), .. }, true) =
                (self.origin, outage.failure.is_pending())
            {
                verdict.basis = Basis::Nothing;
            }
            (outage.failure.clone(), outage.since)
        } else {
            // A warning, or a failure short of the threshold.
            (verdict.status, verdict.failure) = (Status::Degraded, self.last.clone().err());
            return;
        };
        verdict.failure = Some(failure);
        verdict.outage_since = since;
        verdict.fails_at = self.fails_at(policy, since);
        verdict.status = if now >= verdict.fails_at { Status::Failing } else { Status::Degraded };
        verdict.changes_at = verdict.changes_at.min(verdict.fails_at.if_after(now));
        let is_unseen = self.outage.as_ref().is_some_and(|outage| !outage.is_seen_to_count);
        if is_unseen
            && matches!(
                (verdict.status, verdict.basis, self.origin),
                (Status::Failing, Basis::Outcome, Origin::Run { .. })
            )
        {
            verdict.basis = Basis::OnceTolerated;
        }
    }

    fn final_verdict(&self, now: Moment) -> Verdict {
        if self.phase == Phase::Done {
            return Verdict::PASSING;
        }
        Verdict {
            status: Status::Failing,
            failure: Some(Failure::error().detail("the check was removed")),
            outage_since: now,
            fails_at: now,
            ..Verdict::PASSING
        }
    }

    #[inline]
    pub(super) fn due_at(&self, policy: &Policy, now: Moment) -> Moment {
        match (self.phase, self.origin) {
            (Phase::Idle, Origin::Nothing) => now,
            (Phase::Idle, Origin::Run { run, .. }) => {
                match (run.ended + self.lifetime(policy).fresh, &self.outage) {
                    // A failure that is kept for ever would never be confirmed.
                    (Moment::NEVER, Some(outage)) => {
                        self.restarts_at(policy, outage).if_after(run.ended)
                    }
                    (due_at, _) => due_at,
                }
            }
            // As long as a run would have taken to time out again.
            (Phase::Overdue { .. }, Origin::Run { run, .. }) => {
                run.ended + policy.failure.fresh.max(policy.timeout)
            }
            _ => Moment::NEVER,
        }
    }

    #[inline]
    fn underway(&self, policy: &Policy) -> Option<Moment> {
        match self.origin {
            Origin::Handle { underway, .. } => underway,
            Origin::Run { .. } if policy.background => None,
            _ => self.phase.run_started(),
        }
    }

    /// Until when a stale outcome is no fault of the check; `None` if it is one from the start.
    fn excused_until(&self, policy: &Policy) -> Option<Moment> {
        let has_failed = hard_failure(&self.last).is_some_and(|failure| !failure.is_pending());
        if has_failed || policy.background {
            return None;
        }
        let Some(started) = self.phase.run_started() else { return Some(Moment::NEVER) };
        let Some(run) = self.last_run().filter(|_| started < self.stale_at()) else {
            return Some(
                started + if is_never(policy.timeout) { STALE_GRACE } else { policy.timeout },
            );
        };
        // It began in time, but later than it was due: it gets the time that it would have had.
        let allowance = self.stale_at().since(run.ended + self.lifetime(policy).fresh);
        Some(started + allowance.min(policy.timeout))
    }

    fn confirmed_at(&self) -> Moment {
        match self.origin {
            Origin::Handle { confirmed_at, .. } => confirmed_at,
            Origin::Run { run, .. } if hard_failure(&self.last).is_some() => run.ended,
            _ => Moment::FIRST,
        }
    }

    pub(super) fn fails_at(&self, policy: &Policy, since: Moment) -> Moment {
        if self.has_passed { since + policy.tolerate } else { since }
    }

    fn restarts_at(&self, policy: &Policy, outage: &Outage) -> Moment {
        self.fails_at(policy, outage.since).max(outage.unbroken_since) + policy.restart_after
    }

    /// When time alone could next change the outcome that the verdict rests on.
    #[inline]
    fn changes_at(&self, policy: &Policy, now: Moment) -> Moment {
        let times_out_at = match (self.phase, self.origin) {
            (_, Origin::Handle { until, .. }) => return until,
            (Phase::Running { started }, _) => started + policy.timeout,
            // Allowing for the next run now spares the memos when it begins.
            (Phase::Resting, Origin::Run { run, .. }) => {
                run.ended + shortest_wait(policy.pass.fresh) + policy.timeout
            }
            _ => Moment::NEVER,
        };
        times_out_at.if_after(now).min(self.stale_at().if_after(now))
    }
}
