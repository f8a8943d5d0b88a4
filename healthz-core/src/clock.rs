//! Time that cannot overflow, read from tokio's clock so that tests can pause it.

use std::ops::Add;
use std::time::{Duration, SystemTime};

use tokio::time::Instant;

/// Longer than this means never, which keeps every sum far from an `Instant`'s limit.
const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 60 * 60);

/// A point in time. `Never` is later than any other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Moment {
    At(Instant),
    Never,
}

impl Moment {
    #[inline]
    pub(crate) fn now() -> Self {
        Self::At(Instant::now())
    }

    /// Zero if `earlier` is not earlier.
    pub(crate) fn since(self, earlier: Self) -> Duration {
        match (self, earlier) {
            (Self::At(this), Self::At(earlier)) => this.saturating_duration_since(earlier),
            (Self::Never, Self::At(_)) => Duration::MAX,
            (_, Self::Never) => Duration::ZERO,
        }
    }

    /// This moment if it is still to come, else never.
    pub(crate) fn if_after(self, now: Self) -> Self {
        if self > now { self } else { Self::Never }
    }

    /// What a calendar said at this past moment. For display only.
    pub(crate) fn wall_time(self, now: Self) -> SystemTime {
        let wall = SystemTime::now();
        wall.checked_sub(now.since(self)).unwrap_or(wall)
    }

    pub(crate) async fn sleep(self) {
        self.limit(std::future::pending::<()>()).await;
    }

    /// Runs `future` until this moment, and gives `None` if it has not finished by then.
    pub(crate) async fn limit<F: Future>(self, future: F) -> Option<F::Output> {
        match self {
            Self::At(instant) => tokio::time::timeout_at(instant, future).await.ok(),
            Self::Never => Some(future.await),
        }
    }
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        match self {
            Self::At(instant) if duration < CENTURY => {
                instant.checked_add(duration).map_or(Self::Never, Self::At)
            }
            _ => Self::Never,
        }
    }
}
