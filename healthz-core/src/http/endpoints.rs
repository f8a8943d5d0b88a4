//! Where the routes are, and how they answer.

use std::fmt::Display;

use super::details::Details;
use super::identity::Identity;
use super::own_route::{Closure, OwnRoute};
use super::reply::Reply;
use crate::health::Health;
use crate::probe::Probe;
use crate::report::Report;

/// The form of the answers. It never changes which checks are asked.
///
/// # health-json
///
/// With either form, a request can ask for `?format=health-json`. In its `checks`, each check's name is a key,
/// whose first entry has `status`, `output` and these fields:
///
/// | Field | Holds |
/// |---|---|
/// | `componentId`, `componentType` | Its name, and always `component` |
/// | `observedValue`, `time` | How long its last run took, and when it ended. A handle gives zero, and the present |
/// | `description` | What a pass means |
/// | `history` | Its changes, oldest first, each with `status`, `output`, `detail` and `time` |
/// | `detail` | The text of its error |
/// | `enabled` | `false` if it is switched off, and otherwise absent |
///
/// The last four are our additions, which the draft allows.
///
/// Then each measured value has the key `CHECK:VALUE`, with the `status` and `time` of its check. Its
/// `observedUnit` is `count`, `s`, `bytes` or `percent`.
///
/// The draft reads a colon as the end of a name, so avoid colons in the names of checks. Such a check
/// keeps its exact key, but the keys of its values write the colon as `%3A`. A check `db:lag` shares its
/// key with the value `lag` of `db`, and comes first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// `{"health":"false","reason":"NOSPACE"}`, failing with 503.
    ///
    /// A tool that was written for etcd's main branch of August 2026 can notice these differences:
    ///
    /// - etcd has only `/health` in JSON, sent as `text/plain`, and here that path needs `health_alias()`. Its
    ///   `/livez` and `/readyz` are plain text, hold the text of errors, and do not check `NOSPACE`.
    /// - Its reason for an alarm is `ALARM NOSPACE`. It names only the first failure, and nothing on a 200.
    /// - Its `?exclude` takes one name, only of an alarm on `/health`, and leaves no line. Its `?verbose` ends
    ///   with `ok`, and is ignored on `/health`.
    /// - It refuses `HEAD` and `OPTIONS`. We ignore its `?serializable=true`.
    #[default]
    Etcd,
    /// The bytes of kube-apiserver: `ok`, or a line for each check, failing with 500.
    ///
    /// It differs from kube-apiserver in these ways:
    ///
    /// - The methods, the headers, the trailing slash and the limit on the query are ours.
    /// - It can also give health-json and the status page. `?format=html` works on the route of one check too.
    /// - It treats an `exclude` differently if that is empty, is a list, has spaces around it or is not ASCII.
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
    pub(super) default_routes: bool,
    pub(super) own_routes: Vec<OwnRoute>,
    pub(super) identity: Identity,
    pub(super) private_identity: Identity,
    pub(super) details: Details,
    pub(super) format: Format,
    pub(super) healthz_asks: Probe,
    pub(super) failure_status: Option<u16>,
    pub(super) health_alias: bool,
    pub(super) status_only: bool,
    pub(super) pass_other_methods: bool,
    #[cfg(feature = "html")]
    pub(super) html: bool,
}

impl Endpoints {
    /// `/healthz`, `/livez`, `/readyz` and `/startupz`, in etcd's format, without details.
    pub fn new(health: Health) -> Self {
        Self {
            health,
            prefix: String::new(),
            default_routes: true,
            own_routes: Vec::new(),
            identity: Identity::default(),
            private_identity: Identity::default(),
            details: Details::never(),
            format: Format::Etcd,
            healthz_asks: Probe::Ready,
            failure_status: None,
            health_alias: false,
            status_only: false,
            pass_other_methods: false,
            #[cfg(feature = "html")]
            html: false,
        }
    }

    /// Also answers `probe` at `path`, in the usual format and with the usual query options.
    ///
    /// The path is whole and exact. It takes nothing under it, not even a trailing slash that it
    /// does not have itself. It ignores [`prefix`](Self::prefix), and it wins over a default route.
    ///
    /// # Panics
    ///
    /// If the path was given before, or is not a plain one. It must start with `/`, and use only
    /// letters, digits and `/ _ . - ~ ! $ & ' ( ) + , ; = : @`. No part between slashes can be
    /// empty, `.` or `..`, or start with `:`.
    #[track_caller]
    pub fn route(self, path: impl Into<String>, probe: Probe) -> Self {
        self.own_route(OwnRoute { path: path.into(), probe, closure: None })
    }

