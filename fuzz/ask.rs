//! Asks as an adapter does, and checks what must hold for every answer.

use futures_util::FutureExt;
use healthz_core::Endpoints;
use healthz_core::adapter::{Request, Responder};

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

    fn headers(&self, name: &str) -> impl Iterator<Item = &[u8]> {
        std::iter::once(if name == "accept" { self.accept } else { self.authorization })
    }
}

/// The status and the body, or `None` if the path is the app's. The checks must be handles.
pub fn ask(endpoints: Endpoints, request: &Raw<'_>) -> Option<(u16, String)> {
    let responder = Responder::new(endpoints);
    let answer = || Some(responder.route(request.path)?.answer(request));
    let reply = answer()?.now_or_never().unwrap();
    let again = answer()?;
    if again.is_ready() {
        assert_eq!(again.now_or_never().unwrap().status(), reply.status());
    }
    let body = String::from_utf8(reply.body().into()).unwrap();
    match reply.headers().find(|(name, _)| *name == "content-type") {
        Some((_, kind)) if kind.ends_with("json") => {
            drop(serde_json::from_str::<serde_json::Value>(&body).unwrap())
        }
        Some((_, kind)) if kind.starts_with("text/plain") => {
            assert!(!body.contains(|c: char| c.is_control() && c != '\n'))
        }
        _ => {}
    }
    Some((reply.status(), body))
}
