//! A probe that keeps asking, and tells of each change.
//!
//! A report is made when the reader asks for it, so none queues up and none is old. A watcher tells
//! of no verdict that is only provisional, so it sees no change that no probe would see.

use std::collections::HashSet;
use std::fmt;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::select;
use futures_util::stream::{self, BoxStream, FusedStream, Stream, StreamExt};
use tokio::sync::oneshot;

use super::{Engine, MIN_GAP, Question, Snapshot};
use crate::check::DEFAULT_DEADLINE;
use crate::clock::Moment;
use crate::failure::Failure;
use crate::log::log_written;
use crate::report::{CheckReport, Report};
use crate::state::Asker;

/// The stream of reports that [`Health::watch`](crate::Health::watch) gives.
#[must_use = "dropping the stream stops watching"]
pub struct Watch<T = Report>(stream::Fuse<BoxStream<'static, T>>);

impl<T> Watch<T> {
    pub(crate) fn new(reports: impl Stream<Item = T> + Send + 'static) -> Self {
        Self(reports.boxed().fuse())
    }

    /// The next report, or `None` once the last [`Health`](crate::Health) has been dropped. The
    /// same as `StreamExt::next`, and like it safe to cancel.
    pub async fn next(&mut self) -> Option<T> {
        self.0.next().await
    }
}

impl<T> Stream for Watch<T> {
    type Item = T;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<T>> {
        self.0.poll_next_unpin(cx)
    }
}

impl<T> FusedStream for Watch<T> {
    fn is_terminated(&self) -> bool {
        self.0.is_terminated()
    }
}

impl<T> fmt::Debug for Watch<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Watch").finish_non_exhaustive()
    }
}

/// The answer to `question`, then each different one, and a new one after `repeat` without any.
pub(crate) fn watch(
    engine: Arc<Engine>,
    question: Question,
    repeat: Duration,
) -> Watch<Option<Report>> {
    let (repeat, repeat_at) = (repeat.max(MIN_GAP), Moment::NEVER);
    let mut watcher = Watcher { engine, question, repeat, repeat_at, last: None, keeper: None };
    watcher.spawn_keeper();
    let next = async |mut watcher: Watcher| Some((watcher.next().await?, watcher));
    Watch::new(stream::unfold(watcher, next))
}

/// Starts the runs that fall due, as a steady prober would.
async fn keep_running(engine: &Engine, question: &Question) {
    while !engine.context.is_closed() {
        let (changed, now) = (engine.context.changed.next(), Moment::now());
        // It also looks when a run times out, since that run's task may be stalled and count nothing.
        engine.start_due_runs(question, MIN_GAP).wait_for(changed).await;
        (now + MIN_GAP).wait_for(engine.context.closed()).await;
    }
}

struct Watcher {
    engine: Arc<Engine>,
    question: Question,
    repeat: Duration,
    repeat_at: Moment,
    /// What it last told. The inner `None` is for a name that no check has.
    last: Option<Option<Report>>,
    /// Dropping it ends the task that keeps the checks running while nobody reads.
    keeper: Option<oneshot::Sender<()>>,
}

impl Watcher {
    fn spawn_keeper(&mut self) {
        if self.keeper.as_ref().is_none_or(oneshot::Sender::is_closed) {
            let (keeper, dropped) = oneshot::channel();
            self.keeper = Some(keeper);
            let (engine, question) = (self.engine.clone(), self.question.clone());
            // On the caller's runtime, so that a watcher with a thread of its own still sees runs time out
            // while the app's runtime is stalled.
            self.engine.context.runtime.spawn_here(Box::pin(async move {
                select(dropped, pin!(keep_running(&engine, &question))).await;
            }));
        }
    }

    async fn next(&mut self) -> Option<Option<Report>> {
        self.spawn_keeper();
        let report = loop {
            let report = match &self.last {
                None => self.engine.ask(&self.question).await.report,
                Some(last) => self.next_after(last.as_ref()).await,
            };
            // The reader may exit the process over this report, and the log should have its cause first.
            let too_old_at = Moment::now() + DEFAULT_DEADLINE;
            log_written().await;
            // A reader that has cancelled its call during that wait may come back much later.
            if Moment::now() < too_old_at {
                break report;
            }
        };
        self.repeat_at = Moment::now() + self.repeat;
        (!self.engine.context.is_closed()).then(|| self.last.insert(report).clone())
    }

    /// The first report that differs from `last`, or any once the engine is closed.
    async fn next_after(&self, last: Option<&Report>) -> Option<Report> {
        let (engine, question) = (&self.engine, &self.question);
        let context = &engine.context;
        loop {
            // It waits for no run, since a slow one must not hold back news of the other checks.
            let changed = context.changed.next();
            let snapshot = Snapshot::take(engine, question, Asker::Watcher);
            let (now, report) = (snapshot.taken_at, snapshot.report);
            let repeats = now >= self.repeat_at
                && !report.iter().flat_map(Report::checks).any(|check| check.is_provisional);
            if context.is_closed() || repeats || is_news(last, report.as_ref()) {
                return report;
            }
            // The keeper's runtime may be idle or stalled, so this loop starts the runs and sets a timer too.
            let mut look_again_at = snapshot.changes_at.min(self.repeat_at.if_after(now));
            for node in &snapshot.provisional {
                if node.run_if_due(now, MIN_GAP).underway.is_none() {
                    look_again_at = look_again_at.min(now + MIN_GAP);
                }
            }
            let changed = pin!(look_again_at.wait_for(changed));
            if context.runtime.is_known() || tokio::runtime::Handle::try_current().is_ok() {
                select(changed, pin!(keep_running(engine, question))).await;
            } else {
                changed.await;
            }
        }
    }
}

/// Whether `report` is worth telling after `last`. A new check that waits for its first result is no
/// news yet, and must not make a probe that was healthy look as if it failed.
fn is_news(last: Option<&Report>, report: Option<&Report>) -> bool {
    let Some(report) = report else { return last.is_some() };
    let is_new = |check: &&CheckReport| check.is_provisional;
    let new: HashSet<_> = report.checks().filter(is_new).map(CheckReport::name).collect();
    if new.is_empty() && last.is_none() {
        return true;
    }
    let is_known = |check: &&CheckReport| !new.contains(check.name());
    let known = report.checks().filter(is_known);
    let only_new_checks_fail =
        !report.is_healthy() && known.clone().all(|check| check.status().is_healthy());
    if only_new_checks_fail && last.is_none_or(Report::is_healthy) {
        return false;
    }
    let told = last.into_iter().flat_map(Report::checks).filter(is_known);
    !told.map(gist).eq(known.map(gist))
}

/// What a watcher tells of. Times, details and values may change without that.
fn gist(check: &CheckReport) -> impl PartialEq {
    let reason = check.failure().map(Failure::reason);
    (check.name(), check.class(), check.is_enabled(), check.status(), check.own_status(), reason)
}
