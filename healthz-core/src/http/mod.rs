//! Requests in, responses out, in terms that fit any version of the `http` crate.

mod details;
mod endpoints;
mod format;
mod query;
mod request;
mod responder;
mod response;
mod route;

pub use self::details::Details;
pub use self::endpoints::{Endpoints, Format};
pub use self::request::{HeaderSource, Headers, Request};
pub use self::responder::{Answer, Responder};
pub use self::response::{Content, Response};
pub use self::route::Route;
