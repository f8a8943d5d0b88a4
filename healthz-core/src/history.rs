//! The last changes of one check, kept for its report.

use std::time::SystemTime;

use crate::clock::Moment;
use crate::failure::Failure;
use crate::probe::Status;
use crate::reprieve::Excuse;
use crate::state::Verdict;

pub(crate) const HISTORY_LENGTH: usize = 16;

/// It is made anew at each change, so that reports can share it.
#[derive(Debug, Default)]
pub(crate) struct History {
    /// Oldest first.
    pub(crate) changes: Box<[Change]>,
    /// Kept apart, since it can be older than the oldest change.
    pub(crate) trouble_since: Option<SystemTime>,
}

impl History {
    /// This history and then `verdict`, unless that has the same status and reason as the last change.
    pub(crate) fn followed_by(&self, verdict: &Verdict, now: Moment) -> Option<Self> {
        let last = self.changes.last();
        if last
            .is_some_and(|last| last.status == verdict.status && last.reason() == verdict.reason())
        {
            return None;
        }
        // This excuse ends with the dependency's next run, so it is no step of its own.
        if let Some(Excuse::NotSeen(_)) = verdict.failure.as_ref().and_then(Failure::excuse) {
            return None;
        }
        let dated = |at: Moment| {
            let time = at.min(now).wall_time(now);
            last.map_or(time, |last| time.max(last.time))
        };
        // A check can begin to fail while nobody looks.
        let at = match (last.map(Change::status), verdict.status) {
            (Some(Status::Passing | Status::Degraded), Status::Failing) => verdict.fails_at,
            (Some(Status::Passing), Status::Degraded) => verdict.outage_since.unwrap_or(now),
            _ => now,
        };
        let change =
            Change { time: dated(at), status: verdict.status, failure: verdict.failure.clone() };
        let began = verdict.outage_since.filter(|&since| since < at).map_or(change.time, dated);
        let trouble_since = change.failure.as_ref().map(|_| self.trouble_since.unwrap_or(began));

        let kept = &self.changes[self.changes.len().saturating_sub(HISTORY_LENGTH - 1)..];
        Some(Self { changes: kept.iter().cloned().chain([change]).collect(), trouble_since })
    }
}

/// One entry in the [history](crate::CheckReport::history) of a check.
#[derive(Clone, Debug)]
pub struct Change {
    time: SystemTime,
    status: Status,
    failure: Option<Failure>,
}

impl Change {
    /// When it happened.
    pub fn time(&self) -> SystemTime {
        self.time
    }

    /// The check's own status from then on: an optional check that fails is failing here.
    pub fn status(&self) -> Status {
        self.status
    }

    /// Why it was not passing.
    pub fn failure(&self) -> Option<&Failure> {
        self.failure.as_ref()
    }

    fn reason(&self) -> &str {
        self.failure.as_ref().map_or("", Failure::reason)
    }
}
