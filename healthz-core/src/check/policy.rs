//! Options as they were given, and the policy that they resolve to.

use std::time::Duration;

use crate::clock::is_never;
use crate::probe::{Class, Probe};

const DEFAULT_TTL: Duration = Duration::from_secs(1);
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5);
pub(crate) const DEFAULT_DEADLINE: Duration = Duration::from_millis(800);
/// How long a result stays usable after the next run was due, at least.
pub(crate) const STALE_MARGIN: Duration = Duration::from_secs(60);
/// What that leaves beyond a long timeout, for a run that starts late.
const LATE_START: Duration = Duration::from_secs(10);

/// What a check, the builder or the settings have set.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Options {
    pub(crate) ttl: Option<Duration>,
    pub(crate) failure_ttl: Option<Duration>,
    pub(crate) timeout: Option<Duration>,
    /// `Some(None)` switches it off.
    pub(crate) every: Option<Option<Duration>>,
    pub(crate) max_age: Option<Duration>,
    pub(crate) failure_threshold: Option<u32>,
    pub(crate) success_threshold: Option<u32>,
    pub(crate) tolerate: Option<Duration>,
    pub(crate) restart_after: Option<Duration>,
    pub(crate) optional: Option<bool>,
    pub(crate) enabled: Option<bool>,
}

impl Options {
    /// These options, with `fallback` filling the gaps.
    pub(crate) fn or(self, fallback: Self) -> Self {
        Self {
            ttl: self.ttl.or(fallback.ttl),
            failure_ttl: self.failure_ttl.or(fallback.failure_ttl),
            timeout: self.timeout.or(fallback.timeout),
            every: self.every.or(fallback.every),
            max_age: self.max_age.or(fallback.max_age),
            failure_threshold: self.failure_threshold.or(fallback.failure_threshold),
            success_threshold: self.success_threshold.or(fallback.success_threshold),
            tolerate: self.tolerate.or(fallback.tolerate),
            restart_after: self.restart_after.or(fallback.restart_after),
            optional: self.optional.or(fallback.optional),
            enabled: self.enabled.or(fallback.enabled),
        }
    }

    /// The `max_age` of a result whose successor is due after `fresh`.
    pub(crate) fn max_age_after(&self, fresh: Duration) -> Duration {
        let timeout = self.timeout.filter(|&timeout| !is_never(timeout));
        let margin = STALE_MARGIN.max(timeout.unwrap_or_default() + LATE_START);
        self.max_age.unwrap_or(fresh.saturating_add(margin))
    }

    /// The first option set here that only a source with runs can have.
    pub(super) fn needs_a_run(&self) -> Option<&'static str> {
        first_true([
            ("ttl", self.ttl.is_some()),
            ("failure_ttl", self.failure_ttl.is_some()),
            ("timeout", self.timeout.is_some()),
            ("every", self.every.flatten().is_some()),
            ("max_age", self.max_age.is_some()),
            ("failure_threshold", self.failure_threshold.is_some()),
            ("success_threshold", self.success_threshold.is_some()),
        ])
    }

    pub(crate) fn validate(&self) -> Result<(), String> {
        let every = self.every.flatten();
        let zero = first_true([
            ("timeout", self.timeout == Some(Duration::ZERO)),
            ("every", every == Some(Duration::ZERO)),
            ("max_age", self.max_age == Some(Duration::ZERO)),
            ("failure_threshold", self.failure_threshold == Some(0)),
            ("success_threshold", self.success_threshold == Some(0)),
        ]);
        if let Some(option) = zero {
            return Err(format!("`{option}` must be greater than zero"));
        }
        let Some(max_age) = self.max_age.filter(|&age| !is_never(age)) else { return Ok(()) };
        let longest_ttl = self.ttl.unwrap_or(DEFAULT_TTL).max(self.failure_ttl.unwrap_or_default());
        let needs_continuity = first_true([
            ("failure_threshold", self.failure_threshold > Some(1)),
            ("success_threshold", self.success_threshold > Some(1)),
            ("restart_after", self.restart_after.is_some_and(|after| !is_never(after))),
        ]);
        match (every, needs_continuity) {
            (Some(every), _) if max_age <= every && !is_never(every) => Err(format!(
                "`max_age` ({max_age:?}) must be longer than `every` ({every:?}), \
                 or each result goes stale before the next has come"
            )),
            (None, Some(option)) if max_age <= longest_ttl => Err(format!(
                "`max_age` ({max_age:?}) must be longer than the TTL ({longest_ttl:?}), \
                 or each run comes after a gap and `{option}` has no effect"
            )),
            _ => Ok(()),
        }
    }
}

