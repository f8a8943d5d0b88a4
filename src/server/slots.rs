//! The open connections, and which one to close when they run out of room or of memory.
//!
//! To make room, the connection that has waited longest for a request is closed, or else the next one
//! to be answered. One whose client has stopped reading is closed only if none is idle, or if unread
//! answers hold more than half of the places.
//!
//! When unread answers take too much memory, the clients that have read nothing for longest go first.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::Instant;

const MAX_CONNECTIONS: usize = 256;
const MAX_UNSENT_BYTES: usize = 128 * 1024 * 1024;
/// How long a new connection is safe from being pushed out before it has sent its request.
/// A full backlog of silent ones then delays a probe by four times this.
const GRACE: Duration = Duration::from_millis(100);
/// How long a client may pause in reading its answer before it can be pushed out.
const STALL: Duration = Duration::from_millis(500);
const PAUSE: Duration = Duration::from_millis(10);

/// What a connection is doing.
#[derive(Clone, Copy)]
pub(super) enum Stage {
    /// Waiting for a request, or for the rest of its head.
    Idle { safe_until: Instant },
    /// Waiting for us.
    Answering,
    /// Waiting for the client to read.
    Sending { bytes: usize, last_progress: Instant },
}

impl Stage {
    pub(super) fn idle() -> Self {
        Self::Idle { safe_until: Instant::now() }
    }
}

#[derive(Clone, Default)]
pub(super) struct Slots(Arc<Mutex<Table>>);

impl Slots {
    /// Waits for room. The receiver resolves when the connection has to close.
    pub(super) async fn admit(&self) -> (Slot, oneshot::Receiver<()>) {
        while self.0.lock().open.len() >= MAX_CONNECTIONS {
            self.make_room().await;
        }
        let (keep_open, pushed_out) = oneshot::channel();
        let stage = Stage::Idle { safe_until: Instant::now() + GRACE };
        let mut table = self.0.lock();
        let id = table.next_id;
        table.next_id += 1;
        table.is_crowded = false;
        table.open.insert(id, Connection { stage, _keep_open: keep_open });
        (Slot { id, slots: self.clone() }, pushed_out)
    }

    /// Closes one connection. If none can be spared, it gives the busy ones a moment to finish.
    pub(super) async fn make_room(&self) {
        if self.0.lock().push_out() {
            tokio::task::yield_now().await;
        } else {
            tokio::time::sleep(PAUSE).await;
        }
    }
}

/// The place of one connection. Dropping it frees the place.
pub(super) struct Slot {
    id: u64,
    slots: Slots,
}

impl Slot {
    pub(super) fn enter(&self, stage: Stage) {
        let mut table = self.slots.0.lock();
        if let Some(connection) = table.open.get_mut(&self.id) {
            connection.stage = stage;
        }
        if matches!(stage, Stage::Sending { .. }) {
            table.limit_memory();
        }
    }

    /// Whether a new connection is waiting for a place.
    pub(super) fn is_wanted(&self) -> bool {
        self.slots.0.lock().is_crowded
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.slots.0.lock().open.remove(&self.id);
    }
}

#[derive(Default)]
struct Table {
    open: HashMap<u64, Connection>,
    next_id: u64,
    is_crowded: bool,
}

struct Connection {
    stage: Stage,
    _keep_open: oneshot::Sender<()>,
}

impl Table {
    /// While answers hold at most half of the places, one is cut only if there is no idle
    /// connection, not even one that is still safe.
    fn push_out(&mut self) -> bool {
        let idle = self.open.iter().filter_map(|(&id, connection)| match connection.stage {
            Stage::Idle { safe_until } => Some((safe_until, id)),
            _ => None,
        });
        let stalled = self.senders().map(|(progress, id, _)| (progress + STALL, id));
        let first = if self.senders().count() > MAX_CONNECTIONS / 2 {
            idle.chain(stalled).min()
        } else {
            idle.min().or(stalled.min())
        };
        let spare = first.filter(|(safe_until, _)| *safe_until <= Instant::now());
        self.is_crowded = spare.is_none();
        spare.is_some_and(|(_, id)| self.open.remove(&id).is_some())
    }

    /// Drops the clients that have read nothing for longest. One answer may be of any size.
    fn limit_memory(&mut self) {
        while self.senders().count() > 1
            && self.senders().map(|(.., bytes)| bytes).sum::<usize>() > MAX_UNSENT_BYTES
        {
            let Some((_, id, _)) = self.senders().min() else { return };
            self.open.remove(&id);
        }
    }

    fn senders(&self) -> impl Iterator<Item = (Instant, u64, usize)> {
        self.open.iter().filter_map(|(&id, connection)| match connection.stage {
            Stage::Sending { bytes, last_progress } => Some((last_progress, id, bytes)),
            _ => None,
        })
    }
}
