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
use super::identity::Identity;
use super::paths::Root;
use super::reply::{Content, Reply};
use super::view::{Audience, Style, View};
use crate::engine::Question;
use crate::failure::Failure;
use crate::measure::Measurement;
use crate::probe::Status;
use crate::report::{CheckReport, Report};

/// A report, cut down to what its reader may see. The formats have nothing else to show.
struct Page<'a> {
    endpoints: &'a Endpoints,
    #[cfg_attr(not(feature = "html"), allow(dead_code))]
    question: &'a Question,
    root: Root,
    audience: Audience,
    status: Status,
    report: &'a Report,
}

impl Page<'_> {
    fn identity(&self) -> Option<Identity> {
        let Endpoints { identity, private_identity, .. } = self.endpoints;
        match self.audience {
            Audience::Stranger => None,
            Audience::Public => Some(identity.clone()),
            Audience::Admitted => Some(identity.clone().or(private_identity)),
        }
    }

    fn detail<'a>(&self, failure: Option<&'a Failure>) -> Option<&'a str> {
        failure.filter(|_| self.audience == Audience::Admitted)?.private_detail()
    }

    fn measurements<'a>(&self, check: &'a CheckReport) -> &'a [Measurement] {
        if self.audience == Audience::Admitted { check.measurements() } else { &[] }
    }
}

impl View {
    /// No report means no such check.
    pub(super) fn render(
        &self,
        endpoints: &Endpoints,
        question: &Question,
        report: Option<&Report>,
    ) -> Reply {
        let nothing = Report::of(Vec::new());
        let page = Page {
            endpoints,
            question,
            root: self.root,
            audience: self.audience,
            status: report.map_or(Status::Failing, Report::status),
            report: report.filter(|_| self.audience != Audience::Stranger).unwrap_or(&nothing),
        };
        if report.is_none() {
            return match (&self.style, endpoints.format) {
                #[cfg(feature = "html")]
                (Style::Html { path, is_paused }, _) => {
                    Reply::new(404, Content::Html, html::not_found(&page, path, *is_paused))
                }
                (_, Format::Etcd) => Reply::new(404, Content::Json, etcd::NOT_FOUND),
                (_, Format::Kubernetes) => Reply::text(404, kubernetes::NOT_FOUND),
            };
        }
        let (content, body) = match (&self.style, endpoints.format) {
            (Style::HealthJson, _) => (Content::HealthJson, health_json::render(&page).into()),
            #[cfg(feature = "html")]
            (Style::Html { path, is_paused }, _) => {
                (Content::Html, html::render(&page, path, *is_paused).into())
            }
            (Style::Plain, Format::Etcd) => (Content::Json, etcd::render(&page)),
            (Style::Verbose, Format::Etcd) => {
                (Content::Text, Lines::with_reasons(&page).to_string().into())
            }
            (style, Format::Kubernetes) => {
                (Content::Text, kubernetes::render(&page, *style == Style::Verbose))
            }
        };
        let status = match (page.status.is_healthy(), endpoints.format) {
            (true, _) => 200,
            (false, Format::Etcd) => endpoints.failure_status.unwrap_or(503),
            (false, Format::Kubernetes) => endpoints.failure_status.unwrap_or(500),
        };
        Reply::new(status, content, body)
    }
}

/// RFC 3339, in UTC. The formatter panics before 1970 and fails after 9999.
fn timestamp(time: SystemTime) -> String {
    let last = SystemTime::UNIX_EPOCH + std::time::Duration::from_secs(253_402_300_799);
    humantime::format_rfc3339_millis(time.clamp(SystemTime::UNIX_EPOCH, last)).to_string()
}
