//! Blanks the secrets in the text of an error. Clients quote their URL or their connection string
//! there, and that text goes to the log and into answers.

use std::fmt::Display;
use std::sync::LazyLock;

use regex_lite::{Captures, Regex};

use crate::text::cut;

const BLANK: &str = "***";

/// Every match below has one of these. Most texts have none, and are spared the slower search.
const MARKS: &str =
    "// @ ? query pass pwd secret token credential authorization key signature bearer";

/// Each pattern finds a secret as its group, and leaves the host and the cause around it.
/// A branch without a group passes over text that only looks like one.
const PATTERNS: [&str; 4] = [
    // A URL's user information, unless the host comes first. In a malformed URL, a password can hold
    // any character, and in a text that was cut it may lack its `@`.
    r"://(?:[^\s/?#:@]*(?::\d*)?[/?#]|(?<cut>\S*)\.\.\.$|(?<secret>[^\s@]*(?:@[^\s?]*)?)@)",
    // `user:password@host`, with no scheme.
    r#"(?:^|[\s"'(=])(?<secret>[\w.-]+:[^\s/"']\S*)@"#,
    // A URL's query, also in the `Debug` text of a `Url`. The sentence's punctuation is no part of it.
    r#"(?:://[^\s?"]*\?|query: Some\(")(?<secret>[^\s"]*[^\s"')>,:;.])"#,
    // The query of a path.
    r#"\?(?<secret>[^\s"=?]+=[^\s"]*[^\s"')>,:;.])"#,
];

/// What comes before a secret value, as in `password=`, `"api_key": ` or `Bearer `.
const KEY: &str = r#"(?ix)
    (?: pass(?:word|wd|phrase) | (?:\b|_)pass | pwd | secret | token | credentials? | authorization
      | (?:api|access|account|private|secret)[_-]?key | signature )
    \\?["']? \s* (?:=>?|:) \s* (?:Some\()? (?:(?:bearer|basic|token)\s+)?
    | \bbearer\s+"#;
/// A value in quotes, or one that ends at a space or at the next key.
const VALUE: &str = r#"(?x) ^(?:
      "(?<double>(?:\\.|[^"\\])*) | '(?<single>(?:\\.|[^'\\])*)
    | (?<bare>[^\s:]\S*?) (?: [;&,]\w+= | ["',;)}]*(?:\s|$) ) )"#;

static REGEXES: LazyLock<([Regex; 4], Regex, Regex)> = LazyLock::new(|| {
    let compile = |pattern| Regex::new(pattern).expect("the patterns are constants");
    (PATTERNS.map(compile), compile(KEY), compile(VALUE))
});

/// `text` in at most `limit` bytes, with `***` for each secret.
pub(crate) fn without_secrets(text: impl Display, limit: usize) -> String {
    let text = cut(text, limit);
    let lower = text.to_ascii_lowercase();
    if !MARKS.split(' ').any(|mark| lower.contains(mark)) {
        return text;
    }
    let (patterns, key, value) = &*REGEXES;
    let mut blanked = text;
    for pattern in patterns {
        let found = pattern.captures_iter(&blanked).filter_map(|found| secret_in(&found));
        blanked = replace(&blanked, found);
    }
    let values = key.find_iter(&blanked).filter_map(|key| {
        let (start, end) = secret_in(&value.captures(&blanked[key.end()..])?)?;
        let (start, end) = (key.end() + start, key.end() + end);
        (!is_prose(key.as_str(), &blanked[key.end()..end])).then_some((start, end))
    });
    cut(replace(&blanked, values), limit)
}

/// The bounds of the first group that took part in the match.
fn secret_in(found: &Captures<'_>) -> Option<(usize, usize)> {
    found.iter().skip(1).flatten().next().map(|secret| (secret.start(), secret.end()))
}

/// Whether this goes on with the sentence, as in "invalid token: expired" or "using password: YES".
fn is_prose(key: &str, value: &str) -> bool {
    let word = value.trim_end_matches(['.', ':']);
    let is_word = word.len() < 16 && word.chars().all(char::is_alphabetic);
    let is_count = word.len() < 4 && word.parse::<u16>().is_ok();
    let is_password = key.to_lowercase().contains("passw") && !matches!(word, "YES" | "NO");
    !key.contains('=') && !is_password && (is_word || is_count)
}

fn replace(text: &str, secrets: impl Iterator<Item = (usize, usize)>) -> String {
    let (mut blanked, mut copied) = (String::new(), 0);
    for (start, end) in secrets {
        // A secret can itself hold something that looks like a key.
        if start >= copied && start < end {
            blanked.extend([&text[copied..start], BLANK]);
            copied = end;
        }
    }
    blanked + &text[copied..]
}
