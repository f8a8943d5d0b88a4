//! The verdict on the whole, from the verdicts on the backends.

use crate::failure::{Failure, Kind, Outcome};
use crate::report::CheckReport;
use crate::text::Joined;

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

    pub(super) fn judge(self, backends: &[CheckReport]) -> Outcome {
        let needed = match self {
            Self::AtLeast(needed) => needed,
            Self::All => backends.len().max(1),
        };
        let unhealthy = backends.iter().filter(|backend| !backend.status().is_healthy());
        let unhealthy = unhealthy.filter_map(|backend| Some((backend.name(), backend.failure()?)));
        let down = unhealthy.clone().filter(|(_, failure)| failure.kind() != Kind::Pending);
        let (healthy, down_count) = (backends.len() - unhealthy.count(), down.clone().count());

        if healthy < needed && backends.len() - down_count >= needed {
            return Err(Failure::pending());
        }
        if down_count == 0 {
            let too_few =
                || Failure::new("TOO_FEW").detail(format!("{healthy} backends, {needed} required"));
            return if healthy >= needed { Ok(()) } else { Err(too_few()) };
        }
        let reasons = down.clone().map(|(name, failure)| format!("{name} ({failure})"));
        let details = down
            .filter_map(|(name, failure)| Some(format!("{name}: {}", failure.private_detail()?)));
        let mut failure = Failure::new(format!("DOWN {}", Joined(reasons, ", ")));
        if details.clone().next().is_some() {
            failure = failure.detail(Joined(details, "; "));
        }
        Err(if healthy >= needed { failure.of_kind(Kind::Warning) } else { failure })
    }
}
