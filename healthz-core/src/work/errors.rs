//! The source that warns, or fails, when too many requests or jobs fail.

use std::cmp::Reverse;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::READING_LASTS;
use super::ledger::SharedLedger;
use super::window::{Count, Window};
use crate::clock::Moment;
use crate::error::ConfigError;
use crate::failure::{Failure, Kind};
use crate::measure::{Measurement, Unit};
use crate::reason;
use crate::source::Source;
use crate::source::handle::{Handle, Reading, source_is_handle};
use crate::text::{cut, worst_few};

const DEFAULT_MIN_JOBS: u32 = 10;
/// A kind of job is named when so many of its runs in a row have failed, however rare it is.
const FAILURES_IN_A_ROW: u64 = 5;

/// The source that [`Work::errors_within`](crate::Work::errors_within) gives. Clones share one
/// state.
#[derive(Clone)]
pub struct WorkErrors(Arc<Errors>);

struct Errors {
    work: Arc<SharedLedger>,
    rule: Arc<Rule>,
}

#[derive(Clone, Copy, Debug)]
struct Rule {
    window: Duration,
    min_jobs: u32,
    /// In percent.
    fail_above: Option<u8>,
}

/// What the ledger counts for one source.
pub(super) struct Results {
    /// Its source holds this rule, and is known by it.
    rule: Arc<Rule>,
    /// By the index of the activity, each with whether it warned at the last look.
    parts: Vec<(Window, bool)>,
    whole_warned: bool,
}

impl Results {
    #[inline]
    pub(super) fn count(&mut self, activity: usize, has_failed: bool, now: Moment) {
        if activity >= self.parts.len() {
            self.parts.resize_with(activity + 1, Default::default);
        }
        let count = self.parts[activity].0.at(now, self.rule.window);
        *if has_failed { &mut count.bad } else { &mut count.good } += 1;
    }
}

impl WorkErrors {
    pub(super) fn new(work: Arc<SharedLedger>, window: Duration) -> Self {
        Self::with_rule(&work, Rule { window, min_jobs: DEFAULT_MIN_JOBS, fail_above: None })
    }

    /// Makes it fail while more than this percentage of all the window's requests and jobs have
    /// failed. It passes again when they have left the window, so an instance comes back without any
    /// traffic. A request that its client gives up is not counted.
    ///
    /// An error that every instance has, or that one client can provoke, then takes the whole fleet
    /// out. Use it where instances break one at a time, and with
    /// [`excused_by`](crate::Check::excused_by) for what they share.
    #[must_use]
    pub fn fail_above(self, percent: u8) -> Self {
        Self::with_rule(&self.0.work, Rule { fail_above: Some(percent), ..*self.0.rule })
    }

    /// A route, a kind of job or the whole is judged by its share only with this many in the window.
    /// The default is 10.
    #[must_use]
    pub fn min_jobs(self, jobs: u32) -> Self {
        Self::with_rule(&self.0.work, Rule { min_jobs: jobs, ..*self.0.rule })
    }

    fn with_rule(work: &Arc<SharedLedger>, rule: Rule) -> Self {
        let rule = Arc::new(rule);
        let results = Results { rule: rule.clone(), parts: Vec::new(), whole_warned: false };
        work.ledger.lock().results.push(results);
        Self(Arc::new(Errors { work: work.clone(), rule }))
    }
}

impl Source for WorkErrors {
    source_is_handle!();

    fn validate_source(&self) -> Result<(), ConfigError> {
        Err(ConfigError::new(match *self.0.rule {
            Rule { window: Duration::ZERO, .. } => {
                "the window of `errors_within` must be greater than zero"
            }
            Rule { fail_above: Some(100..), .. } => {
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

impl Drop for Errors {
    fn drop(&mut self) {
        self.work.ledger.lock().results.retain(|it| !Arc::ptr_eq(&it.rule, &self.rule));
    }
}

impl Handle for Errors {
    fn read(&self, now: Moment) -> Reading {
        let (until, (now, _)) = (now + READING_LASTS, self.work.clock.at(now));
        let (ledger, Rule { window, min_jobs, fail_above }) =
            (&mut *self.work.ledger.lock(), *self.rule);
        let results = ledger.results.iter_mut().find(|it| Arc::ptr_eq(&it.rule, &self.rule));
        let Some(Results { parts, whole_warned, .. }) = results else {
            return Reading::steady(Ok(()));
        };
        let has_enough = |count: Count| count.all() >= min_jobs.into();
        let warns = |count: Count, warned: &mut bool| {
            *warned = (*warned || has_enough(count)) && count.is_mostly_bad(*warned);
            *warned
        };

        let counts: Vec<_> = parts.iter().map(|(it, _)| it.within(window, now)).collect();
        let whole = counts.iter().fold(Count::default(), |sum, &count| sum + count);
        let is_above = |percent| whole.bad * 100 > whole.all() * u64::from(percent);
        let is_failing = has_enough(whole) && fail_above.is_some_and(is_above);
        // The whole can have `min_jobs` although no single route has. Then each with a failure is named.
        let is_whole_bad = warns(whole, whole_warned) || is_failing;
        let (mut named, mut requests) = (Vec::new(), 0);
        for ((count, (_, warned)), activity) in
            counts.into_iter().zip(parts).zip(&ledger.activities.all)
        {
            let (is_request, in_a_row) = (activity.kind.is_request(), activity.failures_in_a_row);
            requests += if is_request { count.all() } else { 0 };
            let last = || activity.last_failure.as_ref().map(|(_, it)| cut(it.in_full(), 500));
            let times = match count {
                Count { bad, .. } if warns(count, warned) || (is_whole_bad && bad > 0) => {
                    format!("{bad} of {} times", count.all())
                }
                _ if activity.is_job() && in_a_row >= FAILURES_IN_A_ROW => {
                    format!("{in_a_row} times in a row")
                }
                _ => continue,
            };
            let text = format!("has failed {times}, last with {}", last().unwrap_or_default());
            named.push((Reverse((*warned, count.bad)), activity.to_string(), text));
        }
        named.sort();
        let outcome = if named.is_empty() {
            Ok(())
        } else {
            let facts = worst_few(&named, |(_, name, text)| format!("{name} {text}"));
            let names = named.into_iter().map(|(_, name, _)| name).collect();
            let kind = if is_failing { Kind::Failed } else { Kind::Warning };
            Err(Failure::about_work(reason::ERRORS, names, facts).of_kind(kind))
        };
        let share = 100.0 * whole.bad as f64 / whole.all().max(1) as f64;
        let measurements = vec![
            Measurement::new("requests", requests as f64, Unit::Count),
            Measurement::new("jobs", (whole.all() - requests) as f64, Unit::Count),
            Measurement::new("failed", share, Unit::Percent),
            Measurement::new("window", window.as_secs_f64(), Unit::Seconds),
        ];
        Reading { until, limit: Some(window), measurements, ..Reading::steady(outcome) }
    }
}
