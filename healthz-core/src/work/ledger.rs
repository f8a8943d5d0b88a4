//! All that is known about one `Work`, behind one lock, and the rule for what counts as progress.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::thread::ThreadId;
use std::time::Duration;

use parking_lot::Mutex;
use slab::Slab;

use super::activity::{Activities, ActivityKind, Streak};
use super::errors::Results;
use super::token::Slot;
use super::waiting::{Spell, StuckRule, Waiting};
use crate::clock::Moment;
use crate::failure::Failure;
use crate::notifier::Notifier;
use crate::pause::RunningClock;
use crate::trace::Traces;

/// A route is named after this long, or after the limit if that is less.
pub(super) const WARN_AFTER: Duration = Duration::from_secs(60);
/// A request waits if it has no answer after this long.
pub(super) const SHORTEST_WAIT: Duration = Duration::from_secs(1);
/// More instant answers than this within `WARN_AFTER` are real traffic, and not monitors.
const MOST_PINGS: u64 = 45;
/// The least that `MOST_PINGS` comes to under a short limit.
const FEWEST_PINGS: u64 = 3;

#[derive(Default)]
pub(crate) struct SharedLedger {
    pub(crate) ledger: Mutex<Ledger>,
    /// Every moment in the ledger is one of this clock.
    pub(crate) clock: RunningClock,
    /// Tells a stop that tokens have gone. Nothing raises it before a stop waits.
    pub(super) released: Notifier,
    /// A stop has cut the streams and the connections.
    pub(super) is_cut: AtomicBool,
}

#[derive(Default)]
pub(crate) struct Ledger {
    pub(crate) activities: Activities,
    /// One for each token.
    pub(crate) pieces: Slab<Piece>,
    /// By the index of the piece. They are used again, so that a request allocates nothing.
    pub(crate) slots: Vec<Arc<Slot>>,
    pub(crate) traces: Traces,
    /// How many pieces there have been, and how many there are of each `Role`.
    serial: u64,
    pub(super) open: [usize; 5],
    pub(super) is_awaited: bool,
    /// The requests of all routes that have once succeeded. A restart can bring back no others.
    pub(super) requests: Waiting,
    /// The route that last made progress for `requests`, and whether that was with a success.
    pub(super) last_answer: Option<(usize, bool)>,
    /// The jobs of all call sites. They do not vouch for requests, nor requests for them.
    pub(super) jobs: Waiting,
    /// One for each source of `errors_within`.
    pub(super) results: Vec<Results>,
    /// The longest that was given to `stuck_after`.
    pub(super) limit: Option<Duration>,
    /// Since when the instant answers have been counted, and how many there were.
    pings: Option<(Moment, u64)>,
}

/// What a token stands for, which decides how long a stop waits for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Role {
    /// An ordinary request, or its response while that is being sent.
    Request,
    /// A request or a response that may never end.
    Stream,
    /// A connection, or a listener that may still accept one.
    Connection,
    /// A job.
    Job,
    /// A task.
    Task,
}

pub(crate) struct Piece {
    serial: u64,
    pub(crate) activity: usize,
    pub(crate) role: Role,
    /// `None` unless it waits for the app. It may wait for its client, or never be judged.
    pub(crate) waits_since: Option<Moment>,
    /// False if a slow client could be what holds it up.
    pub(super) may_restart: bool,
    /// Where a job was made.
    pub(super) thread: Option<ThreadId>,
}

/// Finds a piece. It finds nothing once that has left: a request's body can outlive the request.
#[derive(Clone, Copy, Debug)]
pub(super) struct Key {
    pub(super) index: usize,
    serial: u64,
}

/// How a piece leaves.
#[derive(Debug)]
pub(super) enum Exit {
    Succeeded,
    /// A gRPC call has begun to answer. Its result comes with its trailers.
    Responding,
    /// A request has succeeded at its first poll, as a ping does even in a deadlock.
    AnsweredAtOnce {
        is_redirect: bool,
        is_final: bool,
    },
    Failed(Failure),
    /// The answer was the client's fault, as a 404 is. One that has awaited nothing may never have
    /// reached the handler.
    Refused {
        has_awaited: bool,
    },
    /// Its caller has given up.
    Dropped,
    /// It says nothing about the service, as with a probe.
    NoTrace,
}

