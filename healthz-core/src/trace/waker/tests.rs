//! `.ci/valgrind` runs these too.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Wake, Waker};

use super::with_hook;

#[derive(Default)]
struct Counter(AtomicUsize);

impl Wake for Counter {
    fn wake(self: Arc<Self>) {
        self.add();
    }
}

impl Counter {
    fn add(&self) {
        self.0.fetch_add(1, SeqCst);
    }

    fn get(&self) -> usize {
        self.0.load(SeqCst)
    }
}

#[test]
fn a_clone_is_the_real_waker_and_outlives_the_hook() {
    let (wakes, clones) = (Arc::new(Counter::default()), Box::new(Counter::default()));
    let real = Waker::from(wakes.clone());
    let kept = with_hook(&real, &|| clones.add(), |waker| {
        waker.wake_by_ref();
        let kept = waker.clone();
        assert!(!kept.will_wake(waker));
        kept
    });
    assert_eq!((wakes.get(), clones.get(), kept.data()), (1, 1, real.data()));
    drop((real, clones));
    let again = kept.clone();
    assert_eq!(Arc::strong_count(&wakes), 3);
    kept.wake();
    drop(again);
    assert_eq!((wakes.get(), Arc::strong_count(&wakes)), (2, 1));
}

#[test]
fn hooks_nest_and_other_threads_may_borrow_the_waker() {
    let (wakes, outer, inner) =
        (Arc::new(Counter::default()), Counter::default(), Counter::default());
    with_hook(&Waker::from(wakes.clone()), &|| outer.add(), |waker| {
        with_hook(waker, &|| inner.add(), |waker| {
            std::thread::scope(|scope| {
                for _ in 0..4 {
                    scope.spawn(|| drop(waker.clone()));
                    scope.spawn(|| waker.wake_by_ref());
                }
            });
        });
    });
    assert_eq!([wakes.get(), outer.get(), inner.get(), Arc::strong_count(&wakes)], [4, 4, 4, 1]);
}

#[test]
fn a_hook_that_panics_leaks_nothing() {
    let wakes = Arc::new(Counter::default());
    let real = Waker::from(wakes.clone());
    let clone = || with_hook(&real, &|| resume_unwind(Box::new(())), Waker::clone);
    assert!(catch_unwind(AssertUnwindSafe(clone)).is_err());
    assert_eq!(Arc::strong_count(&wakes), 2);
}
