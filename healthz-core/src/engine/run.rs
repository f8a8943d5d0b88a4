//! One call of a source. Whatever the source does, the result is an outcome: a panic is caught, in
//! its future and in that future's destructor, and a hang is cut short.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;

use futures_util::future::{Either, select};

use crate::failure::{Failure, Outcome};
use crate::measure::{Measurement, collect};
use crate::source::Runnable;

/// Runs `source` until it ends or `cut_short` resolves, and gives what it has measured too.
///
/// `cut_short` is not polled for a run that is done at once, which spares most runs a timer.
/// `on_measure` gets the values so far whenever a run that has new ones has to wait.
pub(super) async fn run(
    source: &dyn Runnable,
    is_in_source: &AtomicBool,
    cut_short: impl Future<Output = ()>,
    mut on_measure: impl FnMut(&[Measurement]),
) -> (Outcome, Vec<Measurement>) {
    let mut limited = pin!(async {
        match select(source.run(), pin!(cut_short)).await {
            Either::Left((outcome, _)) => outcome,
            Either::Right(_) => Err(Failure::timeout()),
        }
    });
    let (mut measured, mut told) = (Vec::new(), Vec::new());
    let outcome = poll_fn(|cx| {
        is_in_source.store(true, Relaxed);
        let polled = collect(&mut measured, || limited.as_mut().poll(cx));
        is_in_source.store(false, Relaxed);
        let polled = polled.unwrap_or_else(|panic| Poll::Ready(Err(panic)));
        if polled.is_pending() && measured != told {
            told.clone_from(&measured);
            on_measure(&measured);
        }
        polled
    });
    (outcome.await, measured)
}
