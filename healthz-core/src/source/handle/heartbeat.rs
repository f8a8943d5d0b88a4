//! A handle that passes while something keeps beating.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use parking_lot::Mutex;

use super::{Handle, Reading, source_is_handle};
use crate::clock::Moment;
use crate::error::ConfigError;
use crate::failure::{Failure, Kind};
use crate::signal::Signal;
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

    fn start(limit: Duration, armed: bool, reported: Option<Failure>) -> Self {
        Self(Arc::new(Pulse {
            limit,
            created: Moment::now(),
            last_beat: AtomicU64::new(0),
            armed: AtomicBool::new(armed),
            troubled: AtomicBool::new(reported.is_some()),
            reported: Mutex::new(reported),
            changed: Signal::default(),
        }))
    }

    /// Restarts the limit and clears a reported failure.
    ///
    /// While the heartbeat is passing this takes no lock and allocates nothing, so it can be
    /// called for every message.
    pub fn beat(&self) {
        let (pulse, now) = (&*self.0, Moment::now());
        if now >= pulse.stale_at() {
            // Show the checks the gap before it closes, for their history and their timers.
            pulse.changed.raise();
        }
        pulse.note_beat(now);
        if pulse.troubled.load(SeqCst) {
            pulse.recover();
        }
    }

    /// Fails at once or, given a [`Failure::warning`], degrades it, until the next beat. A warning
    /// changes nothing while it is pending or has been failed.
    pub fn fail(&self, failure: Failure) {
        let pulse = &*self.0;
        // If it is stale already, the checks must date the trouble from then.
        pulse.changed.raise();
        {
            let mut reported = pulse.reported.lock();
            // Only a beat ends a failure, or the wait for the first beat.
            if !failure.is_warning() || reported.as_ref().is_none_or(Failure::is_warning) {
                *reported = Some(failure);
            }
            pulse.troubled.store(true, SeqCst);
        }
        pulse.changed.raise();
    }

    /// Starts the limit of an [unarmed](Self::unarmed) heartbeat, with a beat. On one that is
    /// armed already it does nothing, cheaply.
    pub fn arm(&self) {
        if !self.0.armed.load(SeqCst) {
            self.0.note_beat(Moment::now());
            self.0.armed.store(true, SeqCst);
            self.0.recover();
        }
    }

    /// Makes it [unarmed](Self::unarmed) and passing, as when this instance no longer leads.
    pub fn disarm(&self) {
        // Show the checks a gap before it is forgotten.
        self.0.changed.raise();
        self.0.armed.store(false, SeqCst);
        self.0.recover();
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
    created: Moment,
    /// Nanoseconds from `created`.
    last_beat: AtomicU64,
    armed: AtomicBool,
    /// Whether a reader may have seen anything but a pass, so that the next beat must notify.
    /// Written only under the lock of `reported`.
    troubled: AtomicBool,
    reported: Mutex<Option<Failure>>,
    changed: Signal,
}

impl Pulse {
    fn note_beat(&self, now: Moment) {
        let nanos = u64::try_from(now.since(self.created).as_nanos()).unwrap_or(u64::MAX);
        self.last_beat.fetch_max(nanos, SeqCst);
    }

    fn stale_at(&self) -> Moment {
        if !self.armed.load(SeqCst) {
            return Moment::NEVER;
        }
        self.created + Duration::from_nanos(self.last_beat.load(SeqCst)) + self.limit
    }

    fn recover(&self) {
        *self.reported.lock() = None;
        self.changed.raise();
        // Only now, so that a beat on another thread cannot return before the checks know.
        let reported = self.reported.lock();
        if reported.is_none() && Moment::now() < self.stale_at() {
            self.troubled.store(false, SeqCst);
        }
    }

    fn judge(&self, now: Moment) -> Reading {
        let reported = self.reported.lock();
        if let Some(failure) = reported.as_ref().filter(|failure| !failure.is_warning()) {
            return Reading::steady(Err(failure.clone()));
        }
        let mut stale_at = self.stale_at();
        if now >= stale_at {
            // Mark, then look again: a racing beat either sees the mark or is seen here.
            self.troubled.store(true, SeqCst);
            stale_at = self.stale_at();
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

    fn changed(&self) -> &Signal {
        &self.changed
    }
}
