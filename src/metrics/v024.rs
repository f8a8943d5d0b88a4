//! Publishes the state of the checks through version 0.24 of the `metrics` crate. For version 0.25,
//! use the feature `metrics`. Each version has its own recorder, and sees nothing of the other's.
//!
//! Install a recorder, and then call [`start`], which lists the metrics.
//!
//! ```
//! let health = healthz::Health::builder().build()?;
//! healthz::metrics_024::start(&health)?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#[allow(clippy::duplicate_mod, reason = "one source is compiled for each version")]
mod publish;

use ::metrics_024 as facade;

pub use self::publish::start;
