//! One probe: it starts the runs that are due, waits for them, and takes a snapshot.
//!
//! The snapshot can show checks that were added, or have lapsed, during the wait. The probe then
//! starts their runs and waits again, a bounded number of times.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use super::awaited::{AwaitedRun, MOST_FOLLOW_UPS, start_due_runs};
use super::checks::Engine;
use super::question::Question;
use super::round::Round;
use super::snapshot::Snapshot;
use crate::clock::Moment;
use crate::probe::Probe;
use crate::report::Report;
use crate::state::Asker;

/// What a probe does with a snapshot.
enum Next {
    Answer,
    /// A verdict that was provisional is no longer so.
    LookAgain,
    Wait,
}

impl Engine {
    pub(crate) async fn ask(&self, question: &Question) -> Snapshot {
        let arrived = Moment::now();
        let joined = self.join_round(question, arrived);
        let mut has_waited = joined.is_some();
        let round = joined.unwrap_or_else(|| self.begin_round(question, arrived));
        if round.has_dependency_runs {
            let_the_runs_begin().await;
        }
        let next_run = || round.progress.lock().awaited.next();
        let mut looks = 0;
        loop {
            while let Some(AwaitedRun { node, started, limit }) = next_run() {
                if std::mem::replace(&mut has_waited, true) {
                    // Boxed, so that a probe that needs no timer stays small.
                    Box::pin(node.wait_for_run(started, limit)).await;
                } else {
                    self.rounds.offer(&round);
                    let_the_runs_begin().await;
                }
            }
            if let Some(snapshot) = round.shared_answer(arrived) {
                return snapshot;
            }
            let snapshot = Snapshot::take(&self.context, &self.registry, question, round.asker);
            match follow_up(&round, &snapshot) {
                Next::Wait => {}
                Next::LookAgain if looks < MOST_FOLLOW_UPS => looks += 1,
                _ => {
                    round.share_answer(&snapshot);
                    return snapshot;
                }
            }
        }
    }

    /// The report as it stands. It starts no run and waits for none.
    #[cfg(feature = "html")]
    pub(crate) fn glance(&self, probe: Probe) -> Report {
        let question = Question::probe(probe);
        Snapshot::take(&self.context, &self.registry, &question, Asker::Journal).into_whole_report()
    }

    /// The report as a watcher would see it. It starts the runs that are due, unless the last began
    /// less than `pause` ago, and waits for none.
    pub(crate) fn sample(&self, probe: Probe, pause: Duration) -> Report {
        let (Self { context, registry, .. }, question) = (self, &Question::probe(probe));
        start_due_runs(context, registry, question, Asker::Watcher, Moment::now(), pause);
        Snapshot::take(context, registry, question, Asker::Watcher).into_whole_report()
    }

    fn begin_round(&self, question: &Question, now: Moment) -> Arc<Round> {
        let Self { context, registry, .. } = self;
        let deadline_at = now + context.deadline.duration();
        let asker = Asker::Probe {
            probe: question.probe,
            is_single: question.is_single(&registry.read()),
            deadline_at,
        };
        let started = start_due_runs(context, registry, question, asker, now, Duration::ZERO);
        Round::new(question.clone(), asker, started)
    }

    fn join_round(&self, question: &Question, now: Moment) -> Option<Arc<Round>> {
        let round = self.rounds.newest(question)?;
        let edition = self.registry.read().edition();
        let version = self.context.rely_on_version(question.probe);
        round.admits(edition, version, now).then_some(round)
    }
}

/// Starts the runs of the checks whose verdicts in `snapshot` are provisional, and awaits them.
fn follow_up(round: &Round, snapshot: &Snapshot) -> Next {
    let (mut next, mut runs) = (Next::Answer, Vec::new());
    for node in &snapshot.provisional {
        let now = Moment::now();
        let verdict = node.run_if_due(now, Duration::ZERO);
        match AwaitedRun::of(node.clone(), &verdict, round.asker, now) {
            Some(run) if now < run.limit => runs.push(run),
            _ => next = Next::LookAgain,
        }
    }
    let waits = !runs.is_empty() && round.progress.lock().awaited.follow_up(runs);
    if waits { Next::Wait } else { next }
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
