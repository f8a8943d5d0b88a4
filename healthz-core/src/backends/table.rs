//! The last verdict on each backend, kept so that neither a pick nor a change visits them all.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use super::member::{Id, Member};
use super::quorum::{Count, Quorum, Standing};
use super::turns::Turns;
use crate::clock::Moment;
use crate::engine::News;
use crate::failure::{Failure, Outcome};
use crate::source::handle::Reading;
use crate::state::Verdict;

pub(super) struct Table<T> {
    quorum: Quorum,
    rows: BTreeMap<Id, Row<T>>,
    ids: HashMap<Arc<str>, Id>,
    pub(super) turns: Turns<T>,
    /// Those that fail, and not only because they are pending.
    down: BTreeMap<Id, (Arc<str>, Failure)>,
    /// When time alone could change each verdict, and the earliest of these.
    changes: BTreeSet<(Moment, Id)>,
    changes_at: Moment,
    /// The starts of the first runs that are in flight.
    first_runs: BTreeSet<(Moment, Id)>,
    /// Since when too few have been healthy.
    lost_at: Option<Moment>,
    /// The outcome of the whole, unless it has to be worked out again.
    outcome: Option<Outcome>,
    /// What was found under a lock, for whoever next holds none.
    pub(super) untold: Vec<Untold<T>>,
}

struct Row<T> {
    member: Arc<Member<T>>,
    changes_at: Moment,
    first_run: Option<Moment>,
}

pub(super) enum Untold<T> {
    News(Arc<Member<T>>, News),
    /// A backend whose source is a handle has begun to fail, or has a new reason.
    HandleFailed(Arc<Member<T>>, Failure),
}

impl<T> Table<T> {
    pub(super) fn new(quorum: Quorum) -> Self {
        Self {
            quorum,
            rows: BTreeMap::new(),
            ids: HashMap::new(),
            turns: Turns::new(),
            down: BTreeMap::new(),
            changes: BTreeSet::new(),
            changes_at: Moment::NEVER,
            first_runs: BTreeSet::new(),
            lost_at: None,
            outcome: None,
            untold: Vec::new(),
        }
    }

    pub(super) fn members(&self) -> Vec<Arc<Member<T>>> {
        self.rows.values().map(|row| row.member.clone()).collect()
    }

    pub(super) fn member(&self, name: &str) -> Option<&Arc<Member<T>>> {
        Some(&self.rows.get(self.ids.get(name)?)?.member)
    }

    pub(super) fn changes_at(&self) -> Moment {
        self.changes_at
    }

    pub(super) fn standing(&self) -> Standing {
        self.quorum.standing(self.count())
    }

    /// It counts as pending until it has been read. False if its name is taken.
    pub(super) fn insert(&mut self, member: &Arc<Member<T>>) -> bool {
        if self.ids.contains_key(member.name()) {
            return false;
        }
        self.ids.insert(member.name().clone(), member.id);
        let row = Row { member: member.clone(), changes_at: Moment::NEVER, first_run: None };
        self.rows.insert(member.id, row);
        self.note_change(Moment::now());
        true
    }

    pub(super) fn remove(&mut self, name: &str) -> Option<Arc<Member<T>>> {
        let id = self.ids.remove(name)?;
        self.schedule(id, Moment::NEVER, None);
        let member = self.rows.remove(&id)?.member;
        self.turns.set(&member, false);
        self.down.remove(&id);
        self.note_change(Moment::now());
        Some(member)
    }

    /// Reads the backends that time may have changed. For none, that may not even read the clock.
    pub(super) fn catch_up(&mut self) {
        if !self.changes_at.is_ahead() {
            self.reread([], Moment::now());
        }
    }

    /// Reads these backends again, and those that time may have changed.
    pub(super) fn reread(&mut self, ids: impl IntoIterator<Item = Id>, now: Moment) {
        let overdue = self.changes.range(..=(now, Id::MAX)).map(|&(_, id)| id);
        let mut verdicts = Vec::new();
        for row in overdue.chain(ids).filter_map(|id| self.rows.get(&id)) {
            let mut locked = row.member.node.lock();
            let news = locked.catch_up(now);
            self.untold.extend(news.map(|news| Untold::News(row.member.clone(), news)));
            verdicts.push((row.member.clone(), locked.verdict().clone()));
        }
        // In the order in which they failed, to find the moment at which the quorum was lost.
        verdicts.sort_by_key(|(_, verdict)| Some(verdict.fails_at).filter(|&at| at <= now));
        for (member, verdict) in verdicts {
            self.enter(&member, verdict, now);
        }
    }

    pub(super) fn reading(&mut self) -> Reading {
        let (quorum, count) = (self.quorum, self.count());
        let outcome = self.outcome.get_or_insert_with(|| quorum.outcome(count, self.down.values()));
        Reading {
            outcome: outcome.clone(),
            since: self.lost_at,
            until: self.changes_at,
            underway: self.first_runs.last().map(|&(started, _)| started),
        }
    }

    fn enter(&mut self, member: &Arc<Member<T>>, verdict: Verdict, now: Moment) {
        let (id, is_healthy, is_pending) =
            (member.id, verdict.status.is_healthy(), verdict.is_pending());
        self.schedule(id, verdict.changes_at, verdict.underway.filter(|_| is_pending));
        let failure = verdict.failure.filter(|_| !is_healthy && !is_pending);
        let earlier = self.down.get(&id).map(|(_, failure)| failure);
        if earlier == failure.as_ref() && self.turns.contains(id) == is_healthy {
            return;
        }
        match failure {
            Some(failure) => {
                if !member.node.has_runs && earlier.map(Failure::reason) != Some(failure.reason()) {
                    self.untold.push(Untold::HandleFailed(member.clone(), failure.clone()));
                }
                self.down.insert(id, (member.name().clone(), failure));
            }
            None => drop(self.down.remove(&id)),
        }
        self.turns.set(member, is_healthy);
        self.note_change(verdict.fails_at.min(now));
    }

    fn schedule(&mut self, id: Id, changes_at: Moment, first_run: Option<Moment>) {
        let Some(row) = self.rows.get_mut(&id) else { return };
        self.changes.remove(&(std::mem::replace(&mut row.changes_at, changes_at), id));
        if changes_at != Moment::NEVER {
            self.changes.insert((changes_at, id));
        }
        self.changes_at = self.changes.first().map_or(Moment::NEVER, |&(at, _)| at);
        if let Some(started) = std::mem::replace(&mut row.first_run, first_run) {
            self.first_runs.remove(&(started, id));
        }
        self.first_runs.extend(first_run.map(|started| (started, id)));
    }

    fn note_change(&mut self, at: Moment) {
        self.outcome = None;
        self.lost_at = (self.standing() == Standing::Lost).then(|| self.lost_at.unwrap_or(at));
    }

    fn count(&self) -> Count {
        Count { all: self.rows.len(), healthy: self.turns.len(), down: self.down.len() }
    }
}
