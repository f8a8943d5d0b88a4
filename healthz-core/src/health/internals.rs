//! What the gRPC service and the metrics need beyond the public API.

use std::sync::Arc;

use futures_util::stream::BoxStream;

use super::Health;
use crate::engine::{Observer, Question};
use crate::probe::Status;
use crate::report::{CheckReport, Report};

/// A [`Health`], with more methods.
#[derive(Clone, Copy, Debug)]
pub struct Internals<'a>(pub &'a Health);

impl Internals<'_> {
    /// The verdict alone, ready-made for a whole probe. `None` for an unknown name.
    pub async fn status(self, question: &Question) -> Option<Status> {
        let (engine, probe) = (self.0.engine(), question.probe);
        let memo = question.name.is_none().then(|| &self.0.0.statuses[probe as usize]);
        if let Some(status) = memo.and_then(|memo| memo.get(&engine.context, probe)) {
            return Some(status);
        }
        let snapshot = engine.ask(question).await;
        let status = snapshot.report.as_ref()?.status();
        if let Some(memo) = memo {
            memo.set(&snapshot, &status);
        }
        Some(status)
    }

    /// Like [`Health::watch`], with `None` for as long as the name is unknown.
    pub fn watch(self, question: Question) -> BoxStream<'static, Option<Report>> {
        self.0.0.engine.clone().watch(question)
    }

    /// Adds an observer, for the life of the `Health`.
    pub fn observe(self, observer: Arc<dyn Observer>) {
        self.0.engine().context.add_observer(observer);
    }

    /// The status of a check before a probe's leniency, such as `optional`, is applied.
    pub fn own_status(check: &CheckReport) -> Status {
        check.own_status
    }
}
