//! Watches another holder's Lease.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::{Api, Client};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{failure, validate_lease};
use crate::reason::{STALE, UNCONFIRMED};
use crate::{ConfigError, Failure, Source};

/// A source that fails as `STALE` once the renew time of the Lease `namespace/name` has not changed
/// for `limit`, and as `NOT_FOUND` while there is no such Lease.
///
/// Only our own clock is used, since the holder's may be wrong. So until it has seen a renewal
/// happen, it cannot know that the Lease is alive, and is degraded, as `UNCONFIRMED`. Run it with an
/// [`every`](crate::Check::every) well under `limit`. It needs `get` on leases.
///
/// A pass does not prove that the holder is doing its work.
pub fn lease_observer(
    client: Client,
    namespace: impl Into<String>,
    name: impl Into<String>,
    limit: Duration,
) -> impl Source {
    Observer {
        client,
        namespace: namespace.into(),
        name: name.into(),
        limit,
        seen: Mutex::new(None),
    }
}

struct Observer {
    client: Client,
    namespace: String,
    name: String,
    limit: Duration,
    seen: Mutex<Option<Seen>>,
}

struct Seen {
    renew_time: Option<MicroTime>,
    first: Instant,
    last: Instant,
    /// The look before `first` was recent and found another time, so the renewal is recent too.
    is_confirmed: bool,
}

impl Source for Observer {
    async fn check(&self) -> Result<(), Failure> {
        let leases = Api::<Lease>::namespaced(self.client.clone(), &self.namespace);
        let lease = leases.get(&self.name).await.map_err(failure)?;
        let (renew_time, now) = (lease.spec.and_then(|spec| spec.renew_time), Instant::now());

        let mut slot = self.seen.lock();
        let earlier = slot.take();
        let seen = slot.insert(match earlier {
            Some(seen) if seen.renew_time == renew_time => Seen { last: now, ..seen },
            earlier => {
                let is_confirmed = renew_time.is_some()
                    && earlier.is_some_and(|seen| now - seen.last < self.limit);
                Seen { renew_time, first: now, last: now, is_confirmed }
            }
        });
        match now - seen.first {
            silence if silence >= self.limit => {
                Err(Failure::new(STALE).detail(format!("not renewed for {silence:.0?}")))
            }
            _ if seen.is_confirmed => Ok(()),
            _ => Err(Failure::warning(UNCONFIRMED).detail("no renewal has been seen yet")),
        }
    }

    fn validate_source(&self) -> Result<(), ConfigError> {
        if self.limit.is_zero() {
            return Err(ConfigError::new("the Lease observer's limit must be greater than zero"));
        }
        validate_lease(&self.namespace, &self.name).map_err(ConfigError::new)
    }
}
