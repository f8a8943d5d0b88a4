//! The rule of `excused_by`: when the trouble of another check keeps a failure from counting.
//!
//! A failure counts once all three hold: no dependency is in trouble, the time to recover from their
//! last trouble is over, and each has been seen to pass since. The third matters because a
//! dependency's last pass can be older than the trouble that it caused.
//!
//! Stuck work says when its waiting began, which allows two refinements: see `Excuses::note_waiting`.

use std::sync::Arc;
use std::time::Duration;

use super::verdict::{Basis, Verdict};
use crate::check::{Label, Policy};
use crate::clock::Moment;
use crate::failure::Failure;
use crate::reason::BUSY;
use crate::reprieve::Excuse;
use crate::source::handle::Confirmed;

/// What one check's verdicts have shown, for the checks that it excuses.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Troubles {
    /// For `excused_by`, to which every warning is trouble.
    pub(crate) warnings: Trouble,
    /// For `excused_by_readiness`, to which only a failure or `BUSY` is.
    pub(crate) failures_or_busy: Trouble,
    /// How recent the evidence of its last pass is.
    pub(crate) confirmed: Confirmed,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Trouble {
    NoneSoFar,
    Ongoing,
    EndedAt(Moment),
}

impl Troubles {
    pub(crate) const UNKNOWN: Self = Self {
        warnings: Trouble::NoneSoFar,
        failures_or_busy: Trouble::NoneSoFar,
        confirmed: Confirmed::InDoubt,
    };

    /// These troubles, brought up to date with a new `verdict`.
    pub(crate) fn followed_by(
        self,
        verdict: &Verdict,
        policy: &Policy,
        confirmed: Confirmed,
        now: Moment,
    ) -> Self {
        let awaits_first_run = policy.has_runs && verdict.basis == Basis::Nothing;
        // Neither says anything about the dependency, so the last known trouble stands.
        if verdict.is_lapsed() || (awaits_first_run && verdict.is_pending()) {
            return self;
        }
        let next = |trouble, is_in_trouble| match (trouble, is_in_trouble) {
            (_, true) => Trouble::Ongoing,
            (Trouble::Ongoing, false) => Trouble::EndedAt(now),
            (trouble, false) => trouble,
        };
        // A leaked pool or a blocked runtime is this process's own fault, so it is no trouble that
        // excuses. It counts as confirmed too, since `postpone` would wait for a pass that cannot come.
        let is_own_fault = verdict.failure.as_ref().is_some_and(Failure::is_self_inflicted);
        let failure = verdict.failure.as_ref().filter(|_| !is_own_fault);
        let fails_or_is_busy = failure.is_some_and(|it| !it.is_warning() || it.reason() == BUSY);
        Self {
            warnings: next(self.warnings, failure.is_some()),
            failures_or_busy: next(self.failures_or_busy, fails_or_is_busy),
            confirmed: if is_own_fault { Confirmed::Always } else { confirmed },
        }
    }
}

/// The worst among some checks that excuse another. It has the same size for a group of any size.
/// Each name is the one to show, which may be that of a group.
#[derive(Clone, Debug, Default)]
pub(crate) struct Dependencies {
    /// One that is in trouble, and the name of that check itself.
    in_trouble: Option<(Arc<str>, Arc<str>)>,
    last_back: Option<(Moment, Arc<str>)>,
    least_confirmed: Option<(Confirmed, Arc<str>)>,
    /// Of the optional checks that fail, the one that was fine last, and when that was.
    optional: Option<(Moment, Arc<str>)>,
}

impl Dependencies {
    /// Of the one check that has `label`.
    pub(crate) fn of(
        name: &Arc<str>,
        label: &Label,
        trouble: Trouble,
        confirmed: Confirmed,
    ) -> Self {
        Self {
            in_trouble: (trouble == Trouble::Ongoing).then(|| (name.clone(), label.name.clone())),
            last_back: if let Trouble::EndedAt(at) = trouble {
                Some((at, name.clone()))
            } else {
                None
            },
            least_confirmed: Some((confirmed, name.clone())),
            optional: None,
        }
    }

    /// Of one optional check. If it fails, `fine_at` is when it last did not.
    pub(crate) fn of_optional(label: &Label, fine_at: Option<Moment>) -> Self {
        Self { optional: fine_at.map(|at| (at, label.name.clone())), ..Self::default() }
    }

    pub(crate) fn merge(&mut self, other: Self) {
        self.in_trouble = self.in_trouble.take().or(other.in_trouble);
        self.last_back = self.last_back.take().max(other.last_back);
        self.optional = self.optional.take().max(other.optional);
        let both = self.least_confirmed.take().into_iter().chain(other.least_confirmed);
        self.least_confirmed = both.min();
    }
}

/// What one check has last learnt about its dependencies.
#[derive(Clone, Debug)]
pub(super) struct Excuses {
    dependencies: Dependencies,
    /// When a snapshot last read `dependencies`. They prove nothing about any later moment.
    consulted_at: Moment,
    /// A check that was removed or switched off while in trouble, and when. Nothing will say that
    /// its outage is over, so it goes on excusing until this check passes.
    vanished: Option<(Arc<str>, Moment)>,
    recovery: Option<Recovery>,
    /// How much older than a failure a dependency's pass may be, and still clear that dependency.
    slack: Duration,
}

