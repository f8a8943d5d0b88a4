//! Blanks the secrets in the text of an error. Clients quote their URL or their connection string
//! there, and that text goes to the log and into answers.

use std::fmt::Display;
use std::sync::LazyLock;

use regex_lite::{Captures, Regex};

use crate::text::cut;

const BLANK: &str = "***";

/// Every match below has one of these. Most texts have none, and are spared the slower search.
const MARKS: &str =
    "// @ ? ... query pass pwd secret token credential auth key signature bearer cookie";

/// Each pattern finds a secret as its group, and leaves the host and the cause around it. A branch
/// without a group passes over text that only looks like one.
const PATTERNS: [&str; 6] = [
    // A URL's user information, unless the host comes first. In a malformed URL, a password can hold
    // any character, and in a text that was cut it may lack its `@`.
    r#"(?x) (?:http|ws)s?:// (?:\[[^\]]*\]|[^\s/?\#:@]*) (?::\d+)? [/?\#]
        | :// (?: [^\s/?\#:@]*[/?\#] | [^\s/?\#:@]*:\d+ (?:/[^\s?@]*)? \?\w+=
                | (?<cut>\S*)\.\.\.$ | (?<whole>[^\s@"]*(?:@[^\s?"]*)?)@ )"#,
    // `user:password@host` with no scheme, but not `registry:5000/image@digest` or `jdbc:mysql://`.
    r#"(?:^|[^\w./:@-])(?:[\w.-]+:(?:\d+|\w+:)/|([\w.-]+:[^\s/:"'][^\s"]*)(?:@|\.\.\.$))"#,
    // The query of a URL or a path. The punctuation of the sentence is no part of it.
    r#"(?x) (?: ://[^\s?"]*\? | query:\sSome\(\s*" ) ([^\s"\x{3000}-\x{ffef}]*[^\s"')>,:;.\x{3000}-\x{ffef}])
        | \? ([^\s"=?]+=[^\s"]*[^\s"')>,:;.])"#,
    // The user in the `Debug` text of a `Url`, which can be a token.
    r#"username: "([^"]*)",\s*password:"#,
    // Redis repeats the arguments of a command that it does not know.
    r"(?i)['`]auth['`](?:, with args beginning with:)? (['`].*['`])",
    r"PRIVATE KEY-----([^-]+)",
];

/// What comes before a secret value, as in `password=`, `"api_key": ` or `Bearer `.
const KEY: &str = r#"(?ix)
    [\w-]* (?: pass(?:word|wd|phrase) | (?:\b|_)pass | (?-i:Pass) | pwd | secret | token | credentials?
      | (?:api|access|account|auth|encryption|master|private|secret|signing)[\x20_-]?key(?:_base)?
      | authorization | cookie | signature )
    \\?["']? \s* (?:=>?|:) \s* (?:Some\(\s*)? (?:(?:apikey|basic|bearer|bot|negotiate|splunk|token)\s+)?
    | bearer\s+"#;
/// A value in quotes or braces, or one that ends at the next key or at a space.
const VALUE: &str = r#"(?x) ^(?:
      "((?:\\.|[^"\\])*) | \\"(.*?)(?:\\"|$) | '((?:\\.|''|[^'\\])*) | \{([^}]*)
    | ([^\s:;=][^;=\n]*) ;[A-Z][\w\x20]*= | ([^\s:]\S*?) (?: [;&,]\w+= | ["',;)}]*(?:\s|$) ) )"#;

static REGEXES: LazyLock<([Regex; 6], Regex, Regex)> = LazyLock::new(|| {
    let compile = |pattern| Regex::new(pattern).expect("the patterns are constants");
    (PATTERNS.map(compile), compile(KEY), compile(VALUE))
});

/// `text` in at most `limit` bytes, with `***` for each secret.
pub(crate) fn without_secrets(text: impl Display, limit: usize) -> String {
    let mut text = cut(text, limit);
    let lower = text.to_ascii_lowercase();
    if !MARKS.split(' ').any(|mark| lower.contains(mark)) {
        return text;
    }
    let (patterns, key, value) = &*REGEXES;
    for pattern in patterns {
        text = replace(&text, pattern.captures_iter(&text).filter_map(|found| secret_in(&found)));
    }
    let mut searched = 0;
    let values = key.find_iter(&text).filter_map(|key| {
        // A secret can itself hold something that looks like a key.
        let rest = Some(&text[key.end()..]).filter(|_| key.end() > searched)?;
        let (start, end) = secret_in(&value.captures(rest)?)?;
        if is_prose(key.as_str(), &rest[..end]) {
            return None;
        }
        searched = key.end() + end;
        Some((key.end() + start, searched))
    });
    cut(replace(&text, values), limit)
}

/// The bounds of the first group that took part in the match.
fn secret_in(found: &Captures<'_>) -> Option<(usize, usize)> {
    found.iter().skip(1).flatten().next().map(|secret| (secret.start(), secret.end()))
}

/// Whether `value` goes on with a sentence, as in "invalid token: expired", "cannot fetch token:
/// https://login" or "using password: YES". After the word "password", any other word may be one.
fn is_prose(key: &str, value: &str) -> bool {
    let word = value.split(' ').next().unwrap_or(value).trim_end_matches(['.', ':']);
    let is_word = word.len() < 20 && word.chars().all(char::is_alphabetic);
    let is_count = word.len() < 4 && word.parse::<u16>().is_ok();
    let is_port = |text: &str| text.split('/').next().is_some_and(|it| it.parse::<u16>().is_ok());
    let is_address = word.contains("://")
        || word.split_once(':').is_some_and(|(host, port)| host.contains('.') && is_port(port))
        || (key.ends_with(':') && word.contains('/') && is_port(word));
    let is_password = ["pass", "pwd"].iter().any(|it| key.to_lowercase().contains(it));
    let is_sentence =
        !key.contains(['=', '_', '"']) && (!is_password || matches!(word, "YES" | "NO"));
    is_sentence && (is_word || is_count || is_address)
}

fn replace(text: &str, secrets: impl Iterator<Item = (usize, usize)>) -> String {
    let (mut blanked, mut copied) = (String::new(), 0);
    for (start, end) in secrets.filter(|(start, end)| start < end) {
        blanked.extend([&text[copied..start], BLANK]);
        copied = end;
    }
    blanked + &text[copied..]
}
