//! The side of a trace that runs in the future's own polls.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::task::{Context, Poll};

use parking_lot::Mutex;

use super::stack::Stack;
use super::waker::with_hook;

/// A `select!` or a `join_all` clones its waker once for each branch.
const MOST_STACKS: usize = 32;

thread_local! {
    static IS_UNTRACED: Cell<bool> = const { Cell::new(false) };
}

/// For a clone of a waker that is ours, and so no place at which the app waits.
pub(crate) fn untraced<T>(clone: impl FnOnce() -> T) -> T {
    IS_UNTRACED.set(true);
    let cloned = clone();
    IS_UNTRACED.set(false);
    cloned
}

#[derive(Default)]
pub(crate) struct Tap {
    /// Goes up by one when a poll begins and when it ends, so it is odd during a poll.
    polls: AtomicU32,
    pub(super) is_on: AtomicBool,
    /// Whether the next poll is one that the tap has asked for, right after another.
    is_repeat: AtomicBool,
    /// Those of its last repeated poll while `is_on`.
    pub(super) stacks: Mutex<Option<Vec<Stack>>>,
}

impl Tap {
    /// Only the thread that polls writes the count, so this needs no atomic addition.
    #[inline]
    pub(crate) fn enter_or_leave(&self) {
        self.polls.store(self.polls().wrapping_add(1), Relaxed);
    }

    #[inline]
    pub(super) fn polls(&self) -> u32 {
        self.polls.load(Relaxed)
    }

    /// Makes it ready for another piece of work.
    #[inline]
    pub(crate) fn reset(&self) {
        self.polls.store(0, Relaxed);
        self.discard();
    }

    /// Switches it off and forgets what it has, as for a request that has succeeded after all.
    #[inline]
    pub(crate) fn discard(&self) {
        if self.is_on.load(Relaxed) {
            self.take();
        }
    }

    pub(super) fn take(&self) -> Option<Vec<Stack>> {
        let mut stacks = self.stacks.lock();
        self.is_on.store(false, Relaxed);
        self.is_repeat.store(false, Relaxed);
        stacks.take()
    }

    #[inline]
    pub(crate) fn poll<T>(
        &self,
        cx: &mut Context<'_>,
        poll: impl FnOnce(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<T> {
        if super::IS_BUILT_IN && self.is_on.load(Relaxed) { self.trace(cx, poll) } else { poll(cx) }
    }

    #[cold]
    #[inline(never)]
    fn trace<T>(
        &self,
        cx: &Context<'_>,
        poll: impl FnOnce(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<T> {
        // A wait that ends in a poll may clone the waker too, as tokio's timer does. In a poll right
        // after that one, only what still waits does so.
        if !self.is_repeat.fetch_not(Relaxed) {
            let polled = poll(&mut Context::from_waker(cx.waker()));
            if polled.is_pending() {
                cx.waker().wake_by_ref();
            }
            return polled;
        }
        let captured = Mutex::new(Vec::new());
        let own_frame = (&raw const captured).addr();
        let capture = || {
            let mut captured = captured.lock();
            if !IS_UNTRACED.get() && captured.len() < MOST_STACKS {
                captured.push(Stack::capture(own_frame));
            }
        };
        let polled = with_hook(cx.waker(), &capture, |waker| poll(&mut Context::from_waker(waker)));
        // A poll that is ready, as at a timeout, leaves the place of the wait before it.
        let mut stacks = self.stacks.lock();
        if polled.is_pending() && self.is_on.load(Relaxed) {
            *stacks = captured.into_inner().into_iter().collect();
        }
        polled
    }
}
