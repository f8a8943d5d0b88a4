//! What operators and their tools see: gRPC, metrics and the status page.

mod grpc;
mod metrics;
mod page;
#[path = "../support/mod.rs"]
mod support;
