//! One check on the page.

use std::fmt;

use super::Html;
use super::condition::{Badge, Condition};
use super::history::{Episode, Span, episodes};
use super::text::{Brief, Clock, Escaped, Quantity};
use crate::failure::Failure;
use crate::probe::Status;
use crate::report::CheckReport;

impl Html<'_> {
    pub(super) fn card(&self, f: &mut fmt::Formatter<'_>, check: &CheckReport) -> fmt::Result {
        let (condition, episodes) = (Condition::of_check(check), episodes(check));
        let link = self.links.name(check.name());
        // Where a check has no view of its own, this is the only place for all that is known.
        let is_whole = self.page.report.is_single || !link.exists();
        let size = if is_whole { "whole" } else { "short" };
        write!(f, r#"<article class="{} {size}"><div class="title"><h2>"#, condition.class())?;
        write!(f, "{link} <small>{}</small>", check.class())?;
        for group in &check.label.groups {
            write!(f, " <small>group {}</small>", self.links.name(group))?;
        }
        write!(f, "</h2>{}</div>", Badge(condition))?;

        if let Some(failure) = check.failure() {
            write!(f, r#"<p class="reason">{}</p>"#, Escaped(failure.reason()))?;
            self.detail(f, Some(failure))?;
            if failure.private_detail() != self.page.detail(Some(failure)) {
                f.write_str(r#"<p class="muted">The details are in the service's log.</p>"#)?;
            }
            self.since(f, check, failure, episodes.last())?;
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
        write!(f, r#"<p class="detail">{}</p>"#, Escaped(detail))
    }

    fn since(
        &self,
        f: &mut fmt::Formatter<'_>,
        check: &CheckReport,
        failure: &Failure,
        episode: Option<&Episode<'_>>,
    ) -> fmt::Result {
        let Some(episode) = episode.filter(|episode| episode.end.is_none()) else { return Ok(()) };
        let mut sentence = |state: &str, since| {
            let (clock, length) = (Clock::new(since, self.now), Brief::between(since, self.now));
            write!(f, "<p>{state} since {clock} ({length}).</p>")
        };
        let state = match Condition::of_check(check) {
            Condition::Starting => "Waiting for a first result",
            condition if !condition.is_trouble() => condition.headline(),
            _ if failure.is_warning() => "Not passing",
            _ => "Failing",
        };
        match episode.worsened_at() {
            Some(worsened_at) => {
                sentence(state, worsened_at)?;
                sentence("Not passing", episode.start)
            }
            None => sentence(state, episode.start),
        }
    }

    /// Why a failure does not fail the probe.
    fn consequence(
        &self,
        f: &mut fmt::Formatter<'_>,
        check: &CheckReport,
        failure: &Failure,
    ) -> fmt::Result {
        if let Some(time) = check.fails_at() {
            let (clock, wait) = (Clock::new(time, self.now), Brief::between(self.now, time));
            write!(f, "<p>The failure is tolerated. It will count at {clock}, in {wait}.</p>")
        } else if check.own_status() != check.status() && check.label.is_optional {
            f.write_str("<p>This check is optional, so it does not fail the probe.</p>")
        } else if check.own_status() != check.status() {
            f.write_str("<p>This probe does not require it to pass.</p>")
        } else if check.status() == Status::Degraded && !failure.is_warning() {
            f.write_str("<p>The failure is tolerated so far.</p>")
        } else {
            Ok(())
        }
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
        Ok(())
    }

    fn earlier_trouble(
        &self,
        f: &mut fmt::Formatter<'_>,
        check: &CheckReport,
        episodes: &[Episode<'_>],
    ) -> fmt::Result {
        let mut past =
            episodes.iter().filter(|past| past.end.is_some() && past.worst.0.is_trouble());
        let Some(last) = past.next_back() else { return Ok(()) };
        let (condition, change) = last.worst;
        let reason = Escaped(change.failure().map_or("", Failure::reason));
        let span = Span(last, self.now);
        write!(f, r#"<p class="muted">Earlier: {condition} {span}, <code>{reason}</code>. "#)?;
        let text = match past.count() {
            0 => "See the history".to_owned(),
            more => format!("See {more} more in the history"),
        };
        write!(f, "{}</p>", self.links.name(check.name()).with_text(&text))
    }
}
