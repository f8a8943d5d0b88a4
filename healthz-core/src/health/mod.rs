//! What the app holds: its checks, and the ways to ask them.

mod builder;
mod drain;
mod exit;
mod signals;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;

pub use self::builder::HealthBuilder;
use crate::check::{Check, Options, Overrides, ValidCheck};
use crate::engine::{Engine, Memos, Question, Snapshot, Watch, watch};
use crate::error::ConfigError;
use crate::lifecycle::Lifecycle;
use crate::log::{flush_log, log_written};
use crate::probe::{Probe, Status};
use crate::report::{Report, RunReport};

/// The checks of one service, and their cached results.
///
/// Clones are cheap and share everything. Dropping the last one ends its tasks.
#[derive(Clone)]
pub struct Health(Arc<Owner>);

/// Tasks and streams hold the engine but not this, so that they do not keep it open.
struct Owner {
    engine: Arc<Engine>,
    /// The engine's, closer at hand: every request for the app asks whether it is draining.
    lifecycle: Arc<Lifecycle>,
    defaults: Options,
    overrides: Overrides,
    statuses: Memos<Probe, Status>,
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.engine.close();
        flush_log();
    }
}

impl Health {
    /// Starts to declare one.
    pub fn builder() -> HealthBuilder {
        HealthBuilder::default()
    }

    /// Adds a check while serving. The builder's defaults and settings apply to it.
    ///
    /// # Errors
    ///
    /// A bad or duplicate name, or an option that makes no sense. Nothing is changed then.
    pub fn add(&self, check: Check) -> Result<(), ConfigError> {
        let (engine, name) = (self.engine(), check.name().clone());
        let node = self.validate(check).and_then(|check| {
            engine.find_dependencies(&check.label)?;
            engine.insert(check)
        });
        node.map(|node| node.start()).map_err(|cause| ConfigError::about("check", &name, cause))
    }

    /// Removes a check and drops its run, if any. False if there is none of that name, and for
    /// the built-in `shutdown`.
    pub fn remove(&self, name: &str) -> bool {
        self.0.engine.remove(name)
    }

    /// Answers a probe as its route would: from the cache, or after waiting for the runs that are
    /// due. [`HealthBuilder::deadline`] says how long that can take.
    ///
    /// What it finds is in the log before it returns, so the caller can exit at once. A blocked log
    /// delays it by at most 200 ms.
    pub async fn report(&self, probe: Probe) -> Report {
        self.ask(&Question::probe(probe)).await.into_whole_report()
    }

    /// The verdict of [`report`](Self::report) alone. From the cache, it costs the same however many
    /// checks there are.
    pub async fn status(&self, probe: Probe) -> Status {
        if let Some(status) = self.0.statuses.get(self.engine(), None, &probe) {
            return status;
        }
        let snapshot = self.ask(&Question { is_brief: true, ..Question::probe(probe) }).await;
        let status = snapshot.report.as_ref().map_or(Status::Failing, Report::status);
        self.0.statuses.set(&snapshot, None, probe, &status);
        status
    }

    /// Like [`report`](Self::report), for one check or group of any class, as `/readyz/<name>`
    /// answers. `None` if there is none of that name.
    pub async fn report_named(&self, name: &str) -> Option<Report> {
        self.ask(&Question::named(name.into())).await.report
    }

    /// The last status of a check, or the worst in a group, so that a handler can fail fast. `None`
    /// if there is none of that name. It never waits, and it starts a run if one is due.
    ///
    /// This is the status before [`tolerate`](Check::tolerate), [`optional`](Check::optional) and
    /// [`excused_by`](Check::excused_by) soften it. Only recent evidence turns a request away. A check
    /// is degraded until its first run has ended, and so is a failure whose next run has been due for
    /// longer than the timeout. A pass that is old only because nobody asked still stands.
    ///
    /// ```
    /// use healthz_core::{Alarm, Check, Health, Status};
    ///
    /// let down = Alarm::new();
    /// let health = Health::builder().check(Check::readiness("db", down.clone()).optional()).build()?;
    /// down.raise();
    /// assert_eq!(health.peek("db"), Some(Status::Failing));
    /// # Ok::<(), healthz_core::ConfigError>(())
    /// ```
    pub fn peek(&self, name: &str) -> Option<Status> {
        self.engine().peek(name)
    }

    /// The current report, then one for each change of a status or a reason, also when only the
    /// passing of time causes it.
    ///
    /// While the stream exists its checks run as they fall due, at most ten times a second. A
    /// slow reader holds nothing up: it skips to the present state. The stream ends when the last
    /// `Health` is dropped.
    ///
    /// ```
    /// use healthz_core::{Health, Probe};
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), healthz_core::ConfigError> {
    /// let health = Health::builder().build()?;
    /// let mut changes = health.watch(Probe::Ready);
    /// assert!(changes.next().await.unwrap().is_healthy());
    ///
    /// health.drain();
    /// assert_eq!(changes.next().await.unwrap().reason(), "shutdown: DRAINING");
    /// # Ok(())
    /// # }
    /// ```
    pub fn watch(&self, probe: Probe) -> Watch {
        self.watch_every(probe, Duration::MAX)
    }

    /// Like [`watch`](Self::watch), with a new report also after each `interval` without a change,
    /// for a reader that shows ages or measured values. That is at most ten times a second.
    pub fn watch_every(&self, probe: Probe, interval: Duration) -> Watch {
        let reports = watch(self.0.engine.clone(), Question::probe(probe), interval);
        Watch::new(reports.filter_map(std::future::ready))
    }

    /// Like [`watch`](Self::watch), for one check or group of any class. The stream gives `None` in
    /// place of a report when there is none of that name, and goes on in case one is added.
    pub fn watch_named(&self, name: impl Into<String>) -> Watch<Option<Report>> {
        watch(self.0.engine.clone(), Question::named(name.into()), Duration::MAX)
    }

    /// Calls `hook` after each run of each check, from now on. This starts no run, and handles have
    /// none. Every hook that was given is called.
    ///
    /// The hook is called on the thread that counts the run, so it must not block. A panic in it is
    /// contained. It is kept as long as the `Health` is, so it should hold no clone of that.
    ///
    /// ```
    /// let health = healthz_core::Health::builder().build()?;
    /// health.on_run(|run| println!("{} took {:?}", run.name(), run.duration()));
    /// # Ok::<(), healthz_core::ConfigError>(())
    /// ```
    pub fn on_run(&self, hook: impl Fn(&RunReport) + Send + Sync + 'static) {
        self.engine().context.on_run(hook);
    }

    #[inline]
    pub(crate) fn engine(&self) -> &Engine {
        &self.0.engine
    }

    async fn ask(&self, question: &Question) -> Snapshot {
        let snapshot = self.engine().ask(question).await;
        log_written().await;
        snapshot
    }

    fn validate(&self, check: Check) -> Result<ValidCheck, String> {
        let overrides = self.0.overrides.of(check.name());
        check.validate(overrides, self.0.defaults)
    }
}

impl fmt::Debug for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Health").field("draining", &self.is_draining()).finish_non_exhaustive()
    }
}
