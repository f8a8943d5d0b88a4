//! Publishes the state of the checks through version 0.25 of the `metrics` crate. For version 0.24,
//! use the feature `metrics-024`.
//!
//! Install a recorder, and then call [`start`], which lists the metrics.
//!
//! ```
//! use metrics_exporter_prometheus::PrometheusBuilder;
//!
//! let prometheus = PrometheusBuilder::new().install_recorder()?;
//! let health = healthz::Health::builder().build()?;
//! healthz::metrics::start(&health)?;
//! let scrape = prometheus.render();
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod publish;

use ::metrics as facade;

pub use self::publish::start;
