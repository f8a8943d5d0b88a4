//! The source that names what is stuck, and fails when nothing gets done.

use std::cmp::Reverse;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::activity::{Activity, ActivityKind, worst_few};
use super::ledger::{Ledger, SharedLedger, WARN_AFTER};
use super::waiting::{StuckRule, Waiting};
use crate::clock::Moment;
use crate::error::ConfigError;
use crate::failure::{self, Failure};
use crate::measure::{Measurement, Unit};
use crate::notifier::Notifier;
use crate::reason;
use crate::source::Source;
use crate::source::handle::{Handle, Reading, source_is_handle};

/// A reading that shows trouble lasts this long, so that no request has to tell of a new count.
const REFRESH: Duration = Duration::from_secs(1);
/// Keeps a watcher from spinning over idle work that is only just short of its limit.
const SHORTEST_READING: Duration = Duration::from_millis(100);

/// The source that [`Work::stuck_after`](crate::Work::stuck_after) gives. Clones share one state.
#[derive(Clone)]
pub struct StuckWork(Arc<Stuck>);

impl StuckWork {
    pub(super) fn new(work: Arc<SharedLedger>, limit: Duration) -> Self {
        let mut ledger = work.ledger.lock();
        ledger.limit = ledger.limit.max(Some(limit));
        drop(ledger);
        Self(Arc::new(Stuck { work, limit, limits_jobs: true }))
    }

    /// Keeps the limit for requests alone. The jobs of [`begin`](crate::Work::begin), which state no
    /// limit, then only degrade it, after a minute.
    #[must_use]
    pub fn for_requests(self) -> Self {
        Self(Arc::new(Stuck { work: self.0.work.clone(), limit: self.0.limit, limits_jobs: false }))
    }
}

impl Source for StuckWork {
    source_is_handle!();

    fn validate_source(&self) -> Result<(), ConfigError> {
        if self.0.limit.is_zero() {
            return Err(ConfigError::new("the limit of `stuck_after` must be greater than zero"));
        }
        Ok(())
    }
}

impl fmt::Debug for StuckWork {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StuckWork").field("limit", &self.0.limit).finish_non_exhaustive()
    }
}

struct Stuck {
    work: Arc<SharedLedger>,
    limit: Duration,
    limits_jobs: bool,
}

/// What one look at the ledger finds. Its moments are those of the ledger's clock.
struct Findings {
    now: Moment,
    /// The earliest moment at which something more could be stuck.
    until: Moment,
    /// Since when the source fails.
    failed_at: Moment,
    /// When it fails by the waiting since a dependency came back. The excuse lasts until then.
    unexcused_at: Moment,
    /// When it will fail, once the requests of all routes have waited for long enough to warn.
    will_fail_at: Option<Moment>,
    /// How long each activity to name has waited, and its index.
    named: Vec<(Duration, usize)>,
}

impl Findings {
    /// Whether `waiting` is stuck, which it is from `stuck_at` on, after `length` of waiting. If it is
    /// not, this shortens `until`.
    fn judge(
        &mut self,
        waiting: &mut Waiting,
        rule: StuckRule,
        length: Duration,
        stuck_at: Moment,
    ) -> bool {
        if self.now >= stuck_at {
            waiting.is_shown = true;
            return true;
        }
        // A job that begins after this reading does not raise `changed`. So the reading ends when such
        // a job could first be stuck, which is after the waiting that is `left`.
        let left = length.saturating_sub(waiting.waited_at_most(self.now));
        let soonest = self.now + left.max(rule.shortest_wait).max(SHORTEST_READING);
        self.until = self.until.min(stuck_at).min(soonest);
        false
    }

    /// Judges work whose being stuck fails the source.
    fn fails(&mut self, waiting: &mut Waiting, rule: StuckRule, limit: Duration) -> bool {
        let stuck_at = waiting.stuck_at(limit, rule);
        let is_stuck = self.judge(waiting, rule, limit, stuck_at);
        if is_stuck {
            let unexcused_at = waiting.stuck_at(limit.saturating_add(waiting.excused), rule);
            self.failed_at = self.failed_at.min(stuck_at);
            self.unexcused_at = self.unexcused_at.min(unexcused_at);
        }
        is_stuck
    }
}

impl Stuck {
    /// After how much waiting an activity is named, and at what age one piece of it is.
    fn limits(&self, kind: ActivityKind) -> (Duration, Duration) {
        let warn_after = self.limit.min(WARN_AFTER);
        match kind {
            ActivityKind::Job(limit) => (limit, limit),
            ActivityKind::CallSite(_) if self.limits_jobs => (self.limit, self.limit),
            ActivityKind::CallSite(_) => (warn_after, warn_after),
            _ => (warn_after, self.limit),
        }
    }