fn first_true<const N: usize>(options: [(&'static str, bool); N]) -> Option<&'static str> {
    options.into_iter().find_map(|(name, is_true)| is_true.then_some(name))
}

/// How long one result lasts.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Lifetime {
    /// Until the next run is due.
    pub(crate) fresh: Duration,
    /// Until it is `STALE`.
    pub(crate) usable: Duration,
}

/// The options of one check, with every default filled in.
#[derive(Debug)]
pub(crate) struct Policy {
    pub(crate) class: Class,
    /// False for a handle.
    pub(crate) has_runs: bool,
    /// Whether runs follow a timer instead of probes.
    pub(crate) background: bool,
    pub(crate) pass: Lifetime,
    pub(crate) failure: Lifetime,
    pub(crate) timeout: Duration,
    pub(crate) failure_threshold: u32,
    pub(crate) success_threshold: u32,
    pub(crate) tolerate: Duration,
    pub(crate) restart_after: Duration,
}

impl Policy {
    pub(super) fn new(class: Class, has_runs: bool, options: Options) -> Result<Self, String> {
        options.validate()?;
        let restart_after = options.restart_after.unwrap_or(Duration::MAX);
        if !is_never(restart_after) && class != Class::Readiness {
            return Err(format!(
                "`restart_after` is for readiness checks, and this is a {class} check"
            ));
        }
        let every = options.every.flatten();
        let lifetime = |ttl: Duration| {
            let fresh = every.unwrap_or(ttl);
            let usable = options.max_age_after(fresh);
            // A probe must be able to replace a result that it may no longer use.
            Lifetime { fresh: every.unwrap_or(ttl.min(usable)), usable }
        };
        let ttl = options.ttl.unwrap_or(DEFAULT_TTL);
        let tolerate = options.tolerate.unwrap_or_default();
        // A failure that is kept for longer than it is tolerated would count with no second run.
        let failure_ttl = if tolerate.is_zero() { ttl } else { ttl.min(tolerate) };
        Ok(Self {
            class,
            has_runs,
            background: every.is_some(),
            pass: lifetime(ttl),
            failure: lifetime(options.failure_ttl.unwrap_or(failure_ttl)),
            timeout: options.timeout.unwrap_or(DEFAULT_TIMEOUT),
            failure_threshold: options.failure_threshold.unwrap_or(1),
            success_threshold: options.success_threshold.unwrap_or(1),
            tolerate,
            restart_after,
        })
    }

    /// Whether `probe` counts this check, now or once it wants a restart.
    pub(crate) fn concerns(&self, probe: Probe) -> bool {
        match probe {
            Probe::Live => self.class == Class::Liveness || !is_never(self.restart_after),
            Probe::Ready => true,
            Probe::Startup => self.class == Class::Startup,
        }
    }

    /// Whether `probe` counts this check only once it has failed for all of `restart_after`.
    pub(crate) fn counts_only_for_restart(&self, probe: Probe) -> bool {
        probe == Probe::Live && self.class != Class::Liveness
    }

    /// How long its runs can take to show a recovery. Zero for a handle.
    pub(crate) fn run_cycle(&self) -> Duration {
        let finite = |time: Duration| if is_never(time) { Duration::ZERO } else { time };
        let cycle = finite(self.failure.fresh) + finite(self.timeout);
        if self.has_runs { cycle.saturating_mul(self.success_threshold) } else { Duration::ZERO }
    }

    /// How long the new run of a lapsed check may take.
    pub(crate) fn lapse_timeout(&self) -> Duration {
        if is_never(self.timeout) { STALE_MARGIN } else { self.timeout }
    }

    pub(crate) fn shortest_ttl(&self) -> Duration {
        self.pass.fresh.min(self.failure.fresh)
    }
}

/// The shortest wait that jitter leaves of `interval`.
pub(crate) fn shortest_interval(interval: Duration) -> Duration {
    interval - interval / 10
}
