//! Keeps a reason on one line.

/// `text` with a space for each character that could end a line or steer a terminal.
pub(crate) fn one_line(text: &str) -> String {
    text.replace(|c: char| c.is_control() || matches!(c, '\u{2028}' | '\u{2029}'), " ")
}
