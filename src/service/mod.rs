//! The whole set-up for production, for axum, actix-web or a future of your own.
//!
//! ```no_run
//! use axum::{Router, routing::get};
//! use healthz::{Check, service::Service};
//! use tokio::net::{TcpListener, TcpStream};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let service = Service::builder("orders", env!("CARGO_PKG_VERSION"))
//!     .check(Check::readiness("db", || async {
//!         TcpStream::connect("127.0.0.1:5432").await?;
//!         Ok(())
//!     }))
//!     .start()?;
//! let app = Router::new().route("/", get(|| async { "hello" }));
//! service.serve_axum(TcpListener::bind("127.0.0.1:3000").await?, app).await?;
//! # Ok(())
//! # }
//! ```
//!
//! The manual's page "Service" lists the checks that it adds, the `HEALTHZ_*` variables,
//! and the times of a stop.

#[cfg(feature = "actix")]
mod actix;
#[cfg(feature = "axum")]
mod axum;
mod builder;
mod environment;
mod exit;
mod leaks;
mod listener;
mod stop;
mod ticker;
mod times;

use std::convert::Infallible;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Either, Shared, select};
use healthz_core::adapter::{Role, log, log_written};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;

pub use self::builder::ServiceBuilder;
use self::exit::Exit;
pub use self::listener::{Connection, Listener};
pub use self::ticker::Ticker;
use self::times::StopTimes;
use crate::server::HealthServer;
use crate::{Check, ConfigError, Endpoints, Failure, Flag, Health, Watchdog, Work};

/// The health of a whole process, from its start to its exit. Clones are cheap and share everything.
///
/// After SIGTERM, Ctrl-C or [`stop`](Self::stop) it drains, and waits for the open work. If `main`
/// has not returned 1.5 s after the finish limit, it **ends the process**. The code is 0 if
/// the app had been stopped without an error, and 1 if not, as when its runtime is blocked. An app that
/// returns an error by itself starts the same countdown.
#[derive(Clone, Debug)]
#[must_use = "the service is not ready until it serves or runs the app"]
pub struct Service(Arc<Parts>);

#[derive(Debug)]
struct Parts {
    health: Health,
    endpoints: Endpoints,
    work: Work,
    stuck_limit: Duration,
    started: Flag,
    #[cfg(any(feature = "actix", feature = "axum"))]
    watchdog: Watchdog,
    runtime: tokio::runtime::Handle,
    tasks: Mutex<JoinSet<()>>,
    stop_asked: Arc<Notify>,
    times: StopTimes,
    /// Resolves when the drain delay is over.
    drained: Shared<BoxFuture<'static, ()>>,
    /// Its connections have ended, or have been cut.
    server_has_ended: watch::Sender<bool>,
    exit: Arc<Exit>,
    _dedicated_port: Option<HealthServer>,
}

impl Service {
    /// Its checks.
    pub fn health(&self) -> &Health {
        &self.0.health
    }

    /// Its routes, for a server that you mount them in yourself.
    pub fn endpoints(&self) -> &Endpoints {
        &self.0.endpoints
    }

    /// What the checks `work` and `errors` watch, and what a stop waits for. Tell it of each job.
    pub fn work(&self) -> &Work {
        &self.0.work
    }

    /// Spawns a task that should run for as long as the service does, and adds a liveness check of
    /// this name. That fails if the task ends or panics before a drain. An error goes to the log.
    ///
    /// A stop waits until the task returns. So it must leave by itself: when its channel closes, at
    /// [`Health::draining`], or after the last tick of a [`ticker`](Self::ticker). If it fails, panics
    /// or outlasts the finish limit, the stop is an error. The task is dropped if the last clone of the
    /// `Service` is.
    ///
    /// # Errors
    ///
    /// A name that is not valid for a check, or is taken.
    pub fn spawn(
        &self,
        name: &str,
        task: impl Future<Output = Result<(), Failure>> + Send + 'static,
    ) -> Result<(), ConfigError> {
        let (check, token) = (name.to_owned(), self.work().hold(name, Role::Task));
        let (task, alive) = Watchdog::task(async move {
            let task = task
                .map(|it| it.map_err(|it| it.private_detail().unwrap_or(it.reason()).to_owned()));
            if let Err(detail) = token.run(task).await {
                log(move || tracing::warn!(target: "healthz", %check, ?detail, "task failed"));
            }
        });
        self.health().add(Check::liveness(name, alive).describe("The task has not ended."))?;
        self.0.tasks.lock().spawn_on(task, &self.0.runtime);
        Ok(())
    }

    /// Stops the service, as SIGTERM does.
    pub fn stop(&self) {
        self.0.stop_asked.notify_one();
        self.health().drain();
    }

    /// Resolves when the drain delay is over: the cue for a server to stop accepting. A worker has
    /// no balancer to wait for, so its cue is [`Health::draining`].
    pub fn drained(&self) -> impl Future<Output = ()> + Send + use<> {
        self.0.drained.clone()
    }

    /// Passes the check `started`, and runs `app`, such as a worker's loop or a tonic server.
    ///
    /// It returns when `app`, the [spawned tasks](Self::spawn) and the open [work](Self::work) have
    /// ended, or at the finish limit of a stop. Once `app` has ended, the service is not ready. Give a
    /// server a [`listener`](Self::listener), and stop it at [`drained`](Self::drained).
    ///
    /// # Errors
    ///
    /// The error of `app`. Otherwise an [`io::Error`] if the stop has cut off `app`, a request, a job or
    /// a task, or if a job or a task has failed during the stop. It is also an error if the service was
    /// not live, so that a host which restarts only failures restarts it.
    pub async fn run<E: From<io::Error>>(
        &self,
        app: impl Future<Output = Result<(), E>>,
    ) -> Result<(), E> {
        self.0.started.pass();
        let app = self.work().hold(stop::RUN, Role::Task).run(app.map(Ok::<_, Infallible>));
        self.supervise(app.map(|Ok(result)| result)).await
    }

    /// Polls `app` beside the stop, and drops it as soon as it has returned.
    async fn supervise<E: From<io::Error>>(
        &self,
        app: impl Future<Output = Result<(), E>>,
    ) -> Result<(), E> {
        let Parts { health, work, exit, tasks, .. } = &*self.0;
        exit.has_served.store(true, SeqCst);
        let mut leaks = JoinSet::new();
        leaks.spawn(leaks::watch(health.clone(), work.clone(), self.0.stuck_limit));
        // A second signal ends a process in which nothing has awaited the drain.
        self.drained().now_or_never();

        let ended = Notify::new();
        let stop = pin!(stop::stop(&self.0, ended.notified()));
        let (result, (began, stopped)) = match select(Box::pin(app), stop).await {
            Either::Left((result, stop)) => {
                health.drain();
                ended.notify_one();
                (result, stop.await)
            }
            Either::Right((stopped, _)) => (Ok(()), stopped),
        };
        tasks.lock().abort_all();

        let took = Duration::from_millis(began.elapsed().as_millis() as u64);
        let app_error = result.is_err().then(|| "the app has returned an error".to_owned());
        let error = stopped.as_ref().err().map(io::Error::to_string).or(app_error);
        exit.note_result(error.is_none());
        log(move || match error {
            None => tracing::info!(target: "healthz", ?took, "stopped cleanly"),
            Some(error) => {
                tracing::error!(target: "healthz", ?took, ?error, "stopped with an error")
            }
        });
        log_written().await;
        result.and(stopped.map_err(E::from))
    }
}
