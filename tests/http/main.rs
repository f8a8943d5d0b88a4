//! The HTTP answers, and the frameworks that carry them.

mod actix_stack;
mod cases;
mod documents;
mod examples;
mod load;
mod mounts;
mod routers;
#[path = "../support/mod.rs"]
mod support;
mod tower_stack;
