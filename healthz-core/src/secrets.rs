//! Blanks the secrets in the text of an error. Clients quote their URL or their connection string
//! there, and that text goes to the log and into answers.
//!
//! No rule tells a secret from prose, since losing a word is the smaller harm.

use std::fmt::Display;

use crate::text::{CUT_MARK, cut};

/// How the key of a secret value ends.
const KEYS: &str = "password passwd passphrase pass pwd secret token credential credentials \
    authorization cookie signature";
/// What makes a secret of "key", which also names a row or a setting.
const KINDS_OF_KEY: &str = "api access account auth encryption master private secret signing";
/// What can come between a key and its value, as in `Authorization: Basic`.
const SCHEMES: &str = "apikey basic bearer bot negotiate splunk token";

/// Is given the text in lower case, and the index after its mark. It gives a part of that text.
type Rule = fn(&str, usize) -> Option<&str>;

const RULES: [(&str, Rule); 9] = [
    ("://", |text, at| Some(split_url(text, at).0)),
    ("://", |text, at| Some(split_url(text, at).1)),
    ("?", |text, at| Some(url(&text[at..])).filter(|query| query.contains('='))),
    (":", user_and_password),
    (":", value_of_key),
    ("=", value_of_key),
    ("bearer", |text, at| text[at..].strip_prefix(char::is_whitespace).and_then(value)),
    ("private key-----", |text, at| text[at..].split('-').next()),
    ("auth", arguments_of_auth),
];

/// `text` in at most `limit` bytes, with `***` for each secret.
pub(crate) fn without_secrets(text: impl Display, limit: usize) -> String {
    cut(blank(&cut(text, limit)), limit)
}

fn blank(text: &str) -> String {
    let (lower, mut is_secret) = (text.to_ascii_lowercase(), vec![false; text.len()]);
    for (mark, rule) in RULES.into_iter().filter(|(mark, _)| lower.contains(mark)) {
        for secret in lower.match_indices(mark).filter_map(|it| rule(&lower, it.0 + mark.len())) {
            is_secret[secret.as_ptr().addr() - lower.as_ptr().addr()..][..secret.len()].fill(true);
        }
    }
    let mut blanked = String::with_capacity(text.len());
    for (at, character) in text.char_indices() {
        if !is_secret[at] {
            blanked.push(character);
        } else if at == 0 || !is_secret[at - 1] {
            blanked.push_str("***");
        }
    }
    blanked
}

/// What a URL has before its host, and what it has after its port.
fn split_url(text: &str, at: usize) -> (&str, &str) {
    let url = url(&text[at..]);
    let authority = until(url, |c| "/?#".contains(c));
    let is_web = ends_with_any(&text[..at], "http:// https:// ws:// wss://");
    // A database's password often has a `/` that is not escaped, so `app:42/pw@db` has no port.
    let has_query = until(url, |c| c == '@').split_once('?').is_some_and(|it| it.1.contains('='));
    let is_port = is_web || has_query || !authority.contains(':');
    let begins_with_host = authority != url && is_host(authority) && is_port;
    let start = match url.find('@') {
        _ if begins_with_host => 0,
        _ if is_cut(&text[at..]) => url.len(),
        Some(first) => first + until(&url[first..], |c| c == '?').rfind('@').unwrap_or(0) + 1,
        None => 0,
    };
    let host = until(&url[start..], |c| !is_in_name(c) && !"[]:,".contains(c));
    // In `user:pw@a/b@c`, either `a` is part of the password or `c` is part of the path.
    if host.is_empty() && start > 0 || !is_host(host) || is_web && start > authority.len() {
        return (url, url);
    }
    let rest = &url[start + host.len()..];
    (&url[..start.saturating_sub(1)], rest.strip_prefix(['/', '?', '#', ';']).unwrap_or(rest))
}

fn is_host(text: &str) -> bool {
    let is_port =
        |port: &str| port.parse::<u16>().is_ok() || text.starts_with('[') && port.ends_with(']');
    !text.contains('@') && text.rsplit_once(':').is_none_or(|(_, port)| is_port(port))
}

