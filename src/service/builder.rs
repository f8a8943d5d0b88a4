//! Declares a `Service`, and starts its parts.

use std::fmt::{self, Display};
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::select;
use healthz_core::adapter::{flush_log, log};
use tokio::sync::{Mutex, Notify, watch};

use super::environment::{self, Address, Environment, STUCK_LIMIT, variable};
use super::exit::Exit;
use super::times::StopTimes;
use super::{Parts, Service};
use crate::server::{Answers, HealthServer, Metrics, ask_and_exit, paths_if_asked};
use crate::{Check, ConfigError, Endpoints, Flag, Health, Watchdog, Work};

const ERRORS_WINDOW: Duration = Duration::from_secs(60);

type Configure = Box<dyn FnOnce(Endpoints) -> Endpoints + Send>;

/// Declares a [`Service`]. The order of the calls does not matter.
#[must_use = "a builder does nothing until `start` is called"]
pub struct ServiceBuilder {
    name: String,
    version: String,
    /// False in a test, where the environment, the signals and the exit belong to the test runner.
    owns_process: bool,
    checks: Vec<Check>,
    work: Work,
    work_checks: Option<Vec<Check>>,
    configure: Vec<Configure>,
    configure_dedicated: Vec<Configure>,
    metrics: Option<Metrics>,
}

impl Service {
    /// Starts to declare one. Its name shows on the status page and in health-json. Its version and
    /// the name of its host show there too, but are [private details](crate::Details).
    ///
    /// Call it at the top of `main`, before you parse the arguments. If the program's first argument is `healthcheck`, it
    /// [asks the running instance](crate::server::healthcheck) for `/startupz` and `/livez`, and
    /// **exits**. It asks at `HEALTHZ_ADDR` or else at `ADDR`, and accepts only our own routes.
    pub fn builder(name: impl Display, version: impl Display) -> ServiceBuilder {
        if let Some(paths) = paths_if_asked(&["/startupz", "/livez"]) {
            let address = variable("HEALTHZ_ADDR").or_else(|| variable("ADDR")).map(Address);
            ask_and_exit(
                address.ok_or("neither HEALTHZ_ADDR nor ADDR is set"),
                paths,
                Answers::OnlyOurs,
            );
        }
        let (name, version) = (name.to_string(), version.to_string());
        ServiceBuilder { name, version, owns_process: true, ..Self::test_builder() }
    }

    /// Starts to declare one for the app's own tests. It reads no argument and no variable, catches no
    /// signal and never ends the process. It has no drain delay, and [`stop`](Self::stop) stops it.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let service = healthz::service::Service::test_builder().start()?;
    /// service.stop();
    /// service.run(async {
    ///     service.drained().await;
    ///     Ok(())
    /// }).await
    /// # }
    /// ```
    pub fn test_builder() -> ServiceBuilder {
        ServiceBuilder {
            name: "test".into(),
            version: String::new(),
            owns_process: false,
            checks: Vec::new(),
            work: Work::new(),
            work_checks: None,
            configure: Vec::new(),
            configure_dedicated: Vec::new(),
            metrics: None,
        }
    }
}

impl ServiceBuilder {
    /// Adds a check. If its source needs a connection that is made later, give it a [`Late`](crate::Late).
    pub fn check(mut self, check: Check) -> Self {
        self.checks.push(check);
        self
    }

    /// Replaces both `work` and `errors` with your own checks of the work.
    ///
    /// ```
    /// use healthz::{Check, service::Service};
    /// use std::time::Duration;
    ///
    /// let minute = Duration::from_secs(60);
    /// let builder = Service::builder("orders", "1.4.2").work_checks(|work| [
    ///     Check::liveness("work", work.stuck_after(minute)).excused_by("db"),
    ///     Check::readiness("errors", work.errors_within(minute)),
    /// ]);
    /// ```
    pub fn work_checks<I>(mut self, checks: impl FnOnce(&Work) -> I) -> Self
    where
        I: IntoIterator<Item = Check>,
    {
        self.work_checks = Some(checks(&self.work).into_iter().collect());
        self
    }

    /// Sets options of the routes, on the app's port and on the dedicated one. Each call adds to the
    /// earlier ones. If you move the routes, give `healthcheck` the new paths as its arguments.
    pub fn endpoints(
        mut self,
        configure: impl FnOnce(Endpoints) -> Endpoints + Send + 'static,
    ) -> Self {
        self.configure.push(Box::new(configure));
        self
    }

    /// Sets further options for the dedicated port alone, which is the private one. A usual one is
    /// `details(Details::always())`.
    pub fn dedicated_endpoints(
        mut self,
        configure: impl FnOnce(Endpoints) -> Endpoints + Send + 'static,
    ) -> Self {
        self.configure_dedicated.push(Box::new(configure));
        self
    }

    /// Answers `/metrics` on the dedicated port, with the Prometheus text that `render` gives. It is
    /// called on a thread of its own, for one scraper at a time.
    pub fn metrics(mut self, render: impl Fn() -> String + Send + 'static) -> Self {
        self.metrics = Some(Arc::new(Mutex::new(render)));
        self
    }

