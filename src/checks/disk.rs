//! Checks the free space of a file system.
//!
//! ```
//! # use healthz::Source;
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() {
//! let source = healthz::disk::free_space(".", u64::MAX);
//! assert_eq!(source.check().await.unwrap_err().reason(), "NOSPACE");
//! # }
//! ```

use std::path::PathBuf;

use super::reason::io_failure;
use crate::{ConfigError, DetachedThread, Failure, Source};

/// A source that fails as `NOSPACE` while the file system of `path` has fewer than `min_bytes`
/// available to an unprivileged process.
pub fn free_space(path: impl Into<PathBuf>, min_bytes: u64) -> FreeSpace {
    FreeSpace {
        path: path.into(),
        min_bytes,
        warning_bytes: min_bytes,
        thread: DetachedThread::new(),
    }
}

/// The source that [`free_space`] gives.
#[derive(Clone, Debug)]
#[must_use = "a source does nothing until it is given to a `Check`"]
pub struct FreeSpace {
    path: PathBuf,
    min_bytes: u64,
    warning_bytes: u64,
    /// A network file system can hang.
    thread: DetachedThread,
}

impl FreeSpace {
    /// Degrades the check, as `LOW_SPACE`, while fewer than `bytes` are available.
    pub fn warn_below(mut self, bytes: u64) -> Self {
        self.warning_bytes = bytes;
        self
    }
}

impl Source for FreeSpace {
    async fn check(&self) -> Result<(), Failure> {
        let path = self.path.clone();
        let free = self.thread.run(move || fs4::available_space(path).map_err(io_failure)).await?;
        let failure = match free {
            _ if free < self.min_bytes => Failure::new("NOSPACE"),
            _ if free < self.warning_bytes => Failure::warning("LOW_SPACE"),
            _ => return Ok(()),
        };
        Err(failure.detail(format_args!("{free} bytes available at {}", self.path.display())))
    }

    fn validate_source(&self) -> Result<(), ConfigError> {
        let Self { warning_bytes, min_bytes, .. } = self;
        if warning_bytes < min_bytes {
            return Err(ConfigError::new(format!(
                "`warn_below` ({warning_bytes}) is under the minimum ({min_bytes}), so it would never warn"
            )));
        }
        Ok(())
    }
}
