//! Answers a probe, or hands the request to the app. Both layers share it.

use std::convert::identity;
use std::fmt;
use std::marker::PhantomData;
use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};

use bytes::Bytes;
use healthz_core::adapter::{Answer, Responder, Route};
use http::{Request, Response};
use pin_project_lite::pin_project;
use tower::Service;
use tower::util::Oneshot;

use crate::convert::{Incoming, outgoing};
use crate::drain::CloseOnDrain;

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
        close_on_drain: CloseOnDrain,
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
        Ours { answer: Answer },
    }
}

impl<S: Service<Request<ReqBody>> + Clone, ReqBody, ResBody> ResponseFuture<S, ReqBody, ResBody> {
    #[inline]
    pub(crate) fn ours(
        responder: &Responder,
        route: Route<'_>,
        request: &Request<ReqBody>,
    ) -> Self {
        let answer = route.answer(&Incoming(request));
        let close_on_drain = CloseOnDrain::new(responder, request);
        Self { state: State::Ours { answer }, close_on_drain, body: PhantomData }
    }

    /// The app is asked for readiness only here, with a request in hand. Asked in `poll_ready`, a
    /// full app would hold up probes, and a probe would keep a slot that it never uses.
    #[inline]
    pub(crate) fn app(
        app: &mut S,
        close_on_drain: CloseOnDrain,
        request: Request<ReqBody>,
    ) -> Self {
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
        Self { state, close_on_drain, body: PhantomData }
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
        let this = self.project();
        // Each arm ends by itself. Joined first, they would cost each request more copies.
        match this.state.project() {
            Projected::App { future } => {
                this.close_on_drain.finish(future.poll(cx), ResBody::from_app)
            }
            Projected::AppNotReady { call } => {
                this.close_on_drain.finish(call.as_mut().poll(cx), ResBody::from_app)
            }
            Projected::AppBroken { error } => Poll::Ready(Err(error.take().expect(DONE))),
            Projected::Ours { answer } => {
                let response = outgoing(ready!(Pin::new(answer).poll(cx)));
                this.close_on_drain.finish(Poll::Ready(Ok(response)), identity)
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
