//! The app's handle on its checks.

mod builder;
mod drain;
mod internals;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

pub use self::builder::HealthBuilder;
pub use self::internals::Internals;
use crate::check::{Check, ConfigError, Options};
use crate::engine::{Engine, Memo, Node, Question, Watch};
use crate::probe::{Probe, Status};
use crate::report::Report;

/// The checks of one service, and their cached results.
///
/// Clones are cheap and share everything. Dropping the last one ends its tasks.
#[derive(Clone)]
pub struct Health(Arc<Owner>);

/// Tasks and streams hold the engine but not this, so that they do not keep it open.
struct Owner {
    engine: Arc<Engine>,
    defaults: Options,
    overrides: BTreeMap<String, Options>,
    statuses: [Memo<Status>; Probe::ALL.len()],
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.engine.close();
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
        self.insert(check).map(|node| node.start())
    }

    /// Removes a check and drops its run, if any. False if there is none of that name, and for
    /// the built-in `shutdown`.
    pub fn remove(&self, name: &str) -> bool {
        self.0.engine.remove(name)
    }

    /// Answers a probe as its route would: from the cache, or after waiting for the runs that are
    /// due, at most until the [deadline](HealthBuilder::deadline).
    pub async fn report(&self, probe: Probe) -> Report {
        let snapshot = self.0.engine.ask(&Question::probe(probe)).await;
        snapshot.report.expect("only a question with a name can go unanswered")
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
        Watch::new(self.0.engine.clone().watch(Question::probe(probe)))
    }

    #[inline]
    pub(crate) fn engine(&self) -> &Engine {
        &self.0.engine
    }

    fn insert(&self, check: Check) -> Result<Arc<Node>, ConfigError> {
        let name = check.name().clone();
        let overrides = self.0.overrides.get(&*name).copied().unwrap_or_default();
        let node = check
            .validate(overrides, self.0.defaults)
            .and_then(|check| self.0.engine.insert(check));
        node.map_err(|cause| ConfigError::about("check", &name, cause))
    }
}

impl fmt::Debug for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Health").field("draining", &self.is_draining()).finish_non_exhaustive()
    }
}
