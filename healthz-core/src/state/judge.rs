//! Works out the verdict of a state at one moment. The options that soften a failure apply here.
//!
//! Whatever depends on the time must also say when it will change, with `Verdict::may_change_at`.
//! Cached answers are served until the earliest such moment, and watchers sleep until then.

use super::evidence::{Origin, Outage, State};
use super::phase::Phase;
use super::verdict::{Basis, Verdict};
use crate::check::{Policy, STALE_MARGIN, shortest_interval};
use crate::clock::{Moment, is_never};
use crate::failure::{Failure, hard_failure};
use crate::probe::Status;
use crate::reprieve::Excuse;
use crate::source::handle::Confirmed;

impl State {
    #[inline]
    pub(crate) fn verdict(&self, policy: &Policy, now: Moment) -> Verdict {
        if self.phase.is_final() {
            return self.final_verdict(now);
        }
        let mut verdict = Verdict {
            changes_at: self.outcome_changes_at(policy, now),
            due_at: self.due_at(policy, now),
            underway: self.underway(policy),
            ..Verdict::PASSING
        };
        if let Origin::Nothing = self.origin {
            verdict.basis = Basis::Nothing;
            self.fail(&mut verdict, Failure::pending(), now, policy, now);
        } else if now >= self.stale_at() {
            self.judge_stale(&mut verdict, policy, now);
        } else if let Some(outage) = &self.outage {
            self.judge_outage(&mut verdict, outage, policy, now);
        } else if let Err(failure) = &self.last {
            // A warning, or a failure short of `failure_threshold`.
            verdict.status = Status::Degraded;
            verdict.failure = Some(failure.clone());
            if let Origin::Handle { since, .. } = self.origin {
                verdict.outage_since = since;
            }
            // `stuck_after` warns before it fails, and says when it will. The page shows that time, or
            // the excuse that holds the failure back.
            if let Origin::Handle { will_fail_at: Some(at), .. } = self.origin {
                match self.excuses.as_ref().and_then(|excuses| excuses.ongoing()) {
                    Some(excuse) => verdict.failure = Some(failure.excused(excuse)),
                    None => verdict.fails_at = self.tolerated_until(policy, at),
                }
            }
        }
        verdict
    }

    /// When a failure that began at `since` stops being only degraded, and its excuse if it has one.
    /// `restart_after` counts from the result.
    fn fails_at(&self, policy: &Policy, since: Moment, now: Moment) -> (Moment, Option<Excuse>) {
        // A `Heartbeat` of 60 s still passes for 60 s after its loop has stopped. So for a source with a
        // `limit`, `fine_at` does not show that it worked after its dependency came back.
        let fine_at = self.fine_at.filter(|_| self.limit.is_none());
        let fails_at = self.tolerated_until(policy, since);
        self.excuses.as_ref().map_or((fails_at, None), |it| it.postpone(fails_at, fine_at, now))
    }

    /// `tolerate` applies once the check has been fine. Unlike an excuse, it softens `PENDING` and a lapse.
    fn tolerated_until(&self, policy: &Policy, since: Moment) -> Moment {
        if self.fine_at.is_some() { since + policy.tolerate } else { since }
    }

    fn restarts_at(&self, policy: &Policy, outage: &Outage, now: Moment) -> Moment {
        let Some(unbroken_since) = outage.unbroken_since else { return Moment::NEVER };
        self.fails_at(policy, outage.since, now).0.max(unbroken_since) + policy.restart_after
    }

    fn fail(
        &self,
        verdict: &mut Verdict,
        failure: Failure,
        since: Moment,
        policy: &Policy,
        now: Moment,
    ) {
        // `PENDING` and a lapse never fail `/livez`, and a dependency's outage must not make them ready.
        let (fails_at, excuse) = match failure.is_pending() || verdict.is_lapsed() {
            true => (self.tolerated_until(policy, since), None),
            false => self.fails_at(policy, since, now),
        };
        verdict.failure = Some(excuse.map(|excuse| failure.excused(excuse)).unwrap_or(failure));
        verdict.outage_since = Some(since);
        verdict.fails_at = fails_at;
        verdict.status = if now >= verdict.fails_at { Status::Failing } else { Status::Degraded };
        verdict.may_change_at(verdict.fails_at, now);
    }

