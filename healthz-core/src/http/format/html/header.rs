//! The top of the page: the verdict, what it is about, and whether the service takes traffic.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use super::Html;
use super::condition::Condition;
use super::text::{Clock, Escaped};
use crate::http::format::Audience;
use crate::probe::{Probe, Status};
use crate::report::{Exclusion, Report};
use crate::text::{Joined, cut};

/// As many bytes of excluded names as a headline has room for.
const NAMES_LIMIT: usize = 200;

impl Html<'_> {
    /// The verdict, after what it is about unless that is the whole service.
    pub(super) fn headline(&self) -> String {
        let (question, verdict) = (&self.page.asked.question, self.condition().headline());
        let subject = match (&question.name, question.probe) {
            (Some(name), _) if self.page.report.is_single => Some(format!("Check {name}")),
            (Some(name), _) => Some(format!("Group {name}")),
            (None, Probe::Live) => Some("Liveness".into()),
            (None, Probe::Startup) => Some("Startup".into()),
            (None, Probe::Ready) => None,
        };
        match (subject, self.excluded()) {
            (Some(subject), Some(names)) => format!("{subject} without {names}: {verdict}"),
            (Some(subject), None) => format!("{subject}: {verdict}"),
            (None, Some(names)) => format!("Without {names}: {verdict}"),
            (None, None) => verdict.into(),
        }
    }

    pub(super) fn header(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (report, condition) = (self.page.report, self.condition());
        write!(f, r#"<header class="{}"><h1>"#, condition.class())?;
        write!(f, r#"<span class="mark" aria-hidden="true">{}</span>"#, condition.mark())?;
        write!(f, "{}</h1>", Escaped(&self.headline()))?;
        let reason = report.reason();
        if !reason.is_empty() {
            write!(f, r#"<p class="reason">{}</p>"#, Escaped(&reason))?;
        }
        if self.page.audience != Audience::Stranger {
            self.traffic(f)?;
        }
        if !report.unmatched.is_empty() {
            let names = report.unmatched.iter().map(|name| String::from_utf8_lossy(name));
            let names = cut(Joined(names, ", "), NAMES_LIMIT);
            write!(f, "<p>Nothing to exclude is called {}.</p>", Escaped(&names))?;
        }
        let mut counts = BTreeMap::<_, usize>::new();
        for check in report.checks() {
            *counts.entry(Reverse(Condition::of_check(check))).or_default() += 1;
        }
        write!(f, r#"<p class="muted">{}"#, Escaped(&self.page.asked.path))?;
        for (Reverse(condition), count) in counts {
            write!(f, " · {count} {condition}")?;
        }
        let (time, toggle) = (Clock::with_date(self.now), self.links.toggle_refresh());
        writeln!(f, r#"</p><p class="muted">As of {time}. {toggle}</p></header>"#)
    }

    fn condition(&self) -> Condition {
        Condition::of_report(self.page.report).unwrap_or(self.page.status.into())
    }

    /// The checks and groups that the request left out.
    fn excluded(&self) -> Option<String> {
        let names = self.page.report.checks.iter().filter_map(|check| {
            check.exclusion.as_ref().map(|exclusion| match exclusion {
                Exclusion::ByName => check.name(),
                Exclusion::WithGroup(group) => group,
            })
        });
        let names: BTreeSet<&str> = names.collect();
        (!names.is_empty()).then(|| cut(Joined(names.iter(), ", "), NAMES_LIMIT))
    }

    fn traffic(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let question = &self.page.asked.question;
        if question.probe == Probe::Ready && question.name.is_none() && self.excluded().is_none() {
            let class = self.condition().class();
            return write!(f, r#"<p class="traffic {class}">{}</p>"#, sentence(self.page.report));
        }
        // A partial view must not run, or wait for, the checks that it leaves out.
        let ready = self.page.endpoints.health.engine().glance(Probe::Ready);
        let mut failing = ready.checks().filter(|check| check.status() == Status::Failing);
        let (condition, sentence) = match ready.is_healthy() {
            true => (Condition::Passing, sentence(&ready)),
            // They fail only because nobody has asked them lately.
            false if failing.all(|check| !check.is_settled) => {
                (Condition::Off, "No recent result says that this instance takes traffic.")
            }
            false => (Condition::of_report(&ready).unwrap_or(Condition::Failing), sentence(&ready)),
        };
        write!(f, r#"<p class="traffic {}">{sentence}"#, condition.class())?;
        let link = self.links.probe(Probe::Ready);
        if !ready.is_healthy() && link.exists() {
            write!(f, " {}", link.with_text("See why"))?;
        }
        f.write_str("</p>")
    }
}

fn sentence(ready: &Report) -> &'static str {
    match (ready.is_healthy(), Condition::of_report(ready)) {
        (true, _) => "This instance takes traffic.",
        (false, Some(Condition::Starting)) => "This instance takes no traffic yet.",
        (false, Some(Condition::Maintenance)) => "This instance takes no traffic, on purpose.",
        (false, Some(Condition::Draining)) => "This instance takes no new traffic, on purpose.",
        (false, _) => "This instance takes no traffic.",
    }
}