/// The time that a check gets after the last of its dependencies has come back.
#[derive(Clone, Debug)]
struct Recovery {
    from: Arc<str>,
    began: Moment,
    ends_at: Moment,
    /// `ends_at` no longer moves then. Otherwise each request that is given up would push it past
    /// the dependency's newest run, and `postpone` would wait for a newer one for ever.
    is_over: bool,
}

impl Excuses {
    /// `None` for a check that has no dependencies.
    pub(super) fn new(label: &Label, now: Moment) -> Option<Box<Self>> {
        let name = label.excused_by.first().cloned();
        let name = name.or_else(|| label.is_excused_by_readiness.then(|| "readiness".into()))?;
        let least_confirmed = Some((Confirmed::InDoubt, name));
        let dependencies = Dependencies { least_confirmed, ..Dependencies::default() };
        let (vanished, recovery, slack) = Default::default();
        Some(Box::new(Self { dependencies, consulted_at: now, vanished, recovery, slack }))
    }

    /// `is_enabled` says whether there is a check of that name which is switched on.
    pub(super) fn consult(
        &mut self,
        new: Dependencies,
        is_enabled: &dyn Fn(&str) -> bool,
        now: Moment,
    ) {
        let mut back = new.last_back.clone();
        if let Some((name, check)) = self.dependencies.in_trouble.take() {
            if !is_enabled(&check) {
                self.vanished = Some((check, now));
            } else if new.in_trouble.is_none()
                && back.as_ref().is_none_or(|it| it.0 < self.consulted_at)
            {
                // The app has replaced the check, and the new one knows of no earlier trouble.
                back = Some((now, name));
            }
        }
        if let Some((name, _)) = self.vanished.take_if(|(check, _)| is_enabled(check)) {
            back = Some((now, name));
        }
        if let Some((began, from)) =
            back.filter(|it| self.recovery.as_ref().is_none_or(|old| old.began < it.0))
        {
            self.recovery = Some(Recovery { from, began, ends_at: began, is_over: false });
        }
        (self.dependencies, self.consulted_at) = (new, now);
    }

    /// Takes in since when the source's work has been waiting, if that fails it after `limit`.
    pub(super) fn note_waiting(&mut self, since: Option<Moment>, limit: Duration) {
        // A dependency that passed halfway through the waiting is not its cause.
        self.slack = since.map_or(Duration::ZERO, |_| limit / 2);
        // Nor is an optional check that was down long before, and one may be down all day.
        let Dependencies { in_trouble: in_trouble @ None, optional: Some((fine_at, name)), .. } =
            &mut self.dependencies
        else {
            return;
        };
        if since.is_some_and(|since| *fine_at + limit >= since) {
            *in_trouble = Some((name.clone(), name.clone()));
        }
    }

    /// When the time to recover began, unless it is over.
    pub(super) fn recovering_since(&self) -> Option<Moment> {
        self.recovery.as_ref().filter(|recovery| !recovery.is_over).map(|recovery| recovery.began)
    }

    /// Call it before each verdict. The time to recover has this `length`, unless the source itself
    /// says when it `ends_at`. Gives when to call it again, even if nothing happens.
    pub(super) fn catch_up(
        &mut self,
        length: Duration,
        ends_at: Option<Moment>,
        is_passing: bool,
        now: Moment,
    ) -> Moment {
        if let Some(recovery) = self.recovery.as_mut().filter(|recovery| !recovery.is_over) {
            recovery.ends_at = ends_at.unwrap_or(recovery.began + length);
            recovery.is_over = now >= recovery.ends_at;
        }
        // `stuck_after` still passes for `length` after its work has stopped, so only a later pass shows
        // that the outage of the vanished check is over.
        self.vanished.take_if(|(_, at)| is_passing && now >= *at + length);
        self.vanished.as_ref().map_or(Moment::NEVER, |(_, at)| *at + length)
    }

    /// When a failure will count that would have counted at `fails_at`, and its excuse until then.
    /// A check that has been fine since its dependencies came back needs no time to recover.
    pub(super) fn postpone(
        &self,
        fails_at: Moment,
        fine_at: Option<Moment>,
        now: Moment,
    ) -> (Moment, Option<Excuse>) {
        if let Some(excuse) = self.ongoing() {
            return (Moment::NEVER, Some(excuse));
        }
        let recovery = self.recovery.as_ref().filter(|recovery| fine_at <= Some(recovery.began));
        let fails_at = recovery.map_or(fails_at, |recovery| recovery.ends_at.max(fails_at));
        if now < fails_at {
            let recovery = recovery.filter(|recovery| recovery.ends_at == fails_at);
            return (fails_at, recovery.map(|recovery| Excuse::JustBack(recovery.from.clone())));
        }
        // The database may have gone down just after its last pass. So the failure counts only once
        // each dependency has passed a run that began at `fails_at` or later.
        match &self.dependencies.least_confirmed {
            Some((seen, name))
                if (*seen).min(Confirmed::At(self.consulted_at))
                    < Confirmed::At(fails_at - self.slack) =>
            {
                (Moment::NEVER, Some(Excuse::NotSeen(name.clone())))
            }
            _ => (fails_at, None),
        }
    }

    /// The excuse that has no end in sight, if there is one.
    pub(super) fn ongoing(&self) -> Option<Excuse> {
        let in_trouble = self.dependencies.in_trouble.as_ref().map(|(name, _)| name);
        in_trouble.or(self.vanished.as_ref().map(|(name, _)| name)).cloned().map(Excuse::InTrouble)
    }
}
