//! A clock that stands still while the whole process is paused, so that a pause is no stall.
//!
//! A host can freeze a process for minutes, as with `SIGSTOP` or between two requests on Lambda. To
//! the monotonic clock that looks the same as a deadlock. So a thread that nothing else can block,
//! the witness, keeps confirming that the process runs, and only confirmed time counts.

use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use crate::clock::{self, Moment};

const PERIOD: Duration = Duration::from_millis(200);
/// How far the witness confirms ahead. This much of each pause counts as running time.
const CREDIT: Duration = Duration::from_millis(400);

/// All clocks share one witness, whose thread ends with the last of them.
static SHARED: Mutex<Weak<Witnessed>> = Mutex::new(Weak::new());

/// It has no witness on tokio's paused clock, or if no thread could be started.
#[derive(Debug)]
pub(crate) struct RunningClock(Option<Arc<Witnessed>>);

/// Each request reads these twice, so they are the nanoseconds of a `Moment`, without a lock.
#[derive(Debug, Default)]
struct Witnessed {
    /// The sum of all pauses that the witness has seen.
    paused: AtomicI64,
    /// The running time stops here until the witness wakes. Otherwise a probe that wakes first after
    /// a pause would see the whole pause.
    until: AtomicI64,
}

impl Default for RunningClock {
    fn default() -> Self {
        Self(if clock::is_paused() { None } else { shared_witness() })
    }
}

impl RunningClock {
    /// The present, less all pauses. Compare it only with other moments of this clock.
    #[inline]
    pub(crate) fn now(&self) -> Moment {
        self.running_time(Moment::now)
    }

    /// The running time at `now`, which is a recent `Moment::now()`, and how far it lags behind.
    pub(crate) fn at(&self, now: Moment) -> (Moment, Duration) {
        let running = self.running_time(|| now);
        (running, now.since(running))
    }

    #[inline]
    fn running_time(&self, now: impl FnOnce() -> Moment) -> Moment {
        let Some(witnessed) = &self.0 else { return now() };
        // The witness writes in the other order, so `paused` is never older than `until`. The clock
        // comes last, or a pause in between would be taken off a moment from before that pause.
        let (until, paused) = (witnessed.until.load(SeqCst), witnessed.paused.load(SeqCst));
        let running = now().0 - paused;
        Moment(if running <= until || clock::is_paused() { running } else { until })
    }
}

fn shared_witness() -> Option<Arc<Witnessed>> {
    let mut shared = SHARED.lock();
    if let Some(witnessed) = shared.upgrade() {
        return Some(witnessed);
    }
    let witnessed = Arc::new(Witnessed::default());
    witnessed.until.store((Moment::now() + CREDIT).0, SeqCst);
    let weak = Arc::downgrade(&witnessed);
    *shared = weak.clone();
    let witness = move || {
        while weak.upgrade().map(|witnessed| witnessed.extend()).is_some() {
            std::thread::sleep(PERIOD);
        }
    };
    crate::thread::spawn("healthz-witness", Box::new(witness)).ok().map(|_| witnessed)
}

impl Witnessed {
    fn extend(&self) {
        let (now, until) = (Moment::now().0 - self.paused.load(SeqCst), self.until.load(SeqCst));
        self.paused.fetch_add((now - until).max(0), SeqCst);
        self.until.store((Moment(now.min(until)) + CREDIT).0, SeqCst);
    }
}
