//! The status page: one document, with no script and nothing to fetch.

mod card;
mod condition;
mod episode;
mod header;
mod history;
mod links;
mod text;
mod traffic;

use std::cmp::Reverse;
use std::fmt::{self, Display};
use std::time::SystemTime;

use self::condition::Condition;
use self::links::Links;
use self::text::{Clock, Escaped};
use super::{Audience, Page};
use crate::probe::Probe;

const HEAD: &str = r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">
<link rel="icon" href="data:,">
"#;

/// The style sheet's delay for the notice that the page is out of date allows for this.
const REFRESH: &str = r#"<meta http-equiv="refresh" content="5">"#;

struct Html<'a> {
    page: &'a Page<'a>,
    links: Links<'a>,
    now: SystemTime,
}

struct NotFound<'a>(Html<'a>);

pub(super) fn render(page: &Page<'_>, path: &str, is_paused: bool) -> String {
    Html::new(page, path, is_paused).to_string()
}

/// The page for a name that the probe does not ask.
pub(super) fn not_found(page: &Page<'_>, path: &str, is_paused: bool) -> String {
    NotFound(Html::new(page, path, is_paused)).to_string()
}

impl<'a> Html<'a> {
    fn new(page: &'a Page<'a>, path: &'a str, is_paused: bool) -> Self {
        let links = Links { page, path, is_paused };
        Self { page, links, now: SystemTime::now() }
    }

    fn head(&self, f: &mut fmt::Formatter<'_>, headline: &str) -> fmt::Result {
        write!(f, "<title>{}", Escaped(headline))?;
        match self.page.identity().map(|who| [who.name, who.version, who.instance]) {
            Some([None, None, None]) | None => write!(f, " · {}", Escaped(self.links.path))?,
            Some(texts) => texts
                .into_iter()
                .flatten()
                .try_for_each(|text| write!(f, " · {}", Escaped(&text)))?,
        }
        writeln!(f, "</title>\n<style>\n{}</style>", include_str!("page.css"))
    }

    /// Says so when what the page shows is not the present.
    fn notice(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = Clock::with_date(self.now);
        if self.links.is_paused {
            let resume = self.links.toggle_refresh();
            return writeln!(
                f,
                r#"<p class="notice"><strong>Paused.</strong> This is the state at {time}. {resume}</p>"#
            );
        }
        // Only the styles reveal it, so it stays hidden where a proxy's policy forbids them.
        writeln!(
            f,
            r#"<p class="notice late" hidden><strong>This page is out of date.</strong> It could not refresh, so the service may be frozen or out of reach. It shows the state at {time}.</p>"#
        )
    }

    /// Who is answering, and the way to each probe.
    fn nav(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(identity) = self.page.identity() else { return Ok(()) };
        f.write_str("<nav><p>")?;
        if let Some(name) = &identity.name {
            write!(f, "<strong>{}</strong> ", Escaped(name))?;
        }
        if let Some(version) = &identity.version {
            write!(f, "{} ", Escaped(version))?;
        }
        if let Some(instance) = &identity.instance {
            write!(f, "on <code>{}</code>", Escaped(instance))?;
        }
        f.write_str("</p>")?;
        for probe in [Probe::Ready, Probe::Live, Probe::Startup] {
            let link = self.links.probe(probe);
            if link.exists() {
                write!(f, " {link}")?;
            }
        }
        writeln!(f, "</nav>")
    }
}

impl Display for Html<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(HEAD)?;
        if !self.links.is_paused {
            writeln!(f, "{REFRESH}")?;
        }
        self.head(f, &self.headline())?;
        self.notice(f)?;
        self.nav(f)?;
        self.header(f)?;
        let mut checks: Vec<_> = self.page.report.checks().collect();
        checks.sort_by_key(|check| Reverse((check.status(), Condition::of_check(check))));
        if !checks.is_empty() {
            writeln!(f, "<main>")?;
            checks.into_iter().try_for_each(|check| self.card(f, check))?;
            writeln!(f, "</main>")?;
        }
        writeln!(f, "</html>")
    }
}

impl Display for NotFound<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const HEADLINE: &str = "No such check";
        let html = &self.0;
        f.write_str(HEAD)?;
        html.head(f, HEADLINE)?;
        html.nav(f)?;
        write!(f, r#"<header class="off"><h1>{HEADLINE}</h1>"#)?;
        if html.page.audience != Audience::Stranger {
            let name = Escaped(html.page.question.name.as_deref().unwrap_or_default());
            write!(f, "<p>This probe asks no check or group called <code>{name}</code>. ")?;
            write!(f, "{}</p>", html.links.probe(Probe::Ready).with_text("See all checks"))?;
        }
        writeln!(f, "</header></html>")
    }
}
