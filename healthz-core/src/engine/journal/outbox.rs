//! The lines that wait to be logged, in the order of their changes.
//!
//! A line is made under a lock, and can be logged only after it. If each thread logged its own, one
//! could overtake another, and the log could end with "ready" while the service is not. With one
//! writer at a time, a blocked log also holds only one thread.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use super::line::Line;
use crate::log::{log_without_limit, tell_of_dropped};

/// Enough for thousands of checks that fail at once.
const MOST_WAITING: usize = 16_384;

#[derive(Clone, Default)]
pub(in crate::engine) struct Outbox(Arc<Mutex<Lines>>);

#[derive(Default)]
struct Lines {
    waiting: VecDeque<Line>,
    dropped: u64,
    has_writer: bool,
}

impl Outbox {
    /// Call it under the lock that guards the change.
    pub(super) fn push(&self, line: Line) {
        let mut lines = self.0.lock();
        if lines.waiting.len() == MOST_WAITING {
            // The newest lines are those that are still true.
            lines.waiting.pop_front();
            lines.dropped += 1;
        }
        lines.waiting.push_back(line);
    }

    /// Logs what waits, or leaves it to the thread that is logging already. Hold no lock.
    pub(in crate::engine) fn flush(self) {
        let had_writer = mem::replace(&mut self.0.lock().has_writer, true);
        let outbox = self.clone();
        if !had_writer && !log_without_limit(move || outbox.write()) {
            self.0.lock().has_writer = false;
        }
    }

    fn write(&self) {
        let mut lines = self.0.lock();
        while let Some(line) = lines.waiting.pop_front() {
            let dropped = mem::take(&mut lines.dropped);
            MutexGuard::unlocked(&mut lines, || {
                tell_of_dropped(dropped);
                line.log();
            });
        }
        *lines = Lines::default();
    }
}
