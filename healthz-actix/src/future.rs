//! The future of the middleware: our response, or the app's.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use actix_web::Result;
use actix_web::body::EitherBody;
use actix_web::dev::ServiceResponse;
use futures_util::future::LocalBoxFuture;
use pin_project_lite::pin_project;

use crate::convert::Answering;
use crate::drain::{Farewell, closing};

pin_project! {
    pub struct ResponseFuture<F: Future> {
        #[pin]
        state: State<F>,
    }
}

pin_project! {
    #[project = Projected]
    enum State<F: Future> {
        App { #[pin] response: F, farewell: Farewell },
        // The app was not ready. Boxed, so that the usual request does not pay for its size.
        Boxed { response: LocalBoxFuture<'static, F::Output>, farewell: Farewell },
        Ours { response: Answering },
    }
}

impl<F: Future> ResponseFuture<F> {
    pub(crate) fn app(response: F, farewell: Farewell) -> Self {
        Self { state: State::App { response, farewell } }
    }

    pub(crate) fn boxed(
        response: impl Future<Output = F::Output> + 'static,
        farewell: Farewell,
    ) -> Self {
        Self { state: State::Boxed { response: Box::pin(response), farewell } }
    }

    pub(crate) fn ours(response: Answering) -> Self {
        Self { state: State::Ours { response } }
    }
}

impl<F: Future<Output = Result<ServiceResponse<B>>>, B> Future for ResponseFuture<F> {
    type Output = Result<ServiceResponse<EitherBody<B>>>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let (result, farewell) = match self.project().state.project() {
            Projected::App { response, farewell } => (ready!(response.poll(cx)), farewell),
            Projected::Boxed { response, farewell } => {
                (ready!(response.as_mut().poll(cx)), farewell)
            }
            Projected::Ours { response } => {
                return Pin::new(response).poll(cx).map_ok(ServiceResponse::map_into_right_body);
            }
        };
        let result = if farewell.is_due() { closing(result) } else { result };
        Poll::Ready(result.map(ServiceResponse::map_into_left_body))
    }
}

impl<F: Future> fmt::Debug for ResponseFuture<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
