//! The paths that the app has chosen itself.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use super::reply::Reply;
use crate::probe::Probe;
use crate::report::Report;

/// One exact path, and the probe that it asks.
#[derive(Clone, Debug)]
pub(super) struct OwnRoute {
    pub(super) path: String,
    pub(super) probe: Probe,
    /// Without it, the path answers in the usual format.
    pub(super) closure: Option<Closure>,
}

impl OwnRoute {
    /// What is wrong with its path, if anything. A path that passes means the same to every client
    /// and every router.
    pub(super) fn fault(&self) -> Option<String> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "/_.-~!$&'()+,;=:@".contains(c);
        let mut parts = self.path.split('/');
        if !self.path.starts_with('/') {
            Some("must start with a slash".into())
        } else if let Some(c) = self.path.chars().find(|&c| !is_plain(c)) {
            Some(format!("cannot contain {c:?}: it is one exact path, with no query or pattern"))
        } else if self.path.contains("//") || parts.clone().any(|part| matches!(part, "." | "..")) {
            Some("cannot have an empty part, or a part \".\" or \"..\"".into())
        } else if parts.any(|part| part.starts_with(':')) {
            Some("cannot have a part that starts with ':', which routers read as a pattern".into())
        } else {
            None
        }
    }
}

/// The app's own way from a report to a reply.
#[derive(Clone)]
pub(super) struct Closure(Arc<dyn Fn(&Report) -> Reply + Send + Sync>);

impl Closure {
    /// Contains a panic of `reply`, and names `path` in the log when there is one.
    pub(super) fn new(
        path: String,
        reply: impl Fn(&Report) -> Reply + Send + Sync + 'static,
    ) -> Self {
        Self(Arc::new(move |report| {
            catch_unwind(AssertUnwindSafe(|| reply(report))).unwrap_or_else(|panic| {
                let message = panic.downcast_ref::<String>().map(String::as_str);
                let message = message.or(panic.downcast_ref::<&str>().copied()).unwrap_or_default();
                Reply::broken(format!("the closure for {path} panicked: {message}"))
            })
        }))
    }

    pub(super) fn reply(&self, report: &Report) -> Reply {
        self.0(report)
    }
}

impl fmt::Debug for Closure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}
