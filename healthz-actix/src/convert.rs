//! Translates between the types of actix-web and those of the core.

use std::convert::Infallible;
use std::pin::Pin;
use std::ptr;
use std::sync::OnceLock;
use std::task::{Context, Poll, ready};

use actix_web::body::{self, BoxBody, SizedStream};
use actix_web::dev::{ServiceRequest, ServiceResponse};
use actix_web::http::StatusCode;
use actix_web::http::header::{ACCEPT, HeaderName, HeaderValue};
use actix_web::web::Bytes;
use actix_web::{HttpRequest, HttpResponse};
use futures_util::stream;
use healthz_core::Reply;
use healthz_core::adapter::{Answer, Request, Route};

struct Incoming<'a>(&'a ServiceRequest);

impl Request for Incoming<'_> {
    fn method(&self) -> &str {
        self.0.method().as_str()
    }

    fn query(&self) -> Option<&str> {
        self.0.uri().query()
    }

    #[inline(always)]
    fn headers(&self, name: &str) -> impl Iterator<Item = &[u8]> {
        let values = match name {
            // Every probe looks for it, and a constant needs no parsing.
            "accept" => self.0.headers().get_all(ACCEPT),
            name => self.0.headers().get_all(name),
        };
        values.map(HeaderValue::as_bytes)
    }
}

/// The future of the response on a health route.
#[derive(Debug)]
pub struct Answering {
    request: HttpRequest,
    answer: Answer,
}

impl Answering {
    pub(crate) fn new(route: Route<'_>, request: &ServiceRequest) -> Self {
        Self { answer: route.answer(&Incoming(request)), request: request.request().clone() }
    }
}

impl Future for Answering {
    type Output = actix_web::Result<ServiceResponse>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let reply = ready!(Pin::new(&mut self.answer).poll(cx));
        Poll::Ready(Ok(ServiceResponse::new(self.request.clone(), outgoing(reply))))
    }
}

fn outgoing(reply: Reply) -> HttpResponse {
    let status = StatusCode::from_u16(reply.status()).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    let mut response = HttpResponse::with_body(status, ());
    let mut insert = |(name, value)| drop(response.headers_mut().insert(name, value));
    let head_length = match kept_headers(&reply) {
        Some(headers) => {
            headers.iter().cloned().for_each(insert);
            None
        }
        None => {
            let parse =
                |(name, value): (&str, &str)| Some((name.parse().ok()?, value.parse().ok()?));
            reply.headers().filter_map(parse).for_each(&mut insert);
            let length = reply.headers().find(|(name, _)| *name == "content-length");
            length.and_then(|(_, length)| length.parse().ok())
        }
    };
    // actix takes `Content-Length` from the body's size, and sends no body for HEAD.
    response.set_body(match (status, head_length) {
        (StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED, _) => BoxBody::new(body::None::new()),
        (_, Some(length)) => {
            BoxBody::new(SizedStream::new(length, stream::empty::<Result<Bytes, Infallible>>()))
        }
        (_, None) => BoxBody::new(reply.into_body()),
    })
}

/// Cloning a header is cheaper than parsing one, so the few usual sets are kept.
fn kept_headers(reply: &Reply) -> Option<&'static [(HeaderName, HeaderValue)]> {
    type Kept = (&'static [(&'static str, &'static str)], Vec<(HeaderName, HeaderValue)>);
    static KEPT: [OnceLock<Kept>; 8] = [const { OnceLock::new() }; 8];

    let wanted = reply.static_headers()?;
    let parse = |&(name, value)| (HeaderName::from_static(name), HeaderValue::from_static(value));
    KEPT.iter().find_map(|slot| {
        let (headers, parsed) = slot.get_or_init(|| (wanted, wanted.iter().map(parse).collect()));
        ptr::eq(*headers, wanted).then_some(&**parsed)
    })
}
