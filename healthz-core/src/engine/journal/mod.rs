//! The history of one check, and its lines in the log: one for each change, none for a probe.

mod line;
mod outbox;
mod service;

use std::sync::Arc;
use std::time::Duration;

use self::line::{Before, Line};
pub(super) use self::outbox::Outbox;
use self::service::Effects;
pub(super) use self::service::ServiceJournal;
use super::node::Node;
use crate::clock::Moment;
use crate::failure::Failure;
use crate::probe::Status;
use crate::report::{Change, HISTORY_LENGTH, History};
use crate::state::{Phase, Verdict};

/// Many errors hold a port or a time, and so differ at each run.
const PAUSE_BETWEEN_DETAILS: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Journal {
    /// Rebuilt at each change, so that a report can share it.
    history: Option<Arc<History>>,
    /// What the last line said. `None` before the first.
    logged: Option<Logged>,
    /// When a line may next be logged for a new detail alone.
    next_detail_at: Option<Moment>,
    effects: Effects,
}

struct Logged {
    status: Status,
    failure: Option<Failure>,
    wants_restart: bool,
}

impl Journal {
    pub(super) fn history(&self) -> Option<Arc<History>> {
        self.history.clone()
    }

    #[inline]
    pub(super) fn has_nothing_to_note(&self, verdict: &Verdict) -> bool {
        verdict.status == Status::Passing
            && self.logged.as_ref().is_some_and(|logged| logged.status == Status::Passing)
    }

    /// Records what is new in `verdict`. Gives whether it has put lines in the outbox, and the time
    /// of a line that is still owed, else never.
    pub(super) fn note(
        &mut self,
        node: &Node,
        phase: Phase,
        verdict: &Verdict,
        now: Moment,
    ) -> (bool, Moment) {
        let (mut has_lines, mut owed_at) = (false, Moment::NEVER);
        let mut post = |line| {
            node.context.outbox.push(line);
            has_lines = true;
        };
        if phase == Phase::Removed {
            self.effects.change(node, Some(&Verdict::PASSING), &mut post);
        } else if !node.has_runs || node.is_settled(verdict, now) {
            owed_at = self.log(node, verdict, now, &mut post);
            self.effects.change(node, Some(verdict), &mut post);
        } else if self.logged.is_none() {
            self.effects.change(node, None, &mut post);
        }
        (has_lines, owed_at)
    }

    fn log(
        &mut self,
        node: &Node,
        verdict: &Verdict,
        now: Moment,
        mut post: impl FnMut(Line),
    ) -> Moment {
        let logged = self.logged.as_ref();
        let failure = logged.and_then(|last| last.failure.as_ref());
        let before = match failure {
            _ if logged.is_none() => Before::Nothing,
            Some(failure) if failure.is_pending() => Before::Pending,
            _ => Before::Other,
        };
        let is_change = logged.is_none_or(|last| last.status != verdict.status)
            || failure.map_or("", Failure::reason) != verdict.reason();
        let has_new_detail = failure.and_then(Failure::private_detail)
            != verdict.failure.as_ref().and_then(Failure::private_detail);
        let is_escalation = verdict.wants_restart
            && !node.label.is_optional
            && logged.is_none_or(|last| !last.wants_restart);

        if is_change {
            self.record(verdict, now);
        } else if !is_escalation {
            if let Some(logged) = &mut self.logged {
                logged.wants_restart = verdict.wants_restart;
            }
            match self.next_detail_at {
                // A run under way is about to bring a newer detail.
                _ if !has_new_detail || (node.has_runs && verdict.underway.is_some()) => {
                    return Moment::NEVER;
                }
                Some(owed_at) if now < owed_at => return owed_at,
                _ => self.next_detail_at = Some(now + PAUSE_BETWEEN_DETAILS),
            }
        }
        post(Line::of_check(node, verdict, before));
        let Verdict { status, wants_restart, .. } = *verdict;
        self.logged = Some(Logged { status, failure: verdict.failure.clone(), wants_restart });
        Moment::NEVER
    }

    fn record(&mut self, verdict: &Verdict, now: Moment) {
        let none = History::default();
        let History { changes, trouble_since } = self.history.as_deref().unwrap_or(&none);
        let last = changes.last();
        // A check can begin to fail while nobody looks.
        let at = match (last.map(Change::status), verdict.status) {
            (Some(Status::Passing | Status::Degraded), Status::Failing) => verdict.fails_at,
            (Some(Status::Passing), Status::Degraded) => verdict.outage_since,
            _ => now,
        };
        let dated = |at: Moment| {
            last.map(Change::time).into_iter().fold(at.min(now).wall_time(now), Ord::max)
        };
        let change =
            Change { time: dated(at), status: verdict.status, failure: verdict.failure.clone() };
        let began =
            if verdict.outage_since < at { dated(verdict.outage_since) } else { change.time };
        let trouble_since = change.failure.as_ref().map(|_| trouble_since.unwrap_or(began));
        let kept = &changes[changes.len().saturating_sub(HISTORY_LENGTH - 1)..];
        let changes = kept.iter().cloned().chain([change]).collect();
        self.history = Some(Arc::new(History { changes, trouble_since }));
    }
}
