//! A source that is given after its check has been declared.

use std::fmt;
use std::sync::{Arc, OnceLock};

use super::{Runnable, Source};
use crate::error::ConfigError;
use crate::failure::Failure;

/// A source that is `PENDING` until it is [set](Self::set) to another. Clones share one state.
///
/// It lets an app declare a check and answer probes before it has connected to the dependency.
///
/// ```
/// use healthz_core::{Late, Source};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), healthz_core::ConfigError> {
/// let db = Late::new();
/// assert!(db.check().await.unwrap_err().is_pending());
///
/// db.set(|| async { Ok(()) })?;
/// assert!(db.check().await.is_ok());
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Default)]
pub struct Late(Arc<OnceLock<Box<dyn Runnable>>>);

impl Late {
    /// One that is not set.
    pub fn new() -> Self {
        Self::default()
    }

    /// Gives it its source, from the next run on.
    ///
    /// # Errors
    ///
    /// If the source's own settings make no sense, or if this has been set before.
    pub fn set(&self, source: impl Source) -> Result<(), ConfigError> {
        source.validate_source()?;
        self.0.set(Box::new(source)).map_err(|_| ConfigError::new("a `Late` can be set only once"))
    }
}

impl Source for Late {
    async fn check(&self) -> Result<(), Failure> {
        self.0.get().ok_or_else(Failure::pending)?.run().await
    }
}

impl fmt::Debug for Late {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Late").field("is_set", &self.0.get().is_some()).finish()
    }
}
