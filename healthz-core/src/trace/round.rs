//! One try to trace some work, on a thread of its own.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Once};
use std::time::Duration;

use super::place::{Lack, Place, places};
use super::stack::Stack;
use super::{Incident, Step};
use crate::clock::Moment;
use crate::log::log;
use crate::work::{Ledger, Role, SharedLedger, Slot};

/// How long work gets to answer, and for how long one poll must last to count as blocking.
const PATIENCE: Duration = Duration::from_secs(1);
const LOOK_EVERY: Duration = Duration::from_millis(10);

#[derive(Default)]
pub(super) struct Round(Vec<Subject>);

/// The piece of work that stands for an activity.
struct Subject {
    activity: usize,
    slot: Arc<Slot>,
    /// A young request may still be on its way to the place where it hangs, so it is followed until then.
    is_settled_at: Moment,
    stacks: Option<Vec<Stack>>,
}

impl Round {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds each activity that has work in one of these roles, even if it has been traced before.
    pub(super) fn add_all(&mut self, ledger: &mut Ledger, roles: &[Role]) {
        let mut activities = Vec::new();
        for (_, piece) in ledger.pieces.iter().filter(|(_, piece)| roles.contains(&piece.role)) {
            let incident = ledger.traces.incidents.entry(piece.activity).or_default();
            incident.is_task = piece.role == Role::Task;
            if !matches!(incident.step, Step::InRound) {
                incident.step = Step::Untraced;
            }
            activities.push(piece.activity);
        }
        self.add(ledger, activities.into_iter());
    }

    /// Adds the oldest piece of each of these activities that has not been traced.
    pub(super) fn add(&mut self, ledger: &mut Ledger, activities: impl Iterator<Item = usize>) {
        for activity in activities {
            let Incident { is_task, step, .. } =
                ledger.traces.incidents.entry(activity).or_default();
            let (since, slot) = match step {
                Step::AwaitsNext | Step::InRound | Step::TracedAt(_) => continue,
                Step::Follows(slot) => (Some(Moment::NEVER), slot.clone()),
                Step::Untraced => {
                    let own = ledger.pieces.iter().filter(|(_, piece)| piece.activity == activity);
                    let waiting = own.filter(|(_, piece)| *is_task || piece.waits_since.is_some());
                    let Some((index, oldest)) = waiting.min_by_key(|(_, it)| it.waits_since) else {
                        *step = Step::AwaitsNext;
                        continue;
                    };
                    (oldest.waits_since, ledger.slots[index].clone())
                }
            };
            // A job of `Work::begin` has no future of ours, so it is never polled.
            let is_polled = slot.tap.polls() > 0;
            *step = if is_polled { Step::InRound } else { Step::Untraced };
            let is_settled_at = since.map_or(Moment::FIRST, |since| since + PATIENCE);
            self.0.extend(is_polled.then_some(Subject {
                activity,
                slot,
                is_settled_at,
                stacks: None,
            }));
        }
    }

    /// The caller holds locks, under which no waker may be called, so even that is left to the thread.
    pub(super) fn start(self, work: &Arc<SharedLedger>, ledger: &Ledger) {
        let polls =
            ledger.pieces.iter().map(|(index, piece)| (piece.activity, &ledger.slots[index]));
        let polls = polls.map(|(activity, slot)| (activity, slot, slot.tap.polls()));
        let in_poll = polls.filter(|(.., poll)| poll % 2 == 1);
        let in_poll =
            in_poll.map(|(activity, slot, poll)| (activity, slot.clone(), poll)).collect();
        let work = work.clone();
        let run = move || self.run(&work, in_poll);
        // A process that can start no thread has worse trouble, and goes without the places.
        let _ = crate::thread::spawn("healthz-trace", Box::new(run));
    }

