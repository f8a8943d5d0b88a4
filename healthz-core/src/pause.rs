//! A clock that stands still while the whole process is paused, so that a pause is no stall.
//!
//! A host can freeze a process for minutes, as with `SIGSTOP` or between two requests on Lambda. To
//! the monotonic clock that looks the same as a deadlock. So a thread that nothing else can block,
//! the witness, keeps confirming that the process runs, and only confirmed time counts.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};

use crate::clock::{self, Moment};

const PERIOD: Duration = Duration::from_millis(200);
/// How far the witness confirms ahead. This much of each pause counts as running time.
const CREDIT: Duration = Duration::from_millis(400);

/// All clocks share one witness, whose thread ends with the last of them.
static SHARED: Mutex<Weak<RwLock<Witnessed>>> = Mutex::new(Weak::new());

/// It has no witness on tokio's paused clock, or if no thread could be started.
#[derive(Debug)]
pub(crate) struct RunningClock(Option<Arc<RwLock<Witnessed>>>);

#[derive(Clone, Copy, Debug)]
struct Witnessed {
    /// The sum of all pauses that the witness has seen.
    paused: Duration,
    /// The running time stops here until the witness wakes. Otherwise a probe that wakes first after
    /// a pause would see the whole pause.
    until: Moment,
}

impl Default for RunningClock {
    fn default() -> Self {
        Self(if clock::is_paused() { None } else { shared_witness() })
    }
}

impl RunningClock {
    /// The present, less all pauses. Compare it only with other moments of this clock.
    pub(crate) fn now(&self) -> Moment {
        // The lock before the clock. In the other order, a pause in between would be taken off a
        // moment from before that pause.
        let confirmed = self.0.as_ref().map(|confirmed| *confirmed.read());
        running_time(confirmed, Moment::now())
    }

    /// The running time at `now`, which is a recent `Moment::now()`, and how far it lags behind.
    pub(crate) fn at(&self, now: Moment) -> (Moment, Duration) {
        let running = running_time(self.0.as_ref().map(|confirmed| *confirmed.read()), now);
        (running, now.since(running))
    }
}

fn running_time(confirmed: Option<Witnessed>, now: Moment) -> Moment {
    match confirmed {
        Some(Witnessed { paused, until }) if now - paused <= until || clock::is_paused() => {
            now - paused
        }
        Some(Witnessed { until, .. }) => until,
        None => now,
    }
}

fn shared_witness() -> Option<Arc<RwLock<Witnessed>>> {
    let mut shared = SHARED.lock();
    if let Some(confirmed) = shared.upgrade() {
        return Some(confirmed);
    }
    let first = Witnessed { paused: Duration::ZERO, until: Moment::now() + CREDIT };
    let confirmed = Arc::new(RwLock::new(first));
    let weak = Arc::downgrade(&confirmed);
    *shared = weak.clone();
    let witness = move || {
        while weak.upgrade().map(|confirmed| confirmed.write().extend()).is_some() {
            std::thread::sleep(PERIOD);
        }
    };
    crate::thread::spawn("healthz-witness", Box::new(witness)).ok().map(|_| confirmed)
}

impl Witnessed {
    fn extend(&mut self) {
        let now = Moment::now() - self.paused;
        self.paused += now.since(self.until);
        self.until = now.min(self.until) + CREDIT;
    }
}
