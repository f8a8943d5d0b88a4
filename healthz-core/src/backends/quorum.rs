//! The verdict on the whole, from the verdicts on the backends.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::check::DEFAULT_DEADLINE;
use crate::clock::Moment;
use crate::failure::{DETAIL_LIMIT, Failure, Kind, REASON_LIMIT};
use crate::reason;
use crate::source::handle::{Confirmed, Reading};
use crate::state::Verdict;
use crate::text::{Joined, cut};

/// More than fit in a reason, so that a cut shows.
const MOST_NAMED: usize = 40;
/// Room for the punctuation around a name and its text.
const PUNCTUATION: usize = 10;
/// However many backends are down, a text this short stays whole.
const SMALLEST_SHARE: usize = 24;

/// How many backends must be healthy.
#[derive(Clone, Copy, Debug)]
pub(super) enum Quorum {
    AtLeast(usize),
    All,
}

impl Quorum {
    pub(super) fn validate(self, backends: usize) -> Result<(), String> {
        match self {
            _ if backends == 0 => Err("there must be at least one backend".into()),
            Self::AtLeast(0) => Err("`require` must be greater than zero".into()),
            Self::AtLeast(needed) if needed > backends => {
                Err(format!("`require` is {needed}, more than the {backends} given"))
            }
            _ => Ok(()),
        }
    }
}

/// The number of a backend. It grows in the order added.
pub(super) type Id = u64;
type Named = (Arc<str>, Verdict);

/// The verdicts, sorted in each way that the whole needs, so that judging it never visits them all.
pub(super) struct Tally {
    quorum: Quorum,
    all: BTreeMap<Id, Named>,
    pub(super) healthy: BTreeSet<Id>,
    /// Those with no result yet, by the start of their run.
    pending: BTreeSet<(Option<Moment>, Id)>,
    down: BTreeSet<Id>,
    /// Those that are down, by how recent the evidence is.
    confirmed: BTreeSet<(Confirmed, Id)>,
    /// All, by their `changes_at`.
    changes: BTreeSet<(Moment, Id)>,
    /// When the quorum was lost. It is worked out once for each loss.
    lost_at: Option<Moment>,
    /// When a backend was last removed. That can lose the quorum, with failures that are older.
    pub(super) removed_at: Moment,
}

impl Tally {
    pub(super) fn new(quorum: Quorum) -> Self {
        let (all, healthy, pending, down, confirmed, changes, lost_at) = Default::default();
        let removed_at = Moment::FIRST;
        Self { quorum, all, healthy, pending, down, confirmed, changes, lost_at, removed_at }
    }

    /// Replaces the verdict of a backend. `None` removes it.
    pub(super) fn set(&mut self, id: Id, new: Option<Named>) {
        if let Some((_, old)) = self.all.remove(&id) {
            self.healthy.remove(&id);
            self.pending.remove(&(old.underway, id));
            self.down.remove(&id);
            self.confirmed.remove(&(old.confirmed, id));
            self.changes.remove(&(old.changes_at, id));
        }
        if let Some((name, new)) = new {
            self.changes.insert((new.changes_at, id));
            if new.status.is_healthy() {
                self.healthy.insert(id);
            } else if new.is_pending() {
                self.pending.insert((new.underway, id));
            } else {
                self.down.insert(id);
                self.confirmed.insert((new.confirmed, id));
            }
            self.all.insert(id, (name, new));
        }
        self.lost_at = self.lost_at.filter(|_| self.spare_if_lost().is_some());
    }

    /// Those whose `changes_at` has come.
    pub(super) fn changed_by(&self, now: Moment) -> Vec<Id> {
        self.changes.iter().take_while(|(at, _)| *at <= now).map(|&(_, id)| id).collect()
    }

    pub(super) fn needed(&self) -> usize {
        match self.quorum {
            Quorum::AtLeast(needed) => needed,
            Quorum::All => self.all.len().max(1),
        }
    }

    /// How many backends the quorum can spare, if more than that are down.
    fn spare_if_lost(&self) -> Option<usize> {
        self.all.len().checked_sub(self.needed()).filter(|&spare| spare < self.down.len())
    }

    /// What the whole says.
    pub(super) fn judge(&mut self, now: Moment) -> Reading {
        let (healthy, needed) = (self.healthy.len(), self.needed());
        let is_pending = healthy < needed && needed <= healthy + self.pending.len();
        let down = Vec::from_iter(self.down.iter().take(MOST_NAMED).map(|id| &self.all[id]));
        let outcome = match (healthy >= needed, down.is_empty()) {
            _ if is_pending => Err(Failure::pending()),
            (true, true) => Ok(()),
            (true, false) => Err(name_those(&down).of_kind(Kind::Warning)),
            (false, false) => Err(name_those(&down)),
            (false, true) => Err(Failure::new(reason::TOO_FEW)
                .detail(format!("{healthy} backends, {needed} required"))),
        };

        // The quorum was lost when one more backend had failed than it can spare.
        if let (None, Some(spare)) = (self.lost_at, self.spare_if_lost()) {
            let mut failed_at = Vec::from_iter(self.down.iter().map(|id| self.all[id].1.fails_at));
            self.lost_at = Some(*failed_at.select_nth_unstable(spare).1);
        }

        // Probes wait for the first runs while the whole is pending. Then they wait for the rest until
        // `wait_ends_at`, so that the first answer names the backends that are down.
        let first_run = self.pending.last().and_then(|&(started, _)| started);
        let wait_ends_at = first_run.map_or(Moment::NEVER, |started| started + DEFAULT_DEADLINE);
        let changes_at = self.changes.first().map_or(Moment::NEVER, |&(at, _)| at);
        Reading {
            since: self.lost_at.map(|lost_at| lost_at.max(self.removed_at)),
            until: changes_at.min(wait_ends_at.if_after(now)),
            underway: first_run.filter(|_| is_pending || now < wait_ends_at),
            confirmed: self.confirmed.first().map_or(Confirmed::Always, |&(oldest, _)| oldest),
            ..Reading::steady(outcome)
        }
    }
}

/// A failure that names the backends that are `down`, with their reasons and their details.
fn name_those(down: &[&Named]) -> Failure {
    // Each gets its share of the room, so that one long text does not push out the other names.
    let share = |name: &str, text: &str, limit: usize| {
        cut(text, (limit / down.len()).saturating_sub(name.len() + PUNCTUATION).max(SMALLEST_SHARE))
    };
    let reasons = down
        .iter()
        .map(|(name, verdict)| format!("{name} ({})", share(name, verdict.reason(), REASON_LIMIT)));
    let details = down.iter().filter_map(|(name, verdict)| {
        let detail = verdict.failure.as_ref()?.private_detail()?;
        Some(format!("{name}: {}", share(name, detail, DETAIL_LIMIT)))
    });
    let failure = Failure::new(format!("DOWN {}", Joined(reasons, ", ")));
    if details.clone().next().is_some() {
        failure.own_detail(Joined(details, "; "))
    } else {
        failure
    }
}
