//! A production set-up in one call, for axum, actix-web or a future of your own.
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
//! The manual's page "The one-call set-up" lists the checks that it adds, the `HEALTHZ_*` variables,
//! and the times of a stop.

#[cfg(feature = "actix")]
mod actix;
#[cfg(feature = "axum")]
mod axum;
mod builder;
mod environment;
mod leaks;
mod stop;

use std::future::pending;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures_util::future::{Either, select};
use healthz_core::adapter::{flush_log, log};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::JoinSet;

pub use self::builder::ServiceBuilder;
use self::stop::{Running, Stop};
use crate::server::HealthServer;
use crate::{Check, ConfigError, Endpoints, Failure, Flag, Health, Watchdog, Work};

/// The health of a whole process, from its start to its exit. Clones are cheap and share everything.
///
/// After SIGTERM, Ctrl-C or [`stop`](Self::stop) it drains, and waits for the open work. If `main`
/// has not returned half a second after the finish limit, it **ends the process**. The code is 0 if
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
    stop: Stop,
    _dedicated_port: Option<HealthServer>,
}

/// What kind of future the service runs.
enum App<'a> {
    Future,
    /// One of our servers. The flag says that it has upgraded a connection, which it then does not
    /// wait for.
    #[cfg_attr(not(any(feature = "actix", feature = "axum")), expect(dead_code))]
    Server(&'a AtomicBool),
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
    /// A stop waits for the task's open [jobs](Work::run). If it has none, it gets as long as an
    /// event stream to end, and is then dropped. So it is with the last clone of the `Service`.
    ///
    /// # Errors
    ///
    /// A name that is not valid for a check, or is taken.
    pub fn spawn(
        &self,
        name: &str,
        task: impl Future<Output = Result<(), Failure>> + Send + 'static,
    ) -> Result<(), ConfigError> {
        let check = name.to_owned();
        let (task, alive) = Watchdog::task(async move {
            if let Err(failure) = task.await {
                let detail = failure.private_detail().unwrap_or(failure.reason()).to_owned();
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
        self.0.stop.drained()
    }

    /// Passes the check `started`, and runs `app`, such as a worker's loop or a tonic server.
    ///
    /// It returns when `app`, the [spawned tasks](Self::spawn) and the open [work](Self::work) have
    /// ended, or have had their time in a stop. Once `app` has ended, the service is not ready.
    ///
    /// # Errors
    ///
    /// The error of `app`. Otherwise an [`io::Error`] if the stop has cut off a request or a job, or
    /// if the service was not live, so that a host which restarts only failures restarts it.
    pub async fn run<E: From<io::Error>>(
        &self,
        app: impl Future<Output = Result<(), E>>,
    ) -> Result<(), E> {
        self.0.started.pass();
        self.supervise(app, App::Future).await
    }

    async fn supervise<E: From<io::Error>>(
        &self,
        app: impl Future<Output = Result<(), E>>,
        kind: App<'_>,
    ) -> Result<(), E> {
        let Parts { health, work, stop, tasks, .. } = &*self.0;
        stop.has_served.store(true, SeqCst);
        let mut leaks = JoinSet::new();
        leaks.spawn(leaks::watch(health.clone(), work.clone(), self.0.stuck_limit));

        let (mut result, has_ended, ended) = (Ok(()), AtomicBool::new(false), Notify::new());
        let app = async {
            // Beside the app, since a second signal ends a process in which nothing awaits the drain.
            result = match select(pin!(app), pin!(self.drained())).await {
                Either::Left((result, _)) => result,
                Either::Right(((), app)) => app.await,
            };
            has_ended.store(true, SeqCst);
            health.drain();
            ended.notify_one();
            pending().await
        };
        let running = || {
            let (mut tasks, is_running) = (tasks.lock(), !has_ended.load(SeqCst));
            while tasks.try_join_next().is_some() {}
            let server =
                if let App::Server(has_upgraded) = kind { Some(has_upgraded) } else { None };
            Running {
                server: is_running && server.is_some(),
                future: is_running && server.is_none(),
                background: !tasks.is_empty() || server.is_some_and(|it| it.load(SeqCst)),
            }
        };
        let finish = async {
            select(pin!(health.stopping()), pin!(ended.notified())).await;
            stop.finish(health, work, running).await
        };
        let finished = select(pin!(app), pin!(finish)).await.factor_first().0;

        tasks.lock().abort_all();
        let result = result.and(finished.map_err(E::from));
        let _ = stop.has_ended_well.set(result.is_ok());
        if result.is_err() {
            stop.failed.notify_one();
        }
        flush_log();
        result
    }
}
