//! The declaration of a check, and what makes one valid.

mod name;
mod overrides;
mod policy;
#[cfg(feature = "settings")]
mod settings;

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

pub(crate) use self::name::SHUTDOWN;
pub(crate) use self::overrides::Overrides;
pub(crate) use self::policy::{
    DEFAULT_DEADLINE, Lifetime, Options, Policy, STALE_MARGIN, shortest_interval,
};
#[cfg(feature = "settings")]
pub use self::settings::Settings;
use crate::error::ConfigError;
use crate::failure::Failure;
use crate::probe::Class;
use crate::source::{AnySource, Runnable, Source};

/// A named [`Source`], its class and its options.
///
/// Options are validated when the check is given to [`build`](crate::HealthBuilder::build) or
/// [`add`](crate::Health::add). `Duration::MAX` means never, wherever it is used.
///
/// A name is 1 to 128 characters of `A-Z a-z 0-9 _ . - :`, with `/` between parts. Checks and
/// groups share one case-sensitive set of names, in which `shutdown` is taken.
#[must_use = "a check does nothing until it is given to a `Health`"]
pub struct Check {
    label: Label,
    source: Result<AnySource, ConfigError>,
    options: Options,
    verdict: VerdictSlot,
}

/// How a check is shown, and the names that it goes by or refers to.
#[derive(Debug)]
pub(crate) struct Label {
    pub(crate) name: Arc<str>,
    pub(crate) class: Class,
    pub(crate) groups: Vec<Arc<str>>,
    pub(crate) excused_by: Vec<Arc<str>>,
    pub(crate) is_excused_by_readiness: bool,
    pub(crate) description: Option<String>,
    pub(crate) is_enabled: bool,
    pub(crate) is_optional: bool,
}

impl Label {
    pub(crate) fn has_excuses(&self) -> bool {
        self.is_excused_by_readiness || !self.excused_by.is_empty()
    }
}

/// Filled by the engine with a source that reads the running check.
pub(crate) type VerdictSlot = Arc<OnceLock<Box<dyn Runnable>>>;

/// A check that has passed validation.
pub(crate) struct ValidCheck {
    pub(crate) label: Label,
    pub(crate) source: AnySource,
    pub(crate) policy: Policy,
    pub(crate) verdict: VerdictSlot,
}

impl Check {
    /// A check whose failure a restart would cure. It fails `/livez`, `/readyz` and `/healthz`.
    /// Never use it for a dependency: an outage would restart every instance.
    pub fn liveness(name: impl Into<String>, source: impl Source) -> Self {
        Self::new(name.into(), Class::Liveness, source)
    }

    /// A check whose failure means "send no traffic now". It fails `/readyz` and `/healthz`.
    pub fn readiness(name: impl Into<String>, source: impl Source) -> Self {
        Self::new(name.into(), Class::Readiness, source)
    }

    /// A check that fails `/startupz`, `/readyz` and `/healthz` until start-up has finished. Once
    /// it has passed it stays passed and never runs again. A warning lets the probes pass, but
    /// the check goes on running, and can fail again.
    pub fn startup(name: impl Into<String>, source: impl Source) -> Self {
        Self::new(name.into(), Class::Startup, source)
    }

    fn new(name: String, class: Class, source: impl Source) -> Self {
        Self {
            label: Label {
                name: name.into(),
                class,
                groups: Vec::new(),
                excused_by: Vec::new(),
                is_excused_by_readiness: false,
                description: None,
                is_enabled: true,
                is_optional: false,
            },
            source: AnySource::new(source),
            options: Options::default(),
            verdict: VerdictSlot::default(),
        }
    }

