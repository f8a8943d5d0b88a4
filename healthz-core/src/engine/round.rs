//! Lets probes that ask the same at the same time share one wait and one snapshot, so that each
//! costs little however many checks there are.
//!
//! Sharing changes no answer. A probe joins a round only if it would have waited for the same runs
//! and started no other, and it takes only a snapshot from after its own arrival. No probe leads a
//! round, so one whose thread has stalled, or whose caller has hung up, holds up no other.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::awaited::{Awaited, Started};
use super::question::Question;
use super::snapshot::Snapshot;
use crate::check::DEFAULT_DEADLINE;
use crate::clock::Moment;
use crate::state::Asker;

/// With fewer checks, a round of one's own costs no more than looking for another.
const FEWEST_CHECKS: usize = 32;
/// Requests can ask ever new questions, and each probe looks through all these.
const MOST_ROUNDS: usize = 256;

pub(super) struct Round {
    question: Question,
    /// The probe that began it, whose deadline holds for all.
    pub(super) asker: Asker,
    pub(super) has_dependency_runs: bool,
    checks: usize,
    /// That of the registry. After any addition or removal, a probe needs a round of its own.
    edition: u64,
    pub(super) progress: Mutex<Progress>,
}

pub(super) struct Progress {
    pub(super) awaited: Awaited,
    /// The probe's version when `awaited` was last cleared of runs that have ended.
    version: u64,
    answer: Option<Snapshot>,
}

impl Round {
    pub(super) fn new(question: Question, asker: Asker, started: Started) -> Arc<Self> {
        let Started { awaited, checks, edition, version, has_dependency_runs, .. } = started;
        let progress = Mutex::new(Progress { awaited, version, answer: None });
        Arc::new(Self { question, asker, has_dependency_runs, checks, edition, progress })
    }

    /// Whether a probe that comes now, and finds this edition and this version, may join.
    pub(super) fn admits(&self, edition: u64, version: u64, now: Moment) -> bool {
        let mut progress = self.progress.lock();
        if std::mem::replace(&mut progress.version, version) != version {
            progress.awaited.forget_ended_runs();
        }
        edition == self.edition && now < progress.awaited.due_at && !progress.awaited.is_empty()
    }

    /// Leaves `snapshot` for the other probes of this round, if there are any.
    pub(super) fn share_answer(self: &Arc<Self>, snapshot: &Snapshot) {
        if Arc::strong_count(self) > 1 {
            self.progress.lock().answer = Some(snapshot.clone());
        }
    }

    /// What another probe has read since this one arrived, unless that is long ago.
    pub(super) fn shared_answer(&self, arrived: Moment) -> Option<Snapshot> {
        let answer = self.progress.lock().answer.clone()?;
        let is_recent = Moment::now() < answer.taken_at + DEFAULT_DEADLINE;
        (answer.taken_at >= arrived && is_recent).then_some(answer)
    }
}

/// The rounds that a later probe may join.
#[derive(Default)]
pub(super) struct OpenRounds(Mutex<Vec<Weak<Round>>>);

impl OpenRounds {
    pub(super) fn offer(&self, round: &Arc<Round>) {
        if round.checks >= FEWEST_CHECKS {
            let mut rounds = self.0.lock();
            rounds.retain(|round| round.strong_count() > 0);
            if rounds.len() == MOST_ROUNDS {
                rounds.remove(0);
            }
            rounds.push(Arc::downgrade(round));
        }
    }

    pub(super) fn newest(&self, question: &Question) -> Option<Arc<Round>> {
        let rounds = self.0.lock();
        rounds.iter().rev().filter_map(Weak::upgrade).find(|round| round.question == *question)
    }
}
