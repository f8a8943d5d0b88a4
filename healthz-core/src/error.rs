//! The error for a setup that makes no sense.

use std::fmt::{self, Display};

use crate::secrets::without_secrets;
use crate::text::cut;

const MESSAGE_LIMIT: usize = 2048;

/// A check, a backend or a builder was set up in a way that makes no sense. The message names it
/// and the cause.
#[derive(Clone, PartialEq, Eq)]
pub struct ConfigError(String);

impl ConfigError {
    /// An error with this message, for [`Source::validate_source`](crate::Source::validate_source).
    /// Like the detail of a [`Failure`](crate::Failure), it is cut at 2 KiB, and loses its secrets.
    pub fn new(message: impl Display) -> Self {
        Self(without_secrets(message, MESSAGE_LIMIT))
    }

    /// `noun` is what the user calls the thing named: a check or a backend.
    pub(crate) fn about(noun: &str, name: &str, cause: impl Display) -> Self {
        Self::new(format_args!("{noun} {:?}: {cause}", cut(name, 256)))
    }
}

impl Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Shows the plain message, since this is what `main` prints when it returns the error.
impl fmt::Debug for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ConfigError({})", self.0)
    }
}

impl std::error::Error for ConfigError {}
