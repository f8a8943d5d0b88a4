//! A probe that keeps asking, and tells of each change.

use std::fmt;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::select;
use futures_util::stream::{self, BoxStream, FusedStream, Stream, StreamExt};
use tokio::sync::oneshot;

use super::snapshot::{Meanwhile, Unsettled};
use super::{Engine, Question};
use crate::clock::Moment;
use crate::report::Report;

/// Keeps a check with a tiny TTL from running flat out just because it is watched.
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);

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

impl Engine {
    /// The answer to `question`, then each different one. Reports are made when the reader asks,
    /// so none queues up and none is old.
    pub(crate) fn watch(self: Arc<Self>, question: Question) -> BoxStream<'static, Option<Report>> {
        let mut watcher = Watcher { engine: self, question, last: None, keeper: None };
        watcher.keep_running();
        let next = async |mut watcher: Watcher| Some((watcher.next().await?, watcher));
        stream::unfold(watcher, next).boxed()
    }

    /// Starts the runs that fall due, as a steady prober would.
    async fn keep_running(&self, question: &Question) {
        while !self.context.is_closed() {
            let now = Moment::now();
            let started = self.start_due_runs(question, now, SHORTEST_PAUSE);
            // It also looks when a run times out, since that run's task may be stalled.
            let outdated = self.context.until_outdated(question.probe, started.version);
            started.due_at.min(started.changes_at).wait_for(outdated).await;
            (now + SHORTEST_PAUSE).wait_for(self.context.closed()).await;
        }
    }
}

struct Watcher {
    engine: Arc<Engine>,
    question: Question,
    last: Option<Option<Report>>,
    /// Dropping it ends the task that keeps the checks running while nobody reads.
    keeper: Option<oneshot::Sender<()>>,
}

impl Watcher {
    fn keep_running(&mut self) {
        if self.keeper.as_ref().is_none_or(oneshot::Sender::is_closed) {
            let (keeper, dropped) = oneshot::channel();
            self.keeper = Some(keeper);
            let (engine, question) = (self.engine.clone(), self.question.clone());
            // A watcher on a thread of its own then sees runs time out on a stalled runtime.
            self.engine.context.runtime.spawn_here(async move {
                select(dropped, pin!(engine.keep_running(&question))).await;
            });
        }
    }

    async fn next(&mut self) -> Option<Option<Report>> {
        self.keep_running();
        let (engine, question) = (&self.engine, &self.question);
        let Some(last) = &self.last else {
            let report = engine.ask(question).await.report;
            return (!engine.context.is_closed()).then(|| self.last.insert(report).clone());
        };
        loop {
            // It waits for no run, since a slow one must not hold back news of the other checks.
            let changes = engine.context.changes();
            let snapshot = engine.snapshot(question, Meanwhile::AsItWas);
            if engine.context.is_closed() {
                return None;
            }
            if is_news(last.as_ref(), snapshot.report.as_ref()) {
                return Some(self.last.insert(snapshot.report).clone());
            }
            // Nothing here depends on the keeper, whose runtime may be idle or stalled.
            let mut look_again_at = snapshot.changes_at;
            for Unsettled { node, .. } in &snapshot.unsettled {
                let limit = node.wait_limit(&node.run_if_due(snapshot.taken_at, SHORTEST_PAUSE));
                look_again_at =
                    look_again_at.min(limit.unwrap_or(snapshot.taken_at + SHORTEST_PAUSE));
            }
            let news = pin!(look_again_at.wait_for(engine.context.until_changed(changes)));
            if engine.context.runtime.is_known() || tokio::runtime::Handle::try_current().is_ok() {
                select(news, pin!(engine.keep_running(question))).await;
            } else {
                news.await;
            }
        }
    }
}

/// A new check that waits for its first result is no news yet. It holds back all news, except that
/// the other checks fail.
fn is_news(last: Option<&Report>, report: Option<&Report>) -> bool {
    let Some(report) = report else { return last.is_some() };
    if report.checks.iter().any(|check| !check.is_settled) {
        let fails = report.checks().any(|check| check.is_settled && !check.status().is_healthy());
        return fails && last.is_none_or(Report::is_healthy);
    }
    last.is_none_or(|last| !last.says_the_same(report))
}
