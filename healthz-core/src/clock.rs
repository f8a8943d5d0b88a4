//! Time that cannot overflow, read from tokio's clock so that tests can pause it.

use std::ops::Add;
use std::pin::pin;
use std::sync::mpsc;
use std::time::{Duration, SystemTime};

use futures_util::future::select;
use tokio::sync::oneshot;
use tokio::time::Instant;

/// A century or more means never, which keeps every sum far from an `Instant`'s limit.
pub(crate) fn is_never(duration: Duration) -> bool {
    duration.as_secs() >= 3_155_760_000
}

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

    /// Whether it is still to come. For never, that takes no look at the clock.
    #[inline]
    pub(crate) fn is_ahead(self) -> bool {
        match self {
            Self::At(instant) => Instant::now() < instant,
            Self::Never => true,
        }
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

    /// Waits for `event`, at most until this moment, on any executor. Outside tokio the timer is a
    /// thread, since the app's runtime may be the very thing that is stalled.
    pub(crate) async fn wait_for(self, event: impl Future<Output = ()>) {
        if self == Self::Never || tokio::runtime::Handle::try_current().is_ok() {
            self.limit(event).await;
            return;
        }
        let ((_cancel_on_drop, cancelled), (alarm, rung)) =
            (mpsc::channel::<()>(), oneshot::channel());
        let timer = move || alarm.send(cancelled.recv_timeout(self.since(Self::now())));
        // If no thread can be had, the alarm is dropped, which ends the wait.
        let _ = std::thread::Builder::new().name("healthz-timer".into()).spawn(timer);
        select(pin!(event), rung).await;
    }
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        match self {
            Self::At(instant) if !is_never(duration) => {
                instant.checked_add(duration).map_or(Self::Never, Self::At)
            }
            _ => Self::Never,
        }
    }
}
