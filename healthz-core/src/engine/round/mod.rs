//! One probe: start the runs that it needs, wait, and take a snapshot. If that shows checks that
//! were added or have lapsed, follow up on those and wait again.
//!
//! Probes that ask the same at the same time share a round, so that each costs little however many
//! checks there are. No probe leads it: each has its own timer, and any can move it on. So a probe
//! whose thread has stalled, or whose caller has hung up, holds up no other.

mod open;
mod start;

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use parking_lot::Mutex;

pub(super) use self::open::OpenRounds;
use self::start::{Awaited, Started};
use super::snapshot::Meanwhile;
use super::{Engine, Question, Snapshot};
use crate::check::DEFAULT_DEADLINE;
use crate::clock::Moment;
use crate::state::Basis;

/// Checks can keep being added, and those with a tiny `max_age` can lapse in turn for ever.
const MOST_FOLLOW_UPS: usize = 4;

struct Round {
    question: Question,
    checks: usize,
    /// That of the registry. After any addition or removal, a probe needs a round of its own.
    edition: u64,
    deadline: Moment,
    progress: Mutex<Progress>,
}

struct Progress {
    awaited: Vec<Awaited>,
    /// When the first check that is not awaited falls due. A later probe needs a round of its own.
    due_at: Moment,
    /// The version at which `awaited` was last cleared of runs that have ended.
    version: u64,
    /// How often it has gone back to wait for new runs, and when it last did.
    follow_ups: usize,
    followed_up_at: Moment,
    answer: Option<Snapshot>,
}

/// What a probe does with a snapshot.
enum Next {
    Answer,
    /// A run that it needed has ended since.
    LookAgain,
    Wait,
}

impl Engine {
    pub(crate) async fn ask(&self, question: &Question) -> Snapshot {
        let arrived = Moment::now();
        let joined = self.join(question, arrived);
        let (mut has_waited, mut looks) = (joined.is_some(), 0);
        let round = joined.unwrap_or_else(|| self.begin(question, arrived));
        loop {
            while let Some(Awaited { node, started, limit }) = round.next_awaited() {
                if std::mem::replace(&mut has_waited, true) {
                    // Boxed, so that a probe that needs no timer stays small.
                    Box::pin(limit.wait_for(node.run_ended(started))).await;
                } else {
                    self.rounds.offer(&round);
                    let_the_runs_begin().await;
                }
            }
            if let Some(snapshot) = round.answer_for(arrived) {
                return snapshot;
            }
            let snapshot = self.snapshot(question, Meanwhile::AsItIs);
            match round.follow_up(&snapshot) {
                Next::Wait => {}
                Next::LookAgain if looks < MOST_FOLLOW_UPS => looks += 1,
                _ => {
                    snapshot.unsettled.iter().for_each(|unsettled| unsettled.node.see_outage());
                    if Arc::strong_count(&round) > 1 {
                        round.progress.lock().answer = Some(snapshot.clone());
                    }
                    return snapshot;
                }
            }
        }
    }

    fn begin(&self, question: &Question, now: Moment) -> Arc<Round> {
        let Started { awaited, checks, edition, version, due_at, .. } =
            self.start_due_runs(question, now, Duration::ZERO);
        let (follow_ups, followed_up_at, answer) = (0, now, None);
        let progress =
            Progress { awaited, due_at, version, follow_ups, followed_up_at, answer }.into();
        let deadline = now + self.context.deadline();
        Arc::new(Round { question: question.clone(), checks, edition, deadline, progress })
    }

    fn join(&self, question: &Question, now: Moment) -> Option<Arc<Round>> {
        let round = self.rounds.newest(question)?;
        let edition = self.registry.read().edition();
        let version = self.context.rely_on_version(question.probe);
        let is_fit = edition == round.edition && round.progress.lock().admits(version, now);
        is_fit.then_some(round)
    }
}

/// Goes to the back of the executor's queue. Runs that are done at once have ended by then.
async fn let_the_runs_begin() {
    let mut has_yielded = false;
    poll_fn(|cx| {
        if std::mem::replace(&mut has_yielded, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

impl Round {
    fn next_awaited(&self) -> Option<Awaited> {
        let progress = &mut *self.progress.lock();
        while let Some(awaited) = progress.awaited.last() {
            let mut ran_until = awaited.started;
            if awaited.is_underway() {
                ran_until = Moment::now();
                if ran_until < awaited.limit {
                    return Some(awaited.clone());
                }
            }
            progress.due_at = progress.due_at.min(awaited.next_due_at(ran_until));
            progress.awaited.pop();
        }
        None
    }

    /// What another probe has read since this one arrived, unless that is long ago.
    fn answer_for(&self, arrived: Moment) -> Option<Snapshot> {
        let answer = self.progress.lock().answer.clone()?;
        let is_recent = (answer.taken_at + DEFAULT_DEADLINE).is_ahead();
        (answer.taken_at >= arrived && is_recent).then_some(answer)
    }

    /// Starts the runs of the checks that `snapshot` found unsettled, and awaits them.
    fn follow_up(&self, snapshot: &Snapshot) -> Next {
        let (mut next, mut runs) = (Next::Answer, Vec::new());
        for unsettled in &snapshot.unsettled {
            let (node, now) = (&unsettled.node, Moment::now());
            if now >= self.deadline && !unsettled.outlasts_deadline {
                continue;
            }
            let verdict = node.run_if_due(now, Duration::ZERO);
            let usual = node.wait_limit(&verdict).unwrap_or(now);
            // Such checks can lapse in turn, so that they never all have a result.
            let is_futile = verdict.underway > Some(self.deadline) && node.runs_outlast_results();
            let limit = match verdict.basis {
                _ if !unsettled.outlasts_deadline => usual.min(self.deadline),
                // A deadline at a time, to notice if another check fails the probe meanwhile.
                Basis::Lapsed { excused_until } if !is_futile => {
                    excused_until.min(now + DEFAULT_DEADLINE)
                }
                Basis::Lapsed { .. } => usual,
                _ => now,
            };
            match verdict.underway {
                Some(started) if now < limit => {
                    runs.push(Awaited { node: node.clone(), started, limit })
                }
                _ if verdict.basis == Basis::Outcome || unsettled.outlasts_deadline => {
                    next = Next::LookAgain
                }
                _ => {}
            }
        }
        if !runs.is_empty() && self.progress.lock().go_on_with(runs) { Next::Wait } else { next }
    }
}

impl Progress {
    /// Whether a probe that comes now would wait for these runs, and would start no other.
    fn admits(&mut self, version: u64, now: Moment) -> bool {
        if std::mem::replace(&mut self.version, version) != version {
            self.awaited.retain(|awaited| {
                let is_underway = awaited.is_underway();
                if !is_underway {
                    self.due_at = self.due_at.min(awaited.next_due_at(awaited.started));
                }
                is_underway
            });
        }
        now < self.due_at && !self.awaited.is_empty()
    }

    /// False if the round has gone back too often. Waiting on for an earlier run does not count.
    fn go_on_with(&mut self, runs: Vec<Awaited>) -> bool {
        if runs.iter().all(|run| run.started > self.followed_up_at) {
            if self.follow_ups == MOST_FOLLOW_UPS {
                return false;
            }
            (self.follow_ups, self.followed_up_at) = (self.follow_ups + 1, Moment::now());
        }
        self.awaited.extend(runs);
        true
    }
}
