//! The source that warns, or fails, when too many jobs fail.

use std::cmp::Reverse;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::activity::worst_few;
use super::ledger::SharedLedger;
use super::window::{Count, ErrorRule, Windows};
use crate::clock::Moment;
use crate::error::ConfigError;
use crate::failure::Failure;
use crate::measure::{Measurement, Unit};
use crate::notifier::Notifier;
use crate::probe::Status;
use crate::reason;
use crate::source::Source;
use crate::source::handle::{Handle, Reading, source_is_handle};
use crate::text::cut;

const DEFAULT_MIN_JOBS: u32 = 10;

/// The source that [`Work::errors_within`](crate::Work::errors_within) gives. Clones share one
/// state.
#[derive(Clone)]
pub struct WorkErrors(Arc<Errors>);

impl WorkErrors {
    pub(super) fn new(work: Arc<SharedLedger>, window: Duration) -> Self {
        Self::with_rule(work, ErrorRule { window, min_jobs: DEFAULT_MIN_JOBS, fail_above: None })
    }

    /// Makes it fail while more than this percentage of all the window's jobs have failed. It passes
    /// again when they have left the window, so an instance comes back without any traffic.
    ///
    /// An error that every instance has, or that one client can provoke, then takes the whole fleet
    /// out. Use it where instances break one at a time, and with
    /// [`excused_by`](crate::Check::excused_by) for what they share.
    #[must_use]
    pub fn fail_above(self, percent: u8) -> Self {
        Self::with_rule(
            self.0.work.clone(),
            ErrorRule { fail_above: Some(percent), ..*self.0.rule },
        )
    }

    /// A route, a kind of job or the whole is judged only with this many in the window. The default is 10.
    #[must_use]
    pub fn min_jobs(self, jobs: u32) -> Self {
        Self::with_rule(self.0.work.clone(), ErrorRule { min_jobs: jobs, ..*self.0.rule })
    }

    fn with_rule(work: Arc<SharedLedger>, rule: ErrorRule) -> Self {
        let rule = Arc::new(rule);
        work.ledger.lock().windows.push(Windows::new(rule.clone()));
        Self(Arc::new(Errors { work, rule }))
    }
}

impl Source for WorkErrors {
    source_is_handle!();

    fn validate_source(&self) -> Result<(), ConfigError> {
        Err(ConfigError::new(match *self.0.rule {
            ErrorRule { window: Duration::ZERO, .. } => {
                "the window of `errors_within` must be greater than zero"
            }
            ErrorRule { fail_above: Some(100..), .. } => {
                "`fail_above` must be below 100, since no more than all jobs can fail"
            }
            _ => return Ok(()),
        }))
    }
}

impl fmt::Debug for WorkErrors {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("WorkErrors").field(&self.0.rule).finish()
    }
}

struct Errors {
    work: Arc<SharedLedger>,
    rule: Arc<ErrorRule>,
}

impl Drop for Errors {
    fn drop(&mut self) {
        self.work.ledger.lock().windows.retain(|windows| !Arc::ptr_eq(&windows.rule, &self.rule));
    }
}

impl Handle for Errors {
    fn read(&self, now: Moment) -> Reading {
        let (now, lag) = self.work.clock.at(now);
        let ledger = &mut *self.work.ledger.lock();
        let windows = ledger.windows.iter_mut().find(|it| Arc::ptr_eq(&it.rule, &self.rule));
        let Some(windows) = windows else { return Reading::steady(Ok(())) };
        let until = windows.catch_up(now);

        // `whole` can have `min_jobs` although no single route has. Then each route with a failure is named.
        let whole = windows.whole.status;
        let parts = windows.parts.iter().zip(&ledger.activities.all);
        let mut named: Vec<_> = parts
            .filter(|(part, _)| part.total.failed > 0 && part.status.max(whole) != Status::Passing)
            .collect();
        named.sort_by_key(|(part, _)| Reverse((part.status, part.total.failed)));
        let detail = worst_few(&named, |(part, activity)| {
            let Count { jobs, failed } = part.total;
            let last = part.last_failure.as_ref().map(Failure::in_full).unwrap_or_default();
            format!("{activity} has failed {failed} of {jobs} times, last with {}", cut(last, 500))
        });
        let outcome = match whole {
            Status::Failing => Err(Failure::new(reason::ERRORS).own_detail(detail)),
            _ if !named.is_empty() => Err(Failure::warning(reason::ERRORS).own_detail(detail)),
            _ => Ok(()),
        };
        let Count { jobs, failed } = windows.whole.total;
        let share = 100.0 * failed as f64 / jobs.max(1) as f64;
        Reading {
            until: until + lag,
            limit: Some(self.rule.window),
            measurements: vec![
                Measurement::new("jobs", jobs as f64, Unit::Count),
                Measurement::new("failed", share, Unit::Percent),
            ],
            ..Reading::steady(outcome)
        }
    }

    fn changed(&self) -> &Notifier {
        &self.work.changed
    }
}
