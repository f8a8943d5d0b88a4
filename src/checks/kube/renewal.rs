//! Renews a Lease: one write that is both a heartbeat and a check of the API server.

use std::fmt;
use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Node;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, OwnerReference};
use k8s_openapi::jiff::Timestamp;
use kube::api::PostParams;
use kube::{Api, Client, Resource, ResourceExt};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use super::{failure, status_of, validate_lease};
use crate::{ConfigError, Failure, Source};

const ATTEMPTS: usize = 3;
const RETRY_PAUSE: Duration = Duration::from_millis(200);
/// The client may retry a read for minutes, and the owner is not worth a missed renewal.
const NODE_PATIENCE: Duration = Duration::from_millis(500);
const DEFAULT_DURATION_SECONDS: i32 = 40;

type Decide = dyn Fn() -> Option<String> + Send + Sync;

/// A source that renews a Lease, and passes only if its write succeeded. Run it with
/// [`every`](crate::Check::every).
///
/// It creates the Lease if it is missing, and otherwise updates its cached copy with one request.
/// After a conflict, a deletion or an error of the server it reads the Lease again, for three
/// attempts in all. A default client adds [retries of its own](super) to each request. It needs
/// `get`, `create` and `update` on leases.
///
/// This is a heartbeat, not an election: it overwrites any other holder. So a pass does not prove
/// that this instance is the leader.
#[must_use = "a source does nothing until it is given to a `Check`"]
pub struct LeaseRenewal {
    client: Client,
    namespace: String,
    name: String,
    holder: String,
    duration: Option<Duration>,
    owner: Option<LeaseOwner>,
    annotations: Vec<(String, Box<Decide>)>,
    cached: Mutex<Option<Lease>>,
}

enum LeaseOwner {
    Given(OwnerReference),
    Node(String),
}

impl LeaseRenewal {
    /// Renews the Lease `namespace/name`, with `name` as its holder.
    pub fn new(client: Client, namespace: impl Into<String>, name: impl Into<String>) -> Self {
        let name = name.into();
        Self {
            client,
            namespace: namespace.into(),
            holder: name.clone(),
            name,
            duration: None,
            owner: None,
            annotations: Vec::new(),
            cached: Mutex::new(None),
        }
    }

    /// The holder's identity to write.
    pub fn holder(mut self, identity: impl Into<String>) -> Self {
        self.holder = identity.into();
        self
    }

    /// The duration to write, rounded up to seconds. By default a Lease keeps the one it has, and
    /// a new one gets 40 s.
    pub fn duration(mut self, duration: Duration) -> Self {
        self.duration = Some(duration);
        self
    }

    /// Makes `owner` an owner of the Lease, so that the Lease is deleted with it.
    pub fn owner(mut self, owner: OwnerReference) -> Self {
        self.owner = Some(LeaseOwner::Given(owner));
        self
    }

    /// Makes this Node the owner of a Lease that has none, as the kubelet does. Once the Node is
    /// deleted, it makes no new Lease, and fails as `NOT_FOUND`. If the Node cannot be read for another
    /// reason, the Lease is written all the same, and the next write tries again.
    pub fn owned_by_node(mut self, node: impl Into<String>) -> Self {
        self.owner = Some(LeaseOwner::Node(node.into()));
        self
    }

    /// Calls `decide` for every write, retries included: `Some` sets the annotation, and `None`
    /// removes it. Other annotations are left alone.
    pub fn annotation(
        mut self,
        key: impl Into<String>,
        decide: impl Fn() -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        self.annotations.push((key.into(), Box::new(decide)));
        self
    }

    async fn attempt(&self) -> kube::Result<Lease> {
        let leases = Api::<Lease>::namespaced(self.client.clone(), &self.namespace);
        let cached = self.cached.lock().take();
        let existing = match cached {
            None => leases.get_opt(&self.name).await?,
            cached => cached,
        };
        let params = PostParams::default();
        match existing {
            Some(lease) => leases.replace(&self.name, &params, &self.renewed(lease).await?).await,
            None => leases.create(&params, &self.renewed(Lease::default()).await?).await,
        }
    }

    async fn renewed(&self, mut lease: Lease) -> kube::Result<Lease> {
        lease.metadata.name = Some(self.name.clone());
        if let Some(owner) = self.missing_owner(&lease).await? {
            let owners = lease.owner_references_mut();
            owners.retain(|old| (&old.kind, &old.name) != (&owner.kind, &owner.name));
            owners.push(owner);
        }
        for (key, decide) in &self.annotations {
            match decide() {
                Some(value) => lease.annotations_mut().insert(key.clone(), value),
                None => lease.annotations_mut().remove(key),
            };
        }
        let spec = lease.spec.get_or_insert_default();
        let seconds = self.duration.map(|duration| duration.as_secs_f64().ceil() as i32);
        spec.lease_duration_seconds =
            seconds.or(spec.lease_duration_seconds).or(Some(DEFAULT_DURATION_SECONDS));
        spec.holder_identity = Some(self.holder.clone());
        spec.renew_time = Some(MicroTime(Timestamp::now()));
        Ok(lease)
    }

    async fn missing_owner(&self, lease: &Lease) -> kube::Result<Option<OwnerReference>> {
        let owners = lease.owner_references();
        Ok(match &self.owner {
            Some(LeaseOwner::Given(owner)) if !owners.contains(owner) => Some(owner.clone()),
            Some(LeaseOwner::Node(node)) if owners.is_empty() => {
                let nodes = Api::<Node>::all(self.client.clone());
                match timeout(NODE_PATIENCE, nodes.get(node)).await {
                    Ok(Ok(node)) => node.owner_ref(&()),
                    // Nothing would ever delete the Lease of a Node that is gone.
                    Ok(Err(error)) if status_of(&error) == Some(404) => return Err(error),
                    _ => None,
                }
            }
            _ => None,
        })
    }
}

impl Source for LeaseRenewal {
    async fn check(&self) -> Result<(), Failure> {
        let mut attempts = 0;
        loop {
            attempts += 1;
            let error = match self.attempt().await {
                Ok(lease) => {
                    *self.cached.lock() = Some(lease);
                    return Ok(());
                }
                Err(error) => error,
            };
            match status_of(&error) {
                Some(404 | 409) if attempts < ATTEMPTS => {}
                Some(500..) | None if attempts < ATTEMPTS => sleep(RETRY_PAUSE).await,
                _ => return Err(failure(error)),
            }
        }
    }

    fn validate_source(&self) -> Result<(), ConfigError> {
        if self.duration == Some(Duration::ZERO) {
            return Err(ConfigError::new("the Lease's `duration` must be greater than zero"));
        }
        validate_lease(&self.namespace, &self.name).map_err(ConfigError::new)
    }
}

impl fmt::Debug for LeaseRenewal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LeaseRenewal")
            .field("namespace", &self.namespace)
            .field("name", &self.name)
            .finish_non_exhaustive()
    }
}
