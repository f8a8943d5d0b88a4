//! A moment for each of some backends, with the earliest and the latest at hand.

use std::collections::{BTreeSet, HashMap};

use super::member::Id;
use crate::clock::Moment;

#[derive(Default)]
pub(super) struct Agenda {
    moments: HashMap<Id, Moment>,
    in_order: BTreeSet<(Moment, Id)>,
}

impl Agenda {
    /// Never takes the backend off it.
    pub(super) fn set(&mut self, id: Id, moment: Moment) {
        if let Some(earlier) = self.moments.remove(&id) {
            self.in_order.remove(&(earlier, id));
        }
        if moment != Moment::NEVER {
            self.moments.insert(id, moment);
            self.in_order.insert((moment, id));
        }
    }

    /// Never if it is empty.
    pub(super) fn earliest(&self) -> Moment {
        self.in_order.first().map_or(Moment::NEVER, |&(moment, _)| moment)
    }

    pub(super) fn latest(&self) -> Option<Moment> {
        self.in_order.last().map(|&(moment, _)| moment)
    }

    pub(super) fn until(&self, now: Moment) -> impl Iterator<Item = Id> {
        self.in_order.range(..=(now, Id::MAX)).map(|&(_, id)| id)
    }
}
