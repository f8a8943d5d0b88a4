//! Several servers, any of which will do. Each is a check of the engine; the whole is a handle.

mod builder;
mod pool;
mod quorum;
mod rotation;

use std::fmt;
use std::sync::Arc;

pub use self::builder::BackendsBuilder;
use self::pool::Pool;
use crate::check::Check;
use crate::clock::Moment;
use crate::error::ConfigError;
use crate::failure::hard_failure;
use crate::report::Report;
use crate::source::Source;
use crate::source::handle::{Handle, source_is_handle};

/// Servers that are probed in the background, so that the app can [`pick`](Self::pick) a healthy
/// one.
///
/// As a source it passes while enough of them are healthy, and is degraded while some are not. The
/// reason says which: `DOWN b (TIMEOUT)`. Clones share one state, and dropping the last one ends
/// the probing.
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
pub struct Backends<T>(Arc<Pool<T>>);

impl<T: Send + Sync + 'static> Backends<T> {
    /// Starts to declare them.
    pub fn builder() -> BackendsBuilder<T> {
        BackendsBuilder::new()
    }

    /// The value of a healthy backend, or `None` if there is none. It neither waits nor probes.
    pub fn pick(&self) -> Option<T>
    where
        T: Clone,
    {
        self.0.pick().map(|member| member.value.clone())
    }

    /// Whether enough backends are healthy. It neither waits nor probes.
    pub fn is_healthy(&self) -> bool {
        hard_failure(&self.0.read(Moment::now()).outcome).is_none()
    }

    /// Whether this backend is healthy; an unknown one is not. It neither waits nor probes.
    pub fn is_backend_healthy(&self, name: &str) -> bool {
        self.0.member(name).is_some_and(|member| member.is_healthy())
    }

    /// The state and history of each backend. The verdict of the report is that of the worst one.
    pub fn report(&self) -> Report {
        let checks = self.0.nodes().iter().map(|node| node.look().report).collect();
        Report::of(checks)
    }

    /// Resolves when the first probe of each backend has ended, so at the latest at the timeout.
    pub async fn first_verdicts(&self) {
        for run in self.0.first_runs() {
            run.wait_out().await;
        }
    }

    /// Adds a backend, last in order, and probes it at once.
    ///
    /// # Errors
    ///
    /// A bad or duplicate name.
    pub fn add(
        &self,
        name: impl Into<String>,
        value: T,
        probe: impl Source,
    ) -> Result<(), ConfigError> {
        let node = self.0.insert(Check::readiness(name, probe), value)?;
        self.0.start(&[node]);
        Ok(())
    }

    /// Removes a backend and drops its probe, if one is running. False if there is none of that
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
        let nodes = self.0.nodes();
        let names: Vec<_> = nodes.iter().map(|node| &node.label.name).collect();
        f.debug_tuple("Backends").field(&names).finish()
    }
}
