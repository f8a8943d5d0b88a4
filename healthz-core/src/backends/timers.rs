//! The two tasks of a set of backends. Neither keeps it alive, and the runs are still the engine's.

use std::pin::pin;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::select;

use super::quorum::Standing;
use super::set::BackendSet;
use crate::clock::Moment;
use crate::engine::{Node, jittered};
use crate::failure::{Failure, hard_failure};

/// Runs `task` until the set is dropped.
pub(super) fn spawn<T>(set: &BackendSet<T>, task: impl Future<Output = ()> + Send + 'static) {
    let context = set.context.clone();
    set.context.runtime.spawn(Box::pin(async move {
        select(pin!(context.closed()), pin!(task)).await;
    }));
}

/// Tells of changes that time alone causes, such as a stale heartbeat, when they happen. Answers do
/// not depend on it: whoever reads the table brings it up to date.
pub(super) async fn tell_on_time<T>(set: Weak<BackendSet<T>>) {
    let Some(changed) = set.upgrade().map(|set| set.changed.clone()) else { return };
    while let Some(at) = set.upgrade().map(|set| set.next_reread()) {
        let is_sooner = || set.upgrade().is_some_and(|set| set.next_reread() < at);
        if at.limit(changed.until(is_sooner)).await.is_none() {
            set.upgrade().inspect(|set| set.reread([]));
        }
    }
}

/// For checks that are writes: in each interval it runs them in turn, and stops at the first that passes.
pub(super) async fn rotate<T>(
    set: Weak<BackendSet<T>>,
    mut next_interval: Moment,
    interval: Duration,
) {
    // A run may pass after the next has begun.
    let has_passed = Arc::new(AtomicBool::new(false));
    if let Some(set) = set.upgrade() {
        let has_passed = has_passed.clone();
        set.context.on_run(move |run| {
            has_passed.fetch_or(run.failure().is_none_or(Failure::is_warning), Relaxed);
        });
    }
    loop {
        next_interval.sleep().await;
        has_passed.store(false, Relaxed);
        next_interval = Moment::now() + jittered(interval);
        let Some(queue) = set.upgrade().map(|set| queue(&set)) else { return };
        let count = u32::try_from(queue.len().max(1)).unwrap_or(u32::MAX);
        // A result has to last until its backend's next turn.
        queue.iter().for_each(|node| node.prolong(interval.saturating_mul(count - 1)));
        for node in queue {
            if let Some(started) = node.run_if_due(Moment::now(), Duration::ZERO).underway {
                // So that all get their turn in the interval even if every backend is silent.
                node.wait_for_run(started, Moment::now() + interval / count).await;
            }
            if has_just_passed(&node) || has_passed.load(Relaxed) {
                break;
            }
        }
    }
}

/// The backend that has waited longest comes first. But while too few are healthy, one that has
/// begun to recover comes before it: otherwise each pass that it needs would take a whole cycle.
fn queue<T>(set: &BackendSet<T>) -> Vec<Arc<Node>> {
    let is_short = set.table().standing() != Standing::Met;
    let mut nodes: Vec<_> = set.members().iter().map(|member| member.node.clone()).collect();
    nodes.retain(|node| node.policy.has_runs);
    nodes.sort_by_cached_key(|node| {
        let is_rising = has_just_passed(node) && node.lock().state().is_in_outage();
        (!(is_short && is_rising), node.lock().state().last_run().map(|run| run.started))
    });
    nodes
}

/// Whether its newest run has ended and passed, whatever the thresholds make of that.
fn has_just_passed(node: &Node) -> bool {
    let record = node.lock();
    record.verdict().underway.is_none() && hard_failure(record.state().last_outcome()).is_none()
}
