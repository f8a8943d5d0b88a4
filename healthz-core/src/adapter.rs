//! For answering probes in a framework that has no adapter yet. **An app needs none of this.**
//!
//! An adapter decides nothing. It presents its framework's request as a [`Request`], asks a
//! [`Responder`] whether the path is a health route, and sends the [`Reply`](crate::Reply) as it is.
//!
//! ```
//! use healthz_core::Health;
//! use healthz_core::adapter::{Request, Responder};
//!
//! /// Stands for your framework's request.
//! struct Incoming {
//!     method: &'static str,
//!     path: &'static str,
//!     query: Option<&'static str>,
//!     headers: Vec<(&'static str, &'static str)>,
//! }
//!
//! impl Request for Incoming {
//!     fn method(&self) -> &str {
//!         self.method
//!     }
//!
//!     fn query(&self) -> Option<&str> {
//!         self.query
//!     }
//!
//!     fn headers(&self, name: &str) -> impl Iterator<Item = &[u8]> {
//!         let named = self.headers.iter().filter(|(given, _)| given.eq_ignore_ascii_case(name));
//!         named.map(|(_, value)| value.as_bytes())
//!     }
//! }
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), healthz_core::ConfigError> {
//! let responder = Responder::new(Health::builder().build()?);
//! assert!(responder.route("/users").is_none()); // This path belongs to the app.
//!
//! let request = Incoming { method: "GET", path: "/readyz", query: None, headers: vec![] };
//! let route = responder.route(request.path).filter(|route| route.takes(request.method));
//! let reply = route.expect("a health route").answer(&request).await;
//!
//! assert_eq!(reply.status(), 200);
//! assert!(reply.headers().any(|header| header == ("cache-control", "no-store")));
//! assert_eq!(reply.body(), br#"{"health":"true","reason":""}"#);
//! # Ok(())
//! # }
//! ```
//!
//! An adapter that also sees the app's responses can help a drain. While
//! [`Health::is_draining`](crate::Health::is_draining) is true, it should add `Connection: close` to
//! each HTTP/1 response that is not an upgrade, so that kept-alive clients go to another instance.

pub use crate::http::{Answer, Request, Responder, Route};
pub use crate::log::{flush_log, log_written};

// What only the other crates of this project need.
#[doc(hidden)]
pub use crate::log::log;
#[doc(hidden)]
pub use crate::own_runtime::spawn_with_runtime;
#[doc(hidden)]
pub use crate::work::{
    Download, OuterRequest, ReadyWait, RequestJob, Role, RouteName, Token, Upload,
};
