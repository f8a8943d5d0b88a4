//! The wait of one probe: it starts the runs that are due, waits for them, and takes a snapshot. How
//! long each run is waited for is decided by `state::wait` alone.
//!
//! Probes that ask the same `Question` at the same time share one `Round`, so that each costs little
//! however many checks there are. Sharing changes no answer. A probe joins only if it would have waited
//! for the same runs and started no other, and it takes only a snapshot from after its own arrival. No
//! probe leads a round, so one whose thread stalls, or whose caller hangs up, holds up no other.

use std::future::poll_fn;
use std::sync::{Arc, Weak};
use std::task::Poll;
use std::time::Duration;

use parking_lot::Mutex;

use super::question::Selection;
use super::{Engine, MIN_GAP, Node, Question, Snapshot};
use crate::check::{DEFAULT_DEADLINE, Lifetime};
use crate::clock::Moment;
use crate::state::Asker;

/// With fewer checks, a round of one's own costs no more than looking for another.
const FEWEST_CHECKS: usize = 32;
/// A client can ask ever new questions with `exclude`, and `OpenRounds::join` looks through them all.
const MOST_ROUNDS: usize = 256;
/// How often a round goes back to wait for new runs. Checks can keep being added, and those with a
/// tiny `max_age` can lapse as fast as they run.
const MOST_FOLLOW_UPS: usize = 4;

pub(super) struct Round {
    question: Question,
    /// The probe that began it, whose deadline holds for all.
    asker: Asker,
    /// The checks whose `max_age` is so short that they can lapse while a slower one is awaited.
    short_lived: Vec<Arc<Node>>,
    progress: Mutex<Progress>,
}

struct Progress {
    runs: Runs,
    /// `Context::version` when `runs` was last cleared of those that have ended.
    version: u64,
    /// How often the round has gone back to wait for new runs, and when it last did.
    follow_ups: usize,
    followed_up_at: Moment,
    answer: Option<Snapshot>,
}

impl Round {
    pub(super) async fn begin(engine: &Engine, question: &Question, now: Moment) -> Arc<Self> {
        let (round, selection) = {
            let registry = engine.registry.read();
            let (probe, is_single) = (question.probe, question.is_single(&registry));
            let deadline_at = now + engine.context.deadline.duration();
            let selection = question.to_run(&registry);
            let with_runs = selection.checks.iter().filter(|node| node.policy.has_runs);
            let timeouts = with_runs.clone().map(|node| node.policy.lapse_timeout());
            let longest = timeouts.fold(DEFAULT_DEADLINE, Duration::max);
            let can_lapse = |pass: Lifetime| pass.usable.saturating_sub(pass.fresh) < longest;
            let round = Arc::new(Self {
                question: question.clone(),
                asker: Asker::Probe { probe, is_single, deadline_at, timeout_at: now + longest },
                short_lived: with_runs.filter(|it| can_lapse(it.policy.pass)).cloned().collect(),
                progress: Mutex::new(Progress {
                    runs: Runs::NONE,
                    version: engine.context.version(),
                    follow_ups: 0,
                    followed_up_at: now,
                    answer: None,
                }),
            });
            // Under the registry's lock, so that `Engine::edit` closes this round if it adds a check.
            if selection.checks.len() >= FEWEST_CHECKS {
                engine.rounds.open(&round);
            }
            (round, selection)
        };
        let runs = Runs::start(selection, now, Duration::ZERO);
        let has_begun = runs.has_begun;
        round.progress.lock().runs = runs;
        if has_begun {
            // Runs that are done at once end during this yield, which spares them a timer.
            yield_once().await;
        }
        round
    }

    /// The snapshot for a probe that `arrived` then.
    pub(super) async fn answer(self: Arc<Self>, engine: &Engine, arrived: Moment) -> Snapshot {
        let next_run = || self.progress.lock().runs.next_to_await(self.asker);
        let (mut looks, mut renew_at) = (0, arrived + DEFAULT_DEADLINE);
        loop {
            while let Some((Run { node, started, .. }, limit)) = next_run() {
                if Moment::now() >= renew_at {
                    renew_at = self.renew_short_lived();
                }
                // Boxed, so that the future of a probe that needs no timer stays small.
                Box::pin(node.wait_for_run(started, limit.min(renew_at))).await;
            }
            // A probe that was not polled for a long time must not take the old answer of its round. The
            // configured deadline would not do as that limit, since it can be never.
            let is_recent = |at| arrived <= at && Moment::now() < at + DEFAULT_DEADLINE;
            if let Some(shared) = self.progress.lock().answer.as_ref() {
                if is_recent(shared.taken_at) {
                    return shared.clone();
                }
            }
            let snapshot = Snapshot::take(engine, &self.question, self.asker);
            if self.follow_up(&snapshot, &mut looks) {
                continue;
            }
            if Arc::strong_count(&self) > 1 {
                self.progress.lock().answer = Some(snapshot.clone());
            }
            return snapshot;
        }
    }

    /// Starts their due runs as a steady prober would, so that they have results when the slowest
    /// check ends. Gives when to call it again.
    fn renew_short_lived(&self) -> Moment {
        let now = Moment::now();
        self.short_lived.iter().for_each(|node| _ = node.run_if_due(now, MIN_GAP));
        if self.short_lived.is_empty() { Moment::NEVER } else { now + MIN_GAP }
    }

