//! All that is known about one `Work`, behind one lock, and the rule for what counts as progress.
//!
//! Jobs come and go far more often than verdicts change, so most of them do not raise `changed`.
//! Instead, `Reading::until` allows for work that has not begun yet: it is no later than the moment at which
//! a job that began now could be stuck. A job raises `changed` only for what can come sooner than that: progress that
//! ends a `STUCK`, a new status of a `Window`, or a new limit from `Work::run`.

use std::time::Duration;

use parking_lot::Mutex;

use super::activity::{Activities, Activity, ActivityKind, Name};
use super::in_flight::Key;
use super::waiting::{StuckRule, Waiting};
use super::window::Windows;
use crate::clock::Moment;
use crate::failure::Failure;
use crate::notifier::Notifier;
use crate::pause::RunningClock;

/// A route is named after this long, or after the limit if that is less.
pub(super) const WARN_AFTER: Duration = Duration::from_secs(60);
/// More instant answers than this within `WARN_AFTER` are real traffic, and not monitors.
const MOST_PINGS: u64 = 45;
/// The least that `MOST_PINGS` comes to under a short limit.
const FEWEST_PINGS: u64 = 3;

#[derive(Default)]
pub(super) struct SharedLedger {
    pub(super) ledger: Mutex<Ledger>,
    pub(super) changed: Notifier,
    /// Every moment in the ledger is one of this clock.
    pub(super) clock: RunningClock,
}

#[derive(Default)]
pub(super) struct Ledger {
    pub(super) activities: Activities,
    /// The requests of all routes that have once succeeded. A restart can bring back no others.
    pub(super) requests: Waiting,
    /// The jobs of all call sites. They do not vouch for requests, nor requests for them.
    pub(super) jobs: Waiting,
    /// One for each source of `errors_within`.
    pub(super) windows: Vec<Windows>,
    /// The longest that was given to `stuck_after`.
    pub(super) limit: Option<Duration>,
    /// When a dependency last came back. `Waiting::excused` has been set for that moment.
    pub(super) back_at: Option<Moment>,
    /// Since when the instant answers have been counted, and how many there were.
    pings: Option<(Moment, u64)>,
}

/// Finds one job in the ledger.
#[derive(Clone, Copy, Debug)]
pub(super) struct Ticket {
    pub(super) activity: usize,
    /// Its place in the `waiting` of its activity, and that in `requests` or `jobs`.
    own: Key,
    in_whole: Option<Key>,
}

/// How a job leaves.
#[derive(Debug)]
pub(super) enum Exit {
    Succeeded,
    /// A request has succeeded at its first poll, as a ping does even in a deadlock.
    AnsweredAtOnce {
        is_redirect: bool,
    },
    Failed(Failure),
    /// Its caller has given up.
    Dropped,
    /// It says nothing about the service, as with a 404 or a probe.
    NoTrace,
}

impl Ledger {
    pub(super) fn rule(&self, kind: ActivityKind) -> StuckRule {
        let limit = self.limit.unwrap_or(Duration::MAX);
        match kind {
            ActivityKind::Job(own_limit) => StuckRule::for_jobs(own_limit),
            ActivityKind::CallSite(_) => StuckRule::for_jobs(limit),
            _ => StuckRule::for_requests(limit),
        }
    }

    /// The `waiting` of an activity, and that of the whole which it is a part of.
    fn waitings(&mut self, activity: usize) -> (&mut Waiting, Option<&mut Waiting>) {
        let activity = &mut self.activities.all[activity];
        let whole = match activity.kind {
            ActivityKind::Job(_) => None,
            ActivityKind::CallSite(_) => Some(&mut self.jobs),
            _ => Some(&mut self.requests),
        };
        (&mut activity.waiting, whole)
    }

    /// The index of an activity, and whether the checks must hear of its limit.
    fn index(&mut self, name: Name<'_>, now: Moment) -> (usize, bool) {
        let known = self.activities.find(name);
        let index = known.unwrap_or_else(|| self.activities.add(name, now));
        let Activity { kind, open, .. } = &mut self.activities.all[index];
        let has_new_limit = match (kind, name.kind) {
            (ActivityKind::Job(limit), ActivityKind::Job(given)) => {
                // A short limit must not judge a job that is in flight with a longer one.
                let new = if *open > 0 { given.max(*limit) } else { given };
                std::mem::replace(limit, new) != new || known.is_none()
            }
            _ => false,
        };
        (index, has_new_limit)
    }

    /// A job that is not counted in `requests` or `jobs` can only degrade the check. That is so with
    /// `may_fail` false, and for a route that has never succeeded.
    fn begin(&mut self, index: usize, may_fail: bool, now: Moment) -> Ticket {
        let activity = &mut self.activities.all[index];
        activity.open += 1;
        let can_come_back = activity.has_succeeded || !activity.kind.is_request();
        let is_in_whole = may_fail && can_come_back && !activity.is_ignored;
        let (own, whole) = self.waitings(index);
        let in_whole = whole.filter(|_| is_in_whole).map(|whole| whole.in_flight.add(now));
        Ticket { activity: index, own: own.in_flight.add(now), in_whole }
    }

