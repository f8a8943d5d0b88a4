//! A setting as it was written, so that an error can name its key in any format.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::de::{Deserialize, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};

use crate::secrets::without_secrets;
use crate::text::{Joined, OneLine, cut};

/// Scalars are kept as text, since that is all that environment variables can give.
pub(super) enum Value {
    Scalar(String),
    Table(Vec<(String, Value)>),
    List,
    Null,
}

/// What is wrong, and under which keys.
pub(super) struct Invalid {
    /// Innermost first.
    keys: Vec<String>,
    pub(super) cause: String,
}

impl From<String> for Invalid {
    fn from(cause: String) -> Self {
        Self { keys: Vec::new(), cause }
    }
}

impl fmt::Display for Invalid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.keys.is_empty() {
            return write!(f, "health settings: {}", self.cause);
        }
        write!(f, "health setting `{}`: {}", Joined(self.keys.iter().rev(), "."), self.cause)
    }
}

impl Value {
    pub(super) fn each_entry(
        &self,
        mut visit: impl FnMut(&str, &Self) -> Result<(), Invalid>,
    ) -> Result<(), Invalid> {
        let entries = match self {
            Self::Table(entries) => entries,
            // An empty section in YAML.
            Self::Null => return Ok(()),
            _ => return Err(self.unexpected("a table")),
        };
        let mut seen = BTreeSet::new();
        for (key, value) in entries {
            let result = if seen.insert(key) {
                visit(key, value)
            } else {
                Err("given twice".to_owned().into())
            };
            result.map_err(|mut invalid: Invalid| {
                invalid.keys.push(cut(OneLine(key), 160));
                invalid
            })?;
        }
        Ok(())
    }

    pub(super) fn parse<T: FromStr>(&self, expected: &str) -> Result<T, Invalid> {
        let parsed = self.text().and_then(|text| text.to_ascii_lowercase().parse().ok());
        parsed.ok_or_else(|| self.unexpected(expected))
    }

    pub(super) fn duration(&self) -> Result<Duration, Invalid> {
        const EXPECTED: &str = "a duration such as \"500ms\", \"1.5s\" or \"1m 30s\"";
        let text = self.text().ok_or_else(|| self.unexpected(EXPECTED))?;
        if text.eq_ignore_ascii_case("never") {
            Ok(Duration::MAX)
        } else if text.len() > 64 {
            // The messages below repeat the text.
            Err(self.unexpected(EXPECTED))
        } else if text.starts_with('-') {
            Err(format!("{text:?} is negative, and a duration cannot be").into())
        } else if text.parse::<f64>().is_ok()
            && text.chars().all(|c| c.is_ascii_digit() || c == '.')
        {
            Err(format!("{text} has no unit; write \"{text}s\" or \"{text}ms\"").into())
        } else if text.contains('M') {
            // The parser would take it for months.
            Err(format!(
                "{text:?} has a capital M; write \"m\" for minutes, \"ms\" for milliseconds"
            )
            .into())
        } else {
            sum_of_terms(text).ok_or_else(|| self.unexpected(EXPECTED))
        }
    }

    pub(super) fn duration_or_off(&self) -> Result<Option<Duration>, Invalid> {
        // YAML 1.1 reads a bare `off` as false.
        let is_off = |text: &str| text.eq_ignore_ascii_case("off") || text == "false";
        if self.text().is_some_and(is_off) { Ok(None) } else { self.duration().map(Some) }
    }

    fn text(&self) -> Option<&str> {
        match self {
            Self::Scalar(text) => Some(text.trim()),
            _ => None,
        }
    }

    fn unexpected(&self, expected: &str) -> Invalid {
        let found = match self {
            Self::Scalar(text) => format!("{:?}", without_secrets(text, 64)),
            Self::Table(_) => "a table".into(),
            Self::List => "a list".into(),
            Self::Null => "nothing".into(),
        };
        format!("expected {expected}, found {found}").into()
    }
}

/// Adds up terms such as `1.5h` and `30m`. humantime reads only their units, because it has no
/// fractions before version 2.3, and many apps have locked 2.1.
fn sum_of_terms(text: &str) -> Option<Duration> {
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    let (number, rest) = text.split_at(text.find(|c| !is_numeric(c))?);
    let (unit, rest) = rest.split_at(rest.find(is_numeric).unwrap_or(rest.len()));
    let unit = humantime::parse_duration(&format!("1{unit}")).ok()?;
    let term =
        Duration::try_from_secs_f64(number.parse::<f64>().ok()? * unit.as_secs_f64()).ok()?;
    if rest.is_empty() { Some(term) } else { term.checked_add(sum_of_terms(rest)?) }
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ValueVisitor)
    }
}

struct ValueVisitor;

macro_rules! visit_scalars {
    ($($method:ident: $type:ty),*) => {$(
        fn $method<E>(self, value: $type) -> Result<Value, E> {
            Ok(Value::Scalar(value.to_string()))
        }
    )*};
}

impl<'de> Visitor<'de> for ValueVisitor {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("health settings")
    }

    visit_scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_some<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        Value::deserialize(deserializer)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        while items.next_element::<IgnoredAny>()?.is_some() {}
        Ok(Value::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        let entries = std::iter::from_fn(|| map.next_entry().transpose());
        entries.collect::<Result<_, _>>().map(Value::Table)
    }
}
