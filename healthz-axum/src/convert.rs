//! Translates between the types of `http` 1 and those of the core.

use std::ptr;
use std::sync::OnceLock;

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

    #[inline(always)]
    fn headers(&self, name: &str) -> impl Iterator<Item = &[u8]> {
        let values = match name {
            // Every probe looks for it, and a constant needs no parsing.
            "accept" => self.0.headers().get_all(ACCEPT),
            name => self.0.headers().get_all(name),
        };
        values.into_iter().map(HeaderValue::as_bytes)
    }
}

#[inline(always)]
pub(crate) fn outgoing<B: From<Bytes>>(reply: Reply) -> Response<B> {
    let status = StatusCode::from_u16(reply.status()).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    let headers = kept_headers(&reply).map_or_else(|| header_map(&reply), HeaderMap::clone);
    let mut response = Response::new(B::from(reply.into_body()));
    *response.status_mut() = status;
    *response.headers_mut() = headers;
    response
}

/// Cloning a map is cheaper than filling one, so the few usual ones are kept.
#[inline]
fn kept_headers(reply: &Reply) -> Option<&'static HeaderMap> {
    type Kept = (&'static [(&'static str, &'static str)], HeaderMap);
    static KEPT: [OnceLock<Kept>; 8] = [const { OnceLock::new() }; 8];

    let wanted = reply.static_headers()?;
    KEPT.iter().find_map(|slot| {
        let (headers, map) = slot.get_or_init(|| (wanted, header_map(reply)));
        ptr::eq(*headers, wanted).then_some(map)
    })
}

#[cold]
fn header_map(reply: &Reply) -> HeaderMap {
    match reply.static_headers() {
        // These are then cloned without a shared counter.
        Some(headers) => headers
            .iter()
            .map(|(name, value)| (HeaderName::from_static(name), HeaderValue::from_static(value)))
            .collect(),
        None => reply
            .headers()
            .filter_map(|(name, value)| Some((name.parse().ok()?, value.parse().ok()?)))
            .collect(),
    }
}
