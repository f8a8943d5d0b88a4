//! Translates between the types of `http` 1 and those of the core.

use std::ptr;
use std::sync::OnceLock;

use bytes::Bytes;
use healthz_core::{Reply, adapter};
use http::header::ACCEPT;
use http::response::Parts;
use http::{HeaderName, HeaderValue, Request, Response, StatusCode};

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
    let mut head = kept_head(&reply).map_or_else(|| new_head(&reply), Parts::clone);
    head.status = StatusCode::from_u16(reply.status()).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    Response::from_parts(head, reply.into_body().into())
}

/// Cloning headers is cheaper than inserting them, so the few usual sets are kept.
#[inline]
fn kept_head(reply: &Reply) -> Option<&'static Parts> {
    type Kept = (&'static [(&'static str, &'static str)], Parts);
    static KEPT: [OnceLock<Kept>; 8] = [const { OnceLock::new() }; 8];

    let wanted = reply.static_headers()?;
    KEPT.iter().find_map(|slot| {
        let (headers, head) = slot.get_or_init(|| (wanted, new_head(reply)));
        ptr::eq(*headers, wanted).then_some(head)
    })
}

/// A head with the headers of `reply`, and not yet with its status.
#[cold]
fn new_head(reply: &Reply) -> Parts {
    let (mut head, ()) = Response::new(()).into_parts();
    head.headers = match reply.static_headers() {
        // These are then cloned without a shared counter.
        Some(headers) => headers
            .iter()
            .map(|(name, value)| (HeaderName::from_static(name), HeaderValue::from_static(value)))
            .collect(),
        None => reply
            .headers()
            .filter_map(|(name, value)| {
                Some((name.parse().ok()?, HeaderValue::from_bytes(value.as_bytes()).ok()?))
            })
            .collect(),
    };
    head
}
