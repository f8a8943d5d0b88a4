//! A handle that tells a busy runtime from a wedged one.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::{Handle, Reading, source_is_handle};
use crate::clock::Moment;
use crate::error::ConfigError;
use crate::failure::{Failure, Kind};
use crate::log::log;
use crate::notifier::Notifier;
use crate::pause::RunningClock;
use crate::reason;
use crate::source::Source;
use crate::work::Work;

/// A source that watches tokio runtimes. Clones share one state.
///
/// A small task on each runtime asks to be woken every tenth of the limit, or twice a second if
/// that is sooner. The verdict is that of the worst runtime:
///
/// | The wake-up is late by | Verdict |
/// |---|---|
/// | a second, or a quarter of the limit if that is less | degraded, `LAGGING` |
/// | the whole limit | failing, `STALLED` |
///
/// A pause of the whole process does not count. A process that can open no file or socket cannot
/// serve either, so that counts like a late wake-up, with the reason `EXHAUSTED`.
///
/// When its last runtime has shut down it fails as `STOPPED`, except during a drain. A wedged
/// runtime cannot serve this verdict, so pair it with `HealthServer`.
///
/// ```
/// use healthz_core::{Check, Health, Probe, Watchdog};
/// use std::time::Duration;
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), healthz_core::ConfigError> {
/// let runtime = Watchdog::runtime(Duration::from_secs(30));
/// let health = Health::builder().check(Check::liveness("runtime", runtime)).build()?;
/// assert!(health.report(Probe::Live).await.is_healthy());
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct Watchdog(Arc<Runtimes>);

impl Watchdog {
    /// Watches the current runtime. Outside a runtime it is `PENDING` until one is
    /// [attached](Self::attach).
    pub fn runtime(limit: Duration) -> Self {
        let (clock, ticks, changed, work) = Default::default();
        let runtimes = Runtimes { limit, clock, ticks, changed, work };
        let watchdog = Self(Arc::new(runtimes));
        watchdog.attach();
        watchdog
    }

    /// Watches the current runtime too, until it shuts down. Call it in actix-web's `App` factory,
    /// which runs once on each worker. Outside a runtime it logs a warning and watches nothing.
    pub fn attach(&self) {
        let Ok(runtime) = tokio::runtime::Handle::try_current() else {
            log(
                || tracing::warn!(target: "healthz", "the watchdog found no tokio runtime to watch"),
            );
            return;
        };
        runtime.spawn(self.ticker());
    }

    /// From now on, the detail of a stall names the piece of `work` that blocks its thread.
    #[doc(hidden)]
    pub fn blame(&self, work: &Work) {
        self.0.work.get_or_init(|| work.clone());
    }

    /// Watches whatever polls the future that this gives, for as long as that future exists. Poll it
    /// beside a server in `main`, whose thread can block while the runtime's workers go on.
    #[doc(hidden)]
    pub fn ticker(&self) -> impl Future<Output = ()> + Send + use<> {
        let (_stop_on_drop, stopped) = oneshot::channel();
        let (due, period) = (self.0.clock.now() + self.0.period(), self.0.period());
        let id = self.0.change(|ticks| {
            ticks.attached += 1;
            let tick = Tick { due, was_late: false, lacks_descriptors: false, _stop_on_drop };
            ticks.running.insert(ticks.attached, tick);
            ticks.attached
        });
        Ticker { runtimes: Arc::downgrade(&self.0), id }.run(Moment::now() + period, stopped)
    }
}

impl Source for Watchdog {
    source_is_handle!();

    fn validate_source(&self) -> Result<(), ConfigError> {
        if self.0.limit.is_zero() {
            return Err(ConfigError::new("the watchdog's limit must be greater than zero"));
        }
        Ok(())
    }
}

#[derive(Debug)]
struct Runtimes {
    limit: Duration,
    clock: RunningClock,
    ticks: Mutex<Ticks>,
    changed: Notifier,
    work: OnceLock<Work>,
}

#[derive(Debug, Default)]
struct Ticks {
    attached: u64,
    running: BTreeMap<u64, Tick>,
}

#[derive(Debug)]
struct Tick {
    /// On the running clock.
    due: Moment,
    /// Whether the previous one lagged, so that steady overload reads as steadily degraded.
    was_late: bool,
    lacks_descriptors: bool,
    _stop_on_drop: oneshot::Sender<()>,
}

impl Runtimes {
    fn period(&self) -> Duration {
        (self.limit / 10).clamp(Duration::from_millis(1), Duration::from_millis(500))
    }

    fn long_delay(&self) -> Duration {
        (self.limit / 4).min(Duration::from_secs(1))
    }

    fn change<T>(&self, change: impl FnOnce(&mut Ticks) -> T) -> T {
        // Before as well, so that a stall that nobody probed still reaches the log.
        self.changed.raise();
        let result = change(&mut self.ticks.lock());
        self.changed.raise();
        result
    }

    fn judge(&self, now: Moment) -> Reading {
        let ticks = self.ticks.lock();
        let Some(due) = ticks.running.values().map(|tick| tick.due).min() else {
            return Reading::steady(Err(match ticks.attached {
                0 => Failure::pending().detail("no runtime is attached"),
                _ => Failure::new(reason::STOPPED)
                    .detail("the runtime has shut down")
                    .of_kind(Kind::Stopped),
            }));
        };
        let (now, lag) = self.clock.at(now);
        let (lags_at, stalls_at) = (due + self.long_delay(), due + self.limit);
        let (reason, mut detail) = if ticks.running.values().any(|tick| tick.lacks_descriptors) {
            (reason::EXHAUSTED, "the process has no file descriptor left".into())
        } else if now >= stalls_at {
            (reason::STALLED, format!("a runtime has run nothing for {:.1?}", now.since(due)))
        } else {
            (reason::LAGGING, format!("tasks wait {:?} or more to run", self.long_delay()))
        };
        let mut until = Moment::NEVER;
        if let Some(work) =
            self.work.get().filter(|_| now >= lags_at && reason != reason::EXHAUSTED)
        {
            // The search takes a while, so a later reading has to show what it has found.
            (detail, until) = (detail + &work.blocking(), now + lag + self.period());
        }
        if now >= stalls_at {
            let outcome = Err(Failure::new(reason).detail(detail));
            Reading { since: Some(stalls_at + lag), until, ..Reading::steady(outcome) }
        } else if now >= lags_at || ticks.running.values().any(|tick| tick.was_late) {
            let outcome = Err(Failure::warning(reason).detail(detail));
            Reading { until: until.min(stalls_at + lag), ..Reading::steady(outcome) }
        } else {
            Reading { until: lags_at + lag, ..Reading::steady(Ok(())) }
        }
    }
}

impl Handle for Runtimes {
    fn read(&self, now: Moment) -> Reading {
        Reading { limit: Some(self.limit), ..self.judge(now) }
    }

    fn changed(&self) -> Option<&Notifier> {
        Some(&self.changed)
    }
}

/// The task on one runtime. It is dropped with that runtime.
struct Ticker {
    runtimes: Weak<Runtimes>,
    id: u64,
}

impl Ticker {
    async fn run(self, mut wakes_at: Moment, mut stopped: oneshot::Receiver<()>) {
        while !wakes_at.wait_for(&mut stopped).await {
            let Some(runtimes) = self.runtimes.upgrade() else { return };
            wakes_at = Moment::now() + runtimes.period();
            let (now, lacks_descriptors) = (runtimes.clock.now(), lacks_descriptors());
            runtimes.change(|ticks| {
                let Some(tick) = ticks.running.get_mut(&self.id) else { return };
                let was_exhausted =
                    std::mem::replace(&mut tick.lacks_descriptors, lacks_descriptors);
                if !lacks_descriptors {
                    tick.was_late = now >= tick.due + runtimes.long_delay() && !was_exhausted;
                    tick.due = now + runtimes.period();
                }
            });
        }
    }
}

/// `io::ErrorKind` has no variant for ENFILE and EMFILE, which are 23 and 24 on every Unix.
fn lacks_descriptors() -> bool {
    cfg!(unix)
        && std::fs::File::open("/dev/null")
            .is_err_and(|it| matches!(it.raw_os_error(), Some(23 | 24)))
}

impl Drop for Ticker {
    fn drop(&mut self) {
        if let Some(runtimes) = self.runtimes.upgrade() {
            runtimes.change(|ticks| ticks.running.remove(&self.id));
        }
    }
}
