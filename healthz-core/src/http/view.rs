//! Reads a request: which `Question` it asks, and in which `View` it wants the answer.

use std::borrow::Cow;
use std::collections::BTreeSet;

use super::endpoints::{Endpoints, Format};
use super::paths::Root;
use super::query::{Query, decode_name};
use super::reply::Reply;
use super::request::{Headers, Request, accepts_health_json};
use crate::engine::Question;

/// How a report is shown.
#[derive(Clone, PartialEq)]
pub(super) struct View {
    pub(super) root: Root,
    pub(super) style: Style,
    pub(super) audience: Audience,
}

#[derive(Clone, PartialEq)]
pub(super) enum Style {
    Plain,
    Verbose,
    HealthJson,
    /// The page's links are relative to the `path` of the request, and keep its pause.
    #[cfg(feature = "html")]
    Html {
        path: String,
        is_paused: bool,
    },
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Audience {
    /// With `status_only`, whoever `Details` does not admit. They get the verdict alone.
    Stranger,
    /// They get names and reasons.
    Public,
    /// They get details and measured values too.
    Admitted,
}

impl View {
    /// Whether its reply depends only on verdicts and reasons. Times, details and measured values
    /// change without ending a memo, so a view that shows them is not cached.
    pub(super) fn is_steady(&self) -> bool {
        matches!(self.style, Style::Plain | Style::Verbose) && self.audience != Audience::Admitted
    }
}

/// The error is the reply to a request that cannot be understood.
#[inline]
pub(super) fn read(
    endpoints: &Endpoints,
    path: &str,
    root: Root,
    raw_name: Option<&str>,
    request: &impl Request,
) -> Result<(Question, View), Reply> {
    let query = request.query();
    if query.is_some_and(|query| query.len() > Query::LIMIT) {
        return Err(Reply::text(414, "the query is longer than the limit of 8 KiB (8192 bytes)\n"));
    }
    let (query, name) = (
        query.map(Query::parse).unwrap_or_default(),
        raw_name.map(decode_name).map(Cow::into_owned),
    );
    let style = style(endpoints, path, name.as_deref(), &query, accepts_health_json(request))?;
    let audience = audience(endpoints, &style, &Headers(request));
    let question = Question {
        probe: endpoints.probe(root),
        name,
        // Exclusions would let a stranger guess names.
        exclude: if audience == Audience::Stranger { BTreeSet::new() } else { query.exclude },
        is_brief: style == Style::Plain && endpoints.format == Format::Etcd,
    };
    Ok((question, View { root, style, audience }))
}

#[inline]
#[cfg_attr(not(feature = "html"), expect(unused_variables))]
fn style(
    endpoints: &Endpoints,
    path: &str,
    name: Option<&str>,
    query: &Query,
    accepts_health_json: bool,
) -> Result<Style, Reply> {
    let is_kubernetes = endpoints.format == Format::Kubernetes;
    // kube-apiserver ignores the query on the route of one check. The page is exempt, since it
    // links to those routes.
    let is_heeded =
        || !(is_kubernetes && name.is_some_and(|name| endpoints.health.engine().has_check(name)));
    Ok(match query.format.as_deref() {
        #[cfg(feature = "html")]
        Some(b"html") if endpoints.html => {
            Style::Html { path: path.into(), is_paused: query.paused }
        }
        Some(b"health-json") if is_heeded() => Style::HealthJson,
        // kube-apiserver ignores every key that it does not know.
        Some(_) if !is_kubernetes => return Err(unknown_format(endpoints)),
        _ if accepts_health_json => Style::HealthJson,
        _ if query.verbose && is_heeded() => Style::Verbose,
        _ => Style::Plain,
    })
}

#[inline]
fn audience(endpoints: &Endpoints, style: &Style, headers: &Headers<'_>) -> Audience {
    let can_show_details = *style != Style::Plain;
    let could_matter = can_show_details || endpoints.status_only;
    match could_matter && endpoints.details.admits(headers) {
        true if can_show_details => Audience::Admitted,
        false if endpoints.status_only => Audience::Stranger,
        _ => Audience::Public,
    }
}

#[cfg_attr(not(feature = "html"), expect(unused_variables))]
fn unknown_format(endpoints: &Endpoints) -> Reply {
    #[cfg(feature = "html")]
    if endpoints.html {
        return Reply::text(400, "unknown format; the known formats are: health-json, html\n");
    }
    Reply::text(400, "unknown format; the known formats are: health-json\n")
}
