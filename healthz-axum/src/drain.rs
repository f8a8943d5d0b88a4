//! Tells kept-alive clients to leave during a drain.
//!
//! A balancer that forwards whole connections cannot move one. If the client is not told to close
//! it, the connection is cut when the server stops, perhaps with a request on its way.

use healthz_core::adapter::Responder;
use http::header::CONNECTION;
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, Version};

/// Goes along with one request, since a drain may begin before its response is made.
pub(crate) struct Farewell(Option<Responder>);

impl Farewell {
    pub(crate) const NEVER: Self = Self(None);

    #[inline]
    pub(crate) fn new<B>(responder: &Responder, request: &Request<B>) -> Self {
        // HTTP/2 forbids the header, and CONNECT makes a tunnel of the connection.
        let applies = request.version() <= Version::HTTP_11 && request.method() != Method::CONNECT;
        Self(applies.then(|| responder.clone()))
    }

    #[inline]
    pub(crate) fn add_to<B>(&self, response: &mut Response<B>) {
        if self.0.as_ref().is_some_and(|responder| responder.health().is_draining()) {
            close(response.status(), response.headers_mut());
        }
    }
}

#[cold]
fn close(status: StatusCode, headers: &mut HeaderMap) {
    if status == StatusCode::SWITCHING_PROTOCOLS {
        return;
    }
    // The app's other options name headers that a proxy must not pass on, so they stay.
    let values = headers.get_all(CONNECTION).iter().filter_map(|value| value.to_str().ok());
    let others = values.flat_map(|value| value.split(',')).map(str::trim).filter(|option| {
        !["", "keep-alive", "close"].iter().any(|ours| option.eq_ignore_ascii_case(ours))
    });
    let options = ["close"].into_iter().chain(others).collect::<Vec<_>>().join(", ");
    headers.insert(CONNECTION, options.try_into().unwrap_or(HeaderValue::from_static("close")));
}
