//! Knows what work a service has open, and judges the service by it.
//!
//! Each request, job, stream, connection and task holds a `token`, which is one entry in the `ledger`
//! under the name of its `activity`. A stop waits until the tokens are gone (`open`).
//!
//! When a `request` or a job leaves, the ledger notes its `waiting`, and its result in a `window`.
//! `judge` has the rules for a name and for a restart. `stuck` and `errors` are the two sources.

mod activity;
mod errors;
mod ignore;
mod judge;
mod ledger;
mod open;
mod request;
mod stuck;
mod token;
mod waiting;
mod window;

use std::fmt::{self, Display};
use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

use self::activity::Name;
pub use self::errors::WorkErrors;
use self::ledger::Exit;
pub use self::ledger::Role;
pub(crate) use self::ledger::{Ledger, SharedLedger};
pub use self::open::OpenWork;
pub(crate) use self::request::note_probe;
pub use self::request::{Download, OuterRequest, ReadyWait, RequestJob, RouteName, Upload};
pub use self::stuck::StuckWork;
pub(crate) use self::token::Slot;
pub use self::token::Token;
use crate::failure::Failure;

/// How long a reading of `Work` lasts. No request tells the checks of anything.
const READING_LASTS: Duration = Duration::from_millis(250);

/// Watches the requests and the jobs of a service, and gives two sources that judge it by them.
/// Clones are cheap and share one state.
///
/// A layer or a middleware tells it of requests, and the app tells it of jobs, such as messages from
/// a queue. Both sources are handles, so they answer while the app's runtime is blocked. A cached
/// answer of theirs is at most 250 ms old. Memory grows with the routes and with the most work that
/// was in flight at once, and not with the work done.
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
///
/// A pass does not prove that the answers are right.
#[derive(Clone, Default)]
pub struct Work(pub(crate) Arc<SharedLedger>);

impl Work {
    /// Work with no jobs yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Runs `job` as a job of the kind `name`, and gives its result. An error is a failure.
    ///
    /// Each kind is judged alone: [`stuck_after`](Self::stuck_after) fails once its jobs have run
    /// for `limit` in all, and none has ended. Jobs that overlap share the longest of their limits.
    /// After 1,000 names, new ones share one.
    ///
    /// The job's time counts from its first poll, but a stop waits for it from this call on. So
    /// `tokio::spawn(work.run(..))` is never lost.
    ///
    /// # Errors
    ///
    /// The error of `job`.
    pub fn run<T, E: Display, F: Future<Output = Result<T, E>>>(
        &self,
        name: &str,
        limit: Duration,
        job: F,
    ) -> impl Future<Output = Result<T, E>> + use<T, E, F> {
        Token::new(&self.0, Name::job(name, limit), Role::Job).run(job)
    }

    /// Begins a job that is named by the place of this call, and has no limit of its own. Call it
    /// once there is something to do, and not while waiting for that.
    #[track_caller]
    pub fn begin(&self) -> Job {
        let token = Token::new(&self.0, Name::call_site(Location::caller()), Role::Job);
        token.begin_job();
        Job(token)
    }

    /// Takes a route out of both judgements, such as a long poll or a busy ping. A stop treats its
    /// requests as streams.
    ///
    /// Give a name such as `GET /poll/{id}` or `/shop.Orders/Watch`. It is compared with the
    /// framework's pattern and with the request's path, where `{id}` stands for one segment and
    /// `{*rest}` for all that follow. Without a method it stands for all, and `GET` includes `HEAD`.
    pub fn ignore(&self, route: &str) {
        self.0.ledger.lock().activities.ignore(route);
    }

    /// A source that tells stuck from idle and from busy. Its reason is `STUCK`, and its private
    /// detail names the worst routes and jobs. It measures `in_flight`, `oldest` and `streams`.
    ///
    /// | When | Verdict |
    /// |---|---|
    /// | A route's requests have waited for a minute with no success | degraded |
    /// | For a minute, half of a route's requests, and at least ten, have got no answer | degraded |
    /// | One request or job is older than its limit, while others end | degraded |
    /// | The time in which any request waited adds up to `limit`, five or more have waited, and none has been answered | failing |
    /// | Jobs have run for their limit, and none has ended | failing |
    ///
    /// - A minute stands for `limit` if that is less.
    /// - A request waits if it has no answer after a second. Its time still counts if its client
    ///   leaves. A client that leaves sooner counts only toward the half, and only while nothing on
    ///   its route succeeds.
    /// - Any answer to a request that has waited shows that the process is alive. If it is a 408 or
    ///   a 5xx, it still counts as no answer for its own route. A quick failure shows nothing.
    /// - An answer that is ready at once, as a ping's is, is a success only on a route that has
    ///   waiting, or while more than 45 come in a minute. A redirect counts only by that rate, and an
    ///   `OPTIONS` never does.
    /// - A route that has never succeeded in this process only degrades.
    /// - The jobs of [`begin`](Self::begin) share `limit`, and the end of any of them is progress for
    ///   all. One that is dropped has not ended. A job of [`run`](Self::run) that is cancelled, as by a
    ///   timeout, counts toward a name and holds a restart back.
    /// - Waiting is forgotten after a quiet spell as long as the limit, or of two minutes once the
    ///   source fails. Several of these sources on one `Work` all remember for the longest limit.
    /// - Work that gets stuck during a drain only degrades, and a pause of the process does not count.
    pub fn stuck_after(&self, limit: Duration) -> StuckWork {
        StuckWork::new(self.0.clone(), limit)
    }

    /// A source that is degraded, as `ERRORS`, once half of what ended within `window` has failed,
    /// given [enough of it](WorkErrors::min_jobs). It judges each route, each kind of job, and the
    /// whole, and passes again below a quarter. It also names a kind of job whose last five runs
    /// have failed, however long ago. It counts from this call.
    ///
    /// Its private detail names the worst, each with its last failure. It measures `requests`, `jobs`,
    /// the percentage `failed`, and the `window`, which moves in steps of a sixtieth.
    pub fn errors_within(&self, window: Duration) -> WorkErrors {
        WorkErrors::new(self.0.clone(), window)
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
pub struct Job(Token);

impl Job {
    /// Ends it well.
    pub fn succeed(self) {
        self.0.leave(Exit::Succeeded);
    }

    /// Ends it badly, with a [`Failure`] or any error. That is still progress.
    pub fn fail(self, failure: impl Into<Failure>) {
        self.0.leave(Exit::Failed(failure.into()));
    }
}
