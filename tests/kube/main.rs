//! The feature `kube`, and Kubernetes' own tools against our answers.

mod cluster;
mod conformance;
mod leases;
mod mock;
mod retries;
#[path = "../support/mod.rs"]
mod support;
