//! The reasons that the engine and its own sources give.

/// Every connection is in use. As a check's result, it is a warning.
pub const BUSY: &str = "BUSY";
/// A drain has begun.
pub const DRAINING: &str = "DRAINING";
/// A watched task was dropped.
pub const DROPPED: &str = "DROPPED";
/// No other reason fits.
pub const ERROR: &str = "ERROR";
/// Too many of the last jobs have failed.
pub const ERRORS: &str = "ERRORS";
/// Connections, descriptors or memory have run out.
pub const EXHAUSTED: &str = "EXHAUSTED";
/// The condition of a gate fails.
pub const GATED: &str = "GATED";
/// A runtime wakes its tasks late. It is a warning.
pub const LAGGING: &str = "LAGGING";
/// The instance has been taken out of rotation for a while.
pub const MAINTENANCE: &str = "MAINTENANCE";
/// A run or a watched task has panicked.
pub const PANIC: &str = "PANIC";
/// There is no result yet.
pub const PENDING: &str = "PENDING";
/// A watched task has returned.
pub const RETURNED: &str = "RETURNED";
/// The last result, beat or renewal is too old.
pub const STALE: &str = "STALE";
/// A runtime runs no tasks.
pub const STALLED: &str = "STALLED";
/// A watched runtime has shut down.
pub const STOPPED: &str = "STOPPED";
/// Requests or jobs wait, and do not end.
pub const STUCK: &str = "STUCK";
/// No answer came in time.
pub const TIMEOUT: &str = "TIMEOUT";
/// There are fewer backends than the quorum needs.
pub const TOO_FEW: &str = "TOO_FEW";
