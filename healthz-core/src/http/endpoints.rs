//! Where the routes are, and how they answer.

use super::details::Details;
use crate::health::Health;
use crate::probe::Probe;

/// The form of the answers. It never changes which checks are asked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// `{"health":"false","reason":"NOSPACE"}`, failing with 503.
    #[default]
    Etcd,
    /// The bytes of kube-apiserver: `ok`, or a line for each check, failing with 500.
    Kubernetes,
}

/// The health routes of a [`Health`], with their options. Every adapter takes one of these, or a
/// plain `Health` for the defaults.
///
/// ```
/// use healthz_core::{Details, Endpoints, Format, Health, Probe};
///
/// let endpoints = Endpoints::new(Health::builder().build()?)
///     .prefix("/internal")
///     .details(Details::token("s3cret"))
///     .format(Format::Kubernetes)
///     .healthz_asks(Probe::Live);
/// # Ok::<(), healthz_core::ConfigError>(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "endpoints do nothing until they are given to an adapter"]
pub struct Endpoints {
    pub(super) health: Health,
    /// Empty, or with a leading slash and no trailing one.
    pub(super) prefix: String,
    pub(super) details: Details,
    pub(super) format: Format,
    pub(super) healthz_asks: Probe,
    pub(super) failure_status: Option<u16>,
    pub(super) health_alias: bool,
    pub(super) status_only: bool,
    #[cfg(feature = "html")]
    pub(super) html: bool,
}

impl Endpoints {
    /// `/healthz`, `/livez`, `/readyz` and `/startupz`, in etcd's format, without details.
    pub fn new(health: Health) -> Self {
        Self {
            health,
            prefix: String::new(),
            details: Details::never(),
            format: Format::Etcd,
            healthz_asks: Probe::Ready,
            failure_status: None,
            health_alias: false,
            status_only: false,
            #[cfg(feature = "html")]
            html: false,
        }
    }

    /// Moves every route under `prefix`; its leading and trailing slashes are optional. Use this
    /// instead of a nested router or a scope, since the routes match the whole raw path.
    ///
    /// # Panics
    ///
    /// If the prefix has characters other than `A-Z a-z 0-9 _ . - ~ /`, or a part `.` or `..`.
    /// Clients and routers rewrite those, so no probe would reliably arrive.
    #[track_caller]
    pub fn prefix(mut self, prefix: impl Into<String>) -> Self {
        let prefix = prefix.into();
        let parts = prefix.split('/').filter(|part| !part.is_empty());
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "_.-~".contains(c);
        assert!(
            parts.clone().all(|part| part.chars().all(is_plain) && !matches!(part, "." | "..")),
            "the health prefix {prefix:?} must be a plain path: A-Z a-z 0-9 _ . - ~ and /, with no part \".\" or \"..\""
        );
        self.prefix = parts.flat_map(|part| ["/", part]).collect();
        self
    }

    /// Who may see the private details of failures. The default is no one.
    pub fn details(mut self, details: Details) -> Self {
        self.details = details;
        self
    }

    /// The form of the answers. The default is etcd's.
    pub fn format(mut self, format: Format) -> Self {
        self.format = format;
        self
    }

    /// What `/healthz` asks. The default is [`Probe::Ready`]: everything, as etcd's `/health` does.
    /// For charts that use `/healthz` as a liveness probe, choose [`Probe::Live`].
    pub fn healthz_asks(mut self, probe: Probe) -> Self {
        self.healthz_asks = probe;
        self
    }

    /// The status of a failing answer, in place of the format's 503 or 500.
    ///
    /// # Panics
    ///
    /// If it is not 4xx or 5xx, which probers would count as healthy.
    #[track_caller]
    pub fn failure_status(mut self, status: u16) -> Self {
        assert!(
            (400..600).contains(&status),
            "the failure status must be 4xx or 5xx, not {status}"
        );
        self.failure_status = Some(status);
        self
    }

    /// Also answers etcd's `/health`, as `/healthz`.
    pub fn health_alias(mut self) -> Self {
        self.health_alias = true;
        self
    }

    /// For a public port: whoever [`details`](Self::details) does not admit gets the verdict alone.
    /// For them there are no names or reasons, the routes of checks and groups are 404, and
    /// `exclude` is ignored, since it would let them guess names.
    pub fn status_only(mut self) -> Self {
        self.status_only = true;
        self
    }

    /// Answers `?format=html` with a status page.
    #[cfg(feature = "html")]
    pub fn html(mut self) -> Self {
        self.html = true;
        self
    }
}

impl From<Health> for Endpoints {
    fn from(health: Health) -> Self {
        Self::new(health)
    }
}
