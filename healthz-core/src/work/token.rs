//! The ownership of one piece of open work, and the polling of its future.

use std::fmt::{self, Display};
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;

use super::activity::Name;
use super::ledger::{Exit, Key, Ledger, Role, SharedLedger};
use crate::failure::Failure;
use crate::reason;
use crate::trace::{Tap, untraced};

/// Keeps one piece of work open, so that a stop waits for it, until it is dropped.
#[must_use = "the work is open only while its token exists"]
pub struct Token {
    pub(super) work: Arc<SharedLedger>,
    pub(super) key: Key,
    pub(super) slot: Arc<Slot>,
    pub(super) exit: Exit,
}

/// How another thread reaches the future of a piece.
#[derive(Default)]
pub(crate) struct Slot {
    /// That of its last poll, or of an earlier piece that had this slot.
    waker: Mutex<Option<Waker>>,
    pub(crate) tap: Tap,
}

impl Slot {
    /// Call it with no lock held.
    pub(crate) fn wake(&self) {
        let waker = self.waker.lock().take();
        waker.into_iter().for_each(Waker::wake);
    }
}

impl Token {
    pub(super) fn new(work: &Arc<SharedLedger>, name: Name<'_>, role: Role) -> Self {
        let (now, ledger) = (work.clock.now(), &mut *work.ledger.lock());
        let activity = ledger.activities.index(name, now);
        Self::add(work, ledger, activity, role, true)
    }

    #[inline]
    pub(super) fn add(
        work: &Arc<SharedLedger>,
        ledger: &mut Ledger,
        activity: usize,
        role: Role,
        may_restart: bool,
    ) -> Self {
        let key = ledger.add(activity, role, may_restart);
        match ledger.slots.get_mut(key.index) {
            None => ledger.slots.push(Arc::default()),
            // A trace still looks at the last piece that had it.
            Some(slot) if Arc::strong_count(slot) > 1 => *slot = Arc::default(),
            Some(slot) => slot.tap.reset(),
        }
        let slot = ledger.slots[key.index].clone();
        ledger.traces.offer(activity, &slot);
        Self { work: work.clone(), key, slot, exit: Exit::Dropped }
    }

    /// Starts its time, unless it is a task, which may well be idle.
    pub(super) fn begin_job(&self) {
        let (now, ledger) = (self.work.clock.now(), &mut *self.work.ledger.lock());
        let is_job = ledger.pieces[self.key.index].role == Role::Job;
        ledger.set_waiting(self.key, is_job.then_some(now));
    }

    /// Runs `future` as this piece of work, which ends with it. An error or a panic is a failure.
    ///
    /// # Errors
    ///
    /// The error of `future`.
    pub async fn run<T, E: Display>(
        mut self,
        future: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        self.begin_job();
        let mut future = pin!(future);
        let result = poll_fn(|cx| self.poll(cx, |cx| future.as_mut().poll(cx))).await;
        self.exit = match &result {
            Ok(_) => Exit::Succeeded,
            Err(error) => Exit::Failed(Failure::error().detail(format_args!("{error:#}"))),
        };
        result
    }

    /// Whether a stop has cut the streams and the connections. If not, `waker` is woken when it does.
    pub fn is_cut(&self, waker: &Waker) -> bool {
        self.wake_with(waker);
        self.work.is_cut.load(SeqCst)
    }

    /// Polls the app's future. A panic is this piece's failure, and goes on.
    #[inline]
    pub(super) fn poll<T>(
        &mut self,
        cx: &mut Context<'_>,
        poll: impl FnOnce(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<T> {
        let tap = &self.slot.tap;
        tap.enter_or_leave();
        let polled = catch_unwind(AssertUnwindSafe(|| tap.poll(cx, poll)));
        tap.enter_or_leave();
        match polled {
            Ok(Poll::Pending) => {
                self.wake_with(cx.waker());
                Poll::Pending
            }
            Ok(ready) => ready,
            Err(panic) => {
                self.exit = Exit::Failed(Failure::panic(&*panic));
                resume_unwind(panic)
            }
        }
    }

    fn wake_with(&self, waker: &Waker) {
        let mut kept = self.slot.waker.lock();
        if kept.as_ref().is_none_or(|kept| !kept.will_wake(waker)) {
            let earlier = kept.replace(untraced(|| waker.clone()));
            // The destructor of a waker is user code.
            drop(kept);
            drop(earlier);
        }
    }

    #[inline]
    pub(super) fn leave(mut self, exit: Exit) {
        self.exit = exit;
    }
}

impl Drop for Token {
    #[inline]
    fn drop(&mut self) {
        match self.exit {
            Exit::Dropped if std::thread::panicking() => {
                self.exit = Exit::Failed(Failure::new(reason::PANIC));
            }
            // It was inside a request or on a runtime that the stop has ended, so it is lost.
            Exit::Dropped if self.work.is_cut.load(SeqCst) => {
                self.exit = Exit::Failed(Failure::new(reason::DROPPED));
            }
            Exit::Dropped | Exit::Failed(_) => {}
            _ => self.slot.tap.discard(),
        }
        let now = self.work.clock.now();
        self.work.release(|ledger| ledger.leave(self.key, &self.exit, now));
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Token").finish_non_exhaustive()
    }
}
