//! Leases and the API server, with version 5 of the `kube` crate.
//!
//! As kube requires, the app chooses the Kubernetes version, with a feature such as `latest` in its
//! own dependency on `k8s-openapi`.
//!
//! The reasons are `UNAUTHORIZED` (401), `FORBIDDEN` (403), `NOT_FOUND`, `CONFLICT`, `EXHAUSTED`
//! (429), `HTTP_<status>`, `UNREACHABLE` and `TIMEOUT`.
//!
//! A default [`Client`] itself repeats a request that gets 429, 503 or 504, up to 15 times and with
//! growing pauses. While those answers go on, a run therefore ends as `TIMEOUT`, after about ten
//! requests. To see the real status at once, and to spare a server that is overloaded, give these
//! sources a client whose [`Config`](kube::Config) has `default_retry` set to `false`.
//!
//! ```
//! use healthz::kube::{LeaseRenewal, api_server};
//! use healthz::{Check, ConfigError, Health, gate};
//! use std::time::Duration;
//!
//! /// Renews a Lease in the central cluster, but only while our own API server answers.
//! fn agent(own: kube::Client, central: kube::Client) -> Result<Health, ConfigError> {
//!     let own = Check::readiness("apiserver", api_server(own));
//!     let renewal = gate(own.verdict(), LeaseRenewal::new(central, "agents", "eu-1"));
//!     Health::builder()
//!         .check(own)
//!         .check(Check::readiness("lease", renewal).every(Duration::from_secs(2)))
//!         .build()
//! }
//! ```

mod observer;
mod renewal;

use kube::client::Body;
use kube::{Client, Error};

pub use self::observer::lease_observer;
pub use self::renewal::LeaseRenewal;
use super::reason::{CONFLICT, ERROR, NOT_FOUND, UNAUTHORIZED, UNREACHABLE, status_failure};
use crate::{Failure, Source};

/// A source that passes while the API server answers `GET /readyz` with 200, and no other status.
/// That fails as soon as the server begins to shut down.
///
/// A pass does not prove that the client may do anything else, since everyone may ask for
/// `/readyz`. Behind a load balancer, it speaks only for the server that answered.
pub fn api_server(client: Client) -> impl Source + Clone {
    move || async move {
        let request = http::Request::get("/readyz").body(Body::empty())?;
        match client.send(request).await.map_err(failure)?.status() {
            http::StatusCode::OK => Ok(()),
            status => {
                Err(status_failure(status.as_u16()).detail(format_args!("the status is {status}")))
            }
        }
    }
}

fn status_of(error: &Error) -> Option<u16> {
    match error {
        Error::Api(status) => Some(status.code),
        _ => None,
    }
}

fn failure(error: Error) -> Failure {
    let failure = match (&error, status_of(&error)) {
        (_, Some(404)) => Failure::new(NOT_FOUND),
        (_, Some(409)) => Failure::new(CONFLICT),
        (_, Some(status)) => status_failure(status),
        (Error::Auth(_), _) => Failure::new(UNAUTHORIZED),
        (Error::Service(_) | Error::HyperError(_), _) => Failure::new(UNREACHABLE),
        _ => Failure::new(ERROR),
    };
    failure.caused_by(error)
}

/// The names go into a path, so one that is not a name would address something else.
fn validate_lease(namespace: &str, name: &str) -> Result<(), String> {
    let is_edge = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_name = |text: &str| {
        text.starts_with(is_edge)
            && text.ends_with(is_edge)
            && text.chars().all(|c| is_edge(c) || "-.".contains(c))
    };
    match [("namespace", namespace), ("name", name)].into_iter().find(|(_, text)| !is_name(text)) {
        Some((part, text)) => {
            Err(format!("the Lease's {part} {text:?} is not a Kubernetes name: a-z 0-9 - and ."))
        }
        None => Ok(()),
    }
}
