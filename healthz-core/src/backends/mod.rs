//! Several servers, any of which will do. Each is a check of the engine; the whole is a handle.

mod agenda;
mod builder;
mod member;
mod quorum;
mod set;
mod table;
mod timers;
mod turns;

use std::fmt;
use std::sync::Arc;

pub use self::builder::BackendsBuilder;
use self::quorum::Standing;
use self::set::BackendSet;
use crate::check::Check;
use crate::clock::Moment;
use crate::error::ConfigError;
use crate::report::Report;
use crate::source::Source;
use crate::source::handle::source_is_handle;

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
pub struct Backends<T>(Arc<BackendSet<T>>);

impl<T: Send + Sync + 'static> Backends<T> {
    /// The value of a healthy backend, or `None` if there is none. It neither waits nor starts a run.
    pub fn pick(&self) -> Option<T>
    where
        T: Clone,
    {
        let mut table = self.0.table();
        let member =
            if self.0.by_priority { table.turns.first() } else { table.turns.next() }?.clone();
        // Cloning the value is user code.
        drop(table);
        Some(member.value.clone())
    }

    /// Whether enough backends are healthy. It neither waits nor starts a run.
    pub fn is_healthy(&self) -> bool {
        self.0.table().standing() == Standing::Met
    }

    /// Whether this backend is healthy; an unknown one is not. It neither waits nor starts a run.
    pub fn is_backend_healthy(&self, name: &str) -> bool {
        let table = self.0.table();
        table.member(name).is_some_and(|member| table.turns.contains(member.id))
    }

    /// The state and history of each backend. The verdict of the report is that of the worst one.
    pub fn report(&self) -> Report {
        let checks = self.0.members().into_iter().map(|member| {
            member.node.refresh();
            member.node.lock().report(Moment::now())
        });
        Report::of(checks.collect())
    }

    /// Resolves when the first run of each backend has ended, so at the latest at the timeout.
    pub async fn first_verdicts(&self) {
        let members = self.0.members().into_iter();
        let nodes: Vec<_> = members.map(|member| (member.id, member.node.clone())).collect();
        for (_, node) in &nodes {
            let verdict = node.refresh();
            if verdict.is_pending() {
                node.wait_out(&verdict).await;
            }
        }
        // A run wakes this before it tells the table.
        self.0.reread(nodes.iter().map(|&(id, _)| id));
    }

    /// Adds a backend, last in order, and checks it at once.
    ///
    /// # Errors
    ///
    /// A bad or duplicate name, or a source that is these same `Backends` or contains them.
    pub fn add(
        &self,
        name: impl Into<String>,
        value: T,
        source: impl Source,
    ) -> Result<(), ConfigError> {
        self.0.start(&self.0.insert(Check::readiness(name, source), value)?);
        Ok(())
    }

    /// Removes a backend and drops its run, if any. False if there is none of that
    /// name. With no backend left, the whole fails.
    pub fn remove(&self, name: &str) -> bool {
        self.0.remove(name)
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
        let members = self.0.members();
        let names: Vec<_> = members.iter().map(|member| member.name()).collect();
        f.debug_tuple("Backends").field(&names).finish()
    }
}
