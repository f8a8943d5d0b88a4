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
//! # The checks that it adds
//!
//! | Name | Class | What it says |
//! |---|---|---|
//! | `started` | startup | It passes once the app is being served or run |
//! | `runtime` | liveness | It fails when a runtime has [run nothing](crate::Watchdog) for too long, once started |
//! | `work` | liveness, optional | It degrades when work is [stuck](Work::stuck_after) for 60 s |
//! | `errors` | readiness | It degrades when half of the work of 60 s [failed](Work::errors_within) |
//!
//! # The environment
//!
//! | Variable | Default | Meaning |
//! |---|---|---|
//! | `HEALTHZ_ADDR` | None | The address of a [dedicated port](crate::server::HealthServer) |
//! | `HEALTHZ_DRAIN_DELAY` | `5s` | How long the app still serves after SIGTERM or Ctrl-C |
//! | `HEALTHZ_FINISH_LIMIT` | `4s` | How long it may then take to finish |
//! | `HEALTHZ_RUNTIME_LIMIT` | `30s` | The limit of `runtime`, or `off` |
//! | `HEALTHZ_EXIT_UNLESS_LIVE` | `off` | The grace of [`Health::exit_unless_live`] |
//! | `HEALTHZ_TTL`, `HEALTHZ_CHECKS__DB__TIMEOUT` and so on | | Each key of [`Settings`](crate::Settings) |
//!
//! An empty variable counts as not set.

#[cfg(feature = "actix")]
mod actix;
#[cfg(feature = "axum")]
mod axum;
mod builder;
mod environment;
mod leaks;
mod self_probe;
mod shutdown;

use std::sync::Arc;
use std::time::Duration;

pub use self::builder::ServiceBuilder;
use self::shutdown::Shutdown;
use crate::server::HealthServer;
use crate::{Endpoints, Flag, Health, Work};

/// The health of a whole process, from its start to its exit. Clones are cheap and share everything.
///
/// After SIGTERM or Ctrl-C it drains, and gives the app a limited time to finish. If `main` has not
/// returned half a second after that limit, it **ends the process**. The code is 0 if the app had
/// been stopped without an error, and 1 if not, as when its runtime is blocked.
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
    watchdog: crate::Watchdog,
    shutdown: Shutdown,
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

    /// What the checks `work` and `errors` watch. With [`run`](Self::run), tell it of each job.
    pub fn work(&self) -> &Work {
        &self.0.work
    }

    /// Resolves when the drain delay is over: the cue for a server to stop accepting. A worker has
    /// no balancer to wait for, so its cue is [`Health::draining`].
    pub fn drained(&self) -> impl Future<Output = ()> + Send + use<> {
        self.0.shutdown.drained()
    }

    /// Passes the check `started`, and runs `app`, such as a worker's loop or a tonic server. If that
    /// has not ended by the finish limit, it is dropped and the result is `Ok`.
    ///
    /// # Errors
    ///
    /// The error of `app`.
    pub async fn run<E>(&self, app: impl Future<Output = Result<(), E>>) -> Result<(), E> {
        self.0.started.pass();
        let mut leaks = tokio::task::JoinSet::new();
        leaks.spawn(leaks::watch(self.health().clone(), self.work().clone(), self.0.stuck_limit));
        self.0.shutdown.limit(app).await
    }
}
