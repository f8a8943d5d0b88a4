//! Why no restart is due. The log and the page both say it in these words.

use std::sync::Arc;
use std::time::Duration;

use crate::text::Seconds;

/// Why a failure does not count yet. Each names a check, or a group, that the failing one depends on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Excuse {
    InTrouble(Arc<str>),
    /// It has only just come back, and the failing check has not had its time to recover.
    JustBack(Arc<str>),
    /// It has not been seen to pass since the failure would have counted.
    NotSeen(Arc<str>),
}

/// The one reason that holds. The engine knows the first three, which win over those of `Work`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Reprieve {
    Excused(Excuse),
    Optional,
    Draining,
    /// `route` has answered since the trouble began. It `is_named` if it has that trouble itself.
    /// If that answer was long ago, `left` is the time until the source fails without another.
    Answers {
        route: String,
        is_success: bool,
        is_named: bool,
        left: Option<Duration>,
    },
    NotYet {
        left: Duration,
    },
    NeverSucceeded,
    FewWait,
    ClientsLeaveEarly,
    MayBeTheClient,
    JobsEnd,
    NoLimit,
}

impl Reprieve {
    /// A sentence without its full stop. The names of routes are private details.
    pub(crate) fn in_words(&self, is_private: bool) -> String {
        let countdown =
            |left| format!("If no request is answered, this fails in {}", Seconds(left));
        let cause = match self {
            Self::Excused(Excuse::InTrouble(name)) => &format!("while {name} is in trouble"),
            Self::Excused(Excuse::NotSeen(name)) => &format!("until {name} has answered"),
            Self::Excused(Excuse::JustBack(name)) => {
                return format!("{name} is back, so this check gets time to recover");
            }
            Self::Answers { route, is_success, left, .. } => {
                let answers = if *is_success { "successes" } else { "late answers" };
                let route = if is_private { route } else { "a route" };
                let rest = left.map(|left| format!(". {}", countdown(left))).unwrap_or_default();
                return format!("The {answers} of {route} hold the restart back{rest}");
            }
            Self::NotYet { left } => return countdown(*left),
            Self::Optional => "because this check is optional",
            Self::Draining => "during a drain",
            Self::NeverSucceeded => "for a route that has never succeeded",
            Self::FewWait => "while fewer than five requests have waited since the last progress",
            Self::ClientsLeaveEarly => "while the clients leave within a second",
            Self::MayBeTheClient => "because these requests may be waiting for their own bodies",
            Self::JobsEnd => "while other jobs end or are cancelled",
            Self::NoLimit => "for a job that states no limit",
        };
        format!("No restart is due {cause}")
    }
}
