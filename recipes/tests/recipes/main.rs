//! Runs each recipe as an app would.

mod bodies;
mod clients;
mod frameworks;
mod metrics;
mod not_send;
mod page;
mod servers;
mod support;
