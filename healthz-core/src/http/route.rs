//! From a request to its reply: the cached one if it holds, else through the engine.

use std::fmt;
use std::sync::Arc;

use futures_util::FutureExt;

use super::answer::Answer;
use super::endpoints::Endpoints;
use super::method::Method;
use super::own_route::Closure;
use super::paths::Target;
use super::reply::Reply;
use super::request::Request;
use super::view::{self, Audience, View};
use crate::engine::{Memos, Question};
use crate::probe::Probe;
use crate::work::note_probe;

/// What all routes of one responder share.
pub(super) struct Shared {
    pub(super) endpoints: Endpoints,
    pub(super) memos: Memos<View, Reply>,
}

/// A path that is a health route, from [`Responder::route`](super::Responder::route).
#[derive(Clone, Copy)]
pub struct Route<'a> {
    pub(super) shared: &'a Arc<Shared>,
    pub(super) path: &'a str,
    pub(super) target: Target<'a>,
}

impl Route<'_> {
    /// Whether a request with this method is ours. If not, the adapter hands it to the app: see
    /// [`Endpoints::pass_other_methods`].
    #[inline]
    pub fn takes(self, method: &str) -> bool {
        !self.shared.endpoints.pass_other_methods || Method::named(method).is_some()
    }

    /// Answers the request that has this path, whatever its method.
    pub fn answer(self, request: &impl Request) -> Answer {
        note_probe();
        let method = match Method::parse(request.method()) {
            Ok(method) => method,
            Err(refusal) => return Answer::ready(refusal),
        };
        let (root, name) = match self.target {
            Target::Probe(root) => (root, None),
            Target::Named(root, name) => (root, Some(name)),
            Target::Closure(probe, closure) => {
                return self.ask_for_closure(probe, closure.clone(), method);
            }
        };
        let endpoints = &self.shared.endpoints;
        let reply = match view::read(endpoints, self.path, root, name, request) {
            Err(refusal) => refusal,
            // A stranger is told that there is no such check, whatever the name.
            Ok((question, view)) if view.audience == Audience::Stranger && name.is_some() => {
                view.render(endpoints, &question, None)
            }
            Ok((question, view)) => match self.shared.cached_reply(&question, &view) {
                Some(reply) => reply,
                None => {
                    let reply = self.shared.clone().fresh_reply(question, view);
                    return Answer::asking(reply.map(move |reply| method.adapt(reply)));
                }
            },
        };
        Answer::ready(method.adapt(reply))
    }

    /// The report is read anew for each request, since the closure can show ages and measurements.
    fn ask_for_closure(self, probe: Probe, closure: Closure, method: Method) -> Answer {
        let health = self.shared.endpoints.health.clone();
        Answer::asking(async move {
            let snapshot = health.engine().ask(&Question::probe(probe)).await;
            method.adapt(closure.reply(&snapshot.into_whole_report()))
        })
    }
}

impl Shared {
    #[inline]
    fn cached_reply(&self, question: &Question, view: &View) -> Option<Reply> {
        let engine = self.endpoints.health.engine();
        let name = question.name.as_deref();
        if is_cacheable(question, view) { self.memos.get(engine, name, view) } else { None }
    }

    async fn fresh_reply(self: Arc<Self>, question: Question, view: View) -> Reply {
        let snapshot = self.endpoints.health.engine().ask(&question).await;
        // Of the probes that waited together, only the first has to render.
        if let Some(reply) = self.cached_reply(&question, &view) {
            return reply;
        }
        let reply = view.render(&self.endpoints, &question, snapshot.report.as_ref());
        if is_cacheable(&question, &view) {
            self.memos.set(&snapshot, question.name.as_deref(), view, &reply);
        }
        reply
    }
}

/// Exclusions come in too many combinations to keep.
fn is_cacheable(question: &Question, view: &View) -> bool {
    view.is_steady() && question.exclude.is_empty()
}

impl fmt::Debug for Route<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Route").field(&self.path).finish()
    }
}
