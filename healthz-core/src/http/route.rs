//! From a request to its reply: the cached one if it holds, else through the engine.

use std::fmt;
use std::sync::Arc;

use super::answer::Answer;
use super::endpoints::Endpoints;
use super::format::{Asked, View};
use super::inquiry::Inquiry;
use super::memos::{Key, Memos};
use super::method::Method;
use super::own_route::Closure;
use super::paths::Target;
use super::reply::Reply;
use super::request::{Request, accepts_health_json};
use crate::engine::Question;
use crate::probe::Probe;
use crate::work::note_probe;

/// What all routes of one responder share.
pub(super) struct Shared {
    pub(super) endpoints: Endpoints,
    pub(super) memos: Memos,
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
    #[inline(always)]
    pub fn answer(self, request: &impl Request) -> Answer {
        note_probe();
        match self.usual_reply(request) {
            Some(reply) => Answer::ready(reply),
            None => self.answer_any(request),
        }
    }

    /// What nearly every prober sends is spared the general path.
    #[inline(always)]
    fn usual_reply(self, request: &impl Request) -> Option<Reply> {
        let (Shared { endpoints, memos }, Target::Probe(root)) = (&**self.shared, self.target)
        else {
            return None;
        };
        let is_usual = request.method() == "GET"
            && request.query().is_none()
            && !accepts_health_json(request)
            && !endpoints.status_only;
        if is_usual { memos.get(endpoints, None, Key::plain(root)) } else { None }
    }

    #[inline(never)]
    fn answer_any(self, request: &impl Request) -> Answer {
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
        match Inquiry::read(&self.shared.endpoints, root, name, request) {
            Ok(inquiry) => self.ask(inquiry, method),
            Err(refusal) => Answer::ready(method.adapt(refusal)),
        }
    }

    fn ask(self, inquiry: Inquiry<'_>, method: Method) -> Answer {
        let Shared { endpoints, memos } = &**self.shared;
        let (view, key) = (inquiry.view, inquiry.key());
        if inquiry.is_denied() {
            let asked = inquiry.into_asked(endpoints, self.path);
            return Answer::ready(method.adapt(view.render(endpoints, &asked, None)));
        }
        if let Some(reply) = key.and_then(|key| memos.get(endpoints, inquiry.name.as_deref(), key))
        {
            return Answer::ready(method.adapt(reply));
        }
        let (shared, asked) = (self.shared.clone(), inquiry.into_asked(endpoints, self.path));
        Answer::asking(async move { method.adapt(shared.fresh_reply(&asked, view, key).await) })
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
    async fn fresh_reply(&self, asked: &Asked, view: View, key: Option<Key>) -> Reply {
        let (Self { endpoints, memos }, name) = (self, asked.question.name.as_deref());
        let snapshot = endpoints.health.engine().ask(&asked.question).await;
        // Of the probes that waited together, only the first has to render.
        if let Some(reply) = key.and_then(|key| memos.get(endpoints, name, key)) {
            return reply;
        }
        let reply = view.render(endpoints, asked, snapshot.report.as_ref());
        if let Some(key) = key {
            memos.set(endpoints, name, key, &snapshot, &reply);
        }
        reply
    }
}

impl fmt::Debug for Route<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Route").field(&self.path).finish()
    }
}
