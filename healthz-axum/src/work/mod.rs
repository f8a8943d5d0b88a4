//! Makes a job of each request.

mod body;
mod grpc;
mod status;

use std::fmt::{self, Display};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use healthz_core::adapter::{OuterRequest, ReadyWait, RequestJob, RouteName};
use healthz_core::{Failure, Work, reason};
use http::response::Parts;
use http::{Method, Request, Response};
use pin_project_lite::pin_project;
use tower::{Layer, Service};

use self::status::{IsFailure, describe, is_grpc, status};

/// Tells a [`Work`] of each request. It fits `Router::layer`, tonic's `Server::layer`, and a tower
/// client, where it judges a dependency by real calls. [`Work::stuck_after`] has the rules.
///
/// - A request is named by axum's pattern, or by its gRPC method. All others share one name.
/// - It ends with the head of its response, so a stream or a WebSocket is never stuck. The result of a
///   gRPC call is that in its trailers.
/// - Inside another layer of the same `Work` that has found no pattern, it only names the request.
/// - Time spent waiting for the client's body does not count, if that is axum's `Body` or, with the
///   feature `grpc`, tonic's. A request with any other body causes no restart.
#[derive(Clone)]
#[must_use = "a layer does nothing until it wraps a service"]
pub struct WorkLayer {
    work: Work,
    is_failure: Option<Arc<IsFailure>>,
}

impl WorkLayer {
    /// A layer that reports to `work`.
    pub fn new(work: Work) -> Self {
        Self { work, is_failure: None }
    }

    /// Decides which requests have failed, from the head of the response or from the error. The trailers
    /// of a gRPC call are given as a second head.
    ///
    /// By default those are all errors, the statuses 500 to 599, and a head with the gRPC status
    /// `UNKNOWN`, `DEADLINE_EXCEEDED`, `INTERNAL`, `UNAVAILABLE` or `DATA_LOSS`. A 408 and the gRPC
    /// status `CANCELLED` always are. An error that the closure lets pass is not counted.
    ///
    /// ```
    /// # mod healthz { pub use healthz_core::*; pub use healthz_axum::tower; }
    /// use healthz::{Work, tower::WorkLayer};
    ///
    /// // A 502 is the fault of the upstream.
    /// let layer = WorkLayer::new(Work::new()).failure_if(|result| match result {
    ///     Ok(head) => head.status.is_server_error() && head.status != 502,
    ///     Err(_) => true,
    /// });
    /// ```
    pub fn failure_if(
        self,
        is_failure: impl Fn(Result<&Parts, &dyn Display>) -> bool + Send + Sync + 'static,
    ) -> Self {
        Self { is_failure: Some(Arc::new(is_failure)), ..self }
    }
}

impl fmt::Debug for WorkLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WorkLayer").finish_non_exhaustive()
    }
}

impl<S> Layer<S> for WorkLayer {
    type Service = WorkService<S>;

    fn layer(&self, inner: S) -> WorkService<S> {
        WorkService { inner, layer: self.clone(), waiting: None }
    }
}

/// The service that [`WorkLayer`] makes.
#[derive(Debug)]
pub struct WorkService<S> {
    inner: S,
    layer: WorkLayer,
    waiting: Option<ReadyWait>,
}

impl<S: Clone> Clone for WorkService<S> {
    fn clone(&self) -> Self {
        self.layer.layer(self.inner.clone())
    }
}

impl<S, ReqBody, ResBody> Service<Request<ReqBody>> for WorkService<S>
where
    S: Service<Request<ReqBody>, Response = Response<ResBody>, Error: Display>,
    ReqBody: 'static,
    ResBody: 'static,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = WorkFuture<S::Future>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        let polled = self.inner.poll_ready(cx);
        if polled.is_pending() {
            self.waiting.get_or_insert_with(|| ReadyWait::begin(&self.layer.work));
        } else if let Some(waiting) = self.waiting.take() {
            waiting.end();
        }
        if let Poll::Ready(Err(error)) = &polled {
            let mut job = RequestJob::begin(&self.layer.work, RouteName::new("", "", None), false);
            answer_with_error(&mut job, self.layer.is_failure.as_deref(), error);
        }
        polled
    }

    #[inline]
    fn call(&mut self, mut request: Request<ReqBody>) -> Self::Future {
        let (pattern, path) = (pattern(&request), request.uri().path());
        // tonic routes a whole service by one wildcard. Any other pattern is a route of plain HTTP.
        let is_vague = pattern.is_none_or(|pattern| pattern.ends_with("{*rest}"));
        let is_grpc = request.method() == Method::POST && is_vague && is_grpc(request.headers());
        let route = match is_grpc {
            true => RouteName::grpc(path),
            false => RouteName::new(request.method().as_str(), path, pattern),
        };
        let (work, outer) = (&self.layer.work, request.extensions().get::<OuterRequest>());
        let job = match outer.is_some_and(|outer| outer.rename(work, route)) {
            true => RequestJob::NONE,
            false => RequestJob::begin(work, route, body::is_unseen(&request)),
        };
        // A router further in may know the pattern.
        if let Some(outer) = is_vague.then(|| job.as_outer()).flatten() {
            request.extensions_mut().insert(outer);
        }
        body::watch_upload(request.body_mut(), &job, is_grpc);
        let is_failure = self.layer.is_failure.clone();
        let mut future =
            WorkFuture { response: self.inner.call(request), job, is_grpc, is_failure };
        future.job.note_called();
        future
    }
}

#[cfg(feature = "axum")]
fn pattern<B>(request: &Request<B>) -> Option<&str> {
    request.extensions().get::<axum::extract::MatchedPath>().map(|pattern| pattern.as_str())
}

#[cfg(not(feature = "axum"))]
fn pattern<B>(_: &Request<B>) -> Option<&str> {
    None
}

pin_project! {
    /// The future of a [`WorkService`].
    #[must_use = "a future does nothing until it is polled"]
    pub struct WorkFuture<F> {
        #[pin]
        response: F,
        job: RequestJob,
        is_grpc: bool,
        is_failure: Option<Arc<IsFailure>>,
    }
}

impl<F, Body: 'static, Error: Display> Future for WorkFuture<F>
where
    F: Future<Output = Result<Response<Body>, Error>>,
{
    type Output = F::Output;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        let is_failure = this.is_failure.as_deref();
        let response = ready!(this.job.poll(cx, |cx| this.response.poll(cx)));
        let response =
            response.inspect_err(|error| answer_with_error(this.job, is_failure, error))?;
        let (mut head, mut body) = response.into_parts();
        body::watch_download(&mut head, &mut body, this.job, *this.is_grpc, this.is_failure);
        let status = status(&head, *this.is_grpc);
        this.job.answer(status, is_failure.map(|rule| rule(Ok(&head))), || describe(&head));
        Poll::Ready(Ok(Response::from_parts(head, body)))
    }
}

fn answer_with_error(job: &mut RequestJob, is_failure: Option<&IsFailure>, error: &dyn Display) {
    let is_failure = is_failure.map(|rule| rule(Err(error)));
    job.answer(500, is_failure, || Failure::new(reason::ERROR).detail(error));
}

impl<F> fmt::Debug for WorkFuture<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WorkFuture").finish_non_exhaustive()
    }
}
