//! Translates between the types of `http` 1 and those of the core.

use std::borrow::Cow;
use std::ptr;
use std::sync::LazyLock;

use bytes::Bytes;
use healthz_core::{Reply, adapter};
use http::header::ACCEPT;
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response, StatusCode};

pub(crate) struct Incoming<'a, B>(pub(crate) &'a Request<B>);

impl<B> adapter::Request for Incoming<'_, B> {
    fn method(&self) -> &str {
        self.0.method().as_str()
    }

    fn query(&self) -> Option<&str> {
        self.0.uri().query()
    }

    #[inline]
    fn headers(&self, name: &str) -> impl Iterator<Item = &[u8]> {
        let all = self.0.headers();
        // Every probe looks for this one, and a constant needs no parsing.
        let values = if name == "accept" { all.get_all(ACCEPT) } else { all.get_all(name) };
        values.into_iter().map(HeaderValue::as_bytes)
    }
}

/// A reply in JSON and one in text, whose headers most answers share. A clone of those costs far
/// less than to parse and insert them again.
static USUAL: LazyLock<[(Reply, HeaderMap); 2]> = LazyLock::new(|| {
    [Reply::json(200, ""), Reply::text(200, "")].map(|reply| (reply.clone(), headers(&reply)))
});

#[inline]
pub(crate) fn outgoing<B: From<Bytes>>(reply: Reply) -> Response<B> {
    let status = StatusCode::from_u16(reply.status()).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    let usual = USUAL.iter().find(|(usual, _)| ptr::eq(usual.raw_headers(), reply.raw_headers()));
    let headers = usual.map_or_else(|| headers(&reply), |(_, headers)| headers.clone());
    let mut response = Response::new(reply.into_body().into());
    (*response.status_mut(), *response.headers_mut()) = (status, headers);
    response
}

fn headers(reply: &Reply) -> HeaderMap {
    let headers = reply.raw_headers().iter().filter_map(|header| match header {
        (Cow::Borrowed(name), Cow::Borrowed(value)) => {
            Some((HeaderName::from_static(name), HeaderValue::from_static(value)))
        }
        (name, value) => name.parse().ok().zip(HeaderValue::from_bytes(value.as_bytes()).ok()),
    });
    headers.collect()
}