impl Ledger {
    pub(super) fn rule(&self, kind: ActivityKind) -> StuckRule {
        let limit = self.limit.unwrap_or(Duration::MAX);
        let for_jobs = |limit| StuckRule { shortest_wait: Duration::ZERO, fewest: 1, limit };
        match kind {
            ActivityKind::Job(own_limit) => for_jobs(own_limit),
            ActivityKind::CallSite(_) => for_jobs(limit),
            // A client can hang up at once, and one slow report is no deadlock.
            _ => StuckRule { shortest_wait: SHORTEST_WAIT, fewest: 5, limit },
        }
    }

    /// The time over which pings and unanswered requests are counted.
    pub(crate) fn span(&self) -> Duration {
        self.limit.map_or(WARN_AFTER, |limit| limit.min(WARN_AFTER))
    }

    #[inline]
    pub(super) fn add(&mut self, activity: usize, role: Role, may_restart: bool) -> Key {
        self.serial += 1;
        self.open[role as usize] += 1;
        self.activities.all[activity].open += 1;
        let (serial, thread) =
            (self.serial, (role == Role::Job).then(|| std::thread::current().id()));
        let piece = Piece { serial, activity, role, waits_since: None, may_restart, thread };
        Key { index: self.pieces.insert(piece), serial }
    }

    #[inline]
    pub(super) fn piece(&mut self, key: Key) -> Option<&mut Piece> {
        self.pieces.get_mut(key.index).filter(|piece| piece.serial == key.serial)
    }

    pub(super) fn set_role(&mut self, key: Key, role: Role) -> Option<()> {
        let earlier = std::mem::replace(&mut self.piece(key)?.role, role);
        self.open[earlier as usize] -= 1;
        self.open[role as usize] += 1;
        Some(())
    }

    /// Says since when a piece waits for the app, if it does. Gives what it said before.
    #[inline]
    pub(super) fn set_waiting(&mut self, key: Key, since: Option<Moment>) -> Option<Moment> {
        let piece = self.piece(key)?;
        let (activity, earlier) =
            (piece.activity, std::mem::replace(&mut piece.waits_since, since));
        let busy = &mut self.activities.all[activity].busy;
        *busy = match (*busy, earlier, since) {
            (None, _, since) => since.map(|since| (1, since)),
            (Some((count, at)), None, Some(_)) => Some((count + 1, at)),
            (Some((count, at)), Some(_), None) => (count > 1).then(|| (count - 1, at)),
            (unchanged, ..) => unchanged,
        };
        earlier
    }

    #[inline]
    pub(super) fn leave(&mut self, key: Key, exit: &Exit, now: Moment) {
        let started = self.set_waiting(key, None);
        let Piece { activity, role, may_restart, .. } = self.pieces.remove(key.index);
        self.open[role as usize] -= 1;
        self.activities.all[activity].open -= 1;
        let kind = self.activities.all[activity].kind;
        if kind.is_request() {
            self.note_request(activity, exit, started, may_restart, now);
        } else if let Exit::Succeeded | Exit::Failed(_) = exit {
            // A worker that fails a job still moves on to the next.
            self.activities.all[activity].waiting.note_progress(now);
            if let ActivityKind::CallSite(_) = kind {
                self.jobs.note_progress(now);
            }
        } else if let Some(from) = started {
            let (spell, rule) = (Spell { from, to: now, given_up: 1, failed: 0 }, self.rule(kind));
            self.activities.all[activity].waiting.add(spell, rule);
            if let ActivityKind::CallSite(_) = kind {
                self.jobs.add(spell, rule);
            }
        }
        match exit {
            Exit::Succeeded | Exit::AnsweredAtOnce { is_final: true, .. } => {
                self.count(activity, None, now)
            }
            Exit::Failed(failure) => self.count(activity, Some(failure), now),
            _ => {}
        }
    }

