//! Judges a service by its real work.
//!
//! A job or a `request` writes to the `ledger`, under the name of its `activity`: a route, or a kind
//! of job. The ledger keeps the `waiting` and a `window` of results for each activity and for the
//! whole. `stuck` and `errors` are the two sources that read it.
//!
//! A stuck route is named by its own `Waiting`, and that only degrades. A restart takes the shared
//! `Ledger::requests`, which any route's success resets. So `/livez` fails only when the time in which
//! any request was waiting adds up to the limit, at least five have waited, and no route has succeeded.
//! `state/excuse.rs` can still hold that
//! failure back, while a dependency is down.

mod activity;
mod errors;
mod in_flight;
mod ledger;
mod request;
mod stuck;
mod waiting;
mod window;

use std::fmt::{self, Display};
use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

use self::activity::Name;
pub use self::activity::OpenWork;
pub use self::errors::WorkErrors;
use self::ledger::{Exit, SharedLedger, Ticket};
pub(crate) use self::request::note_probe;
pub use self::request::{Download, ReadyWait, RequestJob, RouteName, Upload};
pub use self::stuck::StuckWork;
use crate::failure::Failure;
use crate::reason;

/// Watches the requests and the jobs of a service, and gives two sources that judge it by them.
/// Clones are cheap and share one state.
///
/// A layer or a middleware tells it of requests, and the app tells it of jobs, such as messages from
/// a queue. Both sources are handles, so they answer while the app's runtime is blocked. Memory grows
/// with the routes and with the most work that was in flight at once, and not with the work done.
///
/// ```
/// use healthz_core::{Check, Health, Probe, Work};
/// use std::time::Duration;
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), healthz_core::ConfigError> {
/// let (work, minute) = (Work::new(), Duration::from_secs(60));
/// let health = Health::builder()
///     .check(Check::liveness("work", work.stuck_after(minute)))
///     .check(Check::readiness("errors", work.errors_within(minute)))
///     .build()?;
///
/// let job = work.begin();
/// tokio::time::sleep(minute).await;
/// assert_eq!(health.report(Probe::Live).await.reason(), "work: STUCK");
/// job.succeed();
/// assert!(health.report(Probe::Live).await.is_healthy());
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Default)]
pub struct Work(Arc<SharedLedger>);

impl Work {
    /// Work with no jobs yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Runs `job` as a job of the kind `name`, and gives its result. An error is a failure.
    ///
    /// Each kind is judged alone: [`stuck_after`](Self::stuck_after) fails once its jobs have run
    /// for `limit` in all, and none has ended. Jobs that overlap share the longest of their limits. After 1,000 names, new ones share one.
    ///
    /// # Errors
    ///
    /// The error of `job`.
    pub async fn run<T, E: Display>(
        &self,
        name: &str,
        limit: Duration,
        job: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        let begun = Job::begin(self, Name::job(name, limit));
        let result = job.await;
        match &result {
            Ok(_) => begun.succeed(),
            Err(error) => begun.fail(Failure::error().detail(format_args!("{error:#}"))),
        }
        result
    }

    /// Begins a job that is named by the place of this call, and has no limit of its own. Call it
    /// once there is something to do, and not while waiting for that.
    #[track_caller]
    pub fn begin(&self) -> Job {
        Job::begin(self, Name::call_site(Location::caller()))
    }

    /// Takes a route out of both judgements, such as a long poll or a busy ping.
    ///
    /// Give its name as the log shows it, such as `GET /poll/{id}` or `/shop.Orders/Watch`. Without
    /// a method it stands for all methods. Where the framework has no pattern, give the exact path.
    pub fn ignore(&self, route: &str) {
        self.0.ledger.lock().activities.ignore(route);
    }

    /// A source that tells stuck from idle and from busy. Its reason is `STUCK`, and its private
    /// detail names the worst routes and jobs. It measures `in_flight` and `oldest`.
    ///
    /// | When | Verdict |
    /// |---|---|
    /// | A route's requests have waited for a minute, or for `limit` if that is less, with no success | degraded |
    /// | The time in which any request waited adds up to `limit`, five or more have waited, and no route has succeeded | failing |
    /// | Jobs have run for their limit, and none has ended | failing |
    /// | One request or job is older than its limit, while others end | degraded |
    ///
    /// - A request waits if it has no answer after a second. Its time still counts if its client
    ///   leaves, or if it gets a 408 or a 5xx. Any other 4xx leaves no trace.
    /// - An answer that is ready at once, as a ping's is, is a success only on a route that has
    ///   waiting, or while more than 45 come in a minute. A redirect counts only by that rate, and an
    ///   `OPTIONS` never does.
    /// - A route that has never succeeded in this process only degrades.
    /// - The jobs of [`begin`](Self::begin) share `limit`, and the end of any of them is progress for
    ///   all. A job that is dropped has not ended.
    /// - Waiting is forgotten after a quiet spell as long as the limit, or of two minutes once the
    ///   source fails. Several of these sources on one `Work` all remember for the longest limit.
    /// - Work that gets stuck during a drain only degrades, and a pause of the process does not count.
    pub fn stuck_after(&self, limit: Duration) -> StuckWork {
        StuckWork::new(self.0.clone(), limit)
    }

    /// A source that is degraded, as `ERRORS`, once half of what ended within `window` has failed,
    /// given [enough jobs](WorkErrors::min_jobs). It judges each route, each kind of job, and the
    /// whole, and passes again below a quarter. It counts from this call.
    ///
    /// Its private detail names the worst, each with its last failure. It measures `jobs` and
    /// `failed`, a percentage. The window moves in steps of a sixtieth.
    pub fn errors_within(&self, window: Duration) -> WorkErrors {
        WorkErrors::new(self.0.clone(), window)
    }

    /// The routes and jobs that are in flight, for a shutdown to wait for.
    pub fn open(&self) -> Vec<OpenWork> {
        self.0.ledger.lock().activities.open()
    }
}

impl fmt::Debug for Work {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Work").finish_non_exhaustive()
    }
}

/// A job in flight, from [`Work::begin`].
///
/// End it with [`succeed`](Self::succeed) or [`fail`](Self::fail). A job that a panic drops has
/// failed. One that is dropped otherwise, as by an early `?`, has not ended: it shows no progress.
#[derive(Debug)]
#[must_use = "a job that is dropped has not ended: call `succeed` or `fail`"]
pub struct Job {
    work: Work,
    ticket: Ticket,
    exit: Option<Exit>,
}

impl Job {
    fn begin(work: &Work, name: Name<'_>) -> Self {
        Self { ticket: work.0.begin(name), work: work.clone(), exit: None }
    }

    /// Ends it well.
    pub fn succeed(self) {
        self.leave(Exit::Succeeded);
    }

    /// Ends it badly, with a [`Failure`] or any error. That is still progress.
    pub fn fail(self, failure: impl Into<Failure>) {
        self.leave(Exit::Failed(failure.into()));
    }

    fn leave(mut self, exit: Exit) {
        self.exit = Some(exit);
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        let exit = self.exit.take().unwrap_or_else(|| match std::thread::panicking() {
            true => Exit::Failed(Failure::new(reason::PANIC)),
            false => Exit::Dropped,
        });
        self.work.0.leave(self.ticket, &exit);
    }
}