    fn run(mut self, work: &SharedLedger, mut in_poll: Vec<(usize, Arc<Slot>, u32)>) {
        let ends_at = work.clock.now() + PATIENCE;
        self.0.iter().for_each(|subject| subject.slot.tap.is_on.store(true, Relaxed));
        loop {
            let now = work.clock.now();
            for subject in self.0.iter_mut().filter(|subject| subject.stacks.is_none()) {
                let has_answered = subject.slot.tap.stacks.lock().is_some();
                if now >= ends_at || (has_answered && now >= subject.is_settled_at) {
                    subject.stacks = subject.slot.tap.take();
                } else if !has_answered {
                    subject.slot.wake();
                }
            }
            in_poll.retain(|(_, slot, poll)| slot.tap.polls() == *poll);
            let is_done = in_poll.is_empty() && self.0.iter().all(|it| it.stacks.is_some());
            if is_done || now >= ends_at {
                break;
            }
            std::thread::sleep(LOOK_EVERY);
        }
        note_blocking(&mut work.ledger.lock(), in_poll);

        self.0
            .retain(|subject| note_stacks(&mut work.ledger.lock(), subject, ends_at) == Some(true));
        if self.0.is_empty() {
            return;
        }
        let stacks = self.0.iter().flat_map(|subject| subject.stacks.iter().flatten());
        let mut resolved = Stack::resolve_all(stacks).into_iter();
        for Subject { activity, stacks, .. } in self.0 {
            let frames: Vec<_> = resolved.by_ref().take(stacks.map_or(0, |it| it.len())).collect();
            let (places, lack) = places(&frames);
            note_places(&mut work.ledger.lock(), activity, places);
            lack.into_iter().for_each(say_once);
        }
    }
}

/// Whether they are new. Without any, as for work behind a blocked thread, the next look tries again.
fn note_stacks(ledger: &mut Ledger, subject: &Subject, now: Moment) -> Option<bool> {
    let incident = ledger.traces.incidents.get_mut(&subject.activity)?;
    incident.step = if subject.stacks.is_some() { Step::TracedAt(now) } else { Step::Untraced };
    Some(incident.stacks.replace(subject.stacks.clone()?) != subject.stacks)
}

fn note_blocking(ledger: &mut Ledger, in_poll: Vec<(usize, Arc<Slot>, u32)>) {
    let known = ledger.traces.blocking();
    (ledger.traces.blocking, ledger.traces.is_looking_for_blocking) = (in_poll, false);
    for &activity in ledger.traces.blocking().difference(&known) {
        let name = ledger.activities.all[activity].to_string();
        let is_task =
            ledger.pieces.iter().any(|(_, it)| it.activity == activity && it.role == Role::Task);
        let (work, task) = if is_task { (None, Some(name)) } else { (Some(name), None) };
        log(move || {
            let (work, task) = (work.as_deref(), task.as_deref());
            tracing::warn!(target: "healthz", work, task, "blocks its thread");
        });
    }
}

fn note_places(ledger: &mut Ledger, activity: usize, places: Vec<Place>) {
    let Some(incident) = ledger.traces.incidents.get_mut(&activity) else { return };
    incident.places.clone_from(&places);
    for place in places {
        if incident.logged.contains(&place) {
            continue;
        }
        incident.logged.push(place.clone());
        let name = ledger.activities.all[activity].to_string();
        let (work, task) = if incident.is_task { (None, Some(name)) } else { (Some(name), None) };
        log(move || {
            let at = Some(place.at).filter(|at| !at.is_empty());
            // Only a text with spaces needs quotes.
            let on = if place.on.contains(' ') { format!("{:?}", place.on) } else { place.on };
            let (work, task, at) = (work.as_deref(), task.as_deref(), at.as_deref());
            tracing::warn!(target: "healthz", work, task, %on, at, "waits");
        });
    }
}

fn say_once(lack: Lack) {
    static SAID: Once = Once::new();
    let message = match lack {
        Lack::Lines => {
            "to see the lines at which work waits, add `debug = \"line-tables-only\"` to \
             `[profile.release]` in Cargo.toml, and do not strip the program"
        }
        Lack::Symbols => "this program is stripped, so the log cannot say where its work waits",
    };
    SAID.call_once(|| log(move || tracing::warn!(target: "healthz", "{message}")));
}
