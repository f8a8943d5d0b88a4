//! The one rule for whether, and for how long, anyone waits for a run before they use a verdict.

use std::time::Duration;

use super::verdict::{Basis, Verdict};
use crate::check::{DEFAULT_DEADLINE, Label, Policy};
use crate::clock::Moment;
use crate::probe::Probe;

/// How long past its timeout anyone waits for a run's task to let go of it.
const TIME_TO_LET_GO: Duration = Duration::from_millis(50);
/// How long a gate waits for a run that is not likely to close it.
const BRIEFLY: Duration = Duration::from_millis(100);

/// How old a run may get before probes stop waiting for it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Deadline {
    Default,
    /// The app has chosen it, so it has no exception.
    Set(Duration),
}

impl Deadline {
    pub(crate) fn duration(self) -> Duration {
        match self {
            Self::Default => DEFAULT_DEADLINE,
            Self::Set(duration) => duration,
        }
    }
}

/// Who wants a verdict.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Asker {
    /// A probe, whose own deadline is at `deadline_at`. With `is_single`, it asks this check alone.
    /// At `timeout_at` it has waited for the longest timeout of its checks, and waits for no lapse.
    Probe { probe: Probe, is_single: bool, deadline_at: Moment, timeout_at: Moment },
    /// `watch`. It tells of no verdict that an ordinary probe would wait past.
    Watcher,
    /// The history and the log. They record no verdict that any probe would wait past.
    Journal,
    /// The run of another check, through `Check::verdict`. It has a timeout of its own.
    /// `is_lenient` says that one more failure would only degrade the check that it asks.
    Gate { is_lenient: bool },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Wait {
    /// The verdict stands.
    No,
    /// The verdict can be used, but a run may bring a newer one by this moment.
    ForNewer(Moment),
    /// The verdict is provisional. It stands only if a run has brought no other by this moment.
    ForUsable(Moment),
}

impl Wait {
    pub(crate) fn until(self) -> Option<Moment> {
        match self {
            Self::No => None,
            Self::ForNewer(until) | Self::ForUsable(until) => Some(until),
        }
    }

    pub(crate) fn is_provisional(self) -> bool {
        matches!(self, Self::ForUsable(_))
    }
}

/// What `asker` does at `now` about a check that has this verdict.
#[inline]
pub(crate) fn wait(
    verdict: &Verdict,
    label: &Label,
    policy: &Policy,
    deadline: Deadline,
    asker: Asker,
    now: Moment,
) -> Wait {
    // A run that is due counts as begun now, since every asker calls `Node::run_if_due` first.
    let started = if now >= verdict.due_at { Some(now) } else { verdict.underway };
    let is_usable = verdict.basis == Basis::Outcome;
    // Of the handles, only `Backends` has runs under way. Those are awaited only while it is `PENDING`.
    let Some(started) = started.filter(|_| policy.has_runs || !is_usable) else { return Wait::No };

    let timed_out = started + policy.timeout;
    let usual = (started + deadline.duration()).min(timed_out + TIME_TO_LET_GO);
    let until = match (asker, verdict.basis) {
        // `/livez` never waits for a readiness check, even one with `restart_after`.
        (Asker::Probe { probe, .. }, _) if policy.counts_only_for_restart(probe) => now,
        // A lapse is no failure, so a probe that it would fail waits for the run, past the deadline.
        (Asker::Probe { probe, is_single, .. }, Basis::Lapsed { ends_at })
            if deadline == Deadline::Default && verdict.fails(label, probe, is_single) =>
        {
            ends_at
        }
        (Asker::Probe { deadline_at, .. }, _) => usual.min(deadline_at),
        (Asker::Journal, Basis::Lapsed { ends_at }) if deadline == Deadline::Default => ends_at,
        // A handle's `PENDING` can last for minutes, so the log shows it at once.
        (Asker::Journal, _) if !policy.has_runs => now,
        (Asker::Journal | Asker::Watcher, _) => usual,
        // The gate stays open however this run ends. Waiting for a hang would time out the gated check.
        (Asker::Gate { is_lenient: true }, _) if verdict.status.is_healthy() => started + BRIEFLY,
        (Asker::Gate { .. }, _) => timed_out,
    };
    let until = match asker {
        // Checks with a short `max_age` can lapse in turn for ever.
        Asker::Probe { timeout_at, .. } if verdict.is_lapsed() => until.min(timeout_at),
        _ => until,
    };
    match until {
        until if until <= now => Wait::No,
        until if is_usable => Wait::ForNewer(until),
        until => Wait::ForUsable(until),
    }
}

#[cfg(test)]
mod tests;
