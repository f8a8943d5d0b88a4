//! What the core needs to know about a request.

use std::fmt;

/// A framework's request, as an adapter presents it to [`Route::answer`](super::Route::answer).
pub trait Request {
    /// The method, such as `GET`.
    fn method(&self) -> &str;

    /// The query as the client sent it: not decoded, and without its `?`.
    fn query(&self) -> Option<&str>;

    /// The values of all the headers with this name, in order. `name` is in lower case, and may
    /// not be a valid name at all.
    fn headers(&self, name: &str) -> impl Iterator<Item = &[u8]>;
}

/// The part of a [`Request`] that can be used behind `dyn`.
pub(super) trait FirstHeader {
    fn first_header(&self, name: &str) -> Option<&[u8]>;
}

impl<R: Request> FirstHeader for R {
    fn first_header(&self, name: &str) -> Option<&[u8]> {
        if name.contains(|c: char| c.is_ascii_uppercase()) {
            return self.headers(&name.to_ascii_lowercase()).next();
        }
        self.headers(name).next()
    }
}

/// The headers of a request, for the predicate of [`Details::when`](crate::Details::when).
pub struct Headers<'a>(pub(super) &'a dyn FirstHeader);

impl Headers<'_> {
    /// The first value of a header, if it is there and is UTF-8. The case of `name` does not
    /// matter.
    pub fn get(&self, name: &str) -> Option<&str> {
        std::str::from_utf8(self.0.first_header(name)?).ok()
    }
}

/// Shows no values: they hold credentials.
impl fmt::Debug for Headers<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Headers").finish_non_exhaustive()
    }
}

pub(super) fn accepts_health_json(request: &impl Request) -> bool {
    request.headers("accept").any(names_health_json)
}

/// Whether one `Accept` header names `application/health+json`, with a weight above zero.
#[inline]
fn names_health_json(accept: &[u8]) -> bool {
    const HEALTH_JSON: &[u8] = b"application/health+json";
    accept.split(|&byte| byte == b',').any(|range| {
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
