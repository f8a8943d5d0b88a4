//! Chooses whose turn it is, for probes that are writes. The runs are still the engine's.

use std::pin::pin;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::select;

use super::pool::Pool;
use crate::clock::Moment;
use crate::engine::jittered;

/// The task that probes in rotation, until the pool is dropped.
pub(super) fn rotate<T: Send + Sync + 'static>(
    pool: &Arc<Pool<T>>,
    interval: Duration,
) -> impl Future<Output = ()> + Send + use<T> {
    let (context, pool) = (pool.context.clone(), Arc::downgrade(pool));
    let first_round = Moment::now() + jittered(interval);
    async move {
        select(pin!(context.closed()), pin!(rounds(pool, first_round, interval))).await;
    }
}

async fn rounds<T>(pool: Weak<Pool<T>>, mut next_round: Moment, interval: Duration) {
    let mut cursor = 0;
    loop {
        next_round.sleep().await;
        next_round = Moment::now() + jittered(interval);
        let Some(mut nodes) = pool.upgrade().map(|pool| pool.nodes()) else { return };
        nodes.retain(|node| node.has_runs());
        // So that a round fits in the interval even if every backend is silent.
        let share = interval / u32::try_from(nodes.len().max(1)).unwrap_or(u32::MAX);
        for _ in 0..nodes.len() {
            let index = cursor % nodes.len();
            cursor = index + 1;
            if let Some(run) = nodes[index].refresh() {
                run.wait_until(Moment::now() + share).await;
            }
            if nodes[index].last_run_passed() {
                break;
            }
        }
    }
}
