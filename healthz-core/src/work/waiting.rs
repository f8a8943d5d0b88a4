//! For how long some work has waited without progress.
//!
//! That is the time in which at least one piece of it was waiting, so ten requests that wait through
//! the same second count as one second.

use std::time::Duration;

use crate::clock::{Moment, is_never};

/// How long waiting is remembered where no limit says so.
pub(super) const DEFAULT_MEMORY: Duration = Duration::from_secs(600);
/// How long waiting is remembered once it fails the check. A failing instance gets no traffic, so
/// this must outlast a kubelet's three probes, and must end if nothing restarts the process.
const FAILURE_MEMORY: Duration = Duration::from_secs(120);
/// Beyond this many, the oldest spells are joined.
const MOST_SPELLS: usize = 64;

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

/// A time in which something was waiting without a break, and how those left that have.
#[derive(Clone, Copy)]
pub(super) struct Spell {
    pub(super) from: Moment,
    pub(super) to: Moment,
    pub(super) given_up: usize,
    pub(super) failed: usize,
}

/// The spells since the last progress, oldest first.
#[derive(Clone, Default)]
pub(super) struct Waiting {
    pub(super) progress_at: Option<Moment>,
    pub(super) spells: Vec<Spell>,
}

impl Waiting {
    pub(super) fn note_progress(&mut self, now: Moment) {
        self.spells.clear();
        self.progress_at = self.progress_at.max(Some(now));
    }

    pub(super) fn add(&mut self, mut new: Spell, rule: StuckRule) {
        new.from = self.progress_at.map_or(new.from, |at| at.max(new.from));
        while let Some(&old) = self.spells.last().filter(|old| old.to >= new.from) {
            self.spells.pop();
            new = new.with(old, old.from.min(new.from));
        }
        self.spells.push(new);
        if self.spells.len() > MOST_SPELLS {
            let (old, next) = (self.spells.remove(0), &mut self.spells[0]);
            if next.from < old.to + rule.memory(false) {
                *next = next.with(old, next.from - old.to.since(old.from));
            }
        }
    }

    /// The waiting as of `now`, with that of the pieces in flight, whose `starts` are in order.
    pub(super) fn with_in_flight(&self, starts: &[Moment], rule: StuckRule, now: Moment) -> Waited {
        let mut all = self.clone();
        if let Some(&from) = starts.first() {
            all.add(Spell { from, to: now, given_up: 0, failed: 0 }, rule);
        }
        let mut waited = Waited { spells: Vec::new(), in_flight: starts.len(), enough_at: now };
        for spell in all.spells {
            waited.forget_if_quiet_until(spell.from, rule);
            waited.spells.push(spell);
        }
        waited.forget_if_quiet_until(now, rule);
        // The piece in flight that, with those that have left, makes `rule.fewest`.
        waited.enough_at = match rule.fewest.checked_sub(waited.left() + 1) {
            Some(older) => starts.get(older).map_or(Moment::NEVER, |&at| at + rule.shortest_wait),
            None => Moment::FIRST,
        };
        waited
    }
}

impl Spell {
    fn with(self, old: Self, from: Moment) -> Self {
        let (given_up, failed) = (self.given_up + old.given_up, self.failed + old.failed);
        Self { from, to: self.to.max(old.to), given_up, failed }
    }
}

impl StuckRule {
    fn memory(self, has_failed: bool) -> Duration {
        match self.limit {
            limit if is_never(limit) => DEFAULT_MEMORY,
            _ if has_failed => FAILURE_MEMORY,
            limit => limit,
        }
    }
}

/// The waiting that counts at one moment.
pub(super) struct Waited {
    pub(super) spells: Vec<Spell>,
    pub(super) in_flight: usize,
    /// From when `rule.fewest` have been held up.
    pub(super) enough_at: Moment,
}

impl Waited {
    fn forget_if_quiet_until(&mut self, moment: Moment, rule: StuckRule) {
        let Some(quiet) = self.spells.last().map(|last| moment.since(last.to)) else { return };
        // The first test spares most spells the sums.
        if quiet >= rule.memory(true).min(rule.memory(false))
            && quiet >= rule.memory(self.total() >= rule.limit && self.left() >= rule.fewest)
        {
            self.spells.clear();
        }
    }

    pub(super) fn left(&self) -> usize {
        self.spells.iter().map(|spell| spell.given_up + spell.failed).sum()
    }

    pub(super) fn total(&self) -> Duration {
        self.spells.iter().map(|spell| spell.to.since(spell.from)).sum()
    }

    /// When the waiting after `start` came to `length`, or when it will if it goes on from `now`.
    pub(super) fn reaches(&self, mut length: Duration, start: Moment, now: Moment) -> Moment {
        for spell in self.spells.iter().filter(|spell| spell.to >= start) {
            let from = spell.from.max(start);
            if spell.to.since(from) >= length {
                return from + length;
            }
            length -= spell.to.since(from);
        }
        if self.spells.is_empty() { Moment::NEVER } else { now + length }
    }
}
