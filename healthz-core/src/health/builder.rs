//! Declares a `Health`.

use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;

use super::{Health, Owner};
use crate::check::{Check, Options, Overrides};
use crate::engine::{Context, Engine};
use crate::error::ConfigError;
use crate::journal::ServiceJournal;
use crate::state::Deadline;

/// Declares the checks of a [`Health`] and their defaults. The order of the calls does not matter,
/// except that checks are listed in the order given. The defaults skip handles.
#[derive(Debug, Default)]
#[must_use = "a builder does nothing until `build` is called"]
pub struct HealthBuilder {
    checks: Vec<Check>,
    defaults: Options,
    deadline: Option<Duration>,
    runtime: Option<Handle>,
    overrides: Overrides,
}

impl HealthBuilder {
    /// Adds a check.
    pub fn check(mut self, check: Check) -> Self {
        self.checks.push(check);
        self
    }

    /// Adds each of these checks.
    pub fn checks(mut self, checks: impl IntoIterator<Item = Check>) -> Self {
        self.checks.extend(checks);
        self
    }

    /// The default for [`Check::ttl`].
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.defaults.ttl = Some(ttl);
        self
    }

    /// The default for [`Check::failure_ttl`].
    pub fn failure_ttl(mut self, ttl: Duration) -> Self {
        self.defaults.failure_ttl = Some(ttl);
        self
    }

    /// The default for [`Check::timeout`].
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.defaults.timeout = Some(timeout);
        self
    }

    /// A probe waits for a run only until that run is this old. Then it answers from the last
    /// result, and the run goes on. The default is 800 ms, inside the kubelet's 1 s.
    ///
    /// The default has one exception. If a check's last result was a pass and is too old only
    /// because nobody asked, readiness and startup wait for its new run, up to its timeout. A
    /// deadline that is set here has no exception.
    pub fn deadline(mut self, deadline: Duration) -> Self {
        self.deadline = Some(deadline);
        self
    }

    /// The runtime for all runs; it needs tokio's time driver. The default is the runtime current
    /// at `build` or, if there is none, that of whoever probes.
    pub fn runtime(mut self, runtime: Handle) -> Self {
        self.runtime = Some(runtime);
        self
    }

    /// Applies an operator's settings, which win over the same options in code. A later call
    /// replaces an earlier one.
    #[cfg(feature = "settings")]
    pub fn settings(mut self, settings: crate::Settings) -> Self {
        self.overrides = settings.into_overrides();
        self
    }

    /// Validates everything, then starts the background checks.
    ///
    /// # Errors
    ///
    /// A bad or duplicate name, an option that makes no sense, or settings for an unknown check.
    pub fn build(self) -> Result<Health, ConfigError> {
        let Self { checks, defaults, deadline, runtime, overrides } = self;
        let deadline = overrides.deadline.or(deadline);
        if deadline == Some(Duration::ZERO) {
            return Err(ConfigError::new("`deadline` must be greater than zero"));
        }
        let overrides = overrides.resolve(checks.iter().map(|check| &**check.name()))?;
        let defaults = overrides.defaults.or(defaults);
        let deadline = deadline.map_or(Deadline::Default, Deadline::Set);
        let context = Context::new(runtime, deadline, Some(ServiceJournal::default()));
        let health = Health(Arc::new(Owner {
            lifecycle: context.lifecycle.clone(),
            engine: Arc::new(Engine::new(context)),
            defaults,
            overrides,
            statuses: Default::default(),
        }));
        let (engine, mut nodes) = (health.engine(), Vec::new());
        for check in checks {
            let name = check.name().clone();
            let node = health.validate(check).and_then(|check| engine.insert(check));
            nodes.push(node.map_err(|cause| ConfigError::about("check", &name, cause))?);
        }
        // Only now, since a check may be declared before the one that excuses it.
        for node in &nodes {
            let found = engine.find_dependencies(&node.label);
            found.map_err(|cause| ConfigError::about("check", &node.label.name, cause))?;
        }
        defaults.validate().map_err(|cause| ConfigError::new(format!("the default {cause}")))?;
        nodes.iter().for_each(|node| node.start());
        Ok(health)
    }
}
