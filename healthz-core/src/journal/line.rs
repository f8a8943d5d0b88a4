//! The wording and the level of each line in the log.

use std::sync::Arc;

use tracing::Level;

use crate::check::{Label, SHUTDOWN};
use crate::failure::{Failure, Kind};
use crate::probe::{Class, Probe, Status};
use crate::state::Verdict;
use crate::text::OneLine;

/// All that the log knows about a check at one moment.
pub(crate) struct Entry<'a> {
    pub(crate) label: &'a Label,
    pub(crate) verdict: &'a Verdict,
    pub(crate) has_runs: bool,
    pub(crate) is_draining: bool,
}

/// Made under a lock, and written after it.
pub(crate) struct LogLine {
    level: Level,
    message: &'static str,
    check: Option<Arc<str>>,
    failure: Option<Failure>,
}

/// What the check's last line said.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Before {
    Nothing,
    Pending,
    Other,
}

impl LogLine {
    pub(super) fn of_check(entry: &Entry<'_>, before: Before) -> Self {
        let Entry { label, verdict, .. } = entry;
        let (level, message) = match verdict.status {
            Status::Passing if !label.is_enabled => (Level::INFO, "check off"),
            Status::Passing if before == Before::Nothing => (Level::DEBUG, "check passing"),
            Status::Passing if before == Before::Pending => (Level::INFO, "check passing"),
            Status::Passing => (Level::INFO, "check recovered"),
            _ if verdict.is_pending() => (Level::INFO, "check pending"),
            Status::Degraded => (Level::WARN, "check degraded"),
            _ if label.is_optional => (Level::WARN, "optional check failing"),
            _ if verdict.wants_restart => (Level::ERROR, "check failing past `restart_after`"),
            _ => (Level::WARN, "check failing"),
        };
        Self::about(entry, level, message)
    }

    /// `probe` has begun to fail, because of this check.
    pub(super) fn of_service_down(probe: Probe, entry: &Entry<'_>) -> Self {
        let mut line = match probe {
            Probe::Live => Self::about(entry, Level::ERROR, "service not live"),
            _ => Self::about(entry, Level::WARN, "service not ready"),
        };
        // The check's own line has the detail.
        line.failure = Some(Failure::new(entry.verdict.reason().to_owned()));
        line
    }

    pub(super) fn of_service_back(probe: Probe) -> Self {
        let message = if probe == Probe::Live { "service live" } else { "service ready" };
        Self { level: Level::INFO, message, check: None, failure: None }
    }

    fn about(entry: &Entry<'_>, level: Level, message: &'static str) -> Self {
        // In tracing, a greater level is a quieter one.
        let level = if is_expected(entry) { level.max(Level::INFO) } else { level };
        Self {
            level,
            message,
            check: Some(entry.label.name.clone()),
            failure: entry.verdict.failure.clone(),
        }
    }

    pub(crate) fn write(self) {
        use tracing::field::display;

        let Self { level, message, check, failure } = &self;
        let check = check.as_deref().map(display);
        let reason = failure.as_ref().map(|failure| display(OneLine(failure.reason())));
        let detail = failure.as_ref().and_then(Failure::private_detail);
        let detail = detail.map(|detail| display(OneLine(detail)));
        macro_rules! at {
            ($level:ident) => {
                tracing::$level!(target: "healthz", check, reason, detail, "{message}")
            };
        }
        match *level {
            Level::ERROR => at!(error),
            Level::WARN => at!(warn),
            Level::INFO => at!(info),
            _ => at!(debug),
        }
    }
}

/// Whether this is what a normal start, a shutdown or maintenance looks like.
fn is_expected(&Entry { label, verdict, has_runs, is_draining }: &Entry<'_>) -> bool {
    let is_runtime_gone =
        has_runs && verdict.failure.as_ref().is_some_and(|failure| failure.kind() == Kind::Stopped);
    // An app that drains closes its pools and ends its tasks.
    let is_winding_down = is_draining
        && (label.class != Class::Liveness || verdict.status.is_healthy())
        && !verdict.wants_restart;
    verdict.is_pending() || &*label.name == SHUTDOWN || is_runtime_gone || is_winding_down
}
