//! Texts, times and numbers, as the page shows them.

use std::fmt::{self, Display, Write};
use std::time::{Duration, SystemTime};

use crate::http::format::timestamp;
use crate::text::OneLine;
use crate::{Measurement, Unit};

/// Safe in an element and in a quoted attribute.
pub(super) struct Escaped<'a>(pub(super) &'a str);

impl Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        OneLine(self.0).to_string().chars().try_for_each(|c| match c {
            '&' => f.write_str("&amp;"),
            '<' => f.write_str("&lt;"),
            '>' => f.write_str("&gt;"),
            '"' => f.write_str("&quot;"),
            '\'' => f.write_str("&#39;"),
            c => f.write_char(c),
        })
    }
}

/// A duration in its two largest useful units.
pub(super) struct Brief(pub(super) Duration);

impl Brief {
    /// Zero if the wall clock has been set back.
    pub(super) fn between(start: SystemTime, end: SystemTime) -> Self {
        Self(end.duration_since(start).unwrap_or_default())
    }
}

impl Display for Brief {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.as_secs() {
            0 => write!(f, "{} ms", self.0.as_millis()),
            1..10 => write!(f, "{:.1} s", self.0.as_secs_f64()),
            seconds @ 10..120 => write!(f, "{seconds} s"),
            seconds @ 120..7200 => two_units(f, seconds, 60, "min", "s"),
            seconds @ 7200..172_800 => two_units(f, seconds / 60, 60, "h", "min"),
            seconds => two_units(f, seconds / 3600, 24, "days", "h"),
        }
    }
}

fn two_units(
    f: &mut fmt::Formatter<'_>,
    count: u64,
    base: u64,
    large: &str,
    small: &str,
) -> fmt::Result {
    match (count / base, count % base) {
        (whole, 0) => write!(f, "{whole} {large}"),
        (whole, rest) => write!(f, "{whole} {large} {rest} {small}"),
    }
}

/// A time in UTC, to the second.
pub(super) struct Clock {
    timestamp: String,
    shows_date: bool,
}

impl Clock {
    pub(super) fn with_date(time: SystemTime) -> Self {
        Self { timestamp: timestamp(time), shows_date: true }
    }

    /// With its date only if that is not the date of `now`.
    pub(super) fn new(time: SystemTime, now: SystemTime) -> Self {
        let clock = Self::with_date(time);
        Self { shows_date: clock.date() != Self::with_date(now).date(), ..clock }
    }

    fn date(&self) -> &str {
        &self.timestamp[..10]
    }
}

impl Display for Clock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, r#"<time datetime="{}">"#, self.timestamp)?;
        if self.shows_date {
            write!(f, "{} ", self.date())?;
        }
        write!(f, "{} UTC</time>", &self.timestamp[11..19])
    }
}

/// A measured value with its unit.
pub(super) struct Quantity<'a>(pub(super) &'a Measurement);

impl Display for Quantity<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let value = self.0.value();
        match self.0.unit() {
            Unit::Count => Rounded(value).fmt(f),
            Unit::Percent => write!(f, "{}%", Rounded(value)),
            Unit::Seconds if value != 0.0 && value.abs() < 0.1 => {
                write!(f, "{} ms", Rounded(value * 1000.0))
            }
            Unit::Seconds => write!(f, "{} s", Rounded(value)),
            Unit::Bytes => {
                let (mut value, mut unit) = (value, "bytes");
                for larger in ["KiB", "MiB", "GiB", "TiB"] {
                    if value.abs() >= 1024.0 {
                        (value, unit) = (value / 1024.0, larger);
                    }
                }
                write!(f, "{} {unit}", Rounded(value))
            }
        }
    }
}

/// A number with at most two decimals. One that is very small does not become zero.
struct Rounded(f64);

impl Display for Rounded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0 == 0.0 || (0.01..1e15).contains(&self.0.abs()) {
            f.write_str(format!("{:.2}", self.0).trim_end_matches('0').trim_end_matches('.'))
        } else {
            write!(f, "{:.1e}", self.0)
        }
    }
}
