//! From a report to a reply.

mod etcd;
mod health_json;
#[cfg(feature = "html")]
mod html;
mod kubernetes;
mod lines;

use std::time::SystemTime;

use self::lines::Lines;
use super::endpoints::{Endpoints, Format};
use super::paths::Root;
use super::reply::{Content, Reply};
use crate::engine::Question;
use crate::failure::Failure;
use crate::probe::Status;
use crate::report::Report;

/// How one request wants its report shown.
#[derive(Clone, Copy)]
pub(super) struct View {
    pub(super) root: Root,
    pub(super) style: Style,
    pub(super) audience: Audience,
}

/// What one request asked, and where.
///
/// Plain and verbose replies are cached across requests, so they must not depend on `path`.
#[allow(dead_code)]
pub(super) struct Asked {
    pub(super) question: Question,
    /// As the client sent it. It may be one of the app's own paths.
    pub(super) path: String,
    /// The query asks the status page not to refresh itself.
    pub(super) is_paused: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Style {
    Plain,
    Verbose,
    HealthJson,
    #[cfg(feature = "html")]
    Html,
}

/// How much the reader may see.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Audience {
    /// The verdict alone.
    Stranger,
    /// Names and reasons too.
    Public,
    /// Details too.
    Admitted,
}

/// A report, cut down to what its reader may see. The formats have nothing else to show.
#[allow(dead_code)]
struct Page<'a> {
    endpoints: &'a Endpoints,
    asked: &'a Asked,
    root: Root,
    status: Status,
    report: &'a Report,
    shows_details: bool,
}

impl Page<'_> {
    fn detail<'a>(&self, failure: Option<&'a Failure>) -> Option<&'a str> {
        failure.filter(|_| self.shows_details)?.private_detail()
    }
}

impl View {
    /// No report means no such check.
    pub(super) fn render(
        self,
        endpoints: &Endpoints,
        asked: &Asked,
        report: Option<&Report>,
    ) -> Reply {
        let (not_found, failing) = match endpoints.format {
            Format::Etcd => (Reply::new(404, Content::Json, etcd::NOT_FOUND), 503),
            Format::Kubernetes => (Reply::text(404, kubernetes::NOT_FOUND), 500),
        };
        let Some(report) = report else { return not_found };
        let page = Page {
            endpoints,
            asked,
            root: self.root,
            status: report.status(),
            report: if self.audience == Audience::Stranger {
                &Report::of(Vec::new())
            } else {
                report
            },
            shows_details: self.audience == Audience::Admitted,
        };
        let (content, body) = match (self.style, endpoints.format) {
            (Style::HealthJson, _) => (Content::HealthJson, health_json::render(&page).into()),
            #[cfg(feature = "html")]
            (Style::Html, _) => (Content::Html, html::Html(&page).to_string().into()),
            (Style::Plain, Format::Etcd) => (Content::Json, etcd::render(&page)),
            (Style::Verbose, Format::Etcd) => {
                (Content::Text, Lines::with_reasons(&page).to_string().into())
            }
            (style, Format::Kubernetes) => {
                (Content::Text, kubernetes::render(&page, style == Style::Verbose))
            }
        };
        let status = if page.status.is_healthy() {
            200
        } else {
            endpoints.failure_status.unwrap_or(failing)
        };
        Reply::new(status, content, body)
    }
}

/// RFC 3339, in UTC. The formatter panics before 1970 and fails after 9999.
fn timestamp(time: SystemTime) -> String {
    let last = SystemTime::UNIX_EPOCH + std::time::Duration::from_secs(253_402_300_799);
    humantime::format_rfc3339_millis(time.clamp(SystemTime::UNIX_EPOCH, last)).to_string()
}
