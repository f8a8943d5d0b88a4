//! Reads a request: what it asks, and how it wants the answer shown.

use std::borrow::Cow;
use std::collections::BTreeSet;

use super::endpoints::{Endpoints, Format};
use super::format::{Asked, Audience, Style, View};
use super::memos::Key;
use super::paths::Root;
use super::query::{Query, decode_name};
use super::reply::Reply;
use super::request::{Headers, Request, accepts_health_json};
use crate::engine::Question;

/// A request for a report in one of our formats. It borrows, so that a cached reply costs no copy.
pub(super) struct Inquiry<'a> {
    pub(super) view: View,
    /// Only this check or group.
    pub(super) name: Option<Cow<'a, str>>,
    exclude: BTreeSet<Vec<u8>>,
    is_paused: bool,
}

impl<'a> Inquiry<'a> {
    /// The error is the reply to a request that cannot be understood.
    pub(super) fn read(
        endpoints: &Endpoints,
        root: Root,
        raw_name: Option<&'a str>,
        request: &'a impl Request,
    ) -> Result<Self, Reply> {
        let query = request.query().unwrap_or("");
        if query.len() > Query::LIMIT {
            let refusal = "the query is longer than the limit of 8 KiB (8192 bytes)\n";
            return Err(Reply::text(414, refusal));
        }
        let name = raw_name.map(decode_name);
        let parsed = Query::parse(query);
        let style = style(endpoints, name.as_deref(), &parsed, accepts_health_json(request))?;
        let audience = audience(endpoints, style, &Headers(request));
        // Exclusions would let a stranger guess names.
        let exclude = if audience == Audience::Stranger { BTreeSet::new() } else { parsed.exclude };
        Ok(Self { view: View { root, style, audience }, name, exclude, is_paused: parsed.paused })
    }

    /// Whether it is told that there is no such check, whatever the name.
    pub(super) fn is_denied(&self) -> bool {
        self.view.audience == Audience::Stranger && self.name.is_some()
    }

    /// Where its reply is cached, if it can be. Exclusions come in too many combinations.
    pub(super) fn key(&self) -> Option<Key> {
        Key::of(self.view).filter(|_| self.exclude.is_empty())
    }

    pub(super) fn into_asked(self, endpoints: &Endpoints, path: &str) -> Asked {
        let (probe, name) = (endpoints.probe(self.view.root), self.name.map(Cow::into_owned));
        let is_brief = self.view.style == Style::Plain && endpoints.format == Format::Etcd;
        let question = Question { probe, name, exclude: self.exclude, is_brief };
        Asked { question, path: path.into(), is_paused: self.is_paused }
    }
}

fn style(
    endpoints: &Endpoints,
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
        Some(b"html") if endpoints.html => Style::Html,
        Some(b"health-json") if is_heeded() => Style::HealthJson,
        // kube-apiserver ignores every key that it does not know.
        Some(_) if !is_kubernetes => return Err(unknown_format(endpoints)),
        _ if accepts_health_json => Style::HealthJson,
        _ if query.verbose && is_heeded() => Style::Verbose,
        _ => Style::Plain,
    })
}

fn audience(endpoints: &Endpoints, style: Style, headers: &Headers<'_>) -> Audience {
    let can_show_details = style != Style::Plain;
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
