//! Several servers, any of which will do. Each is a check of the engine; the whole is a handle.

mod builder;
mod list;
mod member;
mod quorum;
mod rotation;
mod set;

use std::fmt;
use std::sync::Arc;

pub use self::builder::BackendsBuilder;
use self::set::BackendSet;
use crate::check::Check;
use crate::clock::Moment;
use crate::error::ConfigError;
use crate::report::Report;
use crate::source::Source;
use crate::source::handle::{HandleRef, source_is_handle};

/// Servers that are checked in the background, so that the app can [`pick`](Self::pick) a healthy
/// one.
///
/// As a source it passes while enough of them are healthy, and is degraded while some are not. The
/// reason says which: `DOWN b (TIMEOUT)`. Clones share one state, and dropping the last one ends
/// their runs.
///
/// ```
/// use healthz_core::{Backends, Check, Failure};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), healthz_core::ConfigError> {
/// let cloud = Backends::builder()
///     .backend("a", "https://a.example", || async { Err(Failure::new("REFUSED")) })
///     .backend("b", "https://b.example", || async { Ok(()) })
///     .build()?;
/// let check = Check::readiness("cloud", cloud.clone());
///
/// cloud.first_verdicts().await;
/// assert_eq!(cloud.pick(), Some("https://b.example"));
/// # Ok(())
/// # }
/// ```
///
/// A pass rests on the last runs, and does not prove that the next request will succeed.
pub struct Backends<T>(Arc<BackendSet<T>>);

impl<T: Send + Sync + 'static> Backends<T> {
    /// The value of a healthy backend, or `None` if there is none. It neither waits nor starts a run.
    pub fn pick(&self) -> Option<T>
    where
        T: Clone,
    {
        Some(self.0.pick()?.value.clone())
    }

    /// Whether enough backends are healthy. It neither waits nor starts a run.
    pub fn is_healthy(&self) -> bool {
        self.0.has_quorum()
    }

    /// Whether this backend is healthy; an unknown one is not. It neither waits nor starts a run.
    pub fn is_backend_healthy(&self, name: &str) -> bool {
        let mut list = self.0.list.lock();
        let list = list.catch_up(Moment::now());
        list.ids.get(name).is_some_and(|id| list.tally.healthy.contains(id))
    }

    /// The state and history of each backend. The verdict of the report is that of the worst one.
    pub fn report(&self) -> Report {
        let checks = self.0.nodes().into_iter().map(|node| {
            node.refresh();
            node.lock().report(Moment::now())
        });
        Report::of(checks.collect())
    }

    /// Resolves when the first run of each backend has ended, so at the latest at the timeout.
    pub async fn first_verdicts(&self) {
        for node in self.0.nodes() {
            if node.refresh().is_pending() {
                node.wait_as_gate().await;
            }
            // The thread that has ended the run may not have told the list yet.
            node.changed.raise();
        }
    }

    /// Adds a backend, last in order, and checks it at once. A source that is itself a `Backends` is
    /// read once in each interval here, while one given to the builder is followed at once.
    ///
    /// # Errors
    ///
    /// A bad or duplicate name.
    pub fn add(
        &self,
        name: impl Into<String>,
        value: T,
        source: impl Source,
    ) -> Result<(), ConfigError> {
        // Only `add` could close a circle of sets, in which each would wait for the next one's lock.
        let check = match source.__handle().filter(|handle| handle.0.reads_other_handles()) {
            None => Check::readiness(name, source),
            Some(HandleRef(set)) => Check::readiness(name, move || async move {
                let outcome = || set.read(Moment::now()).outcome;
                if let Some(changed) = set.changed() {
                    changed.until(|| !outcome().is_err_and(|it| it.is_pending())).await;
                }
                outcome()
            }),
        };
        self.0.start(&self.0.insert(check, value)?);
        Ok(())
    }

    /// Removes a backend and drops its run, if any. False if there is none of that
    /// name. With no backend left, the whole fails.
    pub fn remove(&self, name: &str) -> bool {
        let Some(member) = self.0.list.lock().remove(name) else { return false };
        member.node.retire();
        true
    }
}

impl<T: Send + Sync + 'static> Source for Backends<T> {
    source_is_handle!();
}

impl<T> Clone for Backends<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> fmt::Debug for Backends<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = Vec::from_iter(self.0.nodes().iter().map(|node| node.label.name.clone()));
        f.debug_tuple("Backends").field(&names).finish()
    }
}