    /// Notes what the end of a request, which has waited since `started`, says about its route and
    /// about the process.
    #[inline]
    pub(super) fn note_request(
        &mut self,
        index: usize,
        exit: &Exit,
        started: Option<Moment>,
        may_restart: bool,
        now: Moment,
    ) {
        let (span, rule) = (self.span(), self.rule(ActivityKind::Unmatched));
        let route = &mut self.activities.all[index];
        let has_waited = started.is_some_and(|start| now >= start + SHORTEST_WAIT);
        match (exit, started) {
            _ if route.is_ignored => {}
            (Exit::Succeeded | Exit::Responding | Exit::AnsweredAtOnce { .. }, _) => {
                let is_redirect = matches!(exit, Exit::AnsweredAtOnce { is_redirect: true, .. });
                (route.has_succeeded, route.left_early) = (true, None);
                route.answers.at(now, span).good += u64::from(!is_redirect);
                // An instant answer on a route whose other requests wait is a hit in its cache, so the
                // route works. `Unmatched` mixes many routes, so there it may be only a ping. A redirect
                // may come from a middleware that sends strangers to the login page.
                let has_waiting = !route.waiting.spells.is_empty()
                    || route.busy.is_some_and(|(_, since)| now >= since + SHORTEST_WAIT);
                let is_cache_hit =
                    has_waiting && route.kind != ActivityKind::Unmatched && !is_redirect;
                let is_instant = matches!(exit, Exit::AnsweredAtOnce { .. }) && !has_waited;
                if !is_instant || is_cache_hit || self.is_more_than_pings(now) {
                    self.activities.all[index].waiting.note_progress(now);
                    self.note_answer(index, true, now);
                }
            }
            (Exit::Dropped, Some(from)) if !has_waited => {
                route.left_early = Some(Streak::with(route.left_early, from, now, span));
                route.answers.at(now, span).early += 1;
            }
            (Exit::Dropped | Exit::Failed(_), Some(from)) if has_waited => {
                route.unanswered = Some(Streak::with(route.unanswered, from, now, span));
                let failed = usize::from(matches!(exit, Exit::Failed(_)));
                let spell = Spell { from, to: now, given_up: 1 - failed, failed };
                route.answers.at(now, span).bad += 1;
                route.waiting.add(spell, rule);
                if failed > 0 {
                    self.note_answer(index, false, now);
                } else if may_restart && route.has_succeeded {
                    self.requests.add(spell, rule);
                }
            }
            (Exit::Refused { has_awaited }, _) => {
                route.answers.at(now, span).good += u64::from(*has_awaited);
                if has_waited {
                    self.note_answer(index, false, now);
                }
            }
            _ => {}
        }
    }

    /// The process has shown that it is alive.
    fn note_answer(&mut self, route: usize, is_success: bool, now: Moment) {
        self.requests.note_progress(now);
        (self.last_answer, self.pings) = (Some((route, is_success)), None);
    }

    /// Counts an instant answer. This is a rate, since a client could dilute a share of the traffic.
    fn is_more_than_pings(&mut self, now: Moment) -> bool {
        // Only answers during a wait are counted. Otherwise a burst just before a deadlock would fill
        // `pings`, and the next ping would pass for progress.
        if self.open[Role::Request as usize] == 0 && self.requests.spells.is_empty() {
            self.pings = None;
            return false;
        }
        let span = self.span();
        self.pings.take_if(|(since, _)| now >= *since + span);
        let (_, count) = self.pings.get_or_insert((now, 0));
        *count += 1;
        *count > (MOST_PINGS * span.as_secs() / WARN_AFTER.as_secs()).max(FEWEST_PINGS)
    }

    /// Counts a result for `errors_within`.
    #[inline]
    pub(super) fn count(&mut self, index: usize, failure: Option<&Failure>, now: Moment) {
        let activity = &mut self.activities.all[index];
        activity.failures_in_a_row = failure.map_or(0, |_| activity.failures_in_a_row + 1);
        if let Some(failure) = failure {
            activity.last_failure = Some((now, failure.clone()));
        }
        if !activity.is_ignored && activity.kind != ActivityKind::Unjudged {
            self.results.iter_mut().for_each(|it| it.count(index, failure.is_some(), now));
        }
    }
}

impl SharedLedger {
    /// Makes a change that a stop may be waiting for.
    #[inline]
    pub(super) fn release<T>(&self, change: impl FnOnce(&mut Ledger) -> T) {
        let mut ledger = self.ledger.lock();
        change(&mut ledger);
        if ledger.is_awaited {
            drop(ledger);
            self.released.raise();
        }
    }
}
