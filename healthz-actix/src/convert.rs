//! Translates between the types of actix-web and those of the core.

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::sync::LazyLock;

use actix_web::HttpResponse;
use actix_web::body::{BoxBody, SizedStream};
use actix_web::dev::{ServiceRequest, ServiceResponse};
use actix_web::http::StatusCode;
use actix_web::http::header::{ACCEPT, ALLOW, HeaderName, HeaderValue};
use actix_web::web::Bytes;
use futures_util::future::{Either, LocalBoxFuture};
use futures_util::stream;
use healthz_core::internal::{Answer, Content, HeaderSource, Request, Response};

static HEADERS: LazyLock<[[(HeaderName, HeaderValue); 3]; Content::ALL.len()]> =
    LazyLock::new(|| {
        let header =
            |(name, value)| (HeaderName::from_static(name), HeaderValue::from_static(value));
        Content::ALL.map(|content| content.headers().map(header))
    });

pub(crate) struct Incoming<'a>(pub(crate) &'a ServiceRequest);

impl Request for Incoming<'_> {
    fn method(&self) -> &str {
        self.0.method().as_str()
    }

    fn query(&self) -> Option<&str> {
        self.0.uri().query()
    }

    fn accept(&self) -> impl Iterator<Item = &[u8]> {
        self.0.headers().get_all(ACCEPT).map(HeaderValue::as_bytes)
    }
}

impl HeaderSource for Incoming<'_> {
    fn header(&self, name: &str) -> Option<&[u8]> {
        self.0.headers().get(name).map(HeaderValue::as_bytes)
    }
}

pub(crate) type Reply = Either<
    Ready<actix_web::Result<ServiceResponse>>,
    LocalBoxFuture<'static, actix_web::Result<ServiceResponse>>,
>;

pub(crate) fn reply(request: ServiceRequest, answer: Answer) -> Reply {
    match answer {
        Answer::Now(response) => Either::Left(ready(Ok(request.into_response(outgoing(response))))),
        Answer::Later(response) => {
            Either::Right(Box::pin(
                async move { Ok(request.into_response(outgoing(response.await))) },
            ))
        }
    }
}

fn outgoing(answer: Response) -> HttpResponse {
    let body = match answer.head_length {
        // actix takes `Content-Length` from the body's size, and sends no body for HEAD.
        Some(length) => BoxBody::new(SizedStream::new(
            length as u64,
            stream::empty::<Result<Bytes, Infallible>>(),
        )),
        None => BoxBody::new(answer.body),
    };
    let status = StatusCode::from_u16(answer.status).unwrap_or(StatusCode::SERVICE_UNAVAILABLE);
    let mut response = HttpResponse::with_body(status, body);
    for (name, value) in &HEADERS[answer.content as usize] {
        response.headers_mut().insert(name.clone(), value.clone());
    }
    if answer.allow {
        response.headers_mut().insert(ALLOW, HeaderValue::from_static(Response::ALLOW));
    }
    response
}
