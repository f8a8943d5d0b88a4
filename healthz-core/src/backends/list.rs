//! The backends in their order, and the tally of their last verdicts.
//!
//! A backend is read again when its check tells of a change, and by whoever asks after its verdict's
//! `changes_at`. So no answer depends on a timer, and none has to read every backend.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use super::member::Member;
use super::quorum::{Id, Quorum, Tally};
use crate::clock::Moment;

pub(super) struct List<T> {
    pub(super) members: BTreeMap<Id, Arc<Member<T>>>,
    pub(super) ids: HashMap<Arc<str>, Id>,
    pub(super) tally: Tally,
    /// Those that `catch_up` has read. Their checks have not told the log or the hook yet.
    pub(super) untold: BTreeSet<Id>,
    /// Where `pick` begins to look.
    pub(super) turn: Id,
    /// When the newest run that passed has ended.
    pub(super) passed_at: Option<Moment>,
}

impl<T> List<T> {
    pub(super) fn new(quorum: Quorum) -> Self {
        let (members, ids, untold) = Default::default();
        Self { members, ids, tally: Tally::new(quorum), untold, turn: 0, passed_at: None }
    }

    pub(super) fn insert(&mut self, member: &Arc<Member<T>>) {
        self.ids.insert(member.name().clone(), member.id);
        self.members.insert(member.id, member.clone());
        self.reread(member.id, Moment::now());
    }

    pub(super) fn remove(&mut self, name: &str) -> Option<Arc<Member<T>>> {
        let id = self.ids.remove(name)?;
        self.tally.set(id, None);
        self.tally.removed_at = Moment::now();
        self.members.remove(&id)
    }

    /// This runs no user code, so the caller may hold locks.
    pub(super) fn reread(&mut self, id: Id, now: Moment) {
        let member = self.members.get(&id);
        self.tally.set(id, member.map(|it| (it.name().clone(), it.node.lock().preview(now))));
    }

    /// Reads again each backend whose verdict time alone may have changed.
    pub(super) fn catch_up(&mut self, now: Moment) -> &mut Self {
        for id in self.tally.changed_by(now) {
            self.reread(id, now);
            self.untold.insert(id);
        }
        self
    }
}
