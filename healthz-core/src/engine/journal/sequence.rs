//! Keeps the lines about one probe in order.
//!
//! Different checks cause them, on different threads, and each thread logs only after it has let go
//! of its locks. If one could overtake another, the log could end with "ready" while the service is
//! not.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use super::line::Line;

/// How many lines can wait for a blocked log.
const MOST_WAITING: usize = 32;

#[derive(Clone, Default)]
pub(in crate::engine) struct Sequence(Arc<Mutex<Lines>>);

#[derive(Default)]
struct Lines {
    waiting: VecDeque<Line>,
    has_writer: bool,
}

impl Sequence {
    pub(super) fn push(&self, line: Line) {
        let waiting = &mut self.0.lock().waiting;
        if waiting.len() == MOST_WAITING {
            // Two, so that "down" and "back" still alternate.
            waiting.drain(..2);
        }
        waiting.push_back(line);
    }

    /// Logs the lines that wait. If another thread is doing so, it leaves them to that one.
    pub(super) fn log(&self) {
        let mut lines = self.0.lock();
        if std::mem::replace(&mut lines.has_writer, true) {
            return;
        }
        while let Some(line) = lines.waiting.pop_front() {
            MutexGuard::unlocked(&mut lines, || line.log());
        }
        lines.has_writer = false;
    }
}
