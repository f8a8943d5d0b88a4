//! What operators and their tools see: gRPC, metrics and the status page.

mod browser;
mod grpc;
mod metrics;
mod page;
mod settings;
#[path = "../support/mod.rs"]
mod support;
