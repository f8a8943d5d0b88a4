//! Whether a check has a run.

use crate::clock::Moment;

/// ```text
///   Idle ─────┐                 ┌─▶ Idle
///             ├─▶ Running ──────┤
///   Resting ──┘      └▶ Overdue ┴─▶ Resting   (with `every`)
/// ```
///
/// `Done` and `Removed` can follow any of these, and only `Removed` can follow `Done`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    /// Whoever asks starts a run, once one is due. A handle stays here.
    Idle,
    Running {
        started: Moment,
    },
    /// The run has been counted as `TIMEOUT`, but its task has not let go of it.
    Overdue {
        started: Moment,
    },
    /// Its background task waits for the next run.
    Resting,
    /// A startup check has passed, which stands for ever.
    Done,
    Removed,
}

impl Phase {
    /// When the run that a task still holds began.
    pub(crate) fn run_started(self) -> Option<Moment> {
        match self {
            Self::Running { started } | Self::Overdue { started } => Some(started),
            _ => None,
        }
    }

    /// Whether there will be no more runs or readings.
    pub(crate) fn is_final(self) -> bool {
        matches!(self, Self::Done | Self::Removed)
    }
}
