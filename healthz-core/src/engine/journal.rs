//! The history of one check, and its lines in the log: one for each change, none for a probe.

use std::sync::Arc;

use crate::clock::Moment;
use crate::failure::{Failure, Kind};
use crate::probe::Status;
use crate::report::{Change, History};
use crate::state::Verdict;
use crate::text::OneLine;

const HISTORY_LENGTH: usize = 16;

#[derive(Clone, Default)]
pub(super) struct Journal {
    /// Rebuilt at each change, so that a report can share it.
    pub(super) history: Option<Arc<History>>,
    wants_restart: bool,
}

/// A change, to be logged once the lock is released.
#[derive(Clone)]
pub(super) struct Entry {
    pub(super) verdict: Verdict,
    is_first: bool,
}

impl Journal {
    pub(super) fn note(&mut self, verdict: &Verdict, now: Moment) -> Option<Entry> {
        let history = self.history.as_deref().map_or(&[][..], |history| &history.changes);
        let last = history.last();
        let is_first = last.is_none();
        let is_new = last.is_none_or(|last| {
            let reason = last.failure().map_or("", Failure::reason);
            (last.status, reason) != (verdict.status, verdict.reason())
        });
        if is_new {
            // A check can begin to fail while nobody looks.
            let began_to_fail = last.is_some_and(|last| last.status.is_healthy());
            let at = if began_to_fail { verdict.failing_since.min(now) } else { now };
            let time = last.map(Change::time).into_iter().fold(at.wall_time(now), Ord::max);
            let change = Change { time, status: verdict.status, failure: verdict.failure.clone() };
            let kept = &history[history.len().saturating_sub(HISTORY_LENGTH - 1)..];
            let earlier = self.history.as_ref().and_then(|history| history.trouble_since);
            let trouble_since = change.failure.as_ref().and(earlier.or(Some(time)));
            let changes = kept.iter().cloned().chain([change]).collect();
            self.history = Some(Arc::new(History { changes, trouble_since }));
        }
        let escalated = verdict.wants_restart && !self.wants_restart;
        self.wants_restart = verdict.wants_restart;
        (is_new || escalated).then(|| Entry { verdict: verdict.clone(), is_first })
    }
}

impl Entry {
    pub(super) fn log(&self, check: &str) {
        use tracing::{debug, error, field, info, warn};

        let Some(failure) = &self.verdict.failure else {
            if self.is_first {
                debug!(target: "healthz", %check, "check passing");
            } else {
                info!(target: "healthz", %check, "check recovered");
            }
            return;
        };
        let reason = OneLine(failure.reason());
        let detail = failure.private_detail().map(|detail| field::display(OneLine(detail)));
        if self.verdict.wants_restart {
            error!(target: "healthz", %check, %reason, detail, "check failing past `restart_after`");
        } else if failure.kind() == Kind::Pending {
            info!(target: "healthz", %check, %reason, detail, "check pending");
        } else if self.verdict.status == Status::Failing {
            warn!(target: "healthz", %check, %reason, detail, "check failing");
        } else {
            warn!(target: "healthz", %check, %reason, detail, "check degraded");
        }
    }
}
