//! Requests in, replies out, in terms that fit any version of the `http` crate.

mod answer;
mod details;
mod endpoints;
mod format;
mod identity;
mod method;
mod own_route;
mod paths;
mod query;
mod reply;
mod request;
mod responder;
mod route;
mod view;

pub use self::answer::Answer;
pub use self::details::Details;
pub use self::endpoints::{Endpoints, Format};
pub use self::reply::Reply;
pub use self::request::{Headers, Request};
pub use self::responder::Responder;
pub use self::route::Route;
