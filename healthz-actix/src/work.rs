//! Makes a job of each request.

use std::any::Any;
use std::fmt;
use std::future::{Ready, ready};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use actix_web::body::{BodySize, BoxBody, MessageBody};
use actix_web::dev::{Payload, ResponseHead, Service, ServiceRequest, ServiceResponse, Transform};
use actix_web::error::ErrorServiceUnavailable;
use actix_web::http::header::CONTENT_TYPE;
use actix_web::web::Bytes;
use actix_web::{Error, HttpMessage};
use futures_util::{StreamExt, stream};
use healthz_core::adapter::{Download, RequestJob, RouteName};
use healthz_core::{Failure, Work};
use pin_project_lite::pin_project;

const STOPPED: &str = "the service has stopped";

type IsFailure = Arc<dyn Fn(Result<&ResponseHead, &Error>) -> bool + Send + Sync>;

/// Tells a [`Work`] of each request. Make the `Work` outside the `App` factory, so that all workers
/// share it. [`Work::stuck_after`] has the rules.
///
/// - A request is named by the pattern of its resource. All others share one name.
/// - It ends with the head of its response, so a stream or a WebSocket is never stuck.
/// - Time spent waiting for the client's body does not count.
#[derive(Clone)]
#[must_use = "a middleware does nothing until it is given to `App::wrap`"]
pub struct WorkMiddleware {
    work: Work,
    is_failure: Option<IsFailure>,
}

impl WorkMiddleware {
    /// A middleware that reports to `work`.
    pub fn new(work: Work) -> Self {
        Self { work, is_failure: None }
    }

    /// Decides which requests have failed, from the head of the response or from the error of an
    /// inner middleware. The error of a handler has become a response by then. By default a 5xx is
    /// a failure, and a 408 always is.
    ///
    /// ```
    /// # mod healthz { pub use healthz_core::*; pub use healthz_actix as actix; }
    /// use healthz::{Work, actix::WorkMiddleware};
    ///
    /// // A 502 is the fault of the upstream.
    /// let middleware = WorkMiddleware::new(Work::new()).failure_if(|result| match result {
    ///     Ok(head) => head.status.is_server_error() && head.status != 502,
    ///     Err(_) => true,
    /// });
    /// ```
    pub fn failure_if(
        self,
        is_failure: impl Fn(Result<&ResponseHead, &Error>) -> bool + Send + Sync + 'static,
    ) -> Self {
        Self { is_failure: Some(Arc::new(is_failure)), ..self }
    }
}

impl fmt::Debug for WorkMiddleware {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WorkMiddleware").finish_non_exhaustive()
    }
}

impl<S, B: 'static> Transform<S, ServiceRequest> for WorkMiddleware
where
    S: Service<ServiceRequest, Response = ServiceResponse<B>, Error = Error>,
{
    type Response = ServiceResponse<B>;
    type Error = Error;
    type Transform = WorkService<S>;
    type InitError = ();
    type Future = Ready<Result<WorkService<S>, ()>>;

    fn new_transform(&self, app: S) -> Self::Future {
        ready(Ok(WorkService { app, middleware: self.clone() }))
    }
}

/// The service that [`WorkMiddleware`] makes.
#[derive(Debug)]
pub struct WorkService<S> {
    app: S,
    middleware: WorkMiddleware,
}

impl<S, B: 'static> Service<ServiceRequest> for WorkService<S>
where
    S: Service<ServiceRequest, Response = ServiceResponse<B>, Error = Error>,
{
    type Response = ServiceResponse<B>;
    type Error = Error;
    type Future = WorkFuture<S::Future>;

    actix_web::dev::forward_ready!(app);

    fn call(&self, mut request: ServiceRequest) -> Self::Future {
        let pattern = request.match_pattern();
        let route = RouteName::new(request.method().as_str(), request.path(), pattern.as_deref());
        let mut job = RequestJob::begin(&self.middleware.work, route, false);
        let payload = watched(request.take_payload(), &job);
        request.set_payload(payload);
        let response = self.app.call(request);
        job.note_called();
        WorkFuture { response, job, is_failure: self.middleware.is_failure.clone() }
    }
}

fn watched(mut payload: Payload, job: &RequestJob) -> Payload {
    if matches!(payload, Payload::None) {
        return payload;
    }
    let Some(mut upload) = job.upload() else { return payload };
    let watched = stream::poll_fn(move |cx| {
        let polled = payload.poll_next_unpin(cx);
        upload.note(polled.is_pending(), false);
        polled
    });
    Payload::Stream { payload: Box::pin(watched) }
}

pin_project! {
    #[must_use = "a future does nothing until it is polled"]
    pub struct WorkFuture<F> {
        #[pin]
        response: F,
        job: RequestJob,
        is_failure: Option<IsFailure>,
    }
}

impl<F, B: 'static> Future for WorkFuture<F>
where
    F: Future<Output = Result<ServiceResponse<B>, Error>>,
{
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        let result = match this.job.poll(cx, |cx| this.response.poll(cx)) {
            Poll::Ready(result) => result,
            Poll::Pending if this.job.is_cut() => Err(ErrorServiceUnavailable(STOPPED)),
            Poll::Pending => return Poll::Pending,
        };
        let (status, error) = match &result {
            Ok(response) => (response.status(), response.response().error()),
            Err(error) => (error.as_response_error().status_code(), Some(error)),
        };
        let head = result.as_ref().map(|response| response.response().head());
        let is_failure = this.is_failure.as_ref().map(|rule| rule(head));
        let download = result.as_ref().ok().and_then(|response| download(response, this.job));
        this.job.answer(status.as_u16(), is_failure, || {
            let failure = Failure::new(format!("HTTP {status}"));
            error.into_iter().fold(failure, Failure::detail)
        });
        Poll::Ready(match download {
            Some(download) => result.map(|it| it.map_body(|_, body| holding(body, download))),
            None => result,
        })
    }
}

/// The middleware must not change the type of a body, so it can watch only a `BoxBody`.
fn download<B: 'static>(response: &ServiceResponse<B>, job: &mut RequestJob) -> Option<Download> {
    let body = (response.response().body() as &dyn Any).downcast_ref::<BoxBody>()?;
    // A file has a known size too. A small body is not worth an allocation.
    let is_long = matches!(body.size(), BodySize::Stream | BodySize::Sized(65_536..));
    let content_type = || response.headers().get(CONTENT_TYPE).map(|value| value.as_bytes());
    is_long.then(|| job.download(response.status().as_u16(), content_type(), false))?
}

fn holding<B: 'static>(mut body: B, download: Download) -> B {
    if let Some(boxed) = (&mut body as &mut dyn Any).downcast_mut::<BoxBody>() {
        let body = std::mem::replace(boxed, BoxBody::new(()));
        *boxed = BoxBody::new(Streamed { body, download });
    }
    body
}

struct Streamed {
    body: BoxBody,
    download: Download,
}

impl MessageBody for Streamed {
    type Error = Box<dyn std::error::Error>;

    fn size(&self) -> BodySize {
        self.body.size()
    }

    fn poll_next(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Bytes, Self::Error>>> {
        // The error makes the server close the connection, so the body does not look complete.
        if self.download.is_cut(cx.waker()) {
            return Poll::Ready(Some(Err(STOPPED.into())));
        }
        Pin::new(&mut self.body).poll_next(cx)
    }
}
