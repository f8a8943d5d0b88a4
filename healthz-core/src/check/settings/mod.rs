//! Options that an operator sets in the app's own configuration.

mod resolve;
mod value;

use std::time::Duration;

use serde::de::{self, Deserialize, Deserializer};

use self::value::{Invalid, Value};
use super::{Options, Overrides};
use crate::error::ConfigError;

const DEFAULT_KEYS: &str = "deadline, ttl, failure_ttl, timeout, allow_unknown_checks and checks";
const CHECK_KEYS: &str = "ttl, failure_ttl, timeout, every, max_age, failure_threshold, \
                          success_threshold, tolerate, restart_after, optional and enabled";

/// The options that an operator sets, read with serde from any self-describing format and given to
/// [`HealthBuilder::settings`](crate::HealthBuilder::settings). It needs the feature `settings`.
///
/// The keys are `deadline`, the defaults `ttl`, `failure_ttl` and `timeout`, and `checks`: a table
/// for each check, with the names of [`Check`](crate::Check)'s options. Durations have a unit
/// (`500ms`, `1.5s`, `1m 30s`) or are `never`. `off` switches off `every`, `tolerate` and
/// `restart_after`. An unknown key, or a number without a unit, is an error that names it.
///
/// So that an environment variable can name any check, `nospace` matches `NOSPACE`, and
/// `replica_lag` matches `replica-lag`. A key that fits two checks, and is not the name of one, is an error.
/// So is a key that fits no check, unless `allow_unknown_checks = true` makes that a warning.
///
/// ```
/// use healthz_core::{Check, Health, Settings};
///
/// let settings: Settings = toml::from_str(r#"
///     ttl = "2s"
///
///     [checks.db]
///     timeout = "1.5s"
///     optional = true
/// "#)?;
/// let health = Health::builder()
///     .check(Check::readiness("db", || async { Ok(()) }))
///     .settings(settings)
///     .build()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Settings(Overrides);

impl Settings {
    /// Reads a duration by the rules of the settings, for a key or a variable of your own.
    ///
    /// # Errors
    ///
    /// If `text` is neither `never` nor a duration with a unit. The message says what to write.
    #[doc(hidden)]
    pub fn parse_duration(text: &str) -> Result<Duration, ConfigError> {
        Value::Scalar(text.into()).duration().map_err(|invalid| ConfigError::new(invalid.cause))
    }

    pub(crate) fn into_overrides(self) -> Overrides {
        self.0
    }
}

impl<'de> Deserialize<'de> for Settings {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        overrides(&Value::deserialize(deserializer)?).map(Self).map_err(de::Error::custom)
    }
}

fn overrides(settings: &Value) -> Result<Overrides, Invalid> {
    let mut overrides = Overrides::default();
    settings.each_entry(|key, value| {
        match key {
            "deadline" => overrides.deadline = Some(value.duration()?),
            "ttl" | "failure_ttl" | "timeout" => set(&mut overrides.defaults, key, value)?,
            "allow_unknown_checks" => {
                overrides.allow_unknown_checks = value.parse("true or false")?
            }
            "checks" => value.each_entry(|name, check| {
                let options = overrides.checks.entry(name.to_owned()).or_default();
                check.each_entry(|key, value| set(options, key, value))
            })?,
            _ => return Err(format!("unknown key; the keys are {DEFAULT_KEYS}").into()),
        }
        Ok(())
    })?;
    Ok(overrides)
}

fn set(options: &mut Options, key: &str, value: &Value) -> Result<(), Invalid> {
    match key {
        "ttl" => options.ttl = Some(value.duration()?),
        "failure_ttl" => options.failure_ttl = Some(value.duration()?),
        "timeout" => options.timeout = Some(value.duration()?),
        "every" => options.every = Some(value.duration_or_off()?),
        "max_age" => options.max_age = Some(value.duration()?),
        "failure_threshold" => options.failure_threshold = Some(value.parse("a whole number")?),
        "success_threshold" => options.success_threshold = Some(value.parse("a whole number")?),
        "tolerate" => options.tolerate = Some(value.duration_or_off()?.unwrap_or(Duration::ZERO)),
        "restart_after" => {
            options.restart_after = Some(value.duration_or_off()?.unwrap_or(Duration::MAX))
        }
        "optional" => options.optional = Some(value.parse("true or false")?),
        "enabled" => options.enabled = Some(value.parse("true or false")?),
        _ => return Err(format!("unknown key; the keys of a check are {CHECK_KEYS}").into()),
    }
    Ok(())
}
