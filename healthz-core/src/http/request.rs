//! What the core needs to know about a request.

use std::fmt;

/// A framework's request, as an adapter presents it.
pub trait Request: HeaderSource {
    /// The method, in capitals.
    fn method(&self) -> &str;

    /// The raw query, without its `?`.
    fn query(&self) -> Option<&str>;

    /// The values of the `Accept` headers. Apart from the others, since every probe looks for them.
    fn accept(&self) -> impl Iterator<Item = &[u8]>;
}

/// A framework's request headers.
pub trait HeaderSource {
    /// The first value of a header, whatever the case of its name.
    fn header(&self, name: &str) -> Option<&[u8]>;
}

/// The headers of a request, for the predicate of [`Details::when`](crate::Details::when).
pub struct Headers<'a>(pub(super) &'a dyn HeaderSource);

impl Headers<'_> {
    /// The first value of a header, if it is there and is UTF-8. The case of `name` does not
    /// matter.
    pub fn get(&self, name: &str) -> Option<&str> {
        std::str::from_utf8(self.0.header(name)?).ok()
    }
}

/// Shows no values: they hold credentials.
impl fmt::Debug for Headers<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Headers").finish_non_exhaustive()
    }
}

/// Whether one `Accept` header names `application/health+json`, with a weight above zero.
#[inline]
pub(super) fn accepts_health_json(accept: &[u8]) -> bool {
    const HEALTH_JSON: &[u8] = b"application/health+json";
    // Shorter than that name, as `*/*` is, it needs no parsing.
    accept.len() >= HEALTH_JSON.len()
        && accept.split(|&byte| byte == b',').any(|range| {
            let mut parts = range.split(|&byte| byte == b';').map(<[u8]>::trim_ascii);
            let is_refusal = |parameter: &[u8]| match parameter {
                [b'q' | b'Q', b'=', b'0', rest @ ..] => {
                    rest.iter().all(|byte| matches!(byte, b'.' | b'0'))
                }
                _ => false,
            };
            parts.next().is_some_and(|name| name.eq_ignore_ascii_case(HEALTH_JSON))
                && !parts.any(is_refusal)
        })
}
