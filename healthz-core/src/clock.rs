//! Time that cannot overflow, read from tokio's clock so that tests can pause it.

use std::ops::{Add, Sub};
use std::pin::pin;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, SystemTime};

use futures_util::future::select;
use parking_lot::{Condvar, Mutex};
use tokio::sync::Notify;
use tokio::time::Instant;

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
pub(crate) struct Moment(i64);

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

    /// Whether it is still to come. For never, that takes no look at the clock.
    pub(crate) fn is_ahead(self) -> bool {
        self == Self::NEVER || Self::now() < self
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

    pub(crate) async fn sleep(self) {
        self.limit(std::future::pending::<()>()).await;
    }

    /// Runs `future` until this moment, and gives `None` if it has not finished by then.
    pub(crate) async fn limit<F: Future>(self, future: F) -> Option<F::Output> {
        match self.instant() {
            Some(instant) => tokio::time::timeout_at(instant, future).await.ok(),
            None => Some(future.await),
        }
    }

    /// Waits for `event`, at most until this moment, on any executor. Outside tokio the timer is a
    /// thread, since the app's runtime may be the very thing that is stalled.
    pub(crate) async fn wait_for(self, event: impl Future<Output = ()>) {
        if self == Self::NEVER || tokio::runtime::Handle::try_current().is_ok() {
            self.limit(event).await;
            return;
        }
        let timer = ThreadTimer::start(self.since(Self::now()));
        select(pin!(event), pin!(timer.0.rung.notified())).await;
    }
}

/// A timer that needs no runtime. Dropping it ends its thread.
struct ThreadTimer(Arc<Bell>);

#[derive(Default)]
struct Bell {
    rung: Notify,
    is_cancelled: Mutex<bool>,
    cancelled: Condvar,
}

impl ThreadTimer {
    fn start(duration: Duration) -> Self {
        let timer = Self(Arc::default());
        let bell = timer.0.clone();
        let ring = move || {
            let mut is_cancelled = bell.is_cancelled.lock();
            if !*is_cancelled {
                bell.cancelled.wait_for(&mut is_cancelled, duration);
            }
            // The waker may drop the timer, which takes this lock.
            drop(is_cancelled);
            bell.rung.notify_one();
        };
        if crate::thread::spawn("healthz-timer", Box::new(ring)).is_err() {
            // Ending the wait at once is better than never.
            timer.0.rung.notify_one();
        }
        timer
    }
}

impl Drop for ThreadTimer {
    fn drop(&mut self) {
        *self.0.is_cancelled.lock() = true;
        self.0.cancelled.notify_one();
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