    /// How long a result is served, counted from the end of its run. After that the next probe
    /// starts a run and waits for it. The default is 1 s, and zero is allowed.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.options.ttl = Some(ttl);
        self
    }

    /// The [`ttl`](Self::ttl) of a failure. By default they are the same, or this is
    /// [`tolerate`](Self::tolerate) if that is shorter.
    pub fn failure_ttl(mut self, ttl: Duration) -> Self {
        self.options.failure_ttl = Some(ttl);
        self
    }

    /// How long a run may take before it is dropped and counts as `TIMEOUT`. The default is 5 s.
    /// Probes wait only for the shorter [`deadline`](crate::HealthBuilder::deadline).
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.options.timeout = Some(timeout);
        self
    }

    /// Runs in the background, with this wait between runs, in place of the TTLs. Jitter shortens
    /// each wait by up to a tenth, so that a fleet spreads out. Probes wait only for the first
    /// result.
    pub fn every(mut self, interval: Duration) -> Self {
        self.options.every = Some(Some(interval));
        self
    }

    /// The age at which a result becomes `STALE`. Keep it above the TTL or the interval by more
    /// than a run takes. The default is above them by a minute, or by the timeout and 10 s if that
    /// is longer.
    ///
    /// A result that becomes too old while a probe waits for a slower check is run again. If the
    /// age is shorter than a run, the probe gives up after five runs, and fails as `STALE`.
    pub fn max_age(mut self, age: Duration) -> Self {
        self.options.max_age = Some(age);
        self
    }

    /// How many runs in a row must fail before a passing check does; until then it is degraded.
    /// The default is 1. The first result decides at once, as does the first after a gap beyond
    /// [`max_age`](Self::max_age).
    pub fn failure_threshold(mut self, runs: u32) -> Self {
        self.options.failure_threshold = Some(runs);
        self
    }

    /// How many runs in a row must pass before a failing check does. The default is 1.
    pub fn success_threshold(mut self, runs: u32) -> Self {
        self.options.success_threshold = Some(runs);
        self
    }

    /// After a first pass, failing for less than this only degrades the check. `Duration::MAX`
    /// makes it required to start and optional afterwards, so that the outage of a shared database
    /// does not empty the fleet.
    pub fn tolerate(mut self, duration: Duration) -> Self {
        self.options.tolerate = Some(duration);
        self
    }

    /// Makes a readiness check fail `/livez` too, once it has failed for this long without a break.
    /// That takes a run that fails at or after the limit: a cached failure is not enough.
    ///
    /// Time that is `PENDING` or [tolerated](Self::tolerate) does not count. Any run that passes is
    /// a break, and so is a gap beyond [`max_age`](Self::max_age). Never use it for a shared
    /// dependency.
    pub fn restart_after(mut self, duration: Duration) -> Self {
        self.options.restart_after = Some(duration);
        self
    }

    /// While the check or group of this name does not pass, a failure of this check only degrades
    /// it, with a reason such as `STUCK (excused by db)`. A warning such as `BUSY` is no pass, and
    /// nor is a tolerated failure. Call it again for another dependency.
    ///
    /// Once the dependency is back, this check gets time to recover. That is its source's own limit
    /// or window. For a source that has none it is 30 s, or as long as its new runs can take.
    ///
    /// Whoever asks this check starts the runs of the dependency too, and waits for none of them. A
    /// failure counts only after a run of the dependency that began since then has passed, so it can
    /// be late by the dependency's TTL and one probe. For stuck work, a run from the second half of
    /// its limit will do.
    ///
    /// A dependency that is removed or switched off while in trouble goes on excusing this check until
    /// that passes. A [self-inflicted](Failure::self_inflicted) failure excuses nothing, and nor does
    /// a run that a blocked runtime never gets to. An unknown name, or a circle, is an error.
    pub fn excused_by(mut self, name: impl Into<String>) -> Self {
        self.label.excused_by.push(name.into().into());
        self
    }

    /// Like [`excused_by`](Self::excused_by) for every required readiness check, also one that is
    /// added later. Each excuses it only while it fails, or warns as `BUSY`.
    ///
    /// [Stuck work](crate::Work::stuck_after) is also excused by an optional readiness check that
    /// fails, if that passed within one stuck limit before the waiting began, or later.
    pub fn excused_by_readiness(mut self) -> Self {
        self.label.is_excused_by_readiness = true;
        self
    }

    /// Makes its failure degrade the probes instead of failing them. Its own route still fails.
    pub fn optional(mut self) -> Self {
        self.options.optional = Some(true);
        self
    }

    /// With `false`, switches it off: it never runs, counts as passing, and shows as off. Its name
    /// and its routes stay. An operator can do the same with `enabled = false` in the settings.
    pub fn enabled(mut self, enabled: bool) -> Self {
        self.options.enabled = Some(enabled);
        self
    }

    /// Puts it in a group, which has its own route and can be excluded as one. Call it again for
    /// another group.
    pub fn group(mut self, name: impl Into<String>) -> Self {
        let name = name.into().into();
        if !self.label.groups.contains(&name) {
            self.label.groups.push(name);
        }
        self
    }

    /// Says what a pass proves. The text is as public as the name.
    pub fn describe(mut self, text: impl Into<String>) -> Self {
        self.label.description = Some(text.into());
        self
    }

    /// A source that gives this check's verdict and shares its cache and its runs: the condition
    /// for a [`gate`](crate::gate). It fails while this check is not part of a
    /// [`Health`](crate::Health).
    ///
    /// It waits for a run of this check, up to its timeout. If this check is healthy and one more
    /// failure would only degrade it, as with [`tolerate`](Self::tolerate), it waits only briefly. So
    /// a hang which this check rides out does not time out the one that asks.
    pub fn verdict(&self) -> impl Source + Clone + use<> {
        let (slot, name) = (self.verdict.clone(), self.label.name.clone());
        move || async move {
            match slot.get() {
                Some(verdict) => verdict.run().await,
                None => Err(Failure::error().detail(format!("the check {name:?} was never added"))),
            }
        }
    }

    pub(crate) fn name(&self) -> &Arc<str> {
        &self.label.name
    }

    /// `overrides` win over the check's own options, and those over `defaults`.
    pub(crate) fn validate(
        self,
        overrides: Options,
        defaults: Options,
    ) -> Result<ValidCheck, String> {
        let Self { mut label, source, options, verdict } = self;
        name::validate(&label.name)?;
        for group in &label.groups {
            name::validate(group).map_err(|cause| format!("group {group:?}: {cause}"))?;
        }
        let options = overrides.or(options);
        label.is_enabled = options.enabled != Some(false);
        label.is_optional = options.optional == Some(true);
        let source = match source {
            // A bad address, say, is a reason to switch a check off.
            Err(_) if !label.is_enabled => AnySource::Run(Box::new(|| async { Ok(()) })),
            source => source.map_err(|error| error.to_string())?,
        };
        let options = match (&source, options.needs_a_run()) {
            (AnySource::Run(_), _) => options.or(defaults),
            (AnySource::Handle(_), None) => Options { timeout: Some(Duration::MAX), ..options },
            (AnySource::Handle(_), Some(option)) => {
                return Err(format!("`{option}` does not apply to a handle, which has no runs"));
            }
        };
        let source = if label.is_enabled { source } else { AnySource::off() };
        let policy = Policy::new(label.class, matches!(source, AnySource::Run(_)), options)?;
        Ok(ValidCheck { policy, label, source, verdict })
    }
}

impl fmt::Debug for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Check")
            .field("name", &self.label.name)
            .field("class", &self.label.class)
            .finish_non_exhaustive()
    }
}
