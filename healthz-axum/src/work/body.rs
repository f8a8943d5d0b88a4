//! Sees when a request waits for its client's body, and until when a response is being streamed.
//!
//! Routers and clients each take one type of body, so the layer must not change that type. It can
//! therefore watch only the types that can hold any other body: axum's and tonic's.

#![cfg_attr(not(any(feature = "axum", feature = "tonic")), allow(unused))]

use std::any::Any;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use healthz_core::adapter::{Download, RequestJob, Upload};
use http::header::{CONTENT_LENGTH, CONTENT_TYPE, TRANSFER_ENCODING};
use http::{HeaderMap, Method, Request};
use http_body::{Body, Frame, SizeHint};

/// A server takes each frame whole, and drops the body after the last. So a download is given out in
/// parts of this size, or a large one would count as sent while it still sat in a buffer.
const PART: usize = 64 * 1024;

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
pub(super) fn watch_upload(body: &mut dyn Any, job: &RequestJob) {
    watch(body, |_| job.upload().map(Watcher::Upload));
}

#[inline]
pub(super) fn watch_download(body: &mut dyn Any, headers: &HeaderMap, job: &RequestJob) {
    let download = || job.download(headers.get(CONTENT_TYPE).map(|value| value.as_bytes()));
    // A small body fits the socket's buffer, and is not worth an allocation.
    let is_long = |size: SizeHint| size.exact().is_none_or(|size| size > PART as u64);
    watch(body, |size| is_long(size).then(download)?.map(Watcher::Download));
}

#[inline]
fn watch(body: &mut dyn Any, watcher: impl Fn(SizeHint) -> Option<Watcher>) {
    #[cfg(feature = "axum")]
    wrap(body, &watcher, axum::body::Body::new);
    #[cfg(feature = "tonic")]
    wrap(body, &watcher, tonic::body::Body::new);
}

#[inline]
fn wrap<B: Body + Default + 'static>(
    body: &mut dyn Any,
    watcher: impl Fn(SizeHint) -> Option<Watcher>,
    hold: fn(Watched<B>) -> B,
) {
    let Some(body) = body.downcast_mut::<B>().filter(|body| !body.is_end_stream()) else { return };
    if let Some(watcher) = watcher(body.size_hint()) {
        *body = hold(Watched { body: std::mem::take(body), watcher, unsent: Bytes::new() });
    }
}

enum Watcher {
    Upload(Upload),
    Download(#[expect(dead_code, reason = "it acts when it is dropped")] Download),
}

struct Watched<B> {
    body: B,
    watcher: Watcher,
    /// The rest of a frame that was longer than `PART`.
    unsent: Bytes,
}

impl<B: Body<Data = Bytes> + Unpin> Body for Watched<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        let Self { body, watcher, unsent } = &mut *self;
        if let Watcher::Upload(upload) = watcher {
            return upload.note(Pin::new(body).poll_frame(cx));
        }
        if unsent.is_empty() {
            match ready!(Pin::new(body).poll_frame(cx)).map(|frame| frame.map(Frame::into_data)) {
                Some(Ok(Ok(data))) => *unsent = data,
                Some(Ok(Err(trailers))) => return Poll::Ready(Some(Ok(trailers))),
                Some(Err(error)) => return Poll::Ready(Some(Err(error))),
                None => return Poll::Ready(None),
            }
        }
        Poll::Ready(Some(Ok(Frame::data(unsent.split_to(PART.min(unsent.len()))))))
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
