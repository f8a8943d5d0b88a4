//! One run of a check, once it has been counted.

use std::sync::Arc;
use std::time::Duration;

use crate::check::Label;
use crate::failure::Failure;
use crate::measure::Measurement;
use crate::probe::Class;

/// One finished run of a check, for [`Health::on_run`](crate::Health::on_run).
#[derive(Clone, Debug)]
pub struct RunReport {
    pub(crate) label: Arc<Label>,
    pub(crate) failure: Option<Failure>,
    pub(crate) took: Duration,
    pub(crate) measurements: Option<Arc<Vec<Measurement>>>,
}

impl RunReport {
    /// The name of its check.
    pub fn name(&self) -> &str {
        &self.label.name
    }

    /// The class of its check.
    pub fn class(&self) -> Class {
        self.label.class
    }

    /// Its failure or warning, before any threshold or tolerance is applied. A run that took too
    /// long has the reason `TIMEOUT`, and one that panicked has `PANIC`.
    pub fn failure(&self) -> Option<&Failure> {
        self.failure.as_ref()
    }

    /// How long it took.
    pub fn duration(&self) -> Duration {
        self.took
    }

    /// What it [measured](crate::measure), in the order reported.
    pub fn measurements(&self) -> &[Measurement] {
        self.measurements.as_deref().map_or(&[], Vec::as_slice)
    }
}
