//! Tells kept-alive clients to leave during a drain.
//!
//! A balancer that forwards whole connections cannot move one. If the client is not told to close
//! it, the connection is cut when the server stops, perhaps with a request on its way.

use std::task::Poll;

use healthz_core::adapter::Responder;
use http::header::CONNECTION;
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, Version};

/// Goes along with one request, since a drain may begin before its response is made.
pub(crate) struct CloseOnDrain(Option<Responder>);

impl CloseOnDrain {
    #[inline]
    pub(crate) fn new<B>(responder: &Responder, request: &Request<B>) -> Self {
        // HTTP/2 forbids the header, and CONNECT makes a tunnel of the connection.
        let applies = request.version() <= Version::HTTP_11 && request.method() != Method::CONNECT;
        Self(applies.then(|| responder.clone()))
    }

    /// Wraps the body of the response, if it has come. During a drain it also closes the connection.
    #[inline(always)]
    pub(crate) fn finish<A, B, E>(
        &self,
        polled: Poll<Result<Response<A>, E>>,
        wrap: impl FnOnce(A) -> B,
    ) -> Poll<Result<Response<B>, E>> {
        match self.0.as_ref().is_some_and(|responder| responder.health().is_draining()) {
            false => polled.map_ok(|response| response.map(wrap)),
            true => polled.map_ok(|response| closing(response.map(wrap))),
        }
    }
}

/// Makes `response` the last one on its connection, unless it is an upgrade.
#[cold]
fn closing<B>(mut response: Response<B>) -> Response<B> {
    if response.status() != StatusCode::SWITCHING_PROTOCOLS {
        add_close_option(response.headers_mut());
    }
    response
}

fn add_close_option(headers: &mut HeaderMap) {
    // The app's other options name headers that a proxy must not pass on, so they stay.
    let values = headers.get_all(CONNECTION).iter().filter_map(|value| value.to_str().ok());
    let others = values.flat_map(|value| value.split(',')).map(str::trim).filter(|option| {
        !["", "keep-alive", "close"].iter().any(|ours| option.eq_ignore_ascii_case(ours))
    });
    let options = ["close"].into_iter().chain(others).collect::<Vec<_>>().join(", ");
    headers.insert(CONNECTION, options.try_into().unwrap_or(HeaderValue::from_static("close")));
}