    fn judge_stale(&self, verdict: &mut Verdict, policy: &Policy, now: Moment) {
        verdict.basis = Basis::Nothing;
        verdict.confirmed = Confirmed::InDoubt;
        if let Some(ends_at) = self.lapse_ends_at(policy).filter(|&end| now < end) {
            verdict.basis = Basis::Lapsed { ends_at };
            verdict.may_change_at(ends_at, now);
        }
        // `tolerate` counts from the new run, or a quiet night would use it up. With no tolerance, a
        // steady `since` keeps the verdict from changing at each look.
        let asked = match policy.tolerate.is_zero() {
            true => self.stale_at(),
            false => self.phase.run_started().unwrap_or(now),
        };
        // A task that is still `Resting` has not been woken for its run, so the runtime is blocked.
        let is_starved = self.phase == Phase::Resting;
        let failure = if is_starved { Failure::stale().self_inflicted() } else { Failure::stale() };
        self.fail(verdict, failure, self.stale_since(policy, asked), policy, now);
    }

    fn judge_outage(&self, verdict: &mut Verdict, outage: &Outage, policy: &Policy, now: Moment) {
        self.fail(verdict, outage.failure.clone(), outage.since, policy, now);

        // `restart_after` needs a run that failed at or after `restarts_at`. A cached failure may be over.
        verdict.confirmed = self.confirmed();
        let restarts_at = self.restarts_at(policy, outage, now);
        if verdict.confirmed >= Confirmed::At(restarts_at) {
            verdict.wants_restart = now >= restarts_at;
            verdict.may_change_at(restarts_at, now);
        }

        // These two make the verdict provisional, so that a probe waits for the run.
        verdict.basis = match self.origin {
            // `Backends`, during the first runs of its backends.
            Origin::Handle { underway: Some(_), .. } if outage.failure.is_pending() => {
                Basis::Nothing
            }
            // The last run was counted while the failure was still tolerated or excused.
            Origin::Run { counted_at, .. }
                if verdict.status == Status::Failing && counted_at < verdict.fails_at =>
            {
                Basis::ToleranceOrExcuseEnded
            }
            _ => Basis::Outcome,
        };
    }

    fn final_verdict(&self, now: Moment) -> Verdict {
        if self.phase == Phase::Done {
            return Verdict::PASSING;
        }
        Verdict {
            status: Status::Failing,
            failure: Some(Failure::error().detail("the check was removed")),
            outage_since: Some(now),
            fails_at: now,
            ..Verdict::PASSING
        }
    }

    /// From when whoever asks has to start a run.
    #[inline]
    pub(crate) fn due_at(&self, policy: &Policy, now: Moment) -> Moment {
        match (self.phase, self.origin) {
            (Phase::Idle, Origin::Nothing) => now,
            (Phase::Idle, Origin::Run { run, .. }) => {
                match (run.ended + self.lifetime(policy).fresh, &self.outage) {
                    // With a `failure_ttl` of never, no run would ever confirm a `restart_after`.
                    (Moment::NEVER, Some(outage)) => {
                        self.restarts_at(policy, outage, now).if_after(run.ended)
                    }
                    (due_at, _) => due_at,
                }
            }
            // The task still holds the old run, so `begin_run` will count a new `TIMEOUT` at once. Spacing
            // those by `timeout` keeps a `failure_threshold` from being reached in one burst of probes.
            (Phase::Overdue { .. }, Origin::Run { run, .. }) => {
                run.ended + policy.failure.fresh.max(policy.timeout)
            }
            _ => Moment::NEVER,
        }
    }

