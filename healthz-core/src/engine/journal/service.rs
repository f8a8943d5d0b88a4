//! The lines about the service as a whole. It counts, so that no change has to visit every check.

use parking_lot::Mutex;

use super::line::Line;
use crate::engine::node::Node;
use crate::probe::{Probe, Status};
use crate::state::Verdict;

const PROBES: [Probe; 2] = [Probe::Ready, Probe::Live];

#[derive(Default)]
pub(in crate::engine) struct ServiceJournal(Mutex<[Tally; PROBES.len()]>);

#[derive(Default)]
struct Tally {
    /// How many checks fail the probe, or have not yet said whether they do.
    in_the_way: usize,
    /// Whether the last line said that the probe fails.
    is_down: bool,
}

/// What one check does to each probe.
#[derive(Default)]
pub(super) struct Effects([Effect; PROBES.len()]);

#[derive(Clone, Copy, Default, PartialEq)]
enum Effect {
    #[default]
    None,
    Unknown,
    Fails,
}

impl Effects {
    /// No verdict means that the check has not had one yet.
    pub(super) fn change(
        &mut self,
        node: &Node,
        verdict: Option<&Verdict>,
        mut post: impl FnMut(Line),
    ) {
        let Some(service) = node.context.service.as_ref().filter(|_| !node.context.is_closed())
        else {
            return;
        };
        for (index, probe) in PROBES.into_iter().enumerate() {
            let effect = effect(node, verdict, probe);
            let earlier = std::mem::replace(&mut self.0[index], effect);
            if effect == earlier {
                continue;
            }
            let tally = &mut service.0.lock()[index];
            tally.in_the_way += usize::from(effect != Effect::None);
            tally.in_the_way -= usize::from(earlier != Effect::None);
            match verdict {
                Some(verdict) if effect == Effect::Fails && !tally.is_down => {
                    tally.is_down = true;
                    post(Line::of_service_down(probe, node, verdict));
                }
                _ if tally.in_the_way == 0 && tally.is_down => {
                    tally.is_down = false;
                    post(Line::of_service_back(probe));
                }
                _ => {}
            }
        }
    }
}

fn effect(node: &Node, verdict: Option<&Verdict>, probe: Probe) -> Effect {
    let fails = |verdict: &Verdict| {
        verdict.status.min(node.worst_status(verdict, probe, false)) == Status::Failing
    };
    match verdict {
        Some(verdict) if node.policy.concerns(probe) && fails(verdict) => Effect::Fails,
        None if probe == Probe::Ready && !node.label.is_optional => Effect::Unknown,
        _ => Effect::None,
    }
}
