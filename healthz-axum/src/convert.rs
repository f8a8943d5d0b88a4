//! Translates between the types of `http` 1 and those of the core.

use std::borrow::Cow;

use bytes::Bytes;
use healthz_core::{Reply, adapter};
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response, StatusCode};

pub(crate) struct Incoming<'a, B>(pub(crate) &'a Request<B>);

impl<B> adapter::Request for Incoming<'_, B> {
    fn method(&self) -> &str {
        self.0.method().as_str()
    }

    fn query(&self) -> Option<&str> {
        self.0.uri().query()
    }

    fn headers(&self, name: &str) -> impl Iterator<Item = &[u8]> {
        self.0.headers().get_all(name).into_iter().map(HeaderValue::as_bytes)
    }
}

pub(crate) fn outgoing<B: From<Bytes>>(reply: Reply) -> Response<B> {
    let status = StatusCode::from_u16(reply.status()).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    let mut headers = HeaderMap::with_capacity(reply.raw_headers().len());
    for (name, value) in reply.raw_headers().iter().filter_map(header) {
        headers.insert(name, value);
    }
    let mut response = Response::new(reply.into_body().into());
    (*response.status_mut(), *response.headers_mut()) = (status, headers);
    response
}

fn header(header: &(Cow<'static, str>, Cow<'static, str>)) -> Option<(HeaderName, HeaderValue)> {
    Some(match header {
        (Cow::Borrowed(name), Cow::Borrowed(value)) => {
            (HeaderName::from_static(name), HeaderValue::from_static(value))
        }
        (name, value) => (name.parse().ok()?, HeaderValue::from_bytes(value.as_bytes()).ok()?),
    })
}
