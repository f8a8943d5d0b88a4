//! From a request to a response: the ready-made one if it holds, else through the engine.

use std::fmt;
use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::endpoints::{Endpoints, Format};
use super::format::{Audience, Style, View};
use super::query::{Query, decode_name};
use super::request::{Headers, Request, accepts_health_json};
use super::response::{Method, Response};
use super::route::{Root, Route};
use crate::engine::{Memo, Question};

/// [`Endpoints`] at work. Clones are cheap and share their ready-made responses.
#[derive(Clone)]
pub struct Responder(Arc<Shared>);

struct Shared {
    endpoints: Endpoints,
    /// For each root: one with reasons, and one for strangers.
    ready_made: [[Memo<Response>; 2]; Root::ALL.len()],
}

/// A response, at once or after waiting for checks.
pub enum Answer {
    /// It needed no check.
    Now(Response),
    /// Dropping this cancels no run.
    Later(BoxFuture<'static, Response>),
}

impl Responder {
    /// Starts nothing.
    pub fn new(endpoints: Endpoints) -> Self {
        Self(Arc::new(Shared { endpoints, ready_made: Default::default() }))
    }

    /// `None` if the raw path belongs to the app.
    #[inline]
    pub fn route<'a>(&self, path: &'a str) -> Option<Route<'a>> {
        self.0.endpoints.route(path)
    }

    /// The paths to give to a router, each with all that is under it.
    pub fn roots(&self) -> impl Iterator<Item = String> {
        self.0.endpoints.roots()
    }

    /// Answers a request whose path gave `route`.
    #[inline(always)]
    pub fn answer(&self, route: Route<'_>, request: &impl Request) -> Answer {
        // What nearly every prober sends is spared the general path.
        if route.name.is_none()
            && request.method() == "GET"
            && request.query().is_none()
            && !request.accept().any(accepts_health_json)
            && !self.0.endpoints.status_only
            && let Some(response) = self.0.ready_made(route.root, Audience::Public)
        {
            return Answer::Now(response);
        }
        self.answer_any(route, request)
    }

    #[inline(never)]
    fn answer_any(&self, route: Route<'_>, request: &impl Request) -> Answer {
        let Some(method) = Method::parse(request.method()) else {
            let response = Response::text(405, "method not allowed\n");
            return Answer::Now(Response { allow: true, ..response });
        };
        let (query, wants_json) =
            (request.query().unwrap_or(""), request.accept().any(accepts_health_json));
        match self.0.interpret(route, query, wants_json, &Headers(request)) {
            Ok((question, view)) => self.ask(question, view, method),
            Err(refusal) => Answer::Now(method.adapt(refusal)),
        }
    }

    /// What to answer when a router has sent us a path that is not ours, because it is nested.
    pub fn misplaced(request: &impl Request) -> Response {
        let hint = "health routes match the whole path: mount them at the root, with `Endpoints::prefix`\n";
        Method::parse(request.method()).unwrap_or(Method::Get).adapt(Response::text(404, hint))
    }

    fn ask(&self, question: Question, view: View, method: Method) -> Answer {
        let is_plain =
            view.style == Style::Plain && question.name.is_none() && question.exclude.is_empty();
        if is_plain && let Some(response) = self.0.ready_made(view.root, view.audience) {
            return Answer::Now(method.adapt(response));
        }
        let shared = self.0.clone();
        Answer::Later(Box::pin(async move {
            let snapshot = shared.endpoints.health.engine().ask(&question).await;
            let response = view.render(&shared.endpoints, snapshot.report.as_ref());
            if is_plain {
                shared.memo(view.root, view.audience).set(&snapshot, &response);
            }
            method.adapt(response)
        }))
    }
}

impl Shared {
    /// A plain answer has no details, so it is the same for the public and the admitted.
    #[inline]
    fn memo(&self, root: Root, audience: Audience) -> &Memo<Response> {
        &self.ready_made[root as usize][usize::from(audience == Audience::Stranger)]
    }

    #[inline(always)]
    fn ready_made(&self, root: Root, audience: Audience) -> Option<Response> {
        self.memo(root, audience)
            .get(&self.endpoints.health.engine().context, self.endpoints.probe(root))
    }

    /// What to ask and how to show it, or the answer to a request that asks nothing.
    fn interpret(
        &self,
        route: Route<'_>,
        query: &str,
        accepts_health_json: bool,
        headers: &Headers<'_>,
    ) -> Result<(Question, View), Response> {
        let endpoints = &self.endpoints;
        if query.len() > Query::LIMIT {
            return Err(Response::text(
                414,
                "the query is longer than the limit of 8 KiB (8192 bytes)\n",
            ));
        }
        let name = route.name.map(decode_name);
        // kube-apiserver ignores the query on the route of one check.
        let is_ignored = endpoints.format == Format::Kubernetes
            && name.as_deref().is_some_and(|name| endpoints.health.engine().has_check(name));
        let Query { verbose, mut exclude, format } =
            Query::parse(if is_ignored { "" } else { query });
        let style = match format.as_deref() {
            Some(b"health-json") => Style::HealthJson,
            #[cfg(feature = "html")]
            Some(b"html") if endpoints.html => Style::Html,
            // kube-apiserver ignores every key that it does not know.
            Some(_) if endpoints.format != Format::Kubernetes => return Err(self.unknown_format()),
            _ if accepts_health_json => Style::HealthJson,
            _ if verbose => Style::Verbose,
            _ => Style::Plain,
        };
        let could_matter = style != Style::Plain || endpoints.status_only;
        let audience = match could_matter && endpoints.details.admits(headers) {
            true => Audience::Admitted,
            false if endpoints.status_only => Audience::Stranger,
            false => Audience::Public,
        };
        let view = View { root: route.root, style, audience };
        if audience == Audience::Stranger {
            if route.name.is_some() {
                return Err(view.render(endpoints, None));
            }
            exclude.clear();
        }
        Ok((Question { probe: endpoints.probe(route.root), name, exclude }, view))
    }

    fn unknown_format(&self) -> Response {
        #[cfg(feature = "html")]
        if self.endpoints.html {
            return Response::text(
                400,
                "unknown format; the known formats are: health-json, html\n",
            );
        }
        Response::text(400, "unknown format; the known formats are: health-json\n")
    }
}

impl fmt::Debug for Responder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.endpoints.fmt(f)
    }
}

impl fmt::Debug for Answer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Now(response) => response.fmt(f),
            Self::Later(_) => f.write_str("Later"),
        }
    }
}
