//! For answering probes in a framework or a protocol that has no adapter yet.

pub use crate::log::{log, log_in_background};
