//! The verdict on the whole, from the verdicts on the backends.

use crate::check::DEFAULT_DEADLINE;
use crate::clock::Moment;
use crate::failure::{DETAIL_LIMIT, Failure, Kind, REASON_LIMIT};
use crate::reason;
use crate::source::handle::{Confirmed, Reading};
use crate::state::Verdict;
use crate::text::{Joined, cut};

/// More than fit in a reason, so that a cut shows.
const MOST_NAMED: usize = 40;
/// Room for the punctuation around a name and its text.
const PUNCTUATION: usize = 10;
/// However many backends are down, a text this short stays whole.
const SMALLEST_SHARE: usize = 24;

/// How many backends must be healthy.
#[derive(Clone, Copy, Debug)]
pub(super) enum Quorum {
    AtLeast(usize),
    All,
}

impl Quorum {
    pub(super) fn validate(self, backends: usize) -> Result<(), String> {
        match self {
            _ if backends == 0 => Err("there must be at least one backend".into()),
            Self::AtLeast(0) => Err("`require` must be greater than zero".into()),
            Self::AtLeast(needed) if needed > backends => {
                Err(format!("`require` is {needed}, more than the {backends} given"))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn needed(self, backends: usize) -> usize {
        match self {
            Self::AtLeast(needed) => needed,
            Self::All => backends.max(1),
        }
    }

    /// What the whole says, given the name and the verdict of each backend.
    pub(super) fn judge(self, all: &[(&str, Verdict)], now: Moment) -> Reading {
        let needed = self.needed(all.len());
        let unhealthy = all.iter().filter(|(_, verdict)| !verdict.status.is_healthy());
        let (pending, down): (Vec<_>, Vec<_>) = unhealthy.partition(|it| it.1.is_pending());
        let healthy = all.len() - pending.len() - down.len();
        let is_pending = healthy < needed && needed <= healthy + pending.len();
        let outcome = match (healthy >= needed, down.is_empty()) {
            _ if is_pending => Err(Failure::pending()),
            (true, true) => Ok(()),
            (true, false) => Err(name_those(&down).of_kind(Kind::Warning)),
            (false, false) => Err(name_those(&down)),
            (false, true) => Err(Failure::new(reason::TOO_FEW)
                .detail(format!("{healthy} backends, {needed} required"))),
        };

        // The quorum was lost when one more backend had failed than it can spare.
        let mut failed_at = Vec::from_iter(down.iter().map(|(_, verdict)| verdict.fails_at));
        failed_at.sort();
        let since = all.len().checked_sub(needed).and_then(|spare| failed_at.get(spare)).copied();

        // Probes wait for the first runs while the whole is pending. Then they wait for the rest until
        // `wait_ends_at`, so that the first answer names the backends that are down.
        let first_run = pending.iter().filter_map(|(_, verdict)| verdict.underway).max();
        let wait_ends_at = first_run.map_or(Moment::NEVER, |started| started + DEFAULT_DEADLINE);
        let changes = all.iter().map(|(_, verdict)| verdict.changes_at);
        Reading {
            since,
            until: changes.fold(wait_ends_at.if_after(now), Moment::min),
            underway: first_run.filter(|_| is_pending || now < wait_ends_at),
            confirmed: down.iter().map(|it| it.1.confirmed).min().unwrap_or(Confirmed::Always),
            ..Reading::steady(outcome)
        }
    }
}

/// A failure that names the backends that are `down`, with their reasons and their details.
fn name_those(down: &[&(&str, Verdict)]) -> Failure {
    let down = &down[..down.len().min(MOST_NAMED)];
    // Each gets its share of the room, so that one long text does not push out the other names.
    let share = |name: &str, text: &str, limit: usize| {
        cut(text, (limit / down.len()).saturating_sub(name.len() + PUNCTUATION).max(SMALLEST_SHARE))
    };
    let reasons = down
        .iter()
        .map(|(name, verdict)| format!("{name} ({})", share(name, verdict.reason(), REASON_LIMIT)));
    let details = down.iter().filter_map(|(name, verdict)| {
        let detail = verdict.failure.as_ref()?.private_detail()?;
        Some(format!("{name}: {}", share(name, detail, DETAIL_LIMIT)))
    });
    let failure = Failure::new(format!("DOWN {}", Joined(reasons, ", ")));
    if details.clone().next().is_some() {
        failure.own_detail(Joined(details, "; "))
    } else {
        failure
    }
}
