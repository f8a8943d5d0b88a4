//! Writes to the log from one thread of its own, because the subscriber is user code: it can panic,
//! or block on a full pipe.
//!
//! A line about a change is queued under the lock that guards that change. So the one queue keeps
//! the lines in the order of their changes.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::LazyLock;
use std::thread::ThreadId;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};
use tracing::dispatcher::{self, Dispatch};
use tracing::subscriber::NoSubscriber;

use crate::clock::{self, Moment};
use crate::notifier::Notifier;

/// Enough for thousands of checks that fail at once.
const MOST_WAITING: usize = 16_384;
/// A log that has been behind for this long counts as blocked, and nobody waits for it.
const PATIENCE: Duration = Duration::from_millis(200);
/// The thread ends when it has had no line for this long.
const IDLE_LIMIT: Duration = Duration::from_secs(1);

static QUEUE: Mutex<Queue> =
    Mutex::new(Queue { waiting: VecDeque::new(), dropped: 0, behind_since: None, writer: None });
/// Notified when a line is queued, and when the last has been written.
static CHANGED: Condvar = Condvar::new();
/// Raised when the last line has been written, for those who must not block.
static WRITTEN: LazyLock<Notifier> = LazyLock::new(Notifier::default);

struct Queue {
    /// Each line with the subscriber of the thread that made it.
    waiting: VecDeque<(Dispatch, Box<dyn FnOnce() + Send>)>,
    dropped: u64,
    /// Since when there has been a line to write, without a break.
    behind_since: Option<Instant>,
    writer: Option<ThreadId>,
}

impl Queue {
    /// `behind_since`, if the caller should wait. A subscriber that probes would wait for itself.
    fn awaited_since(&self) -> Option<Instant> {
        let is_writer = || self.writer == Some(std::thread::current().id());
        self.behind_since.filter(|since| since.elapsed() < PATIENCE && !is_writer())
    }
}

/// Has `line`, which writes to the log, called on the thread that writes this library's lines.
///
/// A subscriber that blocks holds up only that thread, and one that panics loses only the line. Up
/// to 16,384 lines wait. Then the oldest are dropped, and a later line says how many. On tokio's
/// paused clock the line is written at once, since a test there cannot wait for another thread.
///
/// ```
/// healthz_core::adapter::log(|| tracing::warn!("cannot accept a connection"));
/// ```
pub fn log(line: impl FnOnce() + Send + 'static) {
    enqueue(Box::new(line));
}

/// Blocks until every line so far has been written, or the log has been behind for 200 ms. Call it
/// before the process exits. In async code, await [`log_written`] instead.
pub fn flush_log() {
    let mut queue = QUEUE.lock();
    let Some(since) = queue.awaited_since() else { return };
    while queue.behind_since == Some(since) {
        if CHANGED.wait_until(&mut queue, since + PATIENCE).timed_out() {
            return;
        }
    }
}

/// Resolves when every line so far has been written, or the log has been behind for 200 ms. Unlike
/// [`flush_log`], it does not block its thread.
pub async fn log_written() {
    // A paused clock would jump ahead during the wait, and its own lines are written already.
    let Some(since) = QUEUE.lock().awaited_since().filter(|_| !clock::is_paused()) else { return };
    let written = WRITTEN.until(|| QUEUE.lock().behind_since != Some(since));
    (Moment::now() + PATIENCE.saturating_sub(since.elapsed())).wait_for(written).await;
}

fn enqueue(line: Box<dyn FnOnce() + Send>) {
    if clock::is_paused() {
        return drop(catch_unwind(AssertUnwindSafe(line)));
    }
    let subscriber = dispatcher::get_default(Dispatch::clone);
    let mut queue = QUEUE.lock();
    if queue.waiting.len() == MOST_WAITING {
        // The newest lines are those that are still true.
        queue.waiting.pop_front();
        queue.dropped += 1;
    }
    queue.waiting.push_back((subscriber, line));
    queue.behind_since.get_or_insert_with(Instant::now);
    if queue.writer.is_none() {
        // If no thread can be had, the next line tries again.
        queue.writer = crate::thread::spawn("healthz-log", Box::new(write_all)).ok();
    }
    CHANGED.notify_all();
}

fn write_all() {
    let mut queue = QUEUE.lock();
    while !queue.waiting.is_empty() {
        while let Some((subscriber, line)) = queue.waiting.pop_front() {
            let dropped = std::mem::take(&mut queue.dropped);
            MutexGuard::unlocked(&mut queue, || write(&subscriber, dropped, line));
        }
        queue.behind_since = None;
        CHANGED.notify_all();
        MutexGuard::unlocked(&mut queue, || WRITTEN.raise());
        if queue.waiting.is_empty() {
            CHANGED.wait_for(&mut queue, IDLE_LIMIT);
        }
    }
    queue.writer = None;
}

fn write(subscriber: &Dispatch, dropped: u64, line: Box<dyn FnOnce() + Send>) {
    let lines = || {
        if dropped > 0 {
            tracing::warn!(target: "healthz", lines = dropped, "the log was blocked, and lines were dropped");
        }
        line();
    };
    // Once any subscriber has been set, even this one, tracing stops passing lines to the `log` crate.
    let _ = catch_unwind(AssertUnwindSafe(|| match subscriber.is::<NoSubscriber>() {
        true => lines(),
        false => dispatcher::with_default(subscriber, lines),
    }));
}
