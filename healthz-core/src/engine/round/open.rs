//! The rounds that a later probe may join.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::Round;
use crate::engine::Question;

/// With fewer checks, a round of one's own costs no more than looking for another.
const FEWEST_CHECKS: usize = 32;
/// Requests can ask ever new questions, and each probe looks through all these.
const MOST_ROUNDS: usize = 256;

#[derive(Default)]
pub(in crate::engine) struct OpenRounds(Mutex<Vec<Weak<Round>>>);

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