    /// How recent the evidence of its last pass is, for the checks that it excuses. A result that no
    /// run will ever replace is `Always` recent, or they would wait for a newer one for ever.
    pub(crate) fn pass_confirmed(&self, policy: &Policy) -> Confirmed {
        let stands_for_ever = is_never(policy.pass.fresh)
            && self.stale_at() == Moment::NEVER
            && self.phase.run_started().is_none();
        match self.last_run() {
            Some(run) if !stands_for_ever && !self.phase.is_final() => Confirmed::At(run.started),
            _ => Confirmed::Always,
        }
    }

    /// Whether nobody has asked for a new run of a failed check for longer than a run can take. The
    /// outage may then have ended long ago, so `peek` turns no request away for it.
    fn is_outage_old_news(&self, policy: &Policy, now: Moment) -> bool {
        let Some(run) = self.last_run() else { return false };
        let due_at = run.ended + self.lifetime(policy).fresh;
        let asked_at = self.phase.run_started().unwrap_or(now);
        let is_late = asked_at > due_at + policy.timeout.min(STALE_MARGIN);
        let has_failed = self.is_in_outage() || hard_failure(&self.last).is_some();
        has_failed && !policy.background && is_late
    }

    /// What its last outcomes say, before a tolerance, an excuse or a lapse. For `peek`.
    pub(crate) fn unsoftened_status(
        &self,
        verdict: &Verdict,
        policy: &Policy,
        now: Moment,
    ) -> Status {
        let has_missed_a_run = now >= self.stale_at() && !verdict.is_lapsed();
        match &self.last {
            _ if self.phase.is_final() => verdict.status,
            _ if verdict.basis == Basis::Nothing && verdict.is_pending() => Status::Degraded,
            _ if self.is_outage_old_news(policy, now) => Status::Degraded,
            _ if self.is_in_outage() || has_missed_a_run => Status::Failing,
            Err(_) => Status::Degraded,
            Ok(()) => Status::Passing,
        }
    }

    /// Whether a run that failed now might leave it only degraded.
    pub(crate) fn is_lenient(&self, policy: &Policy, now: Moment) -> bool {
        self.fails_at(policy, now, now).0 > now || policy.failure_threshold > 1
    }

    fn underway(&self, policy: &Policy) -> Option<Moment> {
        match self.origin {
            Origin::Handle { underway, .. } => underway,
            Origin::Run { .. } if policy.background => None,
            _ => self.phase.run_started(),
        }
    }

    /// Until when a stale outcome is no fault of the check; `None` if it is one from the start.
    fn lapse_ends_at(&self, policy: &Policy) -> Option<Moment> {
        let has_failed = hard_failure(&self.last).is_some_and(|failure| !failure.is_pending());
        if has_failed || policy.background {
            return None;
        }
        let Some(started) = self.phase.run_started() else { return Some(Moment::NEVER) };
        let allowance = match self.last_run() {
            // A probe started this run late, but before `stale_at`. It gets the time from `due_at` to
            // `stale_at`, which it would have had with a punctual probe.
            Some(run) if started < self.stale_at() => {
                let due_at = run.ended + self.lifetime(policy).fresh;
                self.stale_at().since(due_at).min(policy.timeout)
            }
            _ => policy.lapse_timeout(),
        };
        Some(started + allowance)
    }

    fn confirmed(&self) -> Confirmed {
        match self.origin {
            Origin::Handle { confirmed, .. } => confirmed,
            Origin::Run { run, .. } if hard_failure(&self.last).is_some() => {
                Confirmed::At(run.ended)
            }
            _ => Confirmed::InDoubt,
        }
    }

    /// When time alone could next change the outcome that the verdict rests on.
    fn outcome_changes_at(&self, policy: &Policy, now: Moment) -> Moment {
        let times_out_at = match (self.phase, self.origin) {
            (_, Origin::Handle { until, .. }) => return until,
            (Phase::Running { started }, _) => started + policy.timeout,
            // The earliest timeout of the next background run. With that in `changes_at` already, the
            // start of that run need not end the memos.
            (Phase::Resting, Origin::Run { run, .. }) => {
                run.ended + shortest_interval(policy.pass.fresh) + policy.timeout
            }
            _ => Moment::NEVER,
        };
        times_out_at.if_after(now).min(self.stale_at().if_after(now))
    }
}
