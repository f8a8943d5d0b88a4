//! Which verdicts of one check are worth a line.

use std::time::Duration;

use super::line::{Before, Entry, LogLine};
use crate::clock::Moment;
use crate::failure::Failure;
use crate::probe::Status;

/// Many errors hold a port or a time, and so differ at each run.
const PAUSE_BETWEEN_DETAILS: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(crate) struct CheckJournal {
    /// What the last line said. `None` before the first.
    logged: Option<Logged>,
    /// When a line may next be logged for a new detail alone.
    next_detail_at: Option<Moment>,
    /// A new detail waits for that moment.
    owes_a_line: bool,
}

struct Logged {
    status: Status,
    failure: Option<Failure>,
    causes_restart: bool,
}

impl CheckJournal {
    pub(crate) fn last_status(&self) -> Option<Status> {
        self.logged.as_ref().map(|logged| logged.status)
    }

    /// When it must be shown the verdict again, because it has held a line back.
    pub(crate) fn next_line_at(&self) -> Option<Moment> {
        self.next_detail_at.filter(|_| self.owes_a_line)
    }

    /// The line for `entry`, if that says something new.
    pub(crate) fn note(&mut self, entry: &Entry<'_>, now: Moment) -> Option<LogLine> {
        let verdict = entry.verdict;
        let causes_restart = verdict.causes_restart(entry.label);
        let said =
            Logged { status: verdict.status, failure: verdict.failure.clone(), causes_restart };
        self.owes_a_line = false;
        let Some(logged) = &mut self.logged else {
            self.logged = Some(said);
            return Some(LogLine::of_check(entry, Before::Nothing));
        };

        let is_change = logged.status != said.status || logged.reason() != said.reason();
        let is_escalation = causes_restart && !logged.causes_restart;
        logged.causes_restart = causes_restart;
        if !is_change && !is_escalation {
            // A run under way is about to bring a newer detail.
            let is_running = entry.has_runs && verdict.underway.is_some();
            if logged.detail() == said.detail() || is_running {
                return None;
            }
            if self.next_detail_at.is_some_and(|next| now < next) {
                self.owes_a_line = true;
                return None;
            }
            self.next_detail_at = Some(now + PAUSE_BETWEEN_DETAILS);
        }
        if !entry.has_runs && said.detail().is_some() {
            // The detail of `Work` has counts, which change again within a second.
            self.next_detail_at = Some(now + PAUSE_BETWEEN_DETAILS);
        }
        let was_pending = logged.failure.as_ref().is_some_and(Failure::is_pending);
        *logged = said;
        Some(LogLine::of_check(entry, if was_pending { Before::Pending } else { Before::Other }))
    }
}

impl Logged {
    fn reason(&self) -> &str {
        self.failure.as_ref().map_or("", Failure::reason)
    }

    fn detail(&self) -> Option<&str> {
        self.failure.as_ref()?.private_detail()
    }
}