/// Of `user:password@host` with no scheme, but not of `registry:5000/image@digest` or a URL.
fn user_and_password(text: &str, at: usize) -> Option<&str> {
    let (before, rest) = (text[..at - 1].trim_end_matches(is_in_name), url(&text[at..]));
    let password = if is_cut(&text[at..]) { rest } else { rest.rsplit_once('@')?.0 };
    let is_other = before.len() == at - 1
        || before.ends_with(['/', ':', '@'])
        || password.starts_with([':', '\''])
        || password.trim_start_matches(|c: char| c.is_ascii_digit()).starts_with('/')
        || password.trim_start_matches(is_in_name).starts_with("://");
    (!is_other).then(|| &text[before.len()..at + password.len()])
}

/// The value in `password=a`, `"api_key": "a"` or `token => Some("a")`.
fn value_of_key(text: &str, at: usize) -> Option<&str> {
    let key = text[..at - 1].trim_end().trim_end_matches(['"', '\'', '\\']);
    let rest = text[at..].strip_prefix('>').unwrap_or(&text[at..]).trim_start();
    let rest = rest.strip_prefix("some(").unwrap_or(rest).trim_start();
    let kind = key.trim_end_matches("_base").strip_suffix("key").unwrap_or_default();
    // The `Debug` text of a `Url` has its parts as fields. Any other `path` is that of a file.
    let is_field = ends_with_any(key, "username query fragment")
        || key.ends_with("path") && key.contains("url {");
    let is_key = ends_with_any(key, KEYS)
        || ends_with_any(kind.trim_end_matches([' ', '_', '-']), KINDS_OF_KEY)
        || is_field && rest.starts_with(['"', '\\']);
    // The host of `http://auth-token:8080` is no key.
    if !is_key || key.trim_end_matches(is_in_name).ends_with("://") {
        return None;
    }
    let scheme = SCHEMES.split(' ').find(|&scheme| scheme == until(rest, char::is_whitespace));
    value(&rest[scheme.map_or(0, str::len)..])
}

/// What is in the quotes or braces that `text` begins with, or else its first word.
fn value(text: &str) -> Option<&str> {
    let text = Some(text.trim_start()).filter(|text| !text.starts_with(':'))?;
    for (open, close) in [("\\\"", "\\\""), ("\"", "\""), ("'", "'"), ("{", "}")] {
        if let Some(inside) = text.strip_prefix(open) {
            // A quote is escaped by a backslash, or by being doubled.
            let plain = inside.replace("\\\\", "__").replace(&format!("\\{close}"), "__");
            let plain = plain.replace("''", "__");
            return inside.get(..plain.find(close).unwrap_or(inside.len()));
        }
    }
    // In `Password=two words;User Id=sa`, only the next key ends a value.
    let (value, next) = text.split_once(';').unwrap_or_default();
    let next_key = next.split_once('=').unwrap_or_default().0;
    let is_key =
        !next_key.is_empty() && (next_key.chars().all(char::is_alphabetic) || value.contains(' '));
    if is_key && !value.is_empty() && !value.contains(['=', '\n']) {
        return Some(value);
    }
    let word = until(text, char::is_whitespace).trim_end_matches("):");
    Some(word.trim_end_matches(['"', '\'', ',', ';', ')', '}']))
}

/// Redis repeats the arguments of a command that it does not know, each in quotes.
fn arguments_of_auth(text: &str, at: usize) -> Option<&str> {
    const QUOTES: [char; 2] = ['\'', '`'];
    let rest = text[at..].strip_prefix(QUOTES)?.trim_start_matches(", with args beginning with:");
    rest.strip_prefix(' ').filter(|rest| rest.starts_with(QUOTES))?.lines().next()
}

/// The start of `text`, as far as a URL can go, without the punctuation of the sentence.
fn url(text: &str) -> &str {
    let word = until(text, |c| c.is_whitespace() || c == '"');
    let word = if is_cut(text) { text } else { word };
    word.trim_end_matches(['\'', '`', '\\', ')', '>', ',', ':', ';', '.'])
}

/// Whether the first word was cut short. A password may then lack its `@`.
fn is_cut(text: &str) -> bool {
    text.ends_with(CUT_MARK) && !text.contains(char::is_whitespace)
}

fn until(text: &str, is_end: fn(char) -> bool) -> &str {
    &text[..text.find(is_end).unwrap_or(text.len())]
}

fn is_in_name(c: char) -> bool {
    c.is_alphanumeric() || "._-".contains(c)
}

fn ends_with_any(text: &str, endings: &str) -> bool {
    endings.split(' ').any(|ending| text.ends_with(ending))
}
