//! The top of the page: the verdict, and what it is about.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use super::Html;
use super::condition::Condition;
use super::text::{Clock, Escaped};
use crate::http::format::Audience;
use crate::probe::Probe;
use crate::report::Exclusion;
use crate::text::{Joined, cut};

/// As many bytes of excluded names as a headline has room for.
const NAMES_LIMIT: usize = 200;

impl Html<'_> {
    /// The verdict, after what it is about unless that is the whole service.
    pub(super) fn headline(&self) -> String {
        let (question, verdict) = (self.page.question, self.condition().headline());
        let report = self.page.report;
        let subject = match (&question.name, question.probe) {
            (Some(name), _) if report.is_single => {
                let is_optional = report.checks().any(|check| check.label.is_optional);
                Some(format!("{} {name}", if is_optional { "Optional check" } else { "Check" }))
            }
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
        write!(f, r#"<span class="mark" aria-hidden="true">{} </span>"#, condition.mark())?;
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
        write!(f, r#"<p class="muted">{}"#, Escaped(self.links.path))?;
        for (Reverse(condition), count) in counts {
            write!(f, " · {count} {condition}")?;
        }
        let (time, toggle) = (Clock::with_date(self.now), self.links.toggle_refresh());
        writeln!(f, r#"</p><p class="muted">As of {time}. {toggle}</p></header>"#)
    }

    pub(super) fn condition(&self) -> Condition {
        Condition::of_report(self.page.report).unwrap_or(self.page.status.into())
    }

    /// The checks and groups that the request left out.
    pub(super) fn excluded(&self) -> Option<String> {
        let names = self.page.report.checks.iter().filter_map(|check| {
            check.exclusion.as_ref().map(|exclusion| match exclusion {
                Exclusion::ByName => check.name(),
                Exclusion::WithGroup(group) => group,
            })
        });
        let names: BTreeSet<&str> = names.collect();
        (!names.is_empty()).then(|| cut(Joined(names.iter(), ", "), NAMES_LIMIT))
    }
}
