//! Handles that say whatever they were last told.

use std::sync::Arc;

use parking_lot::Mutex;

use super::{Handle, Reading, source_is_handle};
use crate::clock::Moment;
use crate::failure::{Failure, Kind, Outcome};
use crate::notifier::Notifier;
use crate::source::Source;

/// A source that the app sets. It starts `PENDING`, and the first probe after a change sees it.
///
/// Clones share one state. Dropping them changes nothing, so start-up work that panics never
/// counts as finished.
///
/// ```
/// use healthz_core::{Check, Flag, Health, Probe};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), healthz_core::ConfigError> {
/// let warmed = Flag::new();
/// let health = Health::builder().check(Check::startup("cache", warmed.clone())).build()?;
/// assert_eq!(health.report(Probe::Startup).await.reason(), "cache: PENDING");
///
/// warmed.pass();
/// assert!(health.report(Probe::Startup).await.is_healthy());
/// # Ok(())
/// # }
/// ```
///
/// A pass does not prove that the code which would report a problem still runs.
#[derive(Clone, Debug)]
pub struct Flag(Arc<Stored>);

impl Flag {
    /// A flag that is `PENDING`.
    pub fn new() -> Self {
        Self(Stored::new(Err(Failure::pending())))
    }

    /// Makes it pass.
    pub fn pass(&self) {
        self.0.set(Ok(()));
    }

    /// Makes it fail or, given a [`Failure::warning`], degrades it.
    pub fn fail(&self, failure: Failure) {
        self.0.set(Err(failure));
    }
}

impl Default for Flag {
    fn default() -> Self {
        Self::new()
    }
}

impl Source for Flag {
    source_is_handle!();
}

/// A source that fails while raised, with the name of its check as the reason, like etcd's
/// `NOSPACE`. It starts clear, and the first probe after a change sees it. Clones share one state.
///
/// ```
/// use healthz_core::{Alarm, Check, Health, Probe};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), healthz_core::ConfigError> {
/// let no_space = Alarm::new();
/// let health = Health::builder().check(Check::readiness("NOSPACE", no_space.clone())).build()?;
///
/// no_space.raise();
/// assert_eq!(health.report(Probe::Ready).await.reason(), "NOSPACE");
/// no_space.clear();
/// assert!(health.report(Probe::Ready).await.is_healthy());
/// # Ok(())
/// # }
/// ```
///
/// A pass does not prove that the code which would raise it still runs.
#[derive(Clone, Debug)]
pub struct Alarm(Arc<Stored>);

impl Alarm {
    /// An alarm that is clear.
    pub fn new() -> Self {
        Self(Stored::new(Ok(())))
    }

    /// Makes it fail.
    pub fn raise(&self) {
        self.0.set(Err(Failure::new("ALARM").of_kind(Kind::Alarm)));
    }

    /// Makes it pass.
    pub fn clear(&self) {
        self.0.set(Ok(()));
    }

    /// Whether it is raised.
    pub fn is_raised(&self) -> bool {
        self.0.outcome.lock().is_err()
    }
}

impl Default for Alarm {
    fn default() -> Self {
        Self::new()
    }
}

impl Source for Alarm {
    source_is_handle!();
}

#[derive(Debug)]
pub(crate) struct Stored {
    outcome: Mutex<Outcome>,
    changed: Notifier,
}

impl Stored {
    pub(crate) fn new(outcome: Outcome) -> Arc<Self> {
        Arc::new(Self { outcome: Mutex::new(outcome), changed: Notifier::default() })
    }

    fn set(&self, outcome: Outcome) {
        *self.outcome.lock() = outcome;
        self.changed.raise();
    }
}

impl Handle for Stored {
    fn read(&self, _now: Moment) -> Reading {
        Reading::steady(self.outcome.lock().clone())
    }

    fn changed(&self) -> Option<&Notifier> {
        Some(&self.changed)
    }
}
