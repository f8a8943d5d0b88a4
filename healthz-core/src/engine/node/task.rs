//! The task in which a check's runs happen.
//!
//! It stays from one run to the next, since waking a task costs far less than making one. Between
//! runs it has no timer, unless the check runs in the background.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use super::run::Attempted;
use super::update::Locked;
use super::{News, Node};
use crate::check::shortest_wait;
use crate::clock::Moment;
use crate::failure::Failure;
use crate::signal::hold_back_logging;
use crate::source::AnySource;
use crate::state::Phase;

pub(super) struct RunTask {
    node: Arc<Node>,
    /// Borrowed from the node for each run.
    source: Option<AnySource>,
    /// The node no longer counts on this task, and may have another.
    has_left: bool,
}

impl RunTask {
    /// For a node that has begun a run, or rests, and has no task. Hold no lock.
    pub(super) fn spawn(node: &Arc<Node>) {
        let mut task = Self { node: node.clone(), source: None, has_left: false };
        node.context.runtime.spawn(async move { task.drive().await });
    }

    async fn drive(&mut self) {
        while !self.has_left {
            let started = poll_fn(|cx| self.poll_next_run(cx)).await;
            let attempted = match (started, &self.source) {
                (Some(started), Some(AnySource::Run(source))) => {
                    let (node, source) = (&*self.node, &**source);
                    poll_fn(move |cx| Poll::Ready(node.attempt(source, started, cx))).await.await
                }
                // It timed out or was removed before this task got to it, or it has no run.
                _ => (Err(Failure::timeout()), Vec::new()),
            };
            // Without a runtime of its own, each run belongs on that of its caller.
            let stays = self.node.policy.background || self.node.context.runtime.is_known();
            let phase = self.end(attempted, stays);
            if let Some(source) = self.source.take() {
                // The check was removed, so the destructor is ours. Probes may share this thread.
                tokio::task::spawn_blocking(|| drop(source));
            } else if self.has_left {
                return;
            } else if phase == Phase::Resting {
                Box::pin(self.rest()).await;
            } else {
                until_woken().await;
            }
        }
    }

    /// Gives the start of the run to make, unless it is too late for that.
    fn poll_next_run(&mut self, cx: &Context<'_>) -> Poll<Option<Moment>> {
        let mut locked = self.node.lock();
        locked.task().get_or_insert_with(|| cx.waker().clone());
        match locked.state().phase() {
            Phase::Idle => Poll::Pending,
            Phase::Running { started } => {
                self.source = locked.source().take();
                Poll::Ready(Some(started))
            }
            _ => Poll::Ready(None),
        }
    }

    /// Counts the run and leaves its phase in one step, so that the next probe can start a run.
    fn end(&mut self, (outcome, measured): Attempted, stays: bool) -> Phase {
        let (mut locked, policy) = (self.node.lock(), &self.node.policy);
        locked.keep_measurements(measured);
        let news = locked.update(Moment::now(), |state, now| {
            state.finish(policy, outcome, now);
            state.enter(if stays && policy.background { Phase::Resting } else { Phase::Idle });
        });
        let phase = locked.state().phase();
        if phase != Phase::Removed && self.source.is_some() {
            *locked.source() = self.source.take();
        }
        self.has_left = !stays || phase.is_final();
        Self::publish(&self.node, &mut self.has_left, locked, news);
        phase
    }

    /// Waits for the next background run, and begins it.
    async fn rest(&mut self) {
        let wakes_at = Moment::now() + jittered(self.node.policy.pass.fresh);
        wakes_at.limit(self.node.finished()).await;
        let mut locked = self.node.lock();
        let news =
            locked.update(Moment::now(), |state, started| state.enter(Phase::Running { started }));
        Self::publish(&self.node, &mut self.has_left, locked, news);
    }

    /// The log may block this task, and no run must have to wait for that. So if `news` has lines,
    /// the task leaves, and a check that needs one at once gets another.
    #[inline]
    fn publish(node: &Arc<Node>, has_left: &mut bool, mut locked: Locked<'_>, news: News) {
        let is_busy = matches!(locked.state().phase(), Phase::Resting | Phase::Running { .. });
        *has_left |= news.has_lines();
        let _waker = has_left.then(|| locked.task().take());
        drop(locked);
        if *has_left && is_busy {
            hold_back_logging(|| {
                node.publish(news);
                Self::spawn(node);
            });
        } else {
            node.publish(news);
        }
    }
}

impl Drop for RunTask {
    /// The runtime has dropped the task.
    fn drop(&mut self) {
        if !self.has_left {
            self.end((Err(self.node.context.runtime.failure()), Vec::new()), false);
        }
    }
}

/// The node has the task's waker, and uses it when a run begins or the check is removed.
async fn until_woken() {
    let mut has_slept = false;
    poll_fn(
        |_| if std::mem::replace(&mut has_slept, true) { Poll::Ready(()) } else { Poll::Pending },
    )
    .await;
}

/// `interval`, shortened at random so that instances started together spread out.
pub(crate) fn jittered(interval: Duration) -> Duration {
    let shortest = shortest_wait(interval);
    shortest + (interval - shortest) / 1000 * fastrand::u32(..1000)
}