    /// Starts the runs of checks that were added, or have lapsed, during the wait. True if `snapshot`
    /// is not the answer yet.
    fn follow_up(&self, snapshot: &Snapshot, looks: &mut usize) -> bool {
        if snapshot.provisional.is_empty() {
            return false;
        }
        let now = Moment::now();
        let start = |node: &Arc<Node>| {
            let started = node.run_if_due(now, Duration::ZERO).underway?;
            node.lock().wait(self.asker, now).until()?;
            Some(Run { node: node.clone(), started, is_dependency: false })
        };
        let runs: Vec<_> = snapshot.provisional.iter().filter_map(start).collect();
        if runs.is_empty() {
            // The runs have ended since `snapshot` was taken, so the next snapshot has their results.
            *looks += 1;
            return *looks <= MOST_FOLLOW_UPS;
        }
        let mut progress = self.progress.lock();
        // Probes on several threads find the same runs, which must count as one follow-up.
        if runs.iter().all(|run| run.started > progress.followed_up_at) {
            if progress.follow_ups == MOST_FOLLOW_UPS {
                return false;
            }
            progress.follow_ups += 1;
            progress.followed_up_at = Moment::now();
        }
        progress.runs.in_flight.extend(runs);
        true
    }
}

/// The rounds that a later probe may join.
#[derive(Default)]
pub(super) struct OpenRounds(Mutex<Vec<Weak<Round>>>);

impl OpenRounds {
    fn open(&self, round: &Arc<Round>) {
        let mut rounds = self.0.lock();
        rounds.retain(|round| round.strong_count() > 0);
        if rounds.len() == MOST_ROUNDS {
            rounds.remove(0);
        }
        rounds.push(Arc::downgrade(round));
    }

    pub(super) fn clear(&self) {
        self.0.lock().clear();
    }

    /// The newest round of `question`, if it still waits and none of its checks has fallen due.
    pub(super) fn join(
        &self,
        question: &Question,
        version: u64,
        now: Moment,
    ) -> Option<Arc<Round>> {
        let is_same = |round: &Arc<Round>| round.question == *question;
        let round = self.0.lock().iter().rev().filter_map(Weak::upgrade).find(is_same)?;
        let mut progress = round.progress.lock();
        // The end of a run brings its check's `due_at` down from never, which raises the version.
        if std::mem::replace(&mut progress.version, version) != version {
            progress.runs.forget_ended();
        }
        let may_join = now < progress.runs.due_at && !progress.runs.in_flight.is_empty();
        may_join.then(|| round.clone())
    }
}

#[derive(Clone)]
struct Run {
    node: Arc<Node>,
    started: Moment,
    /// Nobody waits for the run of a dependency. It is listed since its end makes the next one due.
    is_dependency: bool,
}

impl Run {
    /// The earliest moment at which the check's next run can be due, if this one lasts `until` then.
    fn next_due_at(&self, until: Moment) -> Moment {
        until + self.node.policy.shortest_ttl()
    }
}

/// The runs in flight for one question.
pub(super) struct Runs {
    in_flight: Vec<Run>,
    /// Whether `start` has begun any of them.
    has_begun: bool,
    /// When the first check that is not in `in_flight` can fall due.
    due_at: Moment,
    /// When time alone can first change a verdict, as by a timeout.
    changes_at: Moment,
}

impl Runs {
    const NONE: Self = Self {
        in_flight: Vec::new(),
        has_begun: false,
        due_at: Moment::NEVER,
        changes_at: Moment::NEVER,
    };

    /// Starts each run that is due, unless the check's last one began less than `min_gap` ago.
    pub(super) fn start(selection: Selection, now: Moment, min_gap: Duration) -> Self {
        let mut runs = Self { in_flight: Vec::with_capacity(selection.checks.len()), ..Self::NONE };
        for (nodes, is_dependency) in [(selection.checks, false), (selection.dependencies, true)] {
            for node in nodes {
                let schedule = node.run_if_due(now, min_gap);
                runs.has_begun |= schedule.has_begun;
                runs.due_at = runs.due_at.min(schedule.due_at);
                runs.changes_at = runs.changes_at.min(schedule.changes_at);
                if let Some(started) = schedule.underway {
                    runs.in_flight.push(Run { node, started, is_dependency });
                }
            }
        }
        runs
    }

    /// The earliest moment at which a run can fall due or time out.
    pub(super) fn look_again_at(&self, now: Moment) -> Moment {
        let after_these = self.in_flight.iter().map(|run| run.next_due_at(now));
        after_these.fold(self.due_at.min(self.changes_at), Moment::min)
    }

    /// A run that `asker` waits for, and until when. It stays in the list until it ends or reaches
    /// that limit, so that every probe of the round waits for it.
    fn next_to_await(&mut self, asker: Asker) -> Option<(Run, Moment)> {
        while let Some(run) = self.in_flight.last() {
            let (record, mut ran_until) = (run.node.lock(), run.started);
            if record.verdict().underway == Some(run.started) {
                ran_until = Moment::now();
                if let (Some(limit), false) =
                    (record.wait(asker, ran_until).until(), run.is_dependency)
                {
                    return Some((run.clone(), limit));
                }
            }
            drop(record);
            self.due_at = self.due_at.min(run.next_due_at(ran_until));
            self.in_flight.pop();
        }
        None
    }

    fn forget_ended(&mut self) {
        self.in_flight.retain(|run| {
            let is_underway = run.node.is_underway(run.started);
            if !is_underway {
                self.due_at = self.due_at.min(run.next_due_at(run.started));
            }
            is_underway
        });
    }
}

/// Goes to the back of the executor's queue. tokio's `yield_now` would also poll the I/O driver.
async fn yield_once() {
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
