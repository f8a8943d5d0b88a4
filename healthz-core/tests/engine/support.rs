use std::io;
use std::sync::Arc;
use std::time::Duration;

use healthz_core::{Check, Failure, Health, Probe, Source, Status};
use parking_lot::Mutex;
use tokio::time::Instant;

pub(crate) use healthz_core::Probe::{Live, Ready, Startup};
pub(crate) use healthz_core::Status::{Degraded, Failing, Passing};
pub(crate) use tokio::time::sleep;

pub(crate) const NEVER: Duration = Duration::MAX;

pub(crate) const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub(crate) const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub(crate) fn health(checks: impl IntoIterator<Item = Check>) -> Health {
    checks
        .into_iter()
        .fold(Health::builder(), |builder, check| builder.check(check))
        .build()
        .unwrap()
}

/// Asserts the status and the reason of a probe.
macro_rules! assert_probe {
    ($health:expr, $probe:expr, $status:expr, $reason:expr) => {{
        let report = $health.report($probe).await;
        assert_eq!((report.status(), &*report.reason()), ($status, $reason));
    }};
}
pub(crate) use assert_probe;

/// The status of a probe, and how long it took.
pub(crate) async fn timed(health: &Health, probe: Probe) -> (Status, Duration) {
    let start = Instant::now();
    (health.report(probe).await.status(), start.elapsed())
}

pub(crate) fn live_tasks() -> usize {
    tokio::runtime::Handle::current().metrics().num_alive_tasks()
}

/// Something to check, which the test controls.
#[derive(Clone, Default)]
pub(crate) struct Dependency(Arc<Mutex<Behaviour>>);

#[derive(Default)]
struct Behaviour {
    failure: Option<Failure>,
    latency: Duration,
    starts: Vec<Instant>,
    in_flight: usize,
}

impl Dependency {
    pub(crate) fn up() -> Self {
        Self::default()
    }

    pub(crate) fn down() -> Self {
        let dependency = Self::up();
        dependency.fail();
        dependency
    }

    pub(crate) fn slow(latency: Duration) -> Self {
        let dependency = Self::up();
        dependency.take(latency);
        dependency
    }

    pub(crate) fn pass(&self) {
        self.0.lock().failure = None;
    }

    pub(crate) fn fail(&self) {
        self.fail_with(Failure::new("DOWN"));
    }

    pub(crate) fn fail_with(&self, failure: Failure) {
        self.0.lock().failure = Some(failure);
    }

    pub(crate) fn take(&self, latency: Duration) {
        self.0.lock().latency = latency;
    }

    pub(crate) fn runs(&self) -> usize {
        self.0.lock().starts.len()
    }

    pub(crate) fn starts(&self) -> Vec<Instant> {
        self.0.lock().starts.clone()
    }

    pub(crate) fn in_flight(&self) -> usize {
        self.0.lock().in_flight
    }

    /// A readiness check of it, named `db`.
    pub(crate) fn db(&self) -> Check {
        Check::readiness("db", self.clone())
    }
}

impl Source for Dependency {
    async fn check(&self) -> Result<(), Failure> {
        struct InFlight<'a>(&'a Dependency);

        impl Drop for InFlight<'_> {
            fn drop(&mut self) {
                self.0.0.lock().in_flight -= 1;
            }
        }

        let (latency, failure) = {
            let mut behaviour = self.0.lock();
            behaviour.starts.push(Instant::now());
            behaviour.in_flight += 1;
            (behaviour.latency, behaviour.failure.clone())
        };
        let _in_flight = InFlight(self);
        if !latency.is_zero() {
            sleep(latency).await;
        }
        failure.map_or(Ok(()), Err)
    }
}

thread_local! {
    static LOG: Mutex<Vec<u8>> = Mutex::default();
}

/// The lines logged on this thread.
pub(crate) struct Log;

impl Log {
    /// The subscriber is global, since tracing caches which events are wanted across threads.
    pub(crate) fn capture() -> Self {
        let _ = tracing_subscriber::fmt()
            .without_time()
            .with_ansi(false)
            .with_writer(|| Log)
            .try_init();
        LOG.with(|log| log.lock().clear());
        Self
    }

    pub(crate) fn lines(&self) -> Vec<String> {
        LOG.with(|log| {
            String::from_utf8_lossy(&log.lock())
                .lines()
                .map(|line| line.trim().to_owned())
                .collect()
        })
    }
}

impl io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        LOG.with(|log| log.lock().write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
