//! Finds the line of code at which stuck work waits. This never decides a verdict.
//!
//! A pending future clones its waker at its innermost `await`, while the whole chain of awaits is on
//! the stack. So a `round` switches on the `tap` of some work and wakes it. Its second poll gets a `waker`
//! whose clones each capture a `stack`. The round's thread then makes a `place` of each, and logs it.
//!
//! This file decides what to trace, and remembers what each incident has shown.

mod place;
mod round;
mod stack;
mod tap;
mod waker;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use self::place::Place;
use self::round::Round;
use self::stack::Stack;
pub(crate) use self::tap::{Tap, untraced};
use crate::clock::{self, Moment};
use crate::work::{Ledger, Role, SharedLedger, Slot, Work};

/// Finding symbols takes several crates, so it is a feature.
const IS_BUILT_IN: bool = cfg!(feature = "trace");
/// How many places a detail shows.
const MOST_SHOWN: usize = 8;

/// What is being traced in one `Work`, and what has been found.
#[derive(Default)]
pub(crate) struct Traces {
    /// By activity: each that is named and, while any is, each task.
    incidents: BTreeMap<usize, Incident>,
    /// The work that has long been inside one poll: its activity, its slot, and which poll that is.
    blocking: Vec<(usize, Arc<Slot>, u32)>,
    is_looking_for_blocking: bool,
}

#[derive(Default)]
struct Incident {
    is_task: bool,
    step: Step,
    /// Those of the last trace, and all that have been logged.
    places: Vec<Place>,
    logged: Vec<Place>,
    /// What `places` were made of. Work that has not moved is not resolved again.
    stacks: Option<Vec<Stack>>,
}

#[derive(Default)]
enum Step {
    #[default]
    Untraced,
    /// None of its work was in flight, so the next piece is traced from its start.
    AwaitsNext,
    Follows(Arc<Slot>),
    InRound,
    TracedAt(Moment),
}

impl Traces {
    /// Tells of a new piece of work.
    #[inline]
    pub(crate) fn offer(&mut self, activity: usize, slot: &Arc<Slot>) {
        if let Some(Incident { step: step @ Step::AwaitsNext, .. }) =
            self.incidents.get_mut(&activity)
        {
            slot.tap.is_on.store(true, Relaxed);
            *step = Step::Follows(slot.clone());
        }
    }

    /// The activities that still block a thread.
    fn blocking(&self) -> BTreeSet<usize> {
        let still = self.blocking.iter().filter(|(_, slot, poll)| slot.tap.polls() == *poll);
        still.map(|&(activity, ..)| activity).collect()
    }
}

/// A test on tokio's paused clock cannot wait for another thread.
fn is_possible() -> bool {
    IS_BUILT_IN && !clock::is_paused()
}

/// Call it at each look of a source, with the activities that it has named before and names now.
pub(crate) fn follow<T>(
    work: &Arc<SharedLedger>,
    ledger: &mut Ledger,
    earlier: &BTreeMap<usize, T>,
    named: &BTreeMap<usize, T>,
    now: Moment,
) {
    if (earlier.is_empty() && named.is_empty()) || !is_possible() {
        return;
    }
    let (span, incidents) = (ledger.span(), &mut ledger.traces.incidents);
    incidents.retain(|it, _| named.contains_key(it) || !earlier.contains_key(it));
    if named.is_empty() && incidents.values().all(|incident| incident.is_task) {
        return incidents.clear();
    }
    // The holder of a lock is usually a task, so the tasks are traced with each new name. Work can move
    // on, so all is traced again from time to time.
    let mut has_new = named.keys().any(|it| !incidents.contains_key(it));
    for Incident { step, is_task, .. } in incidents.values_mut() {
        if !*is_task && matches!(*step, Step::TracedAt(at) if now >= at + span) {
            (*step, has_new) = (Step::Untraced, true);
        }
    }
    let mut round = Round::default();
    round.add(ledger, named.keys().copied());
    if has_new {
        round.add_all(ledger, &[Role::Task]);
    }
    if has_new || !round.is_empty() {
        round.start(work, ledger);
    }
}

/// The sentence for a detail that says where the work waits. It is empty while that is unknown.
pub(crate) fn places(ledger: &Ledger) -> String {
    let Traces { incidents, .. } = &ledger.traces;
    let name = |activity: usize| &ledger.activities.all[activity];
    let mut incidents: Vec<_> = incidents.iter().collect();
    incidents.sort_by_key(|(_, incident)| incident.is_task);
    let waits = incidents.into_iter().flat_map(|(&activity, incident)| {
        incident.places.iter().map(move |Place { on, at }| {
            let task = if incident.is_task { "the task " } else { "" };
            let at = if at.is_empty() { String::new() } else { format!(" at {at}") };
            format!(". {task}{} waits on {on}{at}", name(activity)).replacen(". the", ". The", 1)
        })
    });
    blocking(ledger) + &waits.take(MOST_SHOWN).collect::<String>()
}

fn blocking(ledger: &Ledger) -> String {
    let describe = |it: usize| format!(". {} blocks its thread", ledger.activities.all[it]);
    ledger.traces.blocking().into_iter().take(MOST_SHOWN).map(describe).collect()
}

/// For `Service`.
#[doc(hidden)]
impl Work {
    /// Logs where the work with these roles waits, from another thread.
    pub fn trace(&self, roles: &[Role]) {
        if is_possible() {
            let (mut round, ledger) = (Round::default(), &mut *self.0.ledger.lock());
            round.add_all(ledger, roles);
            round.start(&self.0, ledger);
        }
    }

    /// Looks for work that blocks its thread, which takes a second. Gives a sentence for a detail about
    /// each that an earlier look has found.
    pub fn blocking(&self) -> String {
        let ledger = &mut *self.0.ledger.lock();
        if is_possible() && !std::mem::replace(&mut ledger.traces.is_looking_for_blocking, true) {
            Round::default().start(&self.0, ledger);
        }
        blocking(ledger)
    }
}
