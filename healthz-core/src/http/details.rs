//! Who may see the private detail of a failure.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use subtle::ConstantTimeEq;

use super::request::Headers;

/// Who may see the private details of failures in an answer. Error texts carry host names and
/// passwords, so the default is [`never`](Self::never). The log always gets them.
#[derive(Clone, Default)]
pub struct Details(Admission);

#[derive(Clone, Default)]
enum Admission {
    #[default]
    Never,
    Always,
    Token(Arc<str>),
    When(Arc<dyn Fn(&Headers<'_>) -> bool + Send + Sync>),
}

impl Details {
    /// No one.
    pub fn never() -> Self {
        Self(Admission::Never)
    }

    /// Anyone who can reach the routes.
    pub fn always() -> Self {
        Self(Admission::Always)
    }

    /// Requests with `Authorization: Bearer <token>`, compared in constant time. White space around
    /// the token, such as a secret file's last newline, is ignored. An empty token admits no one.
    pub fn token(token: impl Into<String>) -> Self {
        match token.into().trim() {
            "" => Self::never(),
            token => Self(Admission::Token(token.into())),
        }
    }

    /// Requests whose headers satisfy `admits`. If it panics, the request is not admitted.
    ///
    /// ```
    /// use healthz_core::Details;
    ///
    /// // The proxy in front sets this header, and strips it from outside requests.
    /// let details = Details::when(|headers| headers.get("x-internal") == Some("1"));
    /// ```
    pub fn when(admits: impl Fn(&Headers<'_>) -> bool + Send + Sync + 'static) -> Self {
        Self(Admission::When(Arc::new(admits)))
    }

    pub(super) fn admits(&self, headers: &Headers<'_>) -> bool {
        match &self.0 {
            Admission::Never => false,
            Admission::Always => true,
            Admission::Token(token) => {
                bearer(headers).is_some_and(|given| given.as_bytes().ct_eq(token.as_bytes()).into())
            }
            Admission::When(admits) => {
                catch_unwind(AssertUnwindSafe(|| admits(headers))).unwrap_or(false)
            }
        }
    }
}

fn bearer<'a>(headers: &'a Headers<'_>) -> Option<&'a str> {
    let (scheme, token) = headers.get("authorization")?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

/// Never shows the token.
impl fmt::Debug for Details {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.0 {
            Admission::Never => "Details::never()",
            Admission::Always => "Details::always()",
            Admission::Token(_) => "Details::token(..)",
            Admission::When(_) => "Details::when(..)",
        })
    }
}
