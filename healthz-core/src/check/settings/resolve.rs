//! Which check each entry of the settings is for.

use std::collections::{BTreeMap, BTreeSet};

use crate::check::{Options, Overrides};
use crate::error::ConfigError;
use crate::log::log;
use crate::text::{Joined, cut};

impl Overrides {
    /// Finds the check of each entry among `names`, the checks given to the builder. This happens
    /// once, so that a check that is added later cannot change what a key means.
    pub(crate) fn resolve<'a>(
        self,
        names: impl Iterator<Item = &'a str>,
    ) -> Result<Self, ConfigError> {
        if self.checks.is_empty() {
            return Ok(self);
        }
        let names = Names::new(names);
        let mut entries = BTreeMap::<_, Vec<_>>::new();
        for (key, options) in &self.checks {
            if self.allow_unknown_checks && !names.has(key) {
                let key = cut(key, 256);
                log(move || {
                    tracing::warn!(target: "healthz", ?key, "setting ignored: this service has no such check");
                });
                continue;
            }
            entries.entry(names.find(key)?).or_default().push((key.as_str(), *options));
        }
        let merged =
            entries.iter().map(|(&name, entries)| Ok((name.into(), merge(name, entries)?)));
        Ok(Self { checks: merged.collect::<Result<_, ConfigError>>()?, ..self })
    }
}

/// The names of the checks, by their [`plain`] spelling.
struct Names<'a>(BTreeMap<String, BTreeSet<&'a str>>);

impl<'a> Names<'a> {
    fn new(names: impl Iterator<Item = &'a str>) -> Self {
        let mut by_spelling = BTreeMap::<_, BTreeSet<_>>::new();
        for name in names {
            by_spelling.entry(plain(name)).or_default().insert(name);
        }
        Self(by_spelling)
    }

    fn has(&self, key: &str) -> bool {
        self.0.contains_key(&plain(key))
    }

    fn find(&self, key: &str) -> Result<&'a str, ConfigError> {
        let Some(alike) = self.0.get(&plain(key)) else {
            let known: BTreeSet<_> = self.0.values().flatten().collect();
            let cause = format!("the settings name it, but the checks are {known:?}");
            return Err(ConfigError::about("unknown check", key, cause));
        };
        let only = alike.first().filter(|_| alike.len() == 1);
        alike.get(key).or(only).copied().ok_or_else(|| {
            let names = Joined(alike.iter().map(|name| format!("{name:?}")), " or ");
            let cause = format!("in the settings it could mean {names}; write the exact name");
            ConfigError::about("ambiguous check", key, cause)
        })
    }
}

/// A name as an environment variable can carry it: in lower case, with `_` for punctuation. A run
/// of punctuation becomes one `_`, since `__` usually separates the levels of a variable's name.
fn plain(name: &str) -> String {
    let mut plain = String::with_capacity(name.len());
    for c in name.chars() {
        if !matches!(c, '_' | '-' | '.' | ':' | '/') {
            plain.push(c.to_ascii_lowercase());
        } else if !plain.ends_with('_') {
            plain.push('_');
        }
    }
    plain
}

/// Joins the entries that reach one check, such as a file's `replica-lag` and the environment's
/// `REPLICA_LAG`. Where each came from is not known here. So a key that is spelt like a variable
/// wins, first in capitals and then in lower case. The exact name is taken to be the file's.
fn merge(name: &str, entries: &[(&str, Options)]) -> Result<Options, ConfigError> {
    let disagree = |a: Options, b: Options| a.or(b) != b.or(a);
    let spelt = |wanted: &str| entries.iter().find(|(key, _)| *key == wanted).map(|entry| entry.1);
    let as_variable = [plain(name).to_ascii_uppercase(), plain(name)];
    let by_rank = as_variable.iter().map(String::as_str).filter(|key| *key != name).chain([name]);
    let winners = by_rank.filter_map(spelt).fold(Options::default(), Options::or);
    let mut merged = winners;
    for (index, &(key, options)) in entries.iter().enumerate() {
        let is_rival = |other: &&(_, Options)| disagree(winners.or(other.1), winners.or(options));
        if let Some((rival, _)) = entries[..index].iter().find(is_rival) {
            let cause = format!(
                "the settings for {rival:?} and {key:?} both mean it, and give one option two values"
            );
            return Err(ConfigError::about("check", name, cause));
        }
        if disagree(winners, options) {
            let (check, key) = (name.to_owned(), key.to_owned());
            log(move || {
                tracing::warn!(target: "healthz", %check, %key, "setting ignored: another key sets the same option");
            });
        }
        merged = merged.or(options);
    }
    Ok(merged)
}
