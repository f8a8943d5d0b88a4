//! `stop_at_first_success`: in each interval, the backends run in turn until one passes.

use std::future::pending;
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::set::BackendSet;
use crate::clock::Moment;
use crate::engine::{Node, jittered};
use crate::failure::hard_failure;

pub(super) async fn rotate<T>(set: Weak<BackendSet<T>>, first_at: Moment, interval: Duration) {
    let mut next_at = first_at;
    loop {
        next_at.wait_for(pending::<()>()).await;
        let began = Moment::now();
        next_at = began + jittered(interval);
        let Some(queue) = set.upgrade().map(|set| queue(&set)) else { return };
        let count = u32::try_from(queue.len().max(1)).unwrap_or(u32::MAX);
        // A result has to last until its backend's next turn.
        queue.iter().for_each(|node| node.prolong(interval.saturating_mul(count - 1)));
        for node in &queue {
            if let Some(started) = node.run_if_due(Moment::now(), Duration::ZERO).underway {
                // The run can time out, so the whole may change sooner than it has promised.
                node.changed.raise();
                // So that all get their turn in the interval even if every backend is silent.
                node.wait_for_run(started, Moment::now() + interval / count).await;
            }
            // An earlier backend's run may have passed while this one was awaited.
            let of_any = set.upgrade().and_then(|set| set.list.lock().passed_at);
            if passed_at(node).max(of_any) >= Some(began) {
                break;
            }
        }
    }
}

/// The backend that has waited longest comes first. But while too few are healthy, one that has
/// begun to recover comes before it: otherwise each pass that it needs would take a whole cycle.
fn queue<T>(set: &BackendSet<T>) -> Vec<Arc<Node>> {
    let (is_short, mut nodes) = (!set.has_quorum(), set.nodes());
    nodes.retain(|node| node.policy.has_runs);
    nodes.sort_by_cached_key(|node| {
        let is_rising = passed_at(node).is_some() && node.lock().state().is_in_outage();
        (!(is_short && is_rising), node.lock().state().last_run().map(|run| run.started))
    });
    nodes
}

/// When its newest run ended, if that passed, whatever the thresholds make of it.
pub(super) fn passed_at(node: &Node) -> Option<Moment> {
    let record = node.lock();
    let has_passed = hard_failure(record.state().last_outcome()).is_none();
    let run = record.state().last_run().filter(|_| record.verdict().underway.is_none());
    run.filter(|_| has_passed).map(|run| run.ended)
}
