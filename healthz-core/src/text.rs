//! Keeps text from checks and requests short, and keeps it text.

use std::fmt::{self, Display, Write};
use std::time::Duration;

pub(crate) const CUT_MARK: &str = "...";

/// Formats `text` into at most `limit` bytes, and shows a cut. Formatting stops at the limit, so a
/// huge or endless text costs no more than a short one.
pub(crate) fn cut(text: impl Display, limit: usize) -> String {
    struct Bounded(String, usize);

    impl Write for Bounded {
        fn write_str(&mut self, part: &str) -> fmt::Result {
            let room = self.1 - self.0.len();
            self.0.push_str(within(part, room));
            if part.len() > room { Err(fmt::Error) } else { Ok(()) }
        }
    }

    let mut out = Bounded(String::new(), limit);
    let whole = write!(out, "{text}").is_ok();
    let mut text = out.0;
    if !whole {
        text.truncate(within(&text, limit - CUT_MARK.len()).len());
        text.push_str(CUT_MARK);
    }
    text
}

/// The whole characters among the first `limit` bytes.
pub(crate) fn within(text: &str, limit: usize) -> &str {
    (0..=limit.min(text.len())).rev().find_map(|end| text.get(..end)).unwrap_or_default()
}

/// Shows text with a space for each character that could end a line or steer a terminal.
pub(crate) struct OneLine<'a>(pub(crate) &'a str);

impl Display for OneLine<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let breaks = |c: char| c.is_control() || matches!(c, '\u{2028}' | '\u{2029}');
        Joined(self.0.split(breaks), " ").fmt(f)
    }
}

/// Shows items with a separator between them.
pub(crate) struct Joined<I>(pub(crate) I, pub(crate) &'static str);

impl<I: Iterator<Item: Display> + Clone> Display for Joined<I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, item) in self.0.clone().enumerate() {
            if index > 0 {
                f.write_str(self.1)?;
            }
            item.fmt(f)?;
        }
        Ok(())
    }
}

/// Describes the first three of `worst`, and counts the rest.
pub(crate) fn worst_few<T>(worst: &[T], describe: impl Fn(&T) -> String) -> String {
    let rest = worst.len().checked_sub(4).map(|more| format!("and {} more", more + 1));
    Joined(worst.iter().take(3).map(&describe).chain(rest), "; ").to_string()
}

/// Shows a time to the second, as in `1m 25s`.
pub(crate) struct Seconds(pub(crate) Duration);

impl Display for Seconds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_duration(Duration::from_secs(self.0.as_secs())).fmt(f)
    }
}
