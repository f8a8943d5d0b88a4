//! The lines about the service as a whole. It counts, so that no change has to visit every check.

use super::line::{Entry, LogLine};
use crate::check::Label;
use crate::probe::Probe;

const PROBES: [Probe; 2] = [Probe::Ready, Probe::Live];

#[derive(Default)]
pub(crate) struct ServiceJournal([Tally; PROBES.len()]);

#[derive(Default)]
struct Tally {
    /// How many checks fail the probe, or have not yet said whether they do.
    in_the_way: usize,
    /// Whether the last line said that the probe fails.
    is_down: bool,
}

impl ServiceJournal {
    /// The check of `entry` had the effects `old`, and has `new` from now on.
    pub(crate) fn note(&mut self, entry: &Entry<'_>, old: Effects, new: Effects) -> Vec<LogLine> {
        let mut lines = Vec::new();
        for (index, probe) in PROBES.into_iter().enumerate() {
            let (tally, old, new) = (&mut self.0[index], old.0[index], new.0[index]);
            tally.in_the_way += usize::from(new != Effect::None);
            tally.in_the_way -= usize::from(old != Effect::None);
            if new == Effect::Fails && !tally.is_down {
                tally.is_down = true;
                lines.push(LogLine::of_service_down(probe, entry));
            } else if tally.in_the_way == 0 && tally.is_down {
                tally.is_down = false;
                lines.push(LogLine::of_service_back(probe));
            }
        }
        lines
    }
}

/// What one check does to each probe. The default is nothing.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Effects([Effect; PROBES.len()]);

#[derive(Clone, Copy, Default, PartialEq)]
enum Effect {
    #[default]
    None,
    Unknown,
    Fails,
}

impl Effects {
    pub(crate) fn of(Entry { label, verdict, .. }: &Entry<'_>) -> Self {
        Self(PROBES.map(|probe| {
            if verdict.fails(label, probe, false) { Effect::Fails } else { Effect::None }
        }))
    }

    /// For a check that waits for its first result.
    pub(crate) fn unknown(label: &Label) -> Self {
        Self(PROBES.map(|probe| match probe {
            Probe::Ready if !label.is_optional => Effect::Unknown,
            _ => Effect::None,
        }))
    }
}
