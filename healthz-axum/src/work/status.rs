//! What the head or the trailers of a response say about its request.

use std::fmt::Display;

use healthz_core::Failure;
use http::HeaderMap;
use http::header::CONTENT_TYPE;
use http::response::Parts;
use percent_encoding::percent_decode;

/// The app's own rule, from `WorkLayer::failure_if`.
pub(super) type IsFailure = dyn Fn(Result<&Parts, &dyn Display>) -> bool + Send + Sync;

pub(super) fn is_grpc(headers: &HeaderMap) -> bool {
    headers.get(CONTENT_TYPE).is_some_and(|value| value.as_bytes().starts_with(b"application/grpc"))
}

/// The HTTP status that a response amounts to.
#[inline]
pub(super) fn status(head: &Parts, is_grpc_call: bool) -> u16 {
    match grpc_status(&head.headers) {
        // A client has sent gRPC's header to some other handler, and must not get a name by that.
        None if is_grpc_call && !is_grpc(&head.headers) => head.status.as_u16().max(400),
        None | Some("0") => head.status.as_u16(),
        Some("1") => 408,
        Some("2" | "4" | "13" | "14" | "15") => 500,
        // That includes `UNIMPLEMENTED`, which any client can get, as it can a 404.
        Some(_) => 400,
    }
}

pub(super) fn describe(head: &Parts) -> Failure {
    let Some(code) = grpc_status(&head.headers) else {
        return Failure::new(format!("HTTP {}", head.status));
    };
    let failure = Failure::new(format!("gRPC status {code}"));
    match head.headers.get("grpc-message") {
        Some(message) => failure.detail(percent_decode(message.as_bytes()).decode_utf8_lossy()),
        None => failure,
    }
}

/// A response has few headers, so looking through them costs less than hashing this name.
pub(super) fn grpc_status(headers: &HeaderMap) -> Option<&str> {
    headers.iter().find(|(name, _)| name.as_str() == "grpc-status")?.1.to_str().ok()
}