    fn look(&self, ledger: &mut Ledger, now: Moment) -> Findings {
        let (never, named) = (Moment::NEVER, Vec::new());
        let mut found = Findings {
            now,
            until: never,
            failed_at: never,
            unexcused_at: never,
            will_fail_at: None,
            named,
        };

        // All kinds of request have one rule, and so have all call sites, so any one stands for them.
        let (rule, (warn_after, _)) =
            (ledger.rule(ActivityKind::Unmatched), self.limits(ActivityKind::Unmatched));
        // All routes together: this is what can fail the source, and so restart the service.
        let requests = &mut ledger.requests;
        found.until = requests.forget_after_quiet_spell(rule, now);
        found.fails(requests, rule, self.limit);
        let warn_at = requests.stuck_at(warn_after, rule);
        let are_requests_stuck = found.judge(requests, rule, warn_after, warn_at);
        if are_requests_stuck {
            let length = self.limit.saturating_add(requests.excused);
            found.will_fail_at = Some(now + length.saturating_sub(requests.waited(rule, now)));
        }

        let rule = ledger.rule(ActivityKind::CallSite(0));
        found.until = found.until.min(ledger.jobs.forget_after_quiet_spell(rule, now));
        let are_jobs_stuck = self.limits_jobs && found.fails(&mut ledger.jobs, rule, self.limit);

        // Each route and kind of job alone. A route is only named here; a job with its own limit can fail.
        for index in 0..ledger.activities.all.len() {
            let kind = ledger.activities.all[index].kind;
            let (rule, (name_after, too_old)) = (ledger.rule(kind), self.limits(kind));
            let Activity { waiting, stuck, is_ignored: false, .. } =
                &mut ledger.activities.all[index]
            else {
                continue;
            };
            found.until = found.until.min(waiting.forget_after_quiet_spell(rule, now));
            let is_stuck = match kind {
                ActivityKind::Job(limit) => found.fails(waiting, rule, limit),
                _ => found.judge(waiting, rule, name_after, waiting.reaches(name_after, rule)),
            };
            let oldest = waiting.in_flight.oldest().unwrap_or(now);
            found.until = found.until.min((oldest + too_old).if_after(now));

            let is_whole_stuck = match kind {
                ActivityKind::Job(_) => is_stuck,
                ActivityKind::CallSite(_) => are_jobs_stuck,
                _ => are_requests_stuck,
            };
            // A new request on a route that is stuck alone may well end, so a stop waits for it.
            let age = if is_stuck { name_after } else { too_old };
            let old = waiting.in_flight.starts().take_while(|&start| now >= start + age).count();
            *stuck = if is_stuck && is_whole_stuck { usize::MAX } else { old };

            // Forty routes with a request a minute can make the whole stuck while none has waited for
            // `name_after` alone. Then each that has any waiting is named.
            let waited = waiting.waited(rule, now);
            if is_stuck || old > 0 || (is_whole_stuck && !waited.is_zero()) {
                found.named.push((waited.max(now.since(oldest)), index));
            }
        }
        found.named.sort_by_key(|&(waited, _)| Reverse(waited));
        found
    }
}

/// Names the worst activities, and says what follows.
fn detail(found: &Findings, activities: &[Activity]) -> String {
    let time = |time: Duration| humantime::format_duration(Duration::from_secs(time.as_secs()));
    let mut detail = worst_few(&found.named, |&(waited, index)| {
        let Activity { waiting, .. } = &activities[index];
        let (name, count, left) = (&activities[index], waiting.in_flight.len(), waiting.given_up);
        format!("{name} has waited {} ({count} in flight, {left} given up)", time(waited))
    });
    let mut named = found.named.iter().map(|&(_, index)| &activities[index]);
    let route = named.find(|it| it.kind.is_request());
    detail += &match (found.will_fail_at, route) {
        _ if found.failed_at <= found.now => ". Nothing gets done".into(),
        (Some(Moment::NEVER), _) => ". No request succeeds".into(),
        (Some(at), _) => {
            format!(". If no request succeeds, this fails in {}", time(at.since(found.now)))
        }
        (None, Some(route)) if route.has_succeeded => {
            ". It only warns, since other requests succeed or fewer than five are held up".into()
        }
        (None, Some(_)) => ". It only warns, since that route has never succeeded".into(),
        (None, None) => ". It only warns, since other jobs end or it states no limit".into(),
    };
    if let Some(route) = route {
        detail += &format!(". If it is meant to wait, call `work.ignore({:?})`", route.to_string());
    }
    detail
}

impl Handle for Stuck {
    fn read(&self, now: Moment) -> Reading {
        // The ledger's clock leaves out pauses of the process. Adding `lag` gives the engine's time.
        let (now, lag) = self.work.clock.at(now);
        let mut ledger = self.work.ledger.lock();
        let found = self.look(&mut ledger, now);
        let activities = &ledger.activities.all;

        let is_failing = found.failed_at <= now;
        // `Record::reading` turns `Stopped` into a warning if it began during a drain.
        let kind = if is_failing { failure::Kind::Stopped } else { failure::Kind::Warning };
        let (outcome, until) = match is_failing || !found.named.is_empty() {
            true => {
                let failure = Failure::new(reason::STUCK).own_detail(detail(&found, activities));
                (Err(failure.of_kind(kind)), found.until.min(now + REFRESH))
            }
            false => (Ok(()), found.until),
        };
        let judged = activities.iter().filter(|it| !it.is_ignored).map(|it| &it.waiting.in_flight);
        let oldest = judged.clone().filter_map(|it| it.oldest()).min().unwrap_or(now);
        Reading {
            since: is_failing.then(|| found.failed_at + lag),
            until: until + lag,
            limit: Some(self.limit),
            recovery_ends_at: Some(found.unexcused_at + lag),
            will_fail_at: found.will_fail_at.map(|at| at + lag),
            measurements: vec![
                Measurement::new(
                    "in_flight",
                    judged.map(|it| it.len()).sum::<usize>() as f64,
                    Unit::Count,
                ),
                Measurement::new("oldest", now.since(oldest).as_secs_f64(), Unit::Seconds),
            ],
            ..Reading::steady(outcome)
        }
    }

    fn changed(&self) -> &Notifier {
        &self.work.changed
    }

    fn excuse_until(&self, back_at: Moment, now: Moment) {
        let (_, lag) = self.work.clock.at(now);
        let ledger = &mut *self.work.ledger.lock();
        if ledger.back_at < Some(back_at) {
            ledger.back_at = Some(back_at);
            let own = ledger.activities.all.iter_mut().map(|activity| &mut activity.waiting);
            for waiting in own.chain([&mut ledger.requests, &mut ledger.jobs]) {
                waiting.excused = waiting.waited_at_most(back_at - lag);
            }
        }
    }
}
