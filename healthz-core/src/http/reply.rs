//! A response, in no framework's types.

use std::borrow::Cow;
use std::fmt::Display;

use bytes::Bytes;
use serde::Serialize;

use crate::log::log;
use crate::secrets::without_secrets;
use crate::text::OneLine;

/// An HTTP response: what an adapter sends, and what the closure of
/// [`Endpoints::route_with`](crate::Endpoints::route_with) returns.
///
/// Every reply starts with `Cache-Control: no-store` and `X-Content-Type-Options: nosniff`.
///
/// Making one never panics. A status outside 200 to 599, a header that cannot be sent and a value
/// that cannot be serialized each give a 500 instead, and the cause is logged. The statuses 204,
/// 205 and 304 allow no body, so theirs is left out.
///
/// ```
/// use healthz_core::Reply;
///
/// let reply = Reply::json(503, &["db"]).header("Retry-After", 5);
/// assert_eq!(reply.body(), br#"["db"]"#);
/// assert!(reply.headers().any(|header| header == ("retry-after", "5")));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reply {
    status: u16,
    headers: Cow<'static, [Header]>,
    body: Bytes,
}

type Header = (Cow<'static, str>, Cow<'static, str>);

impl Reply {
    /// A reply with `value` as its body, of the type `application/json`.
    pub fn json(status: u16, value: &(impl Serialize + ?Sized)) -> Self {
        match serde_json::to_vec(value) {
            Ok(body) => Self::new(status, Content::Json, body),
            Err(error) => Self::broken(format!("its body cannot be written as JSON: {error}")),
        }
    }

    /// A reply with a `&'static str` or a `String` as its body, of the type `text/plain`.
    pub fn text(status: u16, text: impl Into<Cow<'static, str>>) -> Self {
        match text.into() {
            Cow::Borrowed(text) => Self::new(status, Content::Text, text),
            Cow::Owned(text) => Self::new(status, Content::Text, text),
        }
    }

    /// A reply with no body and no `Content-Type`.
    pub fn empty(status: u16) -> Self {
        Self::new(status, Content::Empty, Bytes::new())
    }

    /// Sets a header, in place of any earlier one of that name, such as `Content-Type`.
    ///
    /// The name must be a valid one, and the value must have no control characters. The headers
    /// that frame a message or manage its connection belong to the server and cannot be set:
    /// `Content-Length`, `Transfer-Encoding`, `Connection` and the like.
    #[must_use]
    pub fn header(self, name: &str, value: impl Display) -> Self {
        let (name, value) = (name.to_ascii_lowercase(), value.to_string());
        let is_token = |c: char| c.is_ascii_alphanumeric() || "!#$%&'*+-.^_`|~".contains(c);
        let fault = if !(1..=LONGEST_NAME).contains(&name.len()) || !name.chars().all(is_token) {
            "is not a valid name"
        } else if SERVERS_HEADERS.contains(&&*name) {
            "belongs to the server"
        } else if value.contains(|c: char| c.is_ascii_control() && c != '\t') {
            "has a control character in its value"
        } else {
            return self.with_header(name.into(), value.trim_ascii().to_owned().into());
        };
        Self::broken(format!("the header {name:?} {fault}"))
    }

    /// The status, from 200 to 599.
    #[inline]
    pub fn status(&self) -> u16 {
        self.status
    }

    /// The headers. Each name is in lower case and comes once.
    ///
    /// Only the reply to `HEAD` has a `content-length`, which is the length of the body that was
    /// left out. For other replies the server counts the body.
    pub fn headers(&self) -> impl Iterator<Item = (&str, &str)> {
        self.headers.iter().map(|(name, value)| (&**name, &**value))
    }

    /// Like [`headers`](Self::headers), for an adapter whose framework takes a `&'static str` without
    /// a copy.
    pub fn raw_headers(&self) -> &[(Cow<'static, str>, Cow<'static, str>)] {
        &self.headers
    }

    /// The body. It is empty in the replies to `HEAD` and `OPTIONS`.
    #[inline]
    pub fn body(&self) -> &[u8] {
        &self.body
    }

    /// The body, without a copy.
    #[inline]
    pub fn into_body(self) -> Bytes {
        self.body
    }

    pub(super) fn new(status: u16, content: Content, body: impl Into<Bytes>) -> Self {
        let (content, body) = match status {
            204 | 205 | 304 => (Content::Empty, Bytes::new()),
            200..600 => (content, body.into()),
            _ => return Self::broken(format!("its status {status} is not from 200 to 599")),
        };
        Self { status, headers: content.headers().into(), body }
    }

    /// What is sent in place of a reply that the app could not make. Only the log gets the cause.
    pub(super) fn broken(cause: String) -> Self {
        let cause = without_secrets(OneLine(&cause), LONGEST_CAUSE);
        log(move || tracing::error!(target: "healthz", %cause, "cannot make a reply; sending 500"));
        Self::text(500, "internal server error\n")
    }

    pub(super) fn with_header(self, name: Cow<'static, str>, value: Cow<'static, str>) -> Self {
        let mut headers = self.headers.into_owned();
        headers.retain(|(earlier, _)| *earlier != name);
        headers.push((name, value));
        Self { headers: headers.into(), ..self }
    }

    pub(super) fn without_body(self) -> Self {
        Self { body: Bytes::new(), ..self }
    }
}

const LONGEST_NAME: usize = 256;
const LONGEST_CAUSE: usize = 2048;

const SERVERS_HEADERS: [&str; 7] = [
    "connection",
    "content-length",
    "keep-alive",
    "proxy-connection",
    "te",
    "transfer-encoding",
    "upgrade",
];

/// What the body is, which decides the headers that a reply starts with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Content {
    Empty,
    Json,
    Text,
    HealthJson,
    #[cfg(feature = "html")]
    Html,
}

impl Content {
    fn headers(self) -> &'static [Header] {
        const fn header(name: &'static str, value: &'static str) -> Header {
            (Cow::Borrowed(name), Cow::Borrowed(value))
        }
        const NO_STORE: Header = header("cache-control", "no-store");
        const NO_SNIFF: Header = header("x-content-type-options", "nosniff");
        const fn of(content_type: &'static str) -> [Header; 3] {
            [header("content-type", content_type), NO_STORE, NO_SNIFF]
        }
        // Statics, so that an adapter can know a set by its address.
        static JSON: [Header; 3] = of("application/json");
        static TEXT: [Header; 3] = of("text/plain; charset=utf-8");
        match self {
            Self::Empty => const { &[NO_STORE, NO_SNIFF] },
            Self::Json => &JSON,
            Self::Text => &TEXT,
            Self::HealthJson => const { &of("application/health+json") },
            #[cfg(feature = "html")]
            Self::Html => const { &of("text/html; charset=utf-8") },
        }
    }
}
