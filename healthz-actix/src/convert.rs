//! Translates between the types of actix-web and those of the core.

use std::borrow::Cow;
use std::convert::Infallible;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use actix_web::body::{self, BoxBody, SizedStream};
use actix_web::dev::{ServiceRequest, ServiceResponse};
use actix_web::http::StatusCode;
use actix_web::http::header::{HeaderName, HeaderValue};
use actix_web::web::Bytes;
use actix_web::{HttpRequest, HttpResponse};
use futures_util::stream;
use healthz_core::Reply;
use healthz_core::adapter::{Answer, Request, Responder};

use crate::drain::{CloseOnDrain, close};

struct Incoming<'a>(&'a ServiceRequest);

impl Request for Incoming<'_> {
    fn method(&self) -> &str {
        self.0.method().as_str()
    }

    fn query(&self) -> Option<&str> {
        self.0.uri().query()
    }

    fn headers(&self, name: &str) -> impl Iterator<Item = &[u8]> {
        self.0.headers().get_all(name).map(HeaderValue::as_bytes)
    }
}

/// The future of the response on a health route.
pub(crate) struct Answering {
    answer: Answer,
    /// Until the response takes it.
    request: Option<HttpRequest>,
    close_on_drain: CloseOnDrain,
}

impl Answering {
    /// Gives the request back if it is the app's.
    #[inline]
    pub(crate) fn new(
        responder: &Rc<Responder>,
        request: ServiceRequest,
    ) -> Result<Self, ServiceRequest> {
        let route = responder.route(request.uri().path());
        let Some(route) = route.filter(|route| route.takes(request.method().as_str())) else {
            return Err(request);
        };
        let answer = route.answer(&Incoming(&request));
        let close_on_drain = CloseOnDrain::new(responder, &request);
        Ok(Self { answer, close_on_drain, request: Some(request.into_parts().0) })
    }
}

impl Future for Answering {
    type Output = actix_web::Result<ServiceResponse>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut response = outgoing(ready!(Pin::new(&mut self.answer).poll(cx)));
        if self.close_on_drain.is_due() {
            close(&mut response);
        }
        let request = self.request.take().expect("a future is not polled after it has finished");
        Poll::Ready(Ok(ServiceResponse::new(request, response)))
    }
}

fn outgoing(reply: Reply) -> HttpResponse {
    let status = StatusCode::from_u16(reply.status()).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    let has_length = !matches!(status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED);
    let mut response = HttpResponse::new(status);
    for (name, value) in reply.raw_headers().iter().filter_map(header) {
        response.headers_mut().insert(name, value);
    }
    // actix takes `Content-Length` from the body's size, and sends no body for HEAD.
    let head_length = reply.headers().find(|(name, _)| *name == "content-length");
    response.set_body(match head_length.and_then(|(_, length)| length.parse().ok()) {
        Some(length) => {
            BoxBody::new(SizedStream::new(length, stream::empty::<Result<Bytes, Infallible>>()))
        }
        None if has_length => BoxBody::new(reply.into_body()),
        None => BoxBody::new(body::None::new()),
    })
}

fn header(header: &(Cow<'static, str>, Cow<'static, str>)) -> Option<(HeaderName, HeaderValue)> {
    Some(match header {
        (Cow::Borrowed(name), Cow::Borrowed(value)) => {
            (HeaderName::from_static(name), HeaderValue::from_static(value))
        }
        (name, value) => (name.parse().ok()?, HeaderValue::from_bytes(value.as_bytes()).ok()?),
    })
}
