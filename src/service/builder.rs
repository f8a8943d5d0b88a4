//! Declares a `Service`, and starts its parts.

use std::fmt::{self, Display};
use std::sync::Arc;
use std::time::Duration;

use healthz_core::adapter::log;

use super::environment::{self, Environment, STUCK_LIMIT};
use super::shutdown::Shutdown;
use super::{Parts, Service, self_probe};
use crate::server::HealthServer;
use crate::{Check, ConfigError, Endpoints, Flag, Health, Probe, Reply, Watchdog, Work};

const ERRORS_WINDOW: Duration = Duration::from_secs(60);

type Configure = Box<dyn FnOnce(Endpoints) -> Endpoints + Send>;
type Render = Box<dyn Fn() -> String + Send + Sync>;

/// Declares a [`Service`]. The order of the calls does not matter.
#[must_use = "a builder does nothing until `start` is called"]
pub struct ServiceBuilder {
    name: String,
    version: String,
    checks: Vec<Check>,
    work: Work,
    work_checks: Option<Vec<Check>>,
    configure: Vec<Configure>,
    metrics: Option<Render>,
}

impl Service {
    /// Starts to declare one. Its name, its version and the name of its host show on the status page
    /// and in health-json.
    ///
    /// Call it at the top of `main`. If the program's first argument is `healthcheck`, it
    /// [asks the running instance](crate::server::healthcheck) for `/livez` and **exits**. It asks at
    /// `HEALTHZ_ADDR` or, if that is not set, at `ADDR`.
    pub fn builder(name: impl Display, version: impl Display) -> ServiceBuilder {
        self_probe::exit_if_asked();
        ServiceBuilder {
            name: name.to_string(),
            version: version.to_string(),
            checks: Vec::new(),
            work: Work::new(),
            work_checks: None,
            configure: Vec::new(),
            metrics: None,
        }
    }
}

impl ServiceBuilder {
    /// Adds a check.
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
    /// earlier ones. If you move `/livez`, give `healthcheck` the new path as its argument.
    pub fn endpoints(
        mut self,
        configure: impl FnOnce(Endpoints) -> Endpoints + Send + 'static,
    ) -> Self {
        self.configure.push(Box::new(configure));
        self
    }

    /// Answers `/metrics` on the dedicated port, if there is one, with the Prometheus text that
    /// `render` gives. It is called on the thread that answers probes, so it must not block.
    pub fn metrics(mut self, render: impl Fn() -> String + Send + Sync + 'static) -> Self {
        self.metrics = Some(Box::new(render));
        self
    }

    /// Reads the [environment](super#the-environment), opens the dedicated port and catches signals.
    /// Do the slow part of your start-up after this, so that probes are answered meanwhile.
    ///
    /// # Errors
    ///
    /// A bad variable, which the message names; a check that makes no sense; a dedicated port that
    /// cannot be opened; or a call from outside a tokio runtime.
    ///
    /// # Panics
    ///
    /// If `/metrics` is given both to [`metrics`](Self::metrics) and as a route of the endpoints.
    pub fn start(self) -> Result<Service, ConfigError> {
        let Self { name, version, checks, work, work_checks, configure, metrics } = self;
        if tokio::runtime::Handle::try_current().is_err() {
            return Err(ConfigError::new("a service must be started inside a tokio runtime"));
        }
        let environment = Environment::read()?;

        let started = Flag::new();
        let watchdog = Watchdog::runtime(environment.runtime_limit.unwrap_or(Duration::MAX));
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
            .service_name(name)
            .service_version(version)
            .service_instance(environment::host_name());
        let endpoints = configure.into_iter().fold(endpoints, |endpoints, set| set(endpoints));
        let dedicated_port = environment
            .address
            .map(|address| open_dedicated_port(&address, endpoints.clone(), metrics))
            .transpose()?;

        // Last, since these two can end the process.
        let no_thread = |error| ConfigError::new(format!("cannot start a thread: {error}"));
        if let Some(grace) = environment.exit_unless_live {
            health.exit_unless_live(grace).map_err(no_thread)?;
        }
        let shutdown = Shutdown::start(&health, environment.drain_delay, environment.finish_limit)
            .map_err(no_thread)?;

        Ok(Service(Arc::new(Parts {
            health,
            endpoints,
            work,
            stuck_limit: environment.stuck_limit.unwrap_or(STUCK_LIMIT),
            started,
            #[cfg(any(feature = "actix", feature = "axum"))]
            watchdog,
            shutdown,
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
    address: &str,
    mut endpoints: Endpoints,
    metrics: Option<Render>,
) -> Result<HealthServer, ConfigError> {
    if let Some(render) = metrics {
        // Of the probes, this one runs no check once the service has started.
        endpoints = endpoints.route_with("/metrics", Probe::Startup, move |_| {
            Reply::text(200, render())
                .header("content-type", "text/plain; version=0.0.4; charset=utf-8")
        });
    }
    let server = HealthServer::bind(address, endpoints)
        .map_err(|error| ConfigError::new(format!("HEALTHZ_ADDR: {error}")))?;
    let address = server.local_addr();
    log(move || tracing::info!(target: "healthz", %address, "the dedicated port is open"));
    Ok(server)
}

impl fmt::Debug for ServiceBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ServiceBuilder").field("name", &self.name).finish_non_exhaustive()
    }
}