    /// Also answers `probe` at `path`, with the status and the body that `reply` chooses. The path
    /// follows the rules of [`route`](Self::route), and the query is ignored.
    ///
    /// The closure runs for each request, on cached checks, and it must not block. If it panics,
    /// the answer is a 500. It gets the whole report whoever asks, so it alone decides what is
    /// shown: [`details`](Self::details), [`status_only`](Self::status_only),
    /// [`format`](Self::format) and [`failure_status`](Self::failure_status) do not apply.
    ///
    /// ```
    /// use healthz_core::{Endpoints, Health, Probe, Reply};
    /// use serde_json::json;
    ///
    /// let endpoints = Endpoints::new(Health::builder().build()?)
    ///     .route_with("/health", Probe::Ready, |report| match report.is_healthy() {
    ///         true => Reply::json(200, &json!({"status": "UP"})),
    ///         false => Reply::text(503, report.reason()),
    ///     })
    ///     .route_with("/ping", Probe::Live, |_| Reply::empty(204))
    ///     .without_default_routes();
    /// # Ok::<(), healthz_core::ConfigError>(())
    /// ```
    ///
    /// # Panics
    ///
    /// If the path was given before, or is not a plain one.
    #[track_caller]
    pub fn route_with(
        self,
        path: impl Into<String>,
        probe: Probe,
        reply: impl Fn(&Report) -> Reply + Send + Sync + 'static,
    ) -> Self {
        let path = path.into();
        let closure = Some(Closure::new(path.clone(), reply));
        self.own_route(OwnRoute { path, probe, closure })
    }

    #[track_caller]
    fn own_route(mut self, route: OwnRoute) -> Self {
        let path = &route.path;
        if let Some(fault) = route.fault() {
            panic!("the health path {path:?} {fault}");
        }
        let is_new = self.own_routes.iter().all(|earlier| earlier.path != *path);
        assert!(is_new, "the health path {path:?} is given twice");
        self.own_routes.push(route);
        self
    }

    /// Leaves `/healthz`, `/livez`, `/readyz`, `/startupz` and the [alias](Self::health_alias) to
    /// the app, with everything under them. Only the paths of [`route`](Self::route) and
    /// [`route_with`](Self::route_with) are answered.
    pub fn without_default_routes(mut self) -> Self {
        self.default_routes = false;
        self
    }

    /// Leaves methods other than `GET`, `HEAD` and `OPTIONS` to the app, in place of a 405. It is
    /// for a health path that the app shares, such as `/` in an app that has `POST /`.
    ///
    /// With `axum::router` they reach the app's routes for that path, but not its fallback.
    /// `HealthServer` has no app, so it answers them with 404.
    pub fn pass_other_methods(mut self) -> Self {
        self.pass_other_methods = true;
        self
    }

    /// Moves the default routes under `prefix`; its leading and trailing slashes are optional. Use
    /// this instead of a nested router or a scope, since the routes match the whole raw path.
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

    /// The name of the service, such as `checkout`, for the status page and health-json. It is cut
    /// at 128 bytes.
    pub fn service_name(mut self, name: impl Display) -> Self {
        self.identity.name = Identity::text(name);
        self
    }

    /// The version of the service, such as `env!("CARGO_PKG_VERSION")`, for the status page and
    /// health-json. It is cut at 128 bytes.
    pub fn service_version(mut self, version: impl Display) -> Self {
        self.identity.version = Identity::text(version);
        self
    }

    /// Which copy of the service this is, such as the name of its pod or host, for the status page
    /// and health-json. It is cut at 128 bytes.
    pub fn service_instance(mut self, instance: impl Display) -> Self {
        self.identity.instance = Identity::text(instance);
        self
    }

    /// A version and an instance that only readers whom [`details`](Self::details) admits get to
    /// see. Those of [`service_version`](Self::service_version) and
    /// [`service_instance`](Self::service_instance) win over them.
    #[doc(hidden)]
    pub fn private_identity(mut self, version: impl Display, instance: impl Display) -> Self {
        self.private_identity.version = Identity::text(version);
        self.private_identity.instance = Identity::text(instance);
        self
    }

    /// Answers `?format=html` with a status page, which reloads every 5 s.
    ///
    /// | Situation | What you see |
    /// |---|---|
    /// | The server is frozen | After 12 s the page turns grey and says that it is out of date. It returns with the server |
    /// | The server is away, or a proxy answers 502 | An error page, which may stay for minutes or for good. Reload it yourself |
    /// | A proxy's `Content-Security-Policy` lacks `style-src 'unsafe-inline'` | A plain page that never says that it is out of date. Read its "As of" time |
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
