//! The source that names what is stuck, and fails when nothing gets done.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::READING_LASTS;
use super::judge::{Findings, Named, Terms, judge};
use super::ledger::{Ledger, Role, SharedLedger};
use crate::clock::Moment;
use crate::error::ConfigError;
use crate::failure::{Failure, Kind};
use crate::measure::{Measurement, Unit};
use crate::reprieve::Reprieve;
use crate::source::Source;
use crate::source::handle::{Handle, Reading, source_is_handle};
use crate::text::{Seconds, worst_few};
use crate::{reason, trace};

/// The source that [`Work::stuck_after`](crate::Work::stuck_after) gives. Clones share one state.
#[derive(Clone)]
pub struct StuckWork(Arc<Stuck>);

struct Stuck {
    work: Arc<SharedLedger>,
    terms: Mutex<Terms>,
}

impl StuckWork {
    pub(super) fn new(work: Arc<SharedLedger>, limit: Duration) -> Self {
        let longest = work.ledger.lock().limit.max(Some(limit));
        work.ledger.lock().limit = longest;
        let terms = Terms { limit, limits_jobs: true, back_at: Moment::FIRST, named: [].into() };
        Self(Arc::new(Stuck { work, terms: terms.into() }))
    }

    /// Keeps the limit for requests alone. The jobs of [`begin`](crate::Work::begin), which state no
    /// limit, then only degrade it, after a minute.
    #[must_use]
    pub fn for_requests(self) -> Self {
        let terms = Terms { limits_jobs: false, ..self.0.terms.lock().clone() };
        Self(Arc::new(Stuck { work: self.0.work.clone(), terms: terms.into() }))
    }
}

impl Source for StuckWork {
    source_is_handle!();

    fn validate_source(&self) -> Result<(), ConfigError> {
        if self.0.terms.lock().limit.is_zero() {
            return Err(ConfigError::new("the limit of `stuck_after` must be greater than zero"));
        }
        Ok(())
    }
}

impl fmt::Debug for StuckWork {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StuckWork").finish_non_exhaustive()
    }
}

impl Handle for Stuck {
    fn read(&self, now: Moment) -> Reading {
        // The ledger's clock leaves out pauses of the process. Adding `lag` gives the engine's time.
        let (now, lag) = self.work.clock.at(now);
        let (terms, ledger) = (&mut *self.terms.lock(), &mut *self.work.ledger.lock());
        let found = judge(ledger, terms, now);
        let named = found.named.iter().map(|it| (it.activity, it.answers.is_some())).collect();
        let earlier = std::mem::replace(&mut terms.named, named);
        trace::follow(&self.work, ledger, &earlier, &terms.named, now);

        let failed_at = found.countdown.map(|it| it.fails_at).filter(|&at| now >= at);
        let since = failed_at.or(found.named.iter().map(|it| it.since).min());
        // `Record::reading` turns `Stopped` into a warning if it began during a drain.
        let kind = if failed_at.is_some() { Kind::Stopped } else { Kind::Warning };
        let failure = since.map(|_| describe(&found, ledger, now).of_kind(kind));
        let unexcused_at = found.countdown.map(|it| it.unexcused_at + lag);

        let judged = ledger.pieces.iter().filter(|(_, piece)| piece.role != Role::Stream);
        let starts = judged.filter_map(|(_, piece)| piece.waits_since);
        let (in_flight, oldest) =
            starts.fold((0.0, now), |(count, at), it| (count + 1.0, it.min(at)));
        Reading {
            since: since.map(|at| at + lag),
            until: now + lag + READING_LASTS,
            limit: Some(terms.limit),
            waiting_since: found.countdown.map(|it| it.began + lag),
            recovery_ends_at: Some(unexcused_at.unwrap_or(Moment::NEVER)),
            will_fail_at: unexcused_at,
            measurements: vec![
                Measurement::new("in_flight", in_flight, Unit::Count),
                Measurement::new("oldest", now.since(oldest).as_secs_f64(), Unit::Seconds),
                Measurement::new("streams", ledger.open[Role::Stream as usize] as f64, Unit::Count),
            ],
            ..Reading::steady(failure.map_or(Ok(()), Err))
        }
    }

    fn excuse_until(&self, back_at: Moment, now: Moment) {
        self.terms.lock().back_at = back_at - self.work.clock.at(now).1;
    }
}

/// Names the worst activities, says where they wait, and says what follows.
fn describe(found: &Findings, ledger: &Ledger, now: Moment) -> Failure {
    let activity = |it: &Named| &ledger.activities.all[it.activity];
    let facts = worst_few(&found.named, |it| {
        let (name, waited, length) = (activity(it), &it.waited, Seconds(it.length));
        if let Some(count) = it.answers {
            let (bad, all, span) = (count.bad, count.all(), Seconds(ledger.span()));
            return format!(
                "{name} has not answered {bad} of {all} requests in time, in the last {span}"
            );
        }
        let failed = waited.spells.iter().map(|spell| spell.failed).sum::<usize>();
        let mut counts = format!("{} given up", waited.left() - failed);
        if failed > 0 {
            counts += &format!(", {failed} ended in an error");
        }
        match waited.spells.last().filter(|_| waited.in_flight == 0) {
            Some(last) => {
                let quiet = Seconds(now.since(last.to));
                format!("{name} has waited {length} ({counts}), but nothing has waited for {quiet}")
            }
            None => {
                format!("{name} has waited {length} ({} in flight, {counts})", waited.in_flight)
            }
        }
    });
    let names = found.named.iter().map(|it| activity(it).to_string()).collect();
    let failure = Failure::about_work(reason::STUCK, names, facts + &trace::places(ledger));
    let Some(reprieve) = found.reprieve.clone() else { return failure };

    let mut advice = String::new();
    if let Some(route) = found.named.iter().map(activity).find(|it| it.kind.is_request()) {
        advice = match &reprieve {
            Reprieve::Answers { route, is_success: true, is_named: false, .. } => format!(
                ". If this is only a ping, call `work.ignore({route:?})`. \
                 If the route that waits is a long poll, ignore that one"
            ),
            _ => format!(
                ". If it waits for a dependency, give that a readiness check or a timeout. \
                 If this is a long poll, call `work.ignore({:?})`",
                route.to_string()
            ),
        };
        for ignored in ledger.activities.ignored.iter().filter(|it| !it.has_matched) {
            advice += &format!(". No request has matched `ignore({:?})`", ignored.given);
        }
    }
    failure.reprieved(reprieve, &advice)
}
