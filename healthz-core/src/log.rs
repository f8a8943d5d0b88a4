//! Writes to the log without trusting the subscriber, which is user code: it can panic, or block.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::mpsc::{Sender, channel};

use tokio::runtime::{Handle, RuntimeFlavor};

const QUEUE_LENGTH: usize = 1024;

type Line = Box<dyn FnOnce() + Send>;

thread_local! {
    static LOGS_IN_BACKGROUND: Cell<bool> = const { Cell::new(false) };
}

static WAITING: AtomicUsize = AtomicUsize::new(0);
static DROPPED: AtomicU64 = AtomicU64::new(0);

static QUEUE: LazyLock<Sender<Line>> = LazyLock::new(|| {
    let (queue, lines) = channel::<Line>();
    // If no thread can be had, the queue is closed and its lines are dropped.
    let _ = std::thread::Builder::new().name("healthz-log".into()).spawn(move || {
        for line in lines {
            write(line);
            WAITING.fetch_sub(1, Relaxed);
            tell_of_dropped(DROPPED.swap(0, Relaxed));
        }
    });
    queue
});

/// Calls `line`, which writes to the log, in the way that this library writes its own lines.
///
/// A subscriber that panics, as one does when its pipe has broken, loses the line and does no other
/// harm. See also [`offload_logging`].
///
/// ```
/// healthz_core::adapter::log(|| tracing::warn!("cannot accept a connection"));
/// ```
pub fn log(line: impl FnOnce() + Send + 'static) {
    if LOGS_IN_BACKGROUND.get() && WAITING.load(Relaxed) >= QUEUE_LENGTH {
        DROPPED.fetch_add(1, Relaxed);
    } else {
        log_without_limit(line);
    }
}

/// For a caller that has only one waiting at a time. False if there is no thread to write it.
pub(crate) fn log_without_limit(line: impl FnOnce() + Send + 'static) -> bool {
    if LOGS_IN_BACKGROUND.get() {
        WAITING.fetch_add(1, Relaxed);
        return QUEUE.send(Box::new(line)).is_ok();
    }
    free_the_last_woken_task();
    write(line);
    true
}

/// From now on, this thread leaves what it would [`log`] to another thread, so that a blocked log
/// cannot block it. Call it on a thread that must answer probes while the app cannot.
///
/// The lines go to the global subscriber. Up to 1,024 of them wait; later ones are dropped, and a
/// line says how many.
pub fn offload_logging() {
    LOGS_IN_BACKGROUND.set(true);
}

pub(crate) fn tell_of_dropped(lines: u64) {
    if lines > 0 {
        let message = "the log was blocked, and lines were dropped";
        write(|| tracing::warn!(target: "healthz", lines, "{message}"));
    }
}

/// tokio keeps the task that a worker woke last for that worker alone, so it would wait for the log
/// too. An empty task takes its place.
fn free_the_last_woken_task() {
    let runtime = Handle::try_current().ok();
    if let Some(runtime) = runtime.filter(|it| it.runtime_flavor() != RuntimeFlavor::CurrentThread)
    {
        runtime.spawn(async {});
    }
}

fn write(line: impl FnOnce()) {
    let _ = catch_unwind(AssertUnwindSafe(line));
}
