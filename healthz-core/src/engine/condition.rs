//! Makes a live check of a declared one, and gives `Check::verdict` its source.
//!
//! That source shares the check's runs and its cache, and does not keep the check alive.

use std::sync::Arc;
use std::time::Duration;

use super::context::Context;
use super::node::Node;
use crate::check::ValidCheck;
use crate::clock::Moment;
use crate::failure::{Failure, Kind, Outcome};
use crate::state::{Asker, Verdict};

impl Node {
    /// It does nothing until it is [started](Self::start).
    pub(crate) fn of(check: ValidCheck, context: Arc<Context>) -> Arc<Self> {
        let ValidCheck { label, source, policy, verdict } = check;
        let node = Arc::new(Self::new(label, policy, context, source));
        let (weak, name) = (Arc::downgrade(&node), node.label.name.clone());
        let condition = move || async move {
            let node = weak.upgrade().ok_or_else(|| Failure::removed(&name))?;
            node.wait_out(&node.run_if_due(Moment::now(), Duration::ZERO)).await;
            as_outcome(node.refresh())
        };
        verdict.get_or_init(|| Box::new(condition));
        node
    }

    /// Waits as a gate does for the run that `verdict` has under way, if any.
    pub(crate) async fn wait_out(&self, verdict: &Verdict) {
        let limit = self.wait(verdict, Asker::Gate, Moment::now()).until();
        if let Some((started, limit)) = verdict.underway.zip(limit) {
            self.wait_for_run(started, limit).await;
        }
    }
}

fn as_outcome(verdict: Verdict) -> Outcome {
    match verdict.failure {
        Some(failure) if !verdict.status.is_healthy() => Err(failure),
        Some(failure) => Err(failure.of_kind(Kind::Warning)),
        None => Ok(()),
    }
}
