//! Translates between the types of `http` 1 and those of the core.

use std::sync::LazyLock;

use bytes::Bytes;
use healthz_core::internal::{self, Content, HeaderSource};
use http::header::{ACCEPT, ALLOW, CONTENT_LENGTH};
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response, StatusCode};

/// Cloning a map is cheaper than filling one.
static HEADERS: LazyLock<[HeaderMap; Content::ALL.len()]> = LazyLock::new(|| {
    let header = |(name, value)| (HeaderName::from_static(name), HeaderValue::from_static(value));
    Content::ALL.map(|content| content.headers().into_iter().map(header).collect())
});

pub(crate) struct Incoming<'a, B>(pub(crate) &'a Request<B>);

impl<B> internal::Request for Incoming<'_, B> {
    fn method(&self) -> &str {
        self.0.method().as_str()
    }

    fn query(&self) -> Option<&str> {
        self.0.uri().query()
    }

    fn accept(&self) -> impl Iterator<Item = &[u8]> {
        self.0.headers().get_all(ACCEPT).into_iter().map(HeaderValue::as_bytes)
    }
}

impl<B> HeaderSource for Incoming<'_, B> {
    fn header(&self, name: &str) -> Option<&[u8]> {
        self.0.headers().get(name).map(HeaderValue::as_bytes)
    }
}

#[inline(always)]
pub(crate) fn outgoing<B: From<Bytes>>(answer: internal::Response) -> Response<B> {
    let mut response = Response::new(B::from(answer.body));
    *response.status_mut() =
        StatusCode::from_u16(answer.status).unwrap_or(StatusCode::SERVICE_UNAVAILABLE);
    *response.headers_mut() = HEADERS[answer.content as usize].clone();
    if answer.allow || answer.head_length.is_some() {
        add_rare_headers(response.headers_mut(), answer.allow, answer.head_length);
    }
    response
}

#[cold]
fn add_rare_headers(headers: &mut HeaderMap, allow: bool, head_length: Option<usize>) {
    if allow {
        headers.insert(ALLOW, HeaderValue::from_static(internal::Response::ALLOW));
    }
    if let Some(length) = head_length {
        headers.insert(CONTENT_LENGTH, length.into());
    }
}
