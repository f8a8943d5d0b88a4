//! Starts the runs that a probe needs, and waits for them. Probes that come together share a round.

use std::future::poll_fn;
use std::sync::{Arc, Weak};
use std::task::Poll;
use std::time::Duration;

use parking_lot::Mutex;

use super::node::Node;
use super::snapshot::Meanwhile;
use super::{Engine, Question, Snapshot};
use crate::clock::Moment;
use crate::state::Basis;

/// How often a probe goes back to wait, for checks that were added or lapsed while it waited.
const MOST_FOLLOW_UPS: usize = 4;
const MOST_OPEN_ROUNDS: usize = 16;

/// The rounds that a later probe may join.
#[derive(Default)]
pub(super) struct OpenRounds(Mutex<Vec<Weak<Round>>>);

/// No probe leads it: each has its own timer, and any can move it on. So a probe whose thread has
/// stalled, or whose caller has hung up, holds up no other.
struct Round {
    question: Question,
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
    /// It waits only because nothing else fails, so any change makes it unfit to join.
    outlasts_deadline: bool,
    answer: Option<Snapshot>,
}

#[derive(Clone)]
struct Awaited {
    node: Arc<Node>,
    started: Moment,
    limit: Moment,
}

/// What [`Engine::start_due_runs`] found.
pub(super) struct Started {
    awaited: Vec<Awaited>,
    edition: u64,
    pub(super) due_at: Moment,
    pub(super) version: u64,
}

impl Engine {
    pub(crate) async fn ask(&self, question: &Question) -> Snapshot {
        let arrived = Moment::now();
        let joined = self.join(question, arrived);
        let (mut is_open, mut follow_ups) = (joined.is_some(), 0);
        let round = joined.unwrap_or_else(|| self.begin(question, arrived));
        loop {
            while let Some(Awaited { node, started, limit }) = round.next_awaited() {
                if is_open {
                    // Boxed, so that a probe that needs no timer stays small.
                    Box::pin(limit.wait_for(node.run_ended(started))).await;
                } else {
                    is_open = true;
                    self.rounds.open(&round);
                    let_the_runs_begin().await;
                }
            }
            if let Some(snapshot) = round.answer_for(arrived) {
                return snapshot;
            }
            let snapshot = self.snapshot(question, Meanwhile::AsItIs);
            if follow_ups == MOST_FOLLOW_UPS {
                return snapshot;
            }
            if !round.follow_up(&snapshot) {
                if Arc::strong_count(&round) > 1 {
                    round.progress.lock().answer = Some(snapshot.clone());
                }
                return snapshot;
            }
            follow_ups += 1;
        }
    }

    /// Starts each run that is due, unless the check's last one began less than `pause` ago.
    pub(super) fn start_due_runs(
        &self,
        question: &Question,
        now: Moment,
        pause: Duration,
    ) -> Started {
        let registry = self.registry.read();
        let (edition, version) = (registry.edition(), self.context.rely_on_version(question.probe));
        let mut awaited = Vec::with_capacity(question.capacity(&registry));
        let asked = question.select(&registry).filter(|(_, exclusion)| exclusion.is_none());
        awaited.extend(asked.map(|(node, _)| Awaited {
            node: node.clone(),
            started: now,
            limit: now,
        }));
        drop(registry);

        let mut due_at = Moment::NEVER;
        awaited.retain_mut(|Awaited { node, started, limit }| {
            let verdict = node.run_if_due(now, pause);
            match (verdict.underway, node.wait_limit(&verdict)) {
                (Some(run), Some(until)) => {
                    // Kept even if no probe waits for it, since its check falls due after its end.
                    *started = run;
                    if !node.policy.counts_only_for_restart(question.probe) {
                        *limit = until;
                    }
                    true
                }
                _ => {
                    due_at = due_at.min(verdict.due_at);
                    false
                }
            }
        });
        Started { awaited, edition, due_at, version }
    }

