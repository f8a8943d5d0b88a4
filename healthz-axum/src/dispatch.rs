//! Answers a probe, or hands the request to the app. Both layers share it.

use std::fmt;
use std::marker::PhantomData;
use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};

use bytes::Bytes;
use healthz_core::internal::{self, Answer};
use http::{Request, Response};
use pin_project_lite::pin_project;
use tower::Service;
use tower::util::Oneshot;

use crate::convert::outgoing;

/// A body that can be ours or the app's. No other crate can name or implement it.
pub trait EitherBody<App>: From<Bytes> {
    /// Wraps the app's body, leaving its frames alone.
    fn from_app(body: App) -> Self;
}

pin_project! {
    /// The future of a `HealthService`.
    pub struct ResponseFuture<S, ReqBody, ResBody>
    where
        S: Service<Request<ReqBody>>,
    {
        #[pin]
        state: State<S, Request<ReqBody>>,
        body: PhantomData<fn() -> ResBody>,
    }
}

pin_project! {
    #[project = Projected]
    enum State<S, R>
    where
        S: Service<R>,
    {
        App { #[pin] future: S::Future },
        // Boxed, so that the usual request does not pay for its size.
        AppNotReady { call: Pin<Box<Oneshot<S, R>>> },
        AppBroken { error: Option<S::Error> },
        ReadyMade { response: Option<internal::Response> },
        Probing { response: Pin<Box<dyn Future<Output = internal::Response> + Send>> },
    }
}

impl<S: Service<Request<ReqBody>> + Clone, ReqBody, ResBody> ResponseFuture<S, ReqBody, ResBody> {
    #[inline(always)]
    pub(crate) fn ours(answer: Answer) -> Self {
        // Each arm makes its own `Self`, so that only its few bytes are written.
        let body = PhantomData;
        match answer {
            Answer::Now(now) => Self { state: State::ReadyMade { response: Some(now) }, body },
            Answer::Later(response) => Self { state: State::Probing { response }, body },
        }
    }

    /// The app is asked for readiness only here, with a request in hand. Asked in `poll_ready`, a
    /// full app would hold up probes, and a probe would keep a slot that it never uses.
    #[inline]
    pub(crate) fn app(app: &mut S, request: Request<ReqBody>) -> Self {
        let state = match app.poll_ready(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(Ok(())) => State::App { future: app.call(request) },
            not_ready => {
                // The instance that was polled has a place in the queue, or must not be used again.
                let polled = mem::replace(app, app.clone());
                match not_ready {
                    Poll::Ready(result) => State::AppBroken { error: result.err() },
                    Poll::Pending => {
                        State::AppNotReady { call: Box::pin(Oneshot::new(polled, request)) }
                    }
                }
            }
        };
        Self { state, body: PhantomData }
    }
}

impl<S, ReqBody, AppBody, ResBody> Future for ResponseFuture<S, ReqBody, ResBody>
where
    S: Service<Request<ReqBody>, Response = Response<AppBody>>,
    ResBody: EitherBody<AppBody>,
{
    type Output = Result<Response<ResBody>, S::Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        const DONE: &str = "a future is not polled after it has finished";
        let from_app = |response: Response<AppBody>| response.map(ResBody::from_app);
        match self.project().state.project() {
            Projected::App { future } => future.poll(cx).map_ok(from_app),
            Projected::AppNotReady { call } => call.as_mut().poll(cx).map_ok(from_app),
            Projected::AppBroken { error } => Poll::Ready(Err(error.take().expect(DONE))),
            Projected::ReadyMade { response } => {
                Poll::Ready(Ok(outgoing(response.take().expect(DONE))))
            }
            Projected::Probing { response } => {
                Poll::Ready(Ok(outgoing(ready!(response.as_mut().poll(cx)))))
            }
        }
    }
}

impl<S: Service<Request<ReqBody>>, ReqBody, ResBody> fmt::Debug
    for ResponseFuture<S, ReqBody, ResBody>
{
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
