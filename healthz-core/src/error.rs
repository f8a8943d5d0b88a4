//! The error for a setup that makes no sense.

use std::fmt::{self, Display};

use crate::text::cut;

/// A check, a backend or a builder was set up in a way that makes no sense. The message names it
/// and the cause.
#[derive(Clone, PartialEq, Eq)]
pub struct ConfigError(String);

impl ConfigError {
    /// An error with this message, for [`Source::validate_source`](crate::Source::validate_source).
    pub fn new(message: impl Display) -> Self {
        Self(message.to_string())
    }

    /// `noun` is what the user calls the thing named: a check or a backend.
    pub(crate) fn about(noun: &str, name: &str, cause: impl Display) -> Self {
        Self(format!("{noun} {:?}: {cause}", cut(name, 256)))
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
