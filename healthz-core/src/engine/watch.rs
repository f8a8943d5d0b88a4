//! A probe that keeps asking, and tells of each change.

use std::fmt;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::select;
use futures_util::stream::{self, BoxStream, FusedStream, Stream, StreamExt};
use tokio::sync::oneshot;

use super::ask::Patience;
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
            let snapshot = self.ask_with(question, Patience::None).await;
            let pause = Moment::now() + SHORTEST_PAUSE;
            snapshot.due_at.limit(self.context.outdated(question.probe, snapshot.version)).await;
            pause.limit(self.context.closed()).await;
        }
    }
}

struct Watcher {
    engine: Arc<Engine>,
    question: Question,
    last: Option<Option<Report>>,
    /// Dropping it ends the task that keeps the checks running.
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
        let context = &self.engine.context;
        loop {
            // After the first report, a slow run must not hold back news of the other checks.
            let patience =
                if self.last.is_none() { Patience::ForFresh } else { Patience::ForUsable };
            let snapshot = self.engine.ask_with(&self.question, patience).await;
            if context.is_closed() {
                return None;
            }
            let is_old_news = match (&self.last, &snapshot.report) {
                (Some(Some(last)), Some(report)) => last.says_the_same(report),
                (Some(None), None) => true,
                _ => false,
            };
            if !is_old_news {
                return Some(self.last.insert(snapshot.report).clone());
            }
            let outdated = context.outdated(self.question.probe, snapshot.version);
            snapshot.changes_at.wait_for(outdated).await;
        }
    }
}
