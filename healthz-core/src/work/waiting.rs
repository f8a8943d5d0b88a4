//! For how long some work has waited without progress.
//!
//! That is the time in which at least one piece of it was waiting, so ten requests that wait through
//! the same second count as one second. The time of a piece in flight is read from `in_flight`. It
//! is added to `counted` only if the piece leaves unanswered, so one that ends in a 404 leaves none.

use std::time::Duration;

use super::in_flight::InFlight;
use crate::clock::{Moment, is_never};

/// How long waiting is remembered where no limit says so.
pub(super) const DEFAULT_MEMORY: Duration = Duration::from_secs(600);
/// How long waiting is remembered once it fails the check. A failing instance gets no traffic, so
/// this must outlast a kubelet's three probes, and must end if nothing restarts the process.
const FAILURE_MEMORY: Duration = Duration::from_secs(120);

/// What it takes to be stuck.
#[derive(Clone, Copy)]
pub(super) struct StuckRule {
    /// A request that leaves sooner than this was not held up.
    pub(super) shortest_wait: Duration,
    /// How many requests or jobs must have been held up.
    pub(super) fewest: usize,
    /// A quiet spell of this length makes it forget the waiting.
    pub(super) limit: Duration,
}

impl StuckRule {
    /// A client can hang up at once, and one slow report is no deadlock.
    pub(super) fn for_requests(limit: Duration) -> Self {
        Self { shortest_wait: Duration::from_secs(1), fewest: 5, limit }
    }

    pub(super) fn for_jobs(limit: Duration) -> Self {
        Self { shortest_wait: Duration::ZERO, fewest: 1, limit }
    }
}

pub(super) struct Waiting {
    pub(super) in_flight: InFlight,
    /// The waiting since the last progress, up to `counted_until`.
    counted: Duration,
    counted_until: Moment,
    /// How many have been held up and have left, since the last progress.
    pub(super) given_up: usize,
    /// The part of the waiting that came before a dependency was back, and is that dependency's fault.
    pub(super) excused: Duration,
    /// A reading has called it stuck, so the checks must hear of the next progress.
    pub(super) is_shown: bool,
}

impl Default for Waiting {
    fn default() -> Self {
        Self {
            in_flight: InFlight::default(),
            counted: Duration::ZERO,
            counted_until: Moment::FIRST,
            given_up: 0,
            excused: Duration::ZERO,
            is_shown: false,
        }
    }
}

impl Waiting {
    pub(super) fn is_empty(&self) -> bool {
        self.in_flight.len() == 0 && self.given_up == 0
    }

    /// True if the checks must hear of it.
    pub(super) fn note_progress(&mut self, now: Moment) -> bool {
        self.forget();
        self.counted_until = self.counted_until.max(now);
        std::mem::take(&mut self.is_shown)
    }

    /// One that began at `started` has been held up, and has left `in_flight` unanswered.
    pub(super) fn note_given_up(&mut self, started: Moment, rule: StuckRule, now: Moment) {
        self.forget_after_quiet_spell(rule, started);
        // `counted_until` moves to `now` for every job in flight. So count from the oldest one's start,
        // or the earlier part of its wait would be lost.
        let oldest = self.in_flight.oldest().map_or(started, |oldest| oldest.min(started));
        self.counted += now.since(oldest.max(self.counted_until));
        self.counted_until = self.counted_until.max(now);
        self.given_up += 1;
    }

    /// Each reading begins with this. It gives when the waiting will be forgotten, if nothing begins.
    pub(super) fn forget_after_quiet_spell(&mut self, rule: StuckRule, now: Moment) -> Moment {
        let memory = match rule.limit {
            limit if is_never(limit) => DEFAULT_MEMORY,
            limit if self.counted >= limit && self.given_up >= rule.fewest => FAILURE_MEMORY,
            limit => limit,
        };
        let quiet_until = self.in_flight.oldest().map_or(now, |oldest| oldest.min(now));
        if self.given_up > 0 && quiet_until >= self.counted_until + memory {
            self.forget();
        }
        if self.given_up > 0 { (self.counted_until + memory).if_after(now) } else { Moment::NEVER }
    }

    fn forget(&mut self) {
        (self.counted, self.given_up, self.excused) = (Duration::ZERO, 0, Duration::ZERO);
    }

    pub(super) fn waited(&self, rule: StuckRule, now: Moment) -> Duration {
        let oldest = self.in_flight.oldest().filter(|&start| now >= start + rule.shortest_wait);
        self.counted + now.since(oldest.unwrap_or(now).max(self.counted_until))
    }

    /// Like `waited`, with the requests that are still younger than `shortest_wait`.
    pub(super) fn waited_at_most(&self, now: Moment) -> Duration {
        self.waited(StuckRule::for_jobs(Duration::MAX), now)
    }

    /// When `waited` reaches `length`, if nothing begins or ends.
    pub(super) fn reaches(&self, length: Duration, rule: StuckRule) -> Moment {
        match (length.saturating_sub(self.counted), self.in_flight.oldest()) {
            (Duration::ZERO, _) if self.given_up > 0 => self.counted_until,
            (left, Some(oldest)) => {
                (oldest.max(self.counted_until) + left).max(oldest + rule.shortest_wait)
            }
            (_, None) => Moment::NEVER,
        }
    }

    /// Like `reaches`, but not before `rule.fewest` have been held up.
    pub(super) fn stuck_at(&self, length: Duration, rule: StuckRule) -> Moment {
        // The start of the job in flight that, with those in `given_up`, makes `rule.fewest`.
        let enough_at = match rule.fewest.saturating_sub(self.given_up).checked_sub(1) {
            Some(older) => self.in_flight.starts().nth(older).unwrap_or(Moment::NEVER),
            None => Moment::FIRST,
        };
        self.reaches(length, rule).max(enough_at + rule.shortest_wait)
    }
}