    fn begin(&self, question: &Question, now: Moment) -> Arc<Round> {
        let Started { awaited, edition, due_at, version } =
            self.start_due_runs(question, now, Duration::ZERO);
        let progress =
            Progress { awaited, due_at, version, outlasts_deadline: false, answer: None };
        Arc::new(Round {
            question: question.clone(),
            edition,
            deadline: now + self.context.deadline(),
            progress: Mutex::new(progress),
        })
    }

    fn join(&self, question: &Question, now: Moment) -> Option<Arc<Round>> {
        let round = self.rounds.newest(question)?;
        let (edition, version) =
            (self.registry.read().edition(), self.context.rely_on_version(question.probe));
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

impl OpenRounds {
    fn open(&self, round: &Arc<Round>) {
        let mut rounds = self.0.lock();
        rounds.retain(|round| round.strong_count() > 0);
        if rounds.len() == MOST_OPEN_ROUNDS {
            rounds.remove(0);
        }
        rounds.push(Arc::downgrade(round));
    }

    fn newest(&self, question: &Question) -> Option<Arc<Round>> {
        let rounds = self.0.lock();
        rounds.iter().rev().filter_map(Weak::upgrade).find(|round| round.question == *question)
    }
}

impl Round {
    fn next_awaited(&self) -> Option<Awaited> {
        let progress = &mut *self.progress.lock();
        while let Some(awaited) = progress.awaited.last() {
            if awaited.is_underway() && awaited.limit.is_ahead() {
                return Some(awaited.clone());
            }
            progress.due_at = progress.due_at.min(awaited.next_due_at());
            progress.awaited.pop();
        }
        None
    }

    /// What another probe has read since this one arrived, unless that is long ago.
    fn answer_for(&self, arrived: Moment) -> Option<Snapshot> {
        let answer = self.progress.lock().answer.clone()?;
        let is_recent = (answer.taken_at + crate::check::DEFAULT_DEADLINE).is_ahead();
        (answer.taken_at >= arrived && is_recent).then_some(answer)
    }

    /// Sees to the checks that `snapshot` found unsettled. True if a later one will be better.
    fn follow_up(&self, snapshot: &Snapshot) -> bool {
        let mut is_worth_it = false;
        for unsettled in &snapshot.unsettled {
            let (node, now) = (&unsettled.node, Moment::now());
            if now >= self.deadline && !unsettled.outlasts_deadline {
                continue;
            }
            let verdict = node.run_if_due(now, Duration::ZERO);
            let limit = match verdict.basis {
                Basis::Lapsed { excused_until } if unsettled.outlasts_deadline => excused_until,
                _ => node.wait_limit(&verdict).unwrap_or(now).min(self.deadline),
            };
            is_worth_it |= verdict.basis == Basis::Outcome || unsettled.outlasts_deadline;
            if let Some(started) = verdict.underway.filter(|_| now < limit) {
                let mut progress = self.progress.lock();
                progress.awaited.push(Awaited { node: node.clone(), started, limit });
                if unsettled.outlasts_deadline {
                    (progress.outlasts_deadline, progress.version) = (true, snapshot.version);
                }
                is_worth_it = true;
            }
        }
        is_worth_it
    }
}

impl Progress {
    /// Whether a probe that comes now would wait for these runs, and would start no other.
    fn admits(&mut self, version: u64, now: Moment) -> bool {
        if version != self.version {
            if self.outlasts_deadline {
                return false;
            }
            self.version = version;
            self.awaited.retain(|awaited| {
                awaited.is_underway() || {
                    self.due_at = self.due_at.min(awaited.next_due_at());
                    false
                }
            });
        }
        now < self.due_at && !self.awaited.is_empty()
    }
}

impl Awaited {
    fn is_underway(&self) -> bool {
        self.node.running_since.get() == self.started
    }

    /// The earliest moment at which the run after this one can be due.
    fn next_due_at(&self) -> Moment {
        self.started + self.node.policy.shortest_ttl()
    }
}