    /// Reads the environment, opens the dedicated port and catches signals. Connect to your
    /// dependencies and do the slow part of your start-up after this, so that probes are answered.
    ///
    /// # Errors
    ///
    /// A bad variable, which the message names; a check that makes no sense; a dedicated port that
    /// cannot be opened; or a call from outside a tokio runtime.
    pub fn start(self) -> Result<Service, ConfigError> {
        let started = self.assemble();
        // A warning about a variable may explain an error with which `main` now returns.
        flush_log();
        started
    }

    fn assemble(self) -> Result<Service, ConfigError> {
        let Self { checks, work, work_checks, owns_process, .. } = self;
        let runtime = tokio::runtime::Handle::try_current();
        let runtime = runtime
            .map_err(|_| ConfigError::new("a service must be started inside a tokio runtime"))?;
        let environment = match owns_process {
            true => Environment::read()?,
            false => Environment::with_times(StopTimes {
                drain_delay: Duration::ZERO,
                ..StopTimes::ELSEWHERE
            }),
        };

        let started = Flag::new();
        let watchdog = Watchdog::runtime(environment.runtime_limit.unwrap_or(Duration::MAX));
        watchdog.blame(&work);
        let built_in = [
            Check::startup("started", started.clone()).describe("The app has begun to serve."),
            // A start-up may block the runtime, as a synchronous migration does.
            Check::liveness("runtime", watchdog.clone())
                .excused_by("started")
                .enabled(environment.runtime_limit.is_some())
                .describe("The app's threads run its tasks, and it can open connections."),
        ];
        let work_checks = work_checks.unwrap_or_else(|| default_work_checks(&work, &environment));
        let health = Health::builder()
            .checks(checks.into_iter().chain(built_in).chain(work_checks))
            .settings(environment.settings()?)
            .build()
            .map_err(|error| environment.with_variables(error))?;

        let endpoints = Endpoints::new(health.clone())
            .service_name(self.name)
            .private_identity(self.version, environment::host_name());
        let endpoints = self.configure.into_iter().fold(endpoints, |endpoints, set| set(endpoints));
        let dedicated_port = match environment.address {
            Some(address) => {
                let own =
                    self.configure_dedicated.into_iter().fold(endpoints.clone(), |it, set| set(it));
                Some(open_dedicated_port(address, own, self.metrics)?)
            }
            None if owns_process
                && (self.metrics.is_some() || !self.configure_dedicated.is_empty()) =>
            {
                let message =
                    "HEALTHZ_ADDR is not set, so `metrics` and `dedicated_endpoints` have no port";
                log(move || tracing::warn!(target: "healthz", "{message}"));
                None
            }
            None => None,
        };

        let (times, asked) = (environment.times, Arc::new(Notify::new()));
        let trigger = asked.clone();
        let mut drained =
            health.drain_on(async move { trigger.notified().await }, times.drain_delay).boxed();
        if owns_process {
            let signalled = health.drain_on_signal(times.drain_delay).boxed();
            // The future that loses is never dropped. If nothing awaited the signal's drain, a
            // second SIGTERM would end the process while it finishes its requests.
            drained = select(drained, signalled).map(std::mem::forget).boxed();
        }
        let exit = Arc::new(Exit::default());
        if owns_process {
            let no_thread = |error| ConfigError::new(format!("cannot start a thread: {error}"));
            if let Some(grace) = environment.exit_unless_live {
                health.exit_unless_live(grace).map_err(no_thread)?;
            }
            exit.clone().when_overdue(times, &health, &work).map_err(no_thread)?;
        }

        Ok(Service(Arc::new(Parts {
            health,
            endpoints,
            work,
            stuck_limit: environment.stuck_limit.unwrap_or(STUCK_LIMIT),
            started,
            #[cfg(any(feature = "actix", feature = "axum"))]
            watchdog,
            runtime,
            tasks: Default::default(),
            stop_asked: asked,
            times,
            drained: drained.shared(),
            server_has_ended: watch::Sender::new(false),
            exit,
            _dedicated_port: dedicated_port,
        })))
    }
}

fn default_work_checks(work: &Work, environment: &Environment) -> Vec<Check> {
    let limit = environment.stuck_limit.unwrap_or(STUCK_LIMIT);
    let stuck = Check::liveness("work", work.stuck_after(limit).for_requests())
        .excused_by_readiness()
        .describe("No route is stuck, and no job: a piece of background work, such as a message.");
    vec![
        if environment.stuck_limit.is_some() { stuck } else { stuck.optional() },
        Check::readiness("errors", work.errors_within(ERRORS_WINDOW))
            .describe("No route and no kind of background job mostly fails."),
    ]
}

fn open_dedicated_port(
    address: Address,
    endpoints: Endpoints,
    metrics: Option<Metrics>,
) -> Result<HealthServer, ConfigError> {
    let server = HealthServer::with_metrics(address, endpoints, metrics)
        .map_err(|error| ConfigError::new(format!("HEALTHZ_ADDR: {error}")))?;
    let address = server.local_addr();
    log(
        move || tracing::info!(target: "healthz", address = %address, "the dedicated port is open"),
    );
    Ok(server)
}

impl fmt::Debug for ServiceBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ServiceBuilder").field("name", &self.name).finish_non_exhaustive()
    }
}
