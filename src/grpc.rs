//! `grpc.health.v1` for tonic 0.14, from the same checks, as Kubernetes' gRPC probe expects.
//!
//! | Service name | Asks |
//! |---|---|
//! | `""`, `readiness` | The readiness probe |
//! | `liveness`, `startup` | That probe |
//! | The name of a check or a group | That alone; the names above win over it |
//!
//! Passing and degraded are `SERVING`. An unknown name is `NOT_FOUND` for `Check`; for `Watch` it is
//! `SERVICE_UNKNOWN`, and the stream stays open in case the check is added.
//!
//! During a drain or maintenance, every check and group is `NOT_SERVING`, so that clients which watch
//! one of them leave. `liveness` and `startup` are not affected, so give a liveness probe the name `liveness`.
//!
//! `List` answers `UNIMPLEMENTED`, because `tonic-health` does not have that method.
//!
//! ```no_run
//! # async fn serve(health: healthz::Health) -> Result<(), Box<dyn std::error::Error>> {
//! let drained = health.drain_on_signal(std::time::Duration::from_secs(10));
//! tonic::transport::Server::builder()
//!     .add_service(healthz::grpc::service(health))
//!     .serve_with_shutdown("127.0.0.1:50051".parse()?, drained)
//!     .await?;
//! # Ok(())
//! # }
//! ```

use std::future::ready;
use std::time::Duration;

use futures_util::stream::{self, BoxStream, StreamExt};
use tonic::{Request, Response};
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_server::{self, HealthServer};
use tonic_health::pb::{HealthCheckRequest, HealthCheckResponse};

use crate::{Health, Probe, Report, Status};

/// The built-in check that fails during a drain or maintenance.
const SHUTDOWN: &str = "shutdown";
/// How long a `Watch` that is opened during a drain stays open. Clients reopen a stream at once if it
/// had a message, so without this they would spin.
const LINGER: Duration = Duration::from_secs(1);

/// The service, for tonic's `add_service`.
///
/// tonic's graceful shutdown waits for open streams, so each `Watch` sends its last state and ends
/// when a drain begins. One that is opened during the drain ends after a second. If you stop the
/// server without [`drain_on_signal`](Health::drain_on_signal) or [`drain_on`](Health::drain_on), call
/// [`drain`](Health::drain) first.
pub fn service(health: Health) -> HealthServer<HealthService> {
    HealthServer::new(HealthService(health))
}

/// What answers in the server that [`service`] gives.
#[derive(Clone, Debug)]
pub struct HealthService(Health);

#[tonic::async_trait]
impl health_server::Health for HealthService {
    async fn check(
        &self,
        request: Request<HealthCheckRequest>,
    ) -> tonic::Result<Response<HealthCheckResponse>> {
        match subject(request).ask(&self.0).await {
            None => Err(tonic::Status::not_found("no such check")),
            status => Ok(Response::new(answer(status))),
        }
    }

    type WatchStream = BoxStream<'static, tonic::Result<HealthCheckResponse>>;

    async fn watch(
        &self,
        request: Request<HealthCheckRequest>,
    ) -> tonic::Result<Response<Self::WatchStream>> {
        let (health, subject) = (self.0.clone(), subject(request));
        let linger = if health.is_draining() { LINGER } else { Duration::ZERO };
        let until_drain = subject.watch(&health).take_until(health.draining());
        let at_drain = stream::once(async move { subject.ask(&health).await });
        let statuses = until_drain.chain(at_drain);

        let mut last = None;
        let changes = statuses
            .map(answer)
            .filter(move |answer| ready(last.replace(*answer) != Some(*answer)));
        let end = stream::once(tokio::time::sleep(linger)).filter_map(async |()| None);
        Ok(Response::new(changes.map(Ok).chain(end).boxed()))
    }
}

enum Subject {
    Probe(Probe),
    Named(String),
}

impl Subject {
    async fn ask(&self, health: &Health) -> Option<Status> {
        match self {
            Self::Probe(probe) => Some(health.status(*probe).await),
            Self::Named(name) => {
                let status = health.report_named(name).await?.status();
                Some(status).max(health.peek(SHUTDOWN))
            }
        }
    }

    fn watch(&self, health: &Health) -> BoxStream<'static, Option<Status>> {
        let name = match self {
            Self::Probe(probe) => return health.watch(*probe).map(|it| Some(it.status())).boxed(),
            Self::Named(name) => name,
        };
        // The last status of the check, and that of `shutdown`, once each is known.
        let mut last = [None; 2];
        let watch = |index: usize, name: &str| health.watch_named(name).map(move |it| (index, it));
        let combine = move |(index, report): (usize, Option<Report>)| {
            last[index] = Some(report.as_ref().map(Report::status));
            ready(last[0].zip(last[1]).map(|(own, shutdown)| own.and(own.max(shutdown))))
        };
        stream::select(watch(0, name), watch(1, SHUTDOWN)).filter_map(combine).boxed()
    }
}

fn subject(request: Request<HealthCheckRequest>) -> Subject {
    let name = request.into_inner().service;
    match name.as_str() {
        "" | "readiness" => Subject::Probe(Probe::Ready),
        "liveness" => Subject::Probe(Probe::Live),
        "startup" => Subject::Probe(Probe::Startup),
        _ => Subject::Named(name),
    }
}

fn answer(status: Option<Status>) -> HealthCheckResponse {
    let status = match status.map(Status::is_healthy) {
        Some(true) => ServingStatus::Serving,
        Some(false) => ServingStatus::NotServing,
        None => ServingStatus::ServiceUnknown,
    };
    HealthCheckResponse { status: status.into() }
}
