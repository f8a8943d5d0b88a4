//! The status page: one document, with no script and nothing to fetch.

use std::cmp::Reverse;
use std::fmt::{self, Display, Write};
use std::time::{Duration, SystemTime};

use super::{Page, timestamp};
use crate::failure::Kind;
use crate::probe::Status;
use crate::report::{Change, CheckReport};
use crate::text::OneLine;

const HEAD: &str = r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="refresh" content="5">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">
<link rel="icon" href="data:,">
"#;

pub(super) struct Html<'a>(pub(super) &'a Page<'a>);

impl Display for Html<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Page { root, status, report, .. } = *self.0;
        let (root, mark, now) = (root.name(), mark(status), SystemTime::now());
        let verdict = match status {
            Status::Passing => "Healthy",
            Status::Degraded => "Degraded",
            Status::Failing => "Unhealthy",
        };
        writeln!(
            f,
            "{HEAD}<title>{verdict} · /{root}</title>\n<style>\n{}</style>",
            include_str!("page.css")
        )?;
        write!(
            f,
            r#"<header class="{status}"><h1><span class="mark" aria-hidden="true">{mark}</span>{verdict}</h1>"#
        )?;
        let reason = report.reason();
        if !reason.is_empty() {
            write!(f, r#"<p class="reason">{}</p>"#, Escaped(&reason))?;
        }
        write!(f, r#"<p class="muted">/{root}"#)?;
        for status in [Status::Failing, Status::Degraded, Status::Passing] {
            match report.checks().filter(|check| check.status() == status).count() {
                0 => {}
                count => write!(f, " · {count} {status}")?,
            }
        }
        writeln!(f, "</p></header>\n<main>")?;
        let mut checks: Vec<_> = report.checks().collect();
        checks.sort_by_key(|check| Reverse(check.status()));
        checks.into_iter().try_for_each(|check| self.check(f, check, now))?;
        writeln!(
            f,
            r#"</main><footer class="muted">As of {} · refreshes every 5 s</footer></html>"#,
            Clock(now)
        )
    }
}

impl Html<'_> {
    fn check(
        &self,
        f: &mut fmt::Formatter<'_>,
        check: &CheckReport,
        now: SystemTime,
    ) -> fmt::Result {
        let (status, mark, name) = (check.status(), mark(check.status()), Escaped(check.name()));
        write!(
            f,
            r#"<article class="{status}"><div><h2>{name} <small>{}</small></h2>"#,
            check.class()
        )?;
        if let Some(description) = check.description() {
            write!(f, r#"<p class="muted">{}</p>"#, Escaped(description))?;
        }
        if let Some(failure) = check.failure() {
            write!(f, r#"<p class="reason">{}</p>"#, Escaped(failure.reason()))?;
        }
        if check.own_status != status {
            write!(
                f,
                r#"<p class="muted">It is failing, but this probe does not require it.</p>"#
            )?;
        }
        if let Some(detail) = self.0.detail(check.failure()) {
            write!(f, r#"<p class="detail">{}</p>"#, Escaped(detail))?;
        }
        // On a phone there is no pointer to show the titles of the strip.
        let is_trouble = |change: &&Change| {
            change.failure().is_some_and(|failure| failure.kind() != Kind::Pending)
        };
        if let (None, Some(change)) = (check.failure(), check.history().rfind(is_trouble)) {
            let ago = Brief(now.duration_since(change.time()).unwrap_or_default());
            write!(
                f,
                r#"<p class="muted">Last trouble began {ago} ago: {}</p>"#,
                Escaped(&self.summary(change))
            )?;
        }
        write!(f, r#"</div><aside><b><span aria-hidden="true">{mark}</span> {status}</b>"#)?;
        if let (Some(age), Some(took)) = (check.age(), check.duration()) {
            write!(f, r#"<p class="muted">{} ago · took {}</p>"#, Brief(age), Brief(took))?;
        }
        write!(f, r#"<ol aria-label="Changes, oldest first">"#)?;
        for change in check.history() {
            let title = format!("{}: {}", Clock(change.time()), self.summary(change));
            let (status, title) = (change.status(), Escaped(&title));
            write!(f, r#"<li class="{status}" title="{title}">{}</li>"#, self::mark(status))?;
        }
        writeln!(f, "</ol></aside></article>")
    }

    fn summary(&self, change: &Change) -> String {
        match (change.failure(), self.0.detail(change.failure())) {
            (None, _) => change.status().to_string(),
            (Some(failure), None) => format!("{}, {failure}", change.status()),
            (Some(failure), Some(detail)) => format!("{}, {failure} ({detail})", change.status()),
        }
    }
}

/// Each status has a shape as well as a colour.
fn mark(status: Status) -> char {
    match status {
        Status::Passing => '✓',
        Status::Degraded => '!',
        Status::Failing => '✕',
    }
}

/// Safe in an element and in a quoted attribute.
struct Escaped<'a>(&'a str);

impl Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        OneLine(self.0).to_string().chars().try_for_each(|c| match c {
            '&' => f.write_str("&amp;"),
            '<' => f.write_str("&lt;"),
            '>' => f.write_str("&gt;"),
            '"' => f.write_str("&quot;"),
            '\'' => f.write_str("&#39;"),
            c => f.write_char(c),
        })
    }
}

/// A duration in its largest useful unit.
struct Brief(Duration);

impl Display for Brief {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.as_secs() {
            0 => write!(f, "{} ms", self.0.as_millis()),
            1..120 => write!(f, "{:.1} s", self.0.as_secs_f64()),
            seconds @ 120..7200 => write!(f, "{} min", seconds / 60),
            seconds => write!(f, "{} h", seconds / 3600),
        }
    }
}

/// A date and time, to the second.
struct Clock(SystemTime);

impl Display for Clock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = timestamp(self.0);
        write!(f, "{} {} UTC", &time[..10], &time[11..19])
    }
}
