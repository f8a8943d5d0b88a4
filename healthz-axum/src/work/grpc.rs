//! What the bodies of a gRPC call show: whether it is a stream, and its result.

use std::fmt::Display;
use std::sync::Arc;
use std::task::Poll;

use bytes::Bytes;
use healthz_core::Failure;
use healthz_core::adapter::Download;
use healthz_core::reason::ERROR;
use http::Response;
use http_body::Frame;

use super::status::{IsFailure, describe, status};

/// A message begins with a flag, and then has its length in four bytes.
const PREFIX: u64 = 5;

/// The request's side of a call.
#[derive(Default)]
pub(super) struct Messages {
    bytes_seen: u64,
    first_length: u32,
}

impl Messages {
    /// Takes note of a poll of the request's body. True if the client is streaming: it has begun a second
    /// message, or pauses outside one. A single message that is slow to arrive is no stream.
    pub(super) fn note<E>(&mut self, polled: &Polled<E>) -> bool {
        if let Poll::Ready(Some(Ok(frame))) = polled {
            let data = frame.data_ref().map_or(&[][..], |data| data);
            // The flag is shifted out again by the last byte of the length.
            for &byte in data.iter().take(PREFIX.saturating_sub(self.bytes_seen) as usize) {
                self.first_length = self.first_length << 8 | u32::from(byte);
            }
            self.bytes_seen += data.len() as u64;
        }
        let first_ends_at = PREFIX + u64::from(self.first_length);
        match polled {
            Poll::Pending => self.bytes_seen == 0 || self.bytes_seen >= first_ends_at,
            Poll::Ready(frame) => frame.is_some() && self.bytes_seen > first_ends_at,
        }
    }
}

/// The response's side of a call, until its result has been counted.
pub(super) struct Call {
    pub(super) is_failure: Option<Arc<IsFailure>>,
    pub(super) has_data: bool,
}

pub(super) type Polled<E> = Poll<Option<Result<Frame<Bytes>, E>>>;

impl Call {
    /// Takes note of a poll of the response's body. True once the result has been counted.
    pub(super) fn note<E: Display>(&mut self, polled: &Polled<E>, download: &Download) -> bool {
        match polled {
            Poll::Ready(Some(Ok(frame))) if frame.is_trailers() => {
                // A call that fails at once has the same fields in its head.
                let (mut head, ()) = Response::new(()).into_parts();
                head.headers = frame.trailers_ref().cloned().unwrap_or_default();
                let is_failure = self.is_failure.as_ref().map(|rule| rule(Ok(&head)));
                download.count(status(&head, false), is_failure, || describe(&head));
                return true;
            }
            Poll::Ready(Some(Err(error))) => {
                let is_failure = self.is_failure.as_ref().map(|rule| rule(Err(error)));
                download.count(500, is_failure, || Failure::new(ERROR).detail(error));
                return true;
            }
            Poll::Ready(None) => {}
            Poll::Ready(Some(_)) if !self.has_data => self.has_data = true,
            // The answer of a unary call is one message, which is ready with the head.
            _ => download.become_stream(),
        }
        false
    }
}
