//! The engine of `healthz`: named checks, cached results, verdicts and HTTP answers, with no web
//! framework. Apps depend on the crate `healthz`, which re-exports all of this.
//!
//! ```
//! use healthz_core::{Alarm, Check, Health, Probe};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), healthz_core::ConfigError> {
//! let no_space = Alarm::new();
//! let health = Health::builder()
//!     .check(Check::readiness("NOSPACE", no_space.clone()))
//!     .build()?;
//!
//! no_space.raise();
//! assert_eq!(health.report(Probe::Ready).await.reason(), "NOSPACE");
//! assert!(health.report(Probe::Live).await.is_healthy());
//! # Ok(())
//! # }
//! ```

#![cfg_attr(docsrs, feature(doc_cfg))]

// In the order that data flows.
mod secrets;
mod text;

mod clock;
mod own_runtime;
mod pause;
mod thread;

mod log;
mod notifier;

mod error;
mod failure;
mod measure;
mod probe;
pub mod reason;
mod reprieve;

mod source;
mod trace;
mod work;

mod check;

mod lifecycle;
mod state;

mod history;
mod journal;

mod report;

mod engine;

mod backends;
mod health;

mod http;

pub mod adapter;

pub use backends::{Backends, BackendsBuilder};
pub use check::Check;
#[cfg(feature = "settings")]
pub use check::Settings;
pub use engine::Watch;
pub use error::ConfigError;
pub use failure::Failure;
pub use health::{Health, HealthBuilder};
pub use history::Change;
pub use http::{Details, Endpoints, Format, Headers, Reply};
pub use measure::{Measurement, Unit, measure};
pub use probe::{Class, Probe, Status};
pub use report::{CheckReport, Report, RunReport};
pub use source::{
    Alarm, DetachedThread, Flag, Heartbeat, Late, Source, TaskWatchdog, Watchdog, blocking, gate,
};
pub use work::{Job, OpenWork, StuckWork, Work, WorkErrors};
