//! A handle that passes while something keeps beating.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};

use super::{Handle, Reading, source_is_handle};
use crate::clock::Moment;
use crate::error::ConfigError;
use crate::failure::{Failure, Kind};
use crate::notifier::Notifier;
use crate::source::Source;

/// A source that passes until its limit has elapsed since the last beat, then fails as `STALE`.
/// If that happens during a drain it is only degraded. Clones share one state.
///
/// ```
/// use healthz_core::{Check, Heartbeat};
/// use std::time::Duration;
///
/// // Unready after a minute without a sync, and dead after three.
/// let synced = Heartbeat::new(Duration::from_secs(60));
/// let check = Check::readiness("cache", synced.clone()).restart_after(Duration::from_secs(120));
///
/// synced.beat(); // after each sync
/// ```
///
/// A pass does not prove that the loop does any good, unless you beat only after a success.
#[derive(Clone, Debug)]
pub struct Heartbeat(Arc<Pulse>);

impl Heartbeat {
    /// A heartbeat whose creation counts as its first beat.
    pub fn new(limit: Duration) -> Self {
        Self::start(limit, true, None)
    }

    /// A heartbeat that does not go stale until it is [armed](Self::arm), as for a loop that runs
    /// only once this instance leads. A reported failure counts even before that.
    pub fn unarmed(limit: Duration) -> Self {
        Self::start(limit, false, None)
    }

    /// A heartbeat that is `PENDING` until its first beat.
    pub fn pending(limit: Duration) -> Self {
        Self::start(limit, true, Some(Failure::pending()))
    }

    fn start(limit: Duration, is_armed: bool, reported: Option<Failure>) -> Self {
        let beats = Beats { last: Moment::now(), is_armed, reported, untold_changes: 0 };
        Self(Arc::new(Pulse { limit, beats: Mutex::new(beats), changed: Notifier::default() }))
    }

    /// Restarts the limit and clears a reported failure.
    ///
    /// While the heartbeat is passing this allocates nothing and wakes nobody, so it can be called for
    /// every message.
    pub fn beat(&self) {
        let mut beats = self.0.beats.lock();
        // Under the lock, so that if a check has seen the heartbeat stale, this beat sees that too.
        let now = Moment::now();
        if beats.reported.is_some() || now >= beats.stale_at(self.0.limit) {
            drop(beats);
            return self.0.change(|beats| (beats.last, beats.reported) = (Moment::now(), None));
        }
        beats.last = now;
        if beats.untold_changes > 0 {
            // Another thread's beat has ended a failure, and the checks may not have heard yet.
            drop(beats);
            self.0.changed.raise();
        }
    }

    /// Fails at once or, given a [`Failure::warning`], degrades it, until the next beat. A warning
    /// changes nothing while it is pending or has been failed.
    pub fn fail(&self, failure: Failure) {
        self.0.change(|beats| {
            // Only a beat ends a failure, or the wait for the first beat.
            if !failure.is_warning() || beats.reported.as_ref().is_none_or(Failure::is_warning) {
                beats.reported = Some(failure);
            }
        });
    }

    /// Starts the limit of an [unarmed](Self::unarmed) heartbeat, with a beat. On one that is
    /// armed already it does nothing, cheaply.
    pub fn arm(&self) {
        if !self.0.beats.lock().is_armed {
            self.0.change(|it| (it.last, it.is_armed, it.reported) = (Moment::now(), true, None));
        }
    }

    /// Makes it [unarmed](Self::unarmed) and passing, as when this instance no longer leads.
    pub fn disarm(&self) {
        self.0.change(|beats| (beats.is_armed, beats.reported) = (false, None));
    }
}

impl Source for Heartbeat {
    source_is_handle!();

    fn validate_source(&self) -> Result<(), ConfigError> {
        if self.0.limit.is_zero() {
            return Err(ConfigError::new("the heartbeat's limit must be greater than zero"));
        }
        Ok(())
    }
}

#[derive(Debug)]
struct Pulse {
    limit: Duration,
    beats: Mutex<Beats>,
    changed: Notifier,
}

#[derive(Debug)]
struct Beats {
    last: Moment,
    is_armed: bool,
    /// What `fail` was given since the last beat.
    reported: Option<Failure>,
    /// How many calls of `Pulse::change` have made their change, and are still telling the checks.
    untold_changes: usize,
}

impl Beats {
    fn stale_at(&self, limit: Duration) -> Moment {
        if self.is_armed { self.last + limit } else { Moment::NEVER }
    }
}

impl Pulse {
    fn change(&self, change: impl FnOnce(&mut Beats)) {
        // If it has gone stale with nobody looking, the checks must see that gap before it closes.
        self.changed.raise();
        let mut beats = self.beats.lock();
        change(&mut beats);
        beats.untold_changes += 1;
        MutexGuard::unlocked(&mut beats, || self.changed.raise());
        beats.untold_changes -= 1;
    }

    fn judge(&self, now: Moment) -> Reading {
        let beats = self.beats.lock();
        let (reported, stale_at) = (&beats.reported, beats.stale_at(self.limit));
        if let Some(failure) = reported.as_ref().filter(|failure| !failure.is_warning()) {
            return Reading::steady(Err(failure.clone()));
        }
        if now >= stale_at {
            let detail = format!("no beat for {:?}", self.limit);
            let failure = Failure::stale().detail(detail).of_kind(Kind::Stopped);
            return Reading { since: Some(stale_at), ..Reading::steady(Err(failure)) };
        }
        Reading { until: stale_at, ..Reading::steady(reported.clone().map_or(Ok(()), Err)) }
    }
}

impl Handle for Pulse {
    fn read(&self, now: Moment) -> Reading {
        Reading { limit: Some(self.limit), ..self.judge(now) }
    }

    fn changed(&self) -> Option<&Notifier> {
        Some(&self.changed)
    }
}
