//! The ready-made checks, on local fixtures and on real servers.

mod databases;
mod fake;
mod http;
mod local;
mod servers;
#[path = "../support/mod.rs"]
mod support;
