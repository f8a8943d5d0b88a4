//! What an operator has set, to win over the code, and which check each entry is for.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::policy::Options;
use crate::error::ConfigError;

#[derive(Clone, Debug, Default)]
pub(crate) struct Overrides {
    pub(crate) deadline: Option<Duration>,
    pub(crate) defaults: Options,
    pub(crate) checks: BTreeMap<String, Options>,
}

impl Overrides {
    /// Finds the check of each entry among `names`, the checks given to the builder.
    pub(crate) fn resolve<'a>(
        self,
        names: impl Iterator<Item = &'a str>,
    ) -> Result<Self, ConfigError> {
        let known: BTreeSet<_> =
            if self.checks.is_empty() { BTreeSet::new() } else { names.collect() };
        match self.checks.keys().find(|name| !known.contains(name.as_str())) {
            None => Ok(self),
            Some(name) => {
                let cause = format!("the settings name it, but the checks are {known:?}");
                Err(ConfigError::about("unknown check", name, cause))
            }
        }
    }

    /// The options set for the check with this name.
    pub(crate) fn of(&self, name: &str) -> Options {
        self.checks.get(name).copied().unwrap_or_default()
    }
}
