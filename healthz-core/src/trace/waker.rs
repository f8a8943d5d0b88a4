//! A waker that calls a hook whenever it is cloned. Safe Rust cannot see a waker's `clone`, so this is
//! the only `unsafe` code of the libraries.
//!
//! Why it is sound:
//!
//! - The waker's data points to a `Hooked` on the stack of `with_hook`. The waker is only ever lent,
//!   and for less time than that `Hooked` lives.
//! - `clone` returns a clone of the *real* waker, with the real one's data and vtable. So no waker that
//!   outlives the call points to the stack, and `will_wake` never takes a kept waker for this one.
//! - Its borrower cannot call `wake` or `drop`, which take a waker by value. Ours owns nothing to free.
//! - Other threads may use a borrowed waker, so the hook is `Sync`.

#![allow(unsafe_code)]

use std::mem::ManuallyDrop;
use std::task::{RawWaker, RawWakerVTable, Waker};

struct Hooked<'a> {
    real: &'a Waker,
    on_clone: &'a (dyn Fn() + Sync),
}

static VTABLE: RawWakerVTable = RawWakerVTable::new(clone, wake_by_ref, wake_by_ref, |_| ());

/// Lends `poll` a waker that acts as `real` does, and calls `on_clone` before each clone.
pub(super) fn with_hook<T>(
    real: &Waker,
    on_clone: &(dyn Fn() + Sync),
    poll: impl FnOnce(&Waker) -> T,
) -> T {
    let hooked = Hooked { real, on_clone };
    // SAFETY: `VTABLE` keeps the contract of `RawWaker` for this pointer, as the top of the file argues.
    let waker = unsafe { Waker::new((&raw const hooked).cast(), &VTABLE) };
    poll(&waker)
}

unsafe fn clone(data: *const ()) -> RawWaker {
    // SAFETY: only `with_hook` makes a waker with this vtable, and its `Hooked` is still alive.
    let hooked = unsafe { &*data.cast::<Hooked<'_>>() };
    (hooked.on_clone)();
    // The caller's new waker takes over what this clone owns.
    let real = ManuallyDrop::new(hooked.real.clone());
    RawWaker::new(real.data(), real.vtable())
}

unsafe fn wake_by_ref(data: *const ()) {
    // SAFETY: as in `clone`.
    unsafe { &*data.cast::<Hooked<'_>>() }.real.wake_by_ref();
}

#[cfg(test)]
mod tests;
