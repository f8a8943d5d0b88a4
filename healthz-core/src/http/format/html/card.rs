//! One check on the page.

use std::fmt;
use std::time::Duration;

use super::Html;
use super::condition::{Badge, Condition};
use super::episode::{Episode, episodes};
use super::text::{Brief, Clock, Escaped, Quantity};
use crate::failure::Failure;
use crate::http::format::Audience;
use crate::probe::{Class, Status};
use crate::report::CheckReport;
use crate::reprieve::{Excuse, Reprieve};

impl Html<'_> {
    pub(super) fn card(&self, f: &mut fmt::Formatter<'_>, check: &CheckReport) -> fmt::Result {
        let (condition, episodes) = (Condition::of_check(check), episodes(check, self.now));
        let link = self.links.name(check.name());
        // Where a check has no view of its own, this is the only place for all that is known.
        let is_whole = self.page.report.is_single || !link.exists();
        let size = if is_whole { "whole" } else { "short" };
        write!(f, r#"<article class="{} {size}"><div class="title"><h2>"#, condition.class())?;
        write!(f, "{link} <small>{}</small>", check.class())?;
        if check.label.is_optional {
            f.write_str(" <small>optional</small>")?;
        }
        for group in &check.label.groups {
            write!(f, " <small>group {}</small>", self.links.name(group))?;
        }
        write!(f, "</h2> {}</div>", Badge(condition))?;

        if let Some(failure) = check.failure() {
            write!(f, r#"<p class="reason">{}</p>"#, Escaped(failure.reason()))?;
            self.detail(f, Some(failure))?;
            if failure.private_detail() != self.page.detail(Some(failure)) {
                f.write_str(r#"<p class="muted">The details are in the service's log.</p>"#)?;
            }
            if let Some(episode) = episodes.last().filter(|episode| episode.is_open()) {
                since(f, episode)?;
            }
            self.consequence(f, check, failure)?;
        }
        self.measurements(f, check)?;
        self.footnote(f, check)?;
        if is_whole && check.is_enabled() {
            self.history(f, check, &episodes)?;
        } else {
            self.earlier_trouble(f, check, &episodes)?;
        }
        writeln!(f, "</article>")
    }

    pub(super) fn detail(
        &self,
        f: &mut fmt::Formatter<'_>,
        failure: Option<&Failure>,
    ) -> fmt::Result {
        let Some(detail) = self.page.detail(failure) else { return Ok(()) };
        // The detail of stuck work has the reprieve too, for the log. Here that has its own paragraph.
        let said = failure.and_then(Failure::reprieve).map(|it| format!(". {}", it.in_words(true)));
        let detail = said.map_or(detail.into(), |said| detail.replacen(&said, "", 1));
        write!(f, r#"<p class="detail">{}</p>"#, Escaped(&detail))
    }

    pub(super) fn in_words(&self, reprieve: &Reprieve) -> String {
        reprieve.in_words(self.page.audience == Audience::Admitted) + "."
    }

    /// Whether a restart is due, or why the failure does not count.
    fn consequence(
        &self,
        f: &mut fmt::Formatter<'_>,
        check: &CheckReport,
        failure: &Failure,
    ) -> fmt::Result {
        let is_liveness = check.class() == Class::Liveness;
        let sentence = match failure.reprieve() {
            _ if check.label.is_optional
                && failure.is_warning()
                && failure.reprieve().is_none() =>
            {
                return Ok(());
            }
            _ if check.label.is_optional => {
                "This check is optional, so it neither stops traffic nor causes a restart.".into()
            }
            _ if check.fails_liveness => "It fails the liveness probe, so a restart is due.".into(),
            Some(Reprieve::Excused(Excuse::InTrouble(name))) if !is_liveness => {
                format!("The failure is excused while {name} is in trouble.")
            }
            Some(Reprieve::Excused(Excuse::NotSeen(name))) if !is_liveness => {
                format!("The failure is excused until {name} has answered.")
            }
            Some(reprieve) => self.in_words(reprieve),
            None if check.fails_at().is_some() => "The failure is tolerated.".into(),
            None if check.own_status() != check.status() => {
                "This probe does not require it to pass.".into()
            }
            None if check.status() == Status::Degraded && !failure.is_warning() => {
                "The failure is tolerated so far.".into()
            }
            None => return Ok(()),
        };
        write!(f, "<p>{}", Escaped(&sentence))?;
        if let Some(time) = check.fails_at().filter(|_| !check.label.is_optional) {
            let (clock, wait) = (Clock::new(time, self.now), Brief::between(self.now, time));
            let event = if is_liveness { "A restart will be due" } else { "It will count" };
            write!(f, " {event} at {clock}, in {wait}.")?;
        }
        f.write_str("</p>")
    }

    fn measurements(&self, f: &mut fmt::Formatter<'_>, check: &CheckReport) -> fmt::Result {
        let measurements = self.page.measurements(check);
        if measurements.is_empty() {
            return Ok(());
        }
        f.write_str("<dl>")?;
        for measurement in measurements {
            let (name, quantity) = (Escaped(measurement.name()), Quantity(measurement));
            write!(f, "<div><dt>{name}</dt> <dd>{quantity}</dd></div>")?;
        }
        f.write_str("</dl>")
    }

    fn footnote(&self, f: &mut fmt::Formatter<'_>, check: &CheckReport) -> fmt::Result {
        if !check.is_enabled() {
            f.write_str("<p>It is switched off, so it never runs and proves nothing.</p>")?;
        }
        if let Some(description) = check.description() {
            // Bare, "PostgreSQL answers." would read as a fact.
            write!(f, r#"<p class="muted about">A pass means: {}</p>"#, Escaped(description))?;
        }
        if let (Some(age), Some(took)) = (check.age(), check.duration()) {
            write!(f, r#"<p class="muted">Ran {} ago and took {}.</p>"#, Brief(age), Brief(took))?;
        }
        if let Some(length) = check.running_for.map(Brief) {
            write!(f, r#"<p class="muted running">Still running after {length}.</p>"#)?;
        }
        Ok(())
    }

    fn earlier_trouble(
        &self,
        f: &mut fmt::Formatter<'_>,
        check: &CheckReport,
        episodes: &[Episode<'_>],
    ) -> fmt::Result {
        let mut past = episodes.iter().filter(|past| !past.is_open() && past.worst.0.is_trouble());
        let Some(last) = past.next_back() else { return Ok(()) };
        let (condition, change) = last.worst;
        let reason = Escaped(change.failure().map_or("", Failure::reason));
        write!(f, r#"<p class="muted">Earlier: {condition} {last}, <code>{reason}</code>. "#)?;
        let text = match past.count() {
            0 => "See the history".to_owned(),
            more => format!("See {more} more in the history"),
        };
        write!(f, "{}</p>", self.links.name(check.name()).with_text(&text))
    }
}

/// For how long the check has been as it is, and in trouble at all if that is longer.
fn since(f: &mut fmt::Formatter<'_>, episode: &Episode<'_>) -> fmt::Result {
    let (condition, span) = episode.latest();
    let state = match condition {
        Condition::Starting => "Waiting for a first result",
        Condition::Failing => "Failing",
        _ => condition.headline(),
    };
    write!(f, "<p>{state} {span}.</p>")?;
    // The page shows times to the second, so a shorter lead would give the same time twice.
    let has_lead = Brief::between(episode.span.start, span.start).0 >= Duration::from_secs(1);
    let Some(length) = episode.time_at_worst().filter(|_| has_lead) else { return Ok(()) };
    write!(f, "<p>Not passing {}", episode.span)?;
    let (worst, first) = episode.worst;
    if first.time() < span.start {
        write!(f, ", and {worst} for {length} of that")?;
    }
    f.write_str(".</p>")
}
