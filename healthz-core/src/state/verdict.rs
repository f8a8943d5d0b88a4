//! What a state means at one moment, for how long that holds, and what it does to each probe.

use crate::check::Label;
use crate::clock::Moment;
use crate::failure::Failure;
use crate::probe::{Class, Probe, Status};
use crate::source::handle::Confirmed;

#[derive(Clone, Debug)]
pub(crate) struct Verdict {
    pub(crate) status: Status,
    /// Why it is not passing.
    pub(crate) failure: Option<Failure>,
    pub(crate) basis: Basis,
    /// When its outage began, if it has one, or the warning of a handle that can date it.
    pub(crate) outage_since: Option<Moment>,
    /// When that outage makes it fail, which is later if it is tolerated or excused.
    pub(crate) fails_at: Moment,
    /// How recent the evidence of that outage is.
    pub(crate) confirmed: Confirmed,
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
    /// A failure that has come to count since the last run. The next run may show that it was over
    /// in time.
    ToleranceOrExcuseEnded,
    /// There has been no outcome yet, or the last is too old.
    Nothing,
    /// Nothing was wrong, and the last outcome is too old only because nobody asked.
    Lapsed {
        /// Until then that is no fault of the check, since its new run has not had its time.
        ends_at: Moment,
    },
}

impl Verdict {
    pub(crate) const PASSING: Self = Self {
        status: Status::Passing,
        failure: None,
        basis: Basis::Outcome,
        outage_since: None,
        fails_at: Moment::NEVER,
        confirmed: Confirmed::Always,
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

    /// Whether `restart_after` makes this check fail `/livez`.
    pub(crate) fn causes_restart(&self, label: &Label) -> bool {
        self.wants_restart && !label.is_optional
    }

    pub(crate) fn fails(&self, label: &Label, probe: Probe, is_single: bool) -> bool {
        self.status.min(self.worst_status(label, probe, is_single)) == Status::Failing
    }

    /// The worst that this verdict can do to `probe`. `is_single` is for a probe of this check alone.
    pub(crate) fn worst_status(&self, label: &Label, probe: Probe, is_single: bool) -> Status {
        let is_spared = match probe {
            _ if label.is_optional && !is_single => true,
            Probe::Live if label.class != Class::Liveness => !self.wants_restart,
            Probe::Live => self.is_pending() || self.is_lapsed(),
            Probe::Ready | Probe::Startup => false,
        };
        if is_spared { Status::Degraded } else { Status::Failing }
    }

    /// Whether a memo of `earlier` could outlast this verdict.
    pub(crate) fn ends_before(&self, earlier: &Self) -> bool {
        self.changes_at < earlier.changes_at.min(earlier.due_at) || self.due_at < earlier.due_at
    }

    /// Whether a probe could tell it from `earlier`.
    pub(crate) fn differs_from(&self, earlier: &Self) -> bool {
        self.status != earlier.status
            || self.basis != earlier.basis
            || self.wants_restart != earlier.wants_restart
            || self.is_pending() != earlier.is_pending()
            || (self.failure.is_some() && self.reason() != earlier.reason())
    }

    /// Notes one more moment at which time alone could change it, unless that is past.
    pub(super) fn may_change_at(&mut self, moment: Moment, now: Moment) {
        self.changes_at = self.changes_at.min(moment.if_after(now));
    }
}
