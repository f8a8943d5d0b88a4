//! Asks as an adapter does, and checks what must hold for every answer.

use futures_util::FutureExt;
use healthz_core::Endpoints;
use healthz_core::internal::{Answer, Content, HeaderSource, Request, Responder};

#[derive(Default)]
pub struct Raw<'a> {
    pub path: &'a str,
    pub query: Option<&'a str>,
    pub accept: &'a [u8],
    pub authorization: &'a [u8],
}

impl Request for Raw<'_> {
    fn method(&self) -> &str {
        "GET"
    }

    fn query(&self) -> Option<&str> {
        self.query
    }

    fn accept(&self) -> impl Iterator<Item = &[u8]> {
        std::iter::once(self.accept)
    }
}

impl HeaderSource for Raw<'_> {
    fn header(&self, _: &str) -> Option<&[u8]> {
        Some(self.authorization)
    }
}

/// The status and the body, or `None` if the path is the app's. The checks must be handles.
pub fn ask(endpoints: Endpoints, request: &Raw<'_>) -> Option<(u16, String)> {
    let responder = Responder::new(endpoints);
    let response = match responder.answer(responder.route(request.path)?, request) {
        Answer::Now(response) => response,
        Answer::Later(response) => response.now_or_never().unwrap(),
    };
    let body = String::from_utf8(response.body.into()).unwrap();
    match response.content {
        Content::Json | Content::HealthJson => {
            drop(serde_json::from_str::<serde_json::Value>(&body).unwrap())
        }
        Content::Text => assert!(!body.contains(|c: char| c.is_control() && c != '\n')),
        Content::Html => {}
    }
    Some((response.status, body))
}
