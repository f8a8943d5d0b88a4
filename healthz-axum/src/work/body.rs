//! Sees when a request waits for its client's body, and what becomes of a long response.
//!
//! Routers and clients each take one type of body, so the layer must not change that type. It can
//! therefore watch only the types that can hold any other body: axum's and tonic's.

#![cfg_attr(not(any(feature = "axum", feature = "tonic")), allow(unused))]

use std::any::Any;
use std::fmt::Display;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use healthz_core::Failure;
use healthz_core::adapter::{Download, RequestJob, Upload};
use healthz_core::reason::ERROR;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE, TRANSFER_ENCODING};
use http::response::Parts;
use http::{Method, Request, StatusCode};
use http_body::{Body, Frame, SizeHint};

use super::grpc::{Call, Messages, Polled};
use super::status::{IsFailure, grpc_status, is_grpc};

/// A server takes each frame whole, and drops the body after the last. So a download is given out in
/// parts of this size, or a large one would count as sent while it still sat in a buffer.
const PART: usize = 64 * 1024;
/// The last byte of a frame of this size is a part of its own. An HTTP/2 server takes that only once the
/// client has made room for all before it, so the download stays open for a slow reader.
const LARGE: usize = 16 * 1024;

/// Whether the request may have a body that `watch_upload` cannot watch.
#[inline]
pub(super) fn is_unseen<B: 'static>(request: &Request<B>) -> bool {
    let (body, headers): (&dyn Any, _) = (request.body(), request.headers());
    #[cfg(feature = "axum")]
    if body.is::<axum::body::Body>() {
        return false;
    }
    #[cfg(feature = "tonic")]
    if body.is::<tonic::body::Body>() {
        return false;
    }
    match headers.get(CONTENT_LENGTH) {
        Some(length) => length != "0",
        // HTTP/2 announces a body of unknown length with no header at all.
        None => {
            headers.contains_key(TRANSFER_ENCODING)
                || [Method::POST, Method::PUT, Method::PATCH].contains(request.method())
        }
    }
}

#[inline]
pub(super) fn watch_upload(body: &mut dyn Any, job: &RequestJob, is_grpc_call: bool) {
    watch(body, |_| Some(Watcher::Upload(job.upload()?, is_grpc_call.then(Messages::default))));
}

/// Keeps a long response open until it has been sent. The head gets its `Download` too, so that the
/// connection can hold that for longer: until the last byte is written, or for all of a WebSocket.
#[inline]
pub(super) fn watch_download(
    head: &mut Parts,
    body: &mut dyn Any,
    job: &mut RequestJob,
    is_grpc_call: bool,
    is_failure: &Option<Arc<IsFailure>>,
) {
    let mut download = |head: &mut Parts, has_trailers| {
        let content_type = head.headers.get(CONTENT_TYPE).map(|value| value.as_bytes());
        let download = Arc::new(job.download(head.status.as_u16(), content_type, has_trailers)?);
        head.extensions.insert(download.clone());
        Some(download)
    };
    if head.status == StatusCode::SWITCHING_PROTOCOLS {
        return drop(download(head, false));
    }
    let has_trailers = is_grpc_call
        && head.status.is_success()
        && is_grpc(&head.headers)
        && grpc_status(&head.headers).is_none();
    watch(body, |size| {
        let call = has_trailers.then(|| Call { is_failure: is_failure.clone(), has_data: false });
        // A small body fits the socket's buffer, and is not worth an allocation.
        let is_long = size.exact().is_none_or(|size| size > PART as u64);
        Some(Watcher::Download(
            (is_long || has_trailers).then(|| download(head, has_trailers))??,
            call,
        ))
    });
}

#[inline]
fn watch(body: &mut dyn Any, mut watcher: impl FnMut(SizeHint) -> Option<Watcher>) {
    #[cfg(feature = "axum")]
    wrap(body, &mut watcher, axum::body::Body::new, axum::Error::new);
    #[cfg(feature = "tonic")]
    wrap(body, &mut watcher, tonic::body::Body::new, tonic::Status::unavailable);
}

#[inline]
fn wrap<B: Body + Default + 'static>(
    body: &mut dyn Any,
    mut watcher: impl FnMut(SizeHint) -> Option<Watcher>,
    hold: fn(Watched<B>) -> B,
    error: fn(&'static str) -> B::Error,
) {
    let Some(body) = body.downcast_mut::<B>().filter(|body| !body.is_end_stream()) else { return };
    if let Some(watcher) = watcher(body.size_hint()) {
        *body = hold(Watched { body: std::mem::take(body), watcher, error, unsent: Bytes::new() });
    }
}

enum Watcher {
    Upload(Upload, Option<Messages>),
    Download(Arc<Download>, Option<Call>),
}

impl Drop for Watcher {
    fn drop(&mut self) {
        // A client ends a stream by cancelling it, which is no failure.
        if let Self::Download(download, Some(_)) = self {
            download.count(200, Some(false), || Failure::new(ERROR));
        }
    }
}

struct Watched<B: Body> {
    body: B,
    watcher: Watcher,
    error: fn(&'static str) -> B::Error,
    /// The rest of a frame that is being given out in parts.
    unsent: Bytes,
}

impl<B: Body<Data = Bytes, Error: Display> + Unpin> Body for Watched<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled<B::Error> {
        let Self { body, watcher, error, unsent } = &mut *self;
        let (download, call) = match watcher {
            Watcher::Upload(upload, messages) => {
                let polled = Pin::new(body).poll_frame(cx);
                upload.note(
                    polled.is_pending(),
                    messages.as_mut().is_some_and(|it| it.note(&polled)),
                );
                return polled;
            }
            Watcher::Download(download, call) => (download, call),
        };
        let mut polled = Poll::Pending;
        if unsent.is_empty() {
            polled = Pin::new(body).poll_frame(cx);
            call.take_if(|call| call.note(&polled, download));
        }
        if download.is_cut(cx.waker()) {
            return Poll::Ready(Some(Err(error("the service has stopped"))));
        }
        if unsent.is_empty() {
            match ready!(polled).map(|frame| frame.map(Frame::into_data)) {
                Some(Ok(Ok(data))) if data.len() >= LARGE => *unsent = data,
                Some(Ok(Ok(data))) => return Poll::Ready(Some(Ok(Frame::data(data)))),
                Some(Ok(Err(trailers))) => return Poll::Ready(Some(Ok(trailers))),
                Some(Err(error)) => return Poll::Ready(Some(Err(error))),
                None => return Poll::Ready(None),
            }
        }
        Poll::Ready(Some(Ok(Frame::data(unsent.split_to((unsent.len() - 1).clamp(1, PART))))))
    }

    fn is_end_stream(&self) -> bool {
        self.unsent.is_empty() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        let (mut size, unsent) = (self.body.size_hint(), self.unsent.len() as u64);
        if let Some(upper) = size.upper() {
            size.set_upper(upper.saturating_add(unsent));
        }
        size.set_lower(size.lower().saturating_add(unsent));
        size
    }
}
