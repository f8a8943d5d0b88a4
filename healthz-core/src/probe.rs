//! The vocabulary: who asks, who is asked, and the possible answers.

use std::fmt::{self, Display};

use serde::Serialize;

/// A question that an orchestrator or a load balancer asks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Probe {
    /// Is this process fine without a restart? Asks the liveness checks.
    Live,
    /// Can it take traffic? Asks every check, and fails during a drain.
    Ready,
    /// Has it finished starting? Asks the startup checks.
    Startup,
}

/// Shows `liveness`, `readiness` or `startup`.
impl Display for Probe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Live => "liveness",
            Self::Ready => "readiness",
            Self::Startup => "startup",
        })
    }
}

/// What the failure of a check means, and so which probes ask it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Class {
    /// A restart would help.
    Liveness,
    /// Send no traffic now.
    Readiness,
    /// Not finished starting.
    Startup,
}

/// Shows `liveness`, `readiness` or `startup`.
impl Display for Class {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Liveness => "liveness",
            Self::Readiness => "readiness",
            Self::Startup => "startup",
        })
    }
}

/// The verdict on a check or a probe, ordered from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Status {
    /// All is well.
    Passing,
    /// Something is wrong, but probes still pass.
    Degraded,
    /// Probes fail.
    Failing,
}

impl Status {
    /// Whether a probe passes: true unless failing.
    pub fn is_healthy(self) -> bool {
        self != Self::Failing
    }
}

/// Shows `passing`, `degraded` or `failing`.
impl Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Passing => "passing",
            Self::Degraded => "degraded",
            Self::Failing => "failing",
        })
    }
}
