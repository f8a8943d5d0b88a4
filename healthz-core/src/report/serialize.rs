//! Reports for serde. They hold only what is public, so an app can send them to anyone.

use serde::ser::{Serialize, SerializeStruct, Serializer};

use super::{CheckReport, Report};
use crate::failure::Failure;

/// Gives the verdict, the reasons and the checks, with no private details and no measured values.
///
/// ```
/// use healthz_core::{Check, Failure, Health, Probe};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let disk = Check::liveness("disk", || async { Err(Failure::new("FULL").detail("/secret")) });
/// let report = Health::builder().check(disk).build()?.report(Probe::Live).await;
/// assert_eq!(serde_json::to_value(&report)?, serde_json::json!({
///     "status": "failing",
///     "reason": "disk: FULL",
///     "checks": [
///         {"name": "disk", "class": "liveness", "status": "failing", "reason": "FULL", "enabled": true},
///     ],
/// }));
/// # Ok(())
/// # }
/// ```
impl Serialize for Report {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut report = serializer.serialize_struct("Report", 3)?;
        report.serialize_field("status", &self.status())?;
        report.serialize_field("reason", &self.reason())?;
        report.serialize_field("checks", &self.checks().collect::<Vec<_>>())?;
        report.end()
    }
}

/// Gives one entry of the `checks` of a serialized [`Report`]. Its reason is empty if it passes.
impl Serialize for CheckReport {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut check = serializer.serialize_struct("CheckReport", 5)?;
        check.serialize_field("name", self.name())?;
        check.serialize_field("class", &self.class())?;
        check.serialize_field("status", &self.status())?;
        check.serialize_field("reason", self.failure().map_or("", Failure::reason))?;
        check.serialize_field("enabled", &self.is_enabled())?;
        check.end()
    }
}
