//! The verdict that a state gives at one moment, and for how long it holds.

use super::{Evidence, Origin, State};
use crate::check::{Policy, shortest_wait};
use crate::clock::Moment;
use crate::failure::Failure;
use crate::probe::Status;

#[derive(Clone, Debug)]
pub(crate) struct Verdict {
    pub(crate) status: Status,
    /// Why it is not passing.
    pub(crate) failure: Option<Failure>,
    /// Since when it has been failing; never if it is not.
    pub(crate) failing_since: Moment,
    pub(crate) fails_at: Moment,
    /// It has failed for all of `restart_after`.
    pub(crate) wants_restart: bool,
    /// The earliest moment at which time alone could change this verdict.
    pub(crate) changes_at: Moment,
    /// From when a probe has to start a run.
    pub(crate) due_at: Moment,
}

impl Verdict {
    pub(crate) fn reason(&self) -> &str {
        self.failure.as_ref().map_or("", Failure::reason)
    }

    /// Whether an answer made from `earlier` can no longer be served for as long as it promised.
    pub(crate) fn outdates(&self, earlier: &Self) -> bool {
        self.status != earlier.status
            || self.reason() != earlier.reason()
            || self.failure.as_ref().map(Failure::kind)
                != earlier.failure.as_ref().map(Failure::kind)
            || self.wants_restart != earlier.wants_restart
            || self.changes_at < earlier.changes_at
            || self.due_at < earlier.due_at
    }
}

impl State {
    pub(crate) fn verdict(&self, policy: &Policy, now: Moment) -> Verdict {
        let mut verdict = Verdict {
            status: Status::Passing,
            failure: None,
            failing_since: Moment::NEVER,
            fails_at: Moment::NEVER,
            wants_restart: false,
            changes_at: self.evidence_changes_at(policy, now),
            due_at: self.due_at(policy, now),
        };
        let (failure, since, unbroken_since) = match (&self.last, &self.outage) {
            (None, _) => (Failure::pending(), now, Moment::NEVER),
            _ if self.lacks_evidence(policy, now) => {
                let asked = self.run.map_or(now, |run| run.started);
                let failure = Failure::stale().detail("the last result is older than `max_age`");
                (failure, self.stale_since(policy, asked), Moment::NEVER)
            }
            (_, Some(outage)) => (outage.failure.clone(), outage.since, outage.unbroken_since),
            (Some(last), None) => {
                if let Err(short_of_failing) = &last.outcome {
                    verdict.status = Status::Degraded;
                    verdict.failure = Some(short_of_failing.clone());
                }
                return verdict;
            }
        };
        let fails_at = if self.has_passed { since + policy.tolerate } else { since };
        let restarts_at = fails_at.max(unbroken_since) + policy.restart_after;
        let failing = now >= fails_at;
        Verdict {
            status: if failing { Status::Failing } else { Status::Degraded },
            failure: Some(failure),
            failing_since: if failing { fails_at } else { Moment::NEVER },
            fails_at: fails_at.if_after(now),
            wants_restart: now >= restarts_at,
            changes_at: verdict
                .changes_at
                .min(fails_at.if_after(now))
                .min(restarts_at.if_after(now)),
            due_at: verdict.due_at,
        }
    }

    fn evidence_changes_at(&self, policy: &Policy, now: Moment) -> Moment {
        let times_out_at = match (self.run, &self.last) {
            _ if self.finished => return Moment::NEVER,
            (_, Some(Evidence { origin: Origin::Handle { until }, .. })) => return *until,
            (Some(run), _) if !run.timed_out => run.started + policy.timeout,
            // Allowing for the next run now spares the ready-made answers when it begins.
            (None, Some(Evidence { origin: Origin::Run { ended, .. }, .. }))
                if policy.background =>
            {
                *ended + shortest_wait(policy.pass.fresh) + policy.timeout
            }
            _ => Moment::NEVER,
        };
        times_out_at.if_after(now).min(self.stale_at(policy).if_after(now))
    }
}
