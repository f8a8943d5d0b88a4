//! A response, for an adapter to put into its framework's types.

use bytes::Bytes;

/// What the body is, which decides the headers that never vary.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    /// etcd's format.
    Json,
    /// Lines, or a message.
    Text,
    /// The IETF draft's format.
    HealthJson,
    /// The status page.
    Html,
}

impl Content {
    /// Every kind, in the order of `as usize`.
    pub const ALL: [Self; 4] = [Self::Json, Self::Text, Self::HealthJson, Self::Html];

    /// The headers of every answer of this kind, with lower-case names.
    pub const fn headers(self) -> [(&'static str, &'static str); 3] {
        let content_type = match self {
            Self::Json => "application/json",
            Self::Text => "text/plain; charset=utf-8",
            Self::HealthJson => "application/health+json",
            Self::Html => "text/html; charset=utf-8",
        };
        [
            ("content-type", content_type),
            ("cache-control", "no-store"),
            ("x-content-type-options", "nosniff"),
        ]
    }
}

/// An answer on a health route.
#[derive(Debug, PartialEq, Eq)]
pub struct Response {
    /// 200, 4xx or 5xx.
    pub status: u16,
    /// Gives the headers.
    pub content: Content,
    /// Whether to send `Allow`, with the value [`Self::ALLOW`].
    pub allow: bool,
    /// For HEAD, the `Content-Length` of the body that was left out.
    pub head_length: Option<usize>,
    /// Empty for HEAD and OPTIONS.
    pub body: Bytes,
}

// By hand, since the derived one is not inlined into the adapters' fast path.
impl Clone for Response {
    #[inline(always)]
    fn clone(&self) -> Self {
        Self { body: self.body.clone(), ..*self }
    }
}

impl Response {
    /// The methods that the routes answer.
    pub const ALLOW: &str = "GET, HEAD, OPTIONS";

    pub(super) fn new(status: u16, content: Content, body: impl Into<Bytes>) -> Self {
        Self { status, content, allow: false, head_length: None, body: body.into() }
    }

    pub(super) fn text(status: u16, body: impl Into<Bytes>) -> Self {
        Self::new(status, Content::Text, body)
    }
}

#[derive(Clone, Copy)]
pub(super) enum Method {
    Get,
    Head,
    Options,
}

impl Method {
    #[inline]
    pub(super) fn parse(method: &str) -> Option<Self> {
        match method {
            "GET" => Some(Self::Get),
            "HEAD" => Some(Self::Head),
            "OPTIONS" => Some(Self::Options),
            _ => None,
        }
    }

    /// Makes the answer to this method from the answer to GET.
    #[inline]
    pub(super) fn adapt(self, get: Response) -> Response {
        match self {
            Self::Get => get,
            Self::Head => Response { head_length: Some(get.body.len()), body: Bytes::new(), ..get },
            Self::Options => Response { allow: true, body: Bytes::new(), ..get },
        }
    }
}