    /// True if the checks must hear of it.
    fn leave(&mut self, ticket: Ticket, exit: &Exit, now: Moment) -> bool {
        let (own, whole) = self.waitings(ticket.activity);
        let started = own.in_flight.remove(ticket.own);
        if let Some((whole, key)) = whole.zip(ticket.in_whole) {
            whole.in_flight.remove(key);
        }
        let activity = &mut self.activities.all[ticket.activity];
        activity.open -= 1;
        if activity.is_ignored {
            return false;
        }
        let (kind, was_shown) = (activity.kind, activity.stuck > 0);
        // `stuck_after` also warns of one job that is older than the limit. If this was that job, the
        // warning ends now.
        let mut is_news =
            was_shown && started.is_some_and(|start| now >= start + self.rule(kind).limit);

        if self.is_progress(ticket.activity, exit, now) {
            let (own, whole) = self.waitings(ticket.activity);
            is_news |= own.note_progress(now) | whole.is_some_and(|it| it.note_progress(now));
        } else if let (Exit::Failed(_) | Exit::Dropped, Some(started)) = (exit, started) {
            self.give_up(ticket.activity, ticket.in_whole.is_some(), started, now);
        }

        let activity = &mut self.activities.all[ticket.activity];
        let failure = match exit {
            Exit::Succeeded | Exit::AnsweredAtOnce { .. } => None,
            Exit::Failed(failure) => Some(failure),
            Exit::Dropped | Exit::NoTrace => return is_news,
        };
        match failure {
            None => activity.has_succeeded = true,
            Some(_) => activity.troubled_at = now,
        }
        for windows in &mut self.windows {
            is_news |= windows.count(ticket.activity, failure, now);
        }
        is_news
    }

    fn is_progress(&mut self, index: usize, exit: &Exit, now: Moment) -> bool {
        let kind = self.activities.all[index].kind;
        let is_progress = match exit {
            Exit::Succeeded => true,
            // A worker that fails a job still moves on to the next. A request's 5xx may be the app's
            // timeout around a deadlock.
            Exit::Failed(_) => !kind.is_request(),
            Exit::AnsweredAtOnce { is_redirect } => {
                let (rule, waiting) = (self.rule(kind), &self.activities.all[index].waiting);
                // An instant answer on a route whose other requests wait is a hit in its cache, so the
                // route works. `Unmatched` mixes many routes, so there it may be only a ping. A redirect
                // may come from a middleware that sends strangers to the login page.
                let is_same_route =
                    kind != ActivityKind::Unmatched && !waiting.waited(rule, now).is_zero();
                (is_same_route && !is_redirect) || self.is_more_than_pings(now)
            }
            Exit::Dropped | Exit::NoTrace => false,
        };
        if is_progress && kind.is_request() {
            self.pings = None;
        }
        is_progress
    }

    /// Counts an instant answer. This is a rate, since a client could dilute a share of the traffic.
    fn is_more_than_pings(&mut self, now: Moment) -> bool {
        // Only answers during a wait are counted. Otherwise a burst just before a deadlock would fill
        // `pings`, and the next ping would pass for progress.
        if self.requests.is_empty() {
            self.pings = None;
            return false;
        }
        let span = self.limit.map_or(WARN_AFTER, |limit| limit.min(WARN_AFTER));
        self.pings.take_if(|(since, _)| now >= *since + span);
        let (_, count) = self.pings.get_or_insert((now, 0));
        *count += 1;
        *count > (MOST_PINGS * span.as_secs() / WARN_AFTER.as_secs()).max(FEWEST_PINGS)
    }

    /// Keeps the waiting time of a job that leaves unanswered, unless it left within `shortest_wait`.
    fn give_up(&mut self, index: usize, is_in_whole: bool, started: Moment, now: Moment) {
        let rule = self.rule(self.activities.all[index].kind);
        if now >= started + rule.shortest_wait {
            self.activities.all[index].troubled_at = now;
            let (own, whole) = self.waitings(index);
            for waiting in whole.filter(|_| is_in_whole).into_iter().chain([own]) {
                waiting.note_given_up(started, rule, now);
            }
        }
    }
}

impl SharedLedger {
    pub(super) fn begin(&self, name: Name<'_>) -> Ticket {
        self.begin_request(|_| name, true)
    }

    /// `name` can depend on what the app ignores.
    pub(super) fn begin_request<'a>(
        &self,
        name: impl FnOnce(&Activities) -> Name<'a>,
        may_fail: bool,
    ) -> Ticket {
        self.change(|ledger, now| {
            let (index, has_new_limit) = ledger.index(name(&ledger.activities), now);
            (ledger.begin(index, may_fail, now), has_new_limit)
        })
    }

    /// Stops counting a request while it waits for its client, or starts its time anew.
    pub(super) fn set_suspended(&self, ticket: Ticket, is_suspended: bool) {
        self.change(|ledger, now| {
            let (own, whole) = ledger.waitings(ticket.activity);
            for (waiting, key) in whole.zip(ticket.in_whole).into_iter().chain([(own, ticket.own)])
            {
                match is_suspended {
                    true => drop(waiting.in_flight.suspend(key)),
                    false => waiting.in_flight.start(key, now),
                }
            }
            ((), false)
        });
    }

    pub(super) fn leave(&self, ticket: Ticket, exit: &Exit) {
        self.change(|ledger, now| ((), ledger.leave(ticket, exit, now)));
    }

    pub(super) fn give_up_before_ready(&self, started: Moment) {
        self.change(|ledger, now| {
            let (index, _) = ledger.index(Name::UNMATCHED, now);
            let once_worked = ledger.activities.all.iter().any(|activity| activity.has_succeeded);
            ledger.give_up(index, once_worked, started, now);
            ((), true)
        });
    }

    /// `change` gives its result, and whether to tell the checks. They read the ledger as they hear,
    /// so its lock is let go first.
    fn change<T>(&self, change: impl FnOnce(&mut Ledger, Moment) -> (T, bool)) -> T {
        let now = self.clock.now();
        let (result, is_news) = change(&mut self.ledger.lock(), now);
        if is_news {
            self.changed.raise();
        }
        result
    }
}
