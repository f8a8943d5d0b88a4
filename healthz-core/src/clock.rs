//! Time that cannot overflow, read from tokio's clock so that tests can pause it.

use std::future::pending;
use std::io;
use std::ops::{Add, Sub};
use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use tokio::runtime::{Builder, Handle};
use tokio::time::{Instant, timeout_at};

static EPOCH: LazyLock<Instant> = LazyLock::new(|| std::time::Instant::now().into());

/// A century or more means never, which keeps every sum far from an `Instant`'s limit.
pub(crate) fn is_never(duration: Duration) -> bool {
    duration.as_secs() >= 3_155_760_000
}

/// Whether this thread is on tokio's paused clock, as in a test. Only a running clock lies between
/// two readings of the real one.
pub(crate) fn is_paused() -> bool {
    let (before, now) = (std::time::Instant::now(), Instant::now().into_std());
    !(before..=std::time::Instant::now()).contains(&now)
}

/// A point in time, as nanoseconds from the first use of the clock: the engine adds and compares
/// many for each probe, and an `Instant` is slow at both.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Moment(pub(crate) i64);

impl Moment {
    /// Earlier than any other.
    pub(crate) const FIRST: Self = Self(i64::MIN);
    /// Later than any other.
    pub(crate) const NEVER: Self = Self(i64::MAX);

    pub(crate) fn now() -> Self {
        let (epoch, now) = (*EPOCH, Instant::now());
        match now.checked_duration_since(epoch) {
            Some(later) => Self(0) + later,
            // A clock that was paused before the epoch.
            None => Self(-(Self(0) + (epoch - now)).0),
        }
    }

    /// `None` for never.
    pub(crate) fn instant(self) -> Option<Instant> {
        let distance = Duration::from_nanos(self.0.unsigned_abs());
        match self {
            Self::NEVER => None,
            Self(0..) => EPOCH.checked_add(distance),
            _ => Some(EPOCH.checked_sub(distance).unwrap_or(*EPOCH)),
        }
    }

    /// Zero if `earlier` is not earlier.
    pub(crate) fn since(self, earlier: Self) -> Duration {
        match self {
            _ if self <= earlier => Duration::ZERO,
            Self::NEVER => Duration::MAX,
            _ => Duration::from_nanos(self.0.abs_diff(earlier.0)),
        }
    }

    /// This moment if it is still to come, else never.
    pub(crate) fn if_after(self, now: Self) -> Self {
        if self > now { self } else { Self::NEVER }
    }

    /// What a calendar says at this moment. For display only.
    pub(crate) fn wall_time(self, now: Self) -> SystemTime {
        let wall = SystemTime::now();
        let ahead = wall.checked_add(self.since(now));
        ahead.and_then(|ahead| ahead.checked_sub(now.since(self))).unwrap_or(wall)
    }

    /// Waits for `event`, at most until this moment, on any executor. True if the event came.
    pub(crate) async fn wait_for(self, event: impl Future) -> bool {
        // For callers outside tokio. The app's runtime will not do, since it may be the one that stalls.
        static TIMERS: LazyLock<io::Result<Handle>> = LazyLock::new(|| {
            // `spawn_with_runtime` would add the code of a channel to every program.
            let runtime = Builder::new_current_thread().enable_time().build()?;
            let timers = runtime.handle().clone();
            crate::thread::spawn("healthz-timer", Box::new(move || runtime.block_on(pending())))?;
            Ok(timers)
        });
        let Some(instant) = self.instant() else {
            event.await;
            return true;
        };
        let limited = match Handle::try_current() {
            Ok(_) => timeout_at(instant, event),
            Err(_) => {
                // With no timer, ending the wait at once is better than never.
                let Ok(_timers) = TIMERS.as_ref().map(Handle::enter) else { return false };
                timeout_at(instant, event)
            }
        };
        limited.await.is_ok()
    }
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        if is_never(duration) {
            return Self::NEVER;
        }
        // A century is a third of what fits.
        let nanos = duration.as_secs() * 1_000_000_000 + u64::from(duration.subsec_nanos());
        Self(self.0.saturating_add_unsigned(nanos))
    }
}

impl Sub<Duration> for Moment {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(Self(0).add(duration).0))
    }
}
