use std::cell::Cell;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use healthz_core::adapter::{Answer, Request, Responder};
use healthz_core::{Check, Failure, Health, Probe, Reply, Source, Status};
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
    Health::builder().checks(checks).build().unwrap()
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

/// It runs tasks only while it is being blocked on, and is stalled otherwise.
pub(crate) fn paused_runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().start_paused(true).build().unwrap()
}

pub(crate) fn live_tasks() -> usize {
    tokio::runtime::Handle::current().metrics().num_alive_tasks()
}

struct Get<'a>(Option<&'a str>);

impl Request for Get<'_> {
    fn method(&self) -> &str {
        "GET"
    }

    fn query(&self) -> Option<&str> {
        self.0
    }

    fn headers(&self, _: &str) -> impl Iterator<Item = &[u8]> {
        std::iter::empty()
    }
}

pub(crate) fn answer(responder: &Responder, path: &str, query: Option<&str>) -> Answer {
    responder.route(path).unwrap().answer(&Get(query))
}

/// Asks as an adapter does.
pub(crate) async fn get(responder: &Responder, path: &str, query: Option<&str>) -> Reply {
    answer(responder, path, query).await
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
    static LOG_IS_BROKEN: Cell<bool> = const { Cell::new(false) };
}

/// The lines logged on this thread, as they are on a paused clock.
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
        LOG_IS_BROKEN.set(false);
        Self
    }

    /// As a subscriber does whose pipe has broken.
    pub(crate) fn panic_on_each_line(&self) {
        LOG_IS_BROKEN.set(true);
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
        let written = LOG.with(|log| log.lock().write(bytes));
        if LOG_IS_BROKEN.get() {
            std::panic::resume_unwind(Box::new(()));
        }
        written
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
