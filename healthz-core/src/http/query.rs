//! Reads a query by the rules of Go's `net/url`, as etcd and Kubernetes do. The crates for this
//! keep a broken escape or a `;` as text, where Go drops the pair.

use std::borrow::Cow;
use std::collections::BTreeSet;

#[derive(Default)]
pub(super) struct Query {
    pub(super) verbose: bool,
    /// The status page does not refresh itself.
    pub(super) paused: bool,
    pub(super) exclude: BTreeSet<Vec<u8>>,
    /// The first one given.
    pub(super) format: Option<Vec<u8>>,
}

impl Query {
    pub(super) const LIMIT: usize = 8 * 1024;

    pub(super) fn parse(raw: &str) -> Self {
        let mut query = Self::default();
        for pair in raw.split('&').filter(|pair| !pair.contains(';')) {
            let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
            let (Some(key), Some(value)) = (unescape(key, b' '), unescape(value, b' ')) else {
                continue;
            };
            match &*key {
                b"verbose" => query.verbose = true,
                b"paused" => query.paused = true,
                b"format" if query.format.is_none() => query.format = Some(value.into_owned()),
                b"exclude" => {
                    let names = value.split(|&byte| byte == b',').map(trim_spaces);
                    query.exclude.extend(names.filter(|name| !name.is_empty()).map(Vec::from));
                }
                _ => {}
            }
        }
        query
    }
}

/// Decodes the name in a path. One that cannot be decoded becomes empty, which names nothing.
pub(super) fn decode_name(raw: &str) -> Cow<'_, str> {
    match unescape(raw, b'+') {
        Some(Cow::Borrowed(_)) => raw.into(),
        Some(Cow::Owned(name)) => String::from_utf8(name).unwrap_or_default().into(),
        None => "".into(),
    }
}

/// Decodes `%XX`, and reads `+` as `plus`. `None` for a broken escape.
fn unescape(raw: &str, plus: u8) -> Option<Cow<'_, [u8]>> {
    if !raw.contains(['%', '+']) {
        return Some(raw.as_bytes().into());
    }
    let (mut decoded, mut bytes) = (Vec::with_capacity(raw.len()), raw.bytes());
    while let Some(byte) = bytes.next() {
        let mut digit = || char::from(bytes.next()?).to_digit(16);
        decoded.push(match byte {
            b'%' => (digit()? * 16 + digit()?) as u8,
            b'+' => plus,
            byte => byte,
        });
    }
    Some(decoded.into())
}

fn trim_spaces(mut name: &[u8]) -> &[u8] {
    while let [b' ', rest @ ..] | [rest @ .., b' '] = name {
        name = rest;
    }
    name
}
