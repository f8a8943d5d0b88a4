//! Health checks for web services. Every probe gets a true answer, in bounded time, from evidence
//! of bounded age, at a bounded cost to the app and its dependencies.
//!
//! Declare [`Check`]s, build a [`Health`], and give it to the adapter of your framework. It answers
//! `/healthz`, `/livez`, `/readyz`, `/startupz` and `/healthz/<check>`; [`Endpoints`] has the
//! options.
//!
//! ```
//! use healthz::{Alarm, Check, Health, Probe};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), healthz::ConfigError> {
//! let no_space = Alarm::new();
//! let health = Health::builder()
//!     .check(Check::readiness("NOSPACE", no_space.clone()))
//!     .check(Check::readiness("dns", || async {
//!         tokio::net::lookup_host("localhost:80").await?;
//!         Ok(())
//!     }))
//!     .build()?;
//!
//! no_space.raise();
//! assert_eq!(health.report(Probe::Ready).await.reason(), "NOSPACE");
//! # Ok(())
//! # }
//! ```
//!
//! # Features
//!
//! None is on by default. Each adds the module of its name, except the last three. The module
//! [`reason`], which turns an error into a reason such as `REFUSED`, needs no feature.
//!
//! | Feature | Adds |
//! |---|---|
//! | `axum`, `actix`, `tower` | The routes, in that framework |
//! | `server` | The routes on a port and a thread of their own, and a self-probe |
//! | `service` | `Service`, the whole set-up for production |
//! | `grpc` | `grpc.health.v1` for tonic |
//! | `sqlx`, `sqlx-08` | Checks of a pool of sqlx 0.9, or of sqlx 0.8 |
//! | `pool` | A check of any other connection pool, which tells a busy pool from a dead server |
//! | `redis`, `http`, `tcp`, `dns`, `disk`, `memory` | Ready-made checks of each of these |
//! | `kube` | Lease renewal, a Lease observer and a check of the API server |
//! | `metrics`, `metrics-024` | The state of the checks, for the `metrics` crate 0.25, or 0.24 |
//! | `systemd` | Readiness and watchdog messages for systemd |
//! | `testing` | A scripted source |
//! | `html` | `Endpoints::html`, a status page |
//! | `settings` | `Settings`, options from the app's own configuration |
//! | `trace` | The line of code at which stuck [`Work`] waits, in the log. `service` includes it |

#![cfg_attr(docsrs, feature(doc_cfg))]

pub use healthz_core::*;

// By name, since rustdoc shows no feature for what a glob brings in.
#[cfg(feature = "settings")]
pub use healthz_core::Settings;

// Ways to be asked.
#[cfg(feature = "actix")]
#[doc(inline)]
pub use healthz_actix as actix;
#[cfg(feature = "axum")]
#[doc(inline)]
pub use healthz_axum::axum;
#[cfg(feature = "tower")]
#[doc(inline)]
pub use healthz_axum::tower;
#[cfg(feature = "grpc")]
pub mod grpc;
#[cfg(feature = "server")]
pub mod server;
#[cfg(feature = "service")]
pub mod service;

// Ways to tell.
#[cfg(feature = "metrics")]
pub mod metrics;
#[cfg(feature = "metrics-024")]
#[path = "metrics/v024.rs"]
pub mod metrics_024;
#[cfg(feature = "systemd")]
pub mod systemd;

// Sources.
mod checks;
#[cfg(feature = "disk")]
pub use checks::disk;
#[cfg(feature = "dns")]
pub use checks::dns;
#[cfg(feature = "http")]
pub use checks::http;
#[cfg(feature = "kube")]
pub use checks::kube;
#[cfg(feature = "memory")]
pub use checks::memory;
#[cfg(feature = "pool")]
pub use checks::pool;
// It hides the core's module of that name, which it includes.
pub use checks::reason;
#[cfg(feature = "redis")]
pub use checks::redis;
#[cfg(feature = "sqlx")]
pub use checks::sqlx;
#[cfg(feature = "sqlx-08")]
pub use checks::sqlx_08;
#[cfg(feature = "tcp")]
pub use checks::tcp;
#[cfg(feature = "testing")]
pub mod testing;

#[cfg(any(feature = "server", all(feature = "systemd", unix)))]
mod text;
