//! A request as a job: how it is named, what its answer counts as, and which time is the client's.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Poll, Waker};

use super::Work;
use super::activity::{Activities, ActivityKind, Name};
use super::ledger::{Exit, Key, Role};
use super::token::Token;
use crate::clock::Moment;
use crate::failure::Failure;

/// The service of gRPC's own probes.
const GRPC_HEALTH: &str = "/grpc.health.v1.Health/";

thread_local! {
    static PROBES_ANSWERED: Cell<u8> = const { Cell::new(0) };
}

/// Says that the request that this thread is working on is for a health route.
#[inline]
pub(crate) fn note_probe() {
    PROBES_ANSWERED.set(PROBES_ANSWERED.get().wrapping_add(1));
}

/// What a request is named by. Its raw path is never shown, unless that is a gRPC method.
#[derive(Clone, Copy, Debug)]
pub struct RouteName<'a> {
    method: &'a str,
    path: &'a str,
    pattern: Option<&'a str>,
    is_grpc: bool,
}

impl<'a> RouteName<'a> {
    /// `pattern` is what the framework has matched, such as `/users/{id}`. All requests without one
    /// share a name.
    pub fn new(method: &'a str, path: &'a str, pattern: Option<&'a str>) -> Self {
        Self { method, path, pattern, is_grpc: false }
    }

    /// For a request that says that it is a gRPC call.
    pub fn grpc(path: &'a str) -> Self {
        Self { method: "POST", path, pattern: None, is_grpc: true }
    }

    /// The index of its activity, and its role.
    #[inline]
    fn find(&self, activities: &mut Activities, now: Moment) -> (usize, Role) {
        let grpc = self.is_grpc.then(|| Name::grpc(self.path)).flatten();
        let kind = grpc.map_or(ActivityKind::route(self.method), |name| name.kind);
        let name = grpc.or(self.pattern.map(|text| Name { kind, text })).unwrap_or(Name::UNMATCHED);
        for ignored in &mut activities.ignored {
            let is_named_so = ignored.is(name);
            if is_named_so || ignored.fits(kind, self.path, self.pattern) {
                ignored.has_matched = true;
                let own = Name { kind, text: &ignored.pattern.clone() };
                return (activities.index(if is_named_so { name } else { own }, now), Role::Stream);
            }
        }
        (activities.index(name, now), Role::Request)
    }
}

/// The [`Job`](crate::Job) of one request, for a middleware that watches [`Work`].
#[derive(Debug)]
#[must_use = "a request that is dropped has had no answer: call `answer`"]
pub struct RequestJob {
    /// `None` once the request is over.
    token: Option<Token>,
    has_waited: bool,
    is_options: bool,
    /// A `Download` will count the result.
    has_trailers: bool,
    probes_at_begin: u8,
}

impl RequestJob {
    /// Begins it. If the request may have a body that no [`Upload`] will see, say so with
    /// `has_unseen_body`. A slow client may then be what holds it up, so it causes no restart.
    /// Then call the inner service, and [`note_called`](Self::note_called).
    #[inline]
    pub fn begin(work: &Work, route: RouteName<'_>, has_unseen_body: bool) -> Self {
        if route.path.starts_with(GRPC_HEALTH) {
            return Self::NONE;
        }
        let (is_options, probes_at_begin) = (route.method == "OPTIONS", PROBES_ANSWERED.get());
        let (now, ledger) = (work.0.clock.now(), &mut *work.0.ledger.lock());
        let (activity, role) = route.find(&mut ledger.activities, now);
        let token = Token::add(&work.0, ledger, activity, role, !has_unseen_body);
        ledger.set_waiting(token.key, Some(now));
        ledger.activities.all[activity].has_unseen_bodies |= has_unseen_body;
        // The call of the inner service can block its thread, as a poll can.
        token.slot.tap.enter_or_leave();
        Self {
            token: Some(token),
            has_waited: false,
            is_options,
            has_trailers: false,
            probes_at_begin,
        }
    }

    /// For a request that another middleware watches.
    pub const NONE: Self = Self {
        token: None,
        has_waited: false,
        is_options: false,
        has_trailers: false,
        probes_at_begin: 0,
    };

    /// Says that the inner service has returned its future. A request that has reached one of our
    /// health routes is a probe, and leaves no trace.
    #[inline]
    pub fn note_called(&mut self) {
        if let Some(token) = &self.token {
            token.slot.tap.enter_or_leave();
            self.leave_if_probe(self.probes_at_begin);
        }
    }

    /// Polls the response. A panic fails the job and goes on. A probe is noticed here too.
    #[inline]
    pub fn poll<T>(
        &mut self,
        cx: &mut Context<'_>,
        poll: impl FnOnce(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<T> {
        let (Some(token), probes) = (&mut self.token, PROBES_ANSWERED.get()) else {
            return poll(cx);
        };
        let polled = token.poll(cx, poll);
        self.has_waited |= polled.is_pending();
        self.leave_if_probe(probes);
        polled
    }

    /// Ends it with an HTTP status. `is_failure` is the app's own verdict, if it has a rule, and
    /// `describe` is called only for a failure.
    ///
    /// A 408 is always a failure, and by default so is a 5xx. What is left is the client's fault if
    /// its status is 400 or more, and is a success otherwise.
    #[inline]
    pub fn answer(
        &mut self,
        status: u16,
        is_failure: Option<bool>,
        describe: impl FnOnce() -> Failure,
    ) {
        let (is_redirect, is_final) = (matches!(status, 301..=303 | 307 | 308), !self.has_trailers);
        self.leave(match exit(status, is_failure, describe) {
            // A browser sends a CORS preflight before each request, also before one that will hang.
            Exit::Succeeded if !self.has_waited && self.is_options => Exit::NoTrace,
            Exit::Succeeded if !self.has_waited => Exit::AnsweredAtOnce { is_redirect, is_final },
            Exit::Succeeded if !is_final => Exit::Responding,
            Exit::Refused { .. } => Exit::Refused { has_awaited: self.has_waited },
            exit => exit,
        });
    }

    /// Whether it is on an ignored route, and a stop has cut those. Ask after each pending poll.
    pub fn is_cut(&self) -> bool {
        let token = self.token.as_ref().filter(|token| token.work.is_cut.load(SeqCst));
        token.is_some_and(|it| it.work.ledger.lock().pieces[it.key.index].role == Role::Stream)
    }

    /// What a second middleware further in needs to give it a better name. `None` once it is over.
    pub fn as_outer(&self) -> Option<OuterRequest> {
        self.token.as_ref().map(|token| OuterRequest(Work(token.work.clone()), token.key))
    }

    /// What has to see each poll of the request's body. `None` once the request is over.
    pub fn upload(&self) -> Option<Upload> {
        Some(Upload { request: self.as_outer()?, state: (false, false) })
    }

    /// What a long response has to hold until it has been sent, so that a stop waits for it. Call it
    /// before [`answer`](Self::answer). With `has_trailers`, as in gRPC, the answer is not the result,
    /// so [`Download::count`] must give that.
    pub fn download(
        &mut self,
        status: u16,
        content_type: Option<&[u8]>,
        has_trailers: bool,
    ) -> Option<Download> {
        let Token { work, key, .. } = self.token.as_ref()?;
        self.has_trailers = has_trailers;
        let ledger = &mut *work.ledger.lock();
        let activity = ledger.piece(*key)?.activity;
        let is_stream = status == 101
            || Download::is_event_stream(content_type)
            || ledger.activities.all[activity].is_ignored;
        let role = if is_stream { Role::Stream } else { Role::Request };
        Some(Download {
            token: Token::add(work, ledger, activity, role, false),
            activity,
            is_stream: is_stream.into(),
        })
    }

    #[inline]
    fn leave_if_probe(&mut self, probes_before: u8) {
        if PROBES_ANSWERED.get() != probes_before {
            self.leave(Exit::NoTrace);
        }
    }

    #[inline]
    fn leave(&mut self, exit: Exit) {
        // In place, since moving the token out shows in the benchmark.
        if let Some(token) = &mut self.token {
            token.exit = exit;
        }
        self.token = None;
    }
}

#[inline]
fn exit(status: u16, is_failure: Option<bool>, describe: impl FnOnce() -> Failure) -> Exit {
    match status {
        _ if status == 408 || is_failure.unwrap_or(status >= 500) => Exit::Failed(describe()),
        400.. => Exit::Refused { has_awaited: false },
        _ => Exit::Succeeded,
    }
}

/// A request that a middleware further out watches already.
#[derive(Clone, Debug)]
pub struct OuterRequest(Work, Key);

impl OuterRequest {
    /// Gives it the name of `route`. False if it is over, or belongs to another `Work`.
    pub fn rename(&self, work: &Work, route: RouteName<'_>) -> bool {
        let (Self(Work(own), key), now) = (self, work.0.clock.now());
        let ledger = &mut *own.ledger.lock();
        let Some(earlier) = ledger.piece(*key).filter(|_| Arc::ptr_eq(own, &work.0)) else {
            return false;
        };
        let (earlier, since) = (earlier.activity, ledger.set_waiting(*key, None));
        let (activity, role) = route.find(&mut ledger.activities, now);
        if activity != ledger.activities.index(Name::UNMATCHED, now) {
            ledger.activities.all[earlier].open -= 1;
            ledger.activities.all[activity].open += 1;
            ledger.pieces[key.index].activity = activity;
            ledger.set_role(*key, role);
            ledger.traces.offer(activity, &ledger.slots[key.index]);
        }
        ledger.set_waiting(*key, since);
        true
    }
}

/// Keeps a [`RequestJob`] from counting while it waits for the client's body.
#[derive(Debug)]
pub struct Upload {
    request: OuterRequest,
    /// Whether it waits for its client, and whether it is a stream.
    state: (bool, bool),
}

impl Upload {
    /// Takes note of a poll of the body. It `is_stream` if the client may go on sending for ever.
    pub fn note(&mut self, awaits_client: bool, is_stream: bool) {
        let earlier = std::mem::replace(&mut self.state, (awaits_client, is_stream));
        if earlier == self.state {
            return;
        }
        let OuterRequest(Work(work), key) = &self.request;
        let now = work.clock.now();
        work.release(|ledger| {
            let activity = ledger.piece(*key)?.activity;
            ledger.set_waiting(*key, (!awaits_client).then_some(now));
            let is_stream = is_stream || ledger.activities.all[activity].is_ignored;
            ledger.set_role(*key, if is_stream { Role::Stream } else { Role::Request })
        });
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        self.note(false, false);
    }
}

/// Keeps a response open, so that a stop waits for it, until it is dropped. It is never stuck.
#[derive(Debug)]
pub struct Download {
    token: Token,
    activity: usize,
    is_stream: AtomicBool,
}

impl Download {
    /// Whether a response with this `Content-Type` is a stream of server-sent events.
    pub fn is_event_stream(content_type: Option<&[u8]>) -> bool {
        content_type.is_some_and(|value| value.starts_with(b"text/event-stream"))
    }

    /// Says that the response may never end, as a gRPC call that has turned out to be a stream.
    pub fn become_stream(&self) {
        if !self.is_stream.swap(true, SeqCst) {
            self.token.work.release(|ledger| ledger.set_role(self.token.key, Role::Stream));
        }
    }

    /// Whether it is a stream that a stop has cut. Its body must then fail, so that the client sees
    /// that. Until then, `waker` is woken when it is cut.
    pub fn is_cut(&self, waker: &Waker) -> bool {
        self.is_stream.load(SeqCst) && self.token.is_cut(waker)
    }

    /// Counts the result in the trailers, by the rules of [`RequestJob::answer`].
    pub fn count(&self, status: u16, is_failure: Option<bool>, describe: impl FnOnce() -> Failure) {
        let failure = match exit(status, is_failure, describe) {
            Exit::Failed(failure) => Some(failure),
            Exit::Succeeded => None,
            _ => return,
        };
        let work = &self.token.work;
        work.ledger.lock().count(self.activity, failure.as_ref(), work.clock.now());
    }
}

/// A caller's wait for a service that is not ready, as behind a permit that has leaked.
///
/// A service is not told when its caller stops asking. So the wait counts only if this is dropped
/// with the service, and is never in flight.
#[derive(Debug)]
pub struct ReadyWait(Option<(Work, Moment)>);

impl ReadyWait {
    /// Begins it.
    pub fn begin(work: &Work) -> Self {
        Self(Some((work.clone(), work.0.clock.now())))
    }

    /// Ends it without a trace, since the service has answered.
    pub fn end(mut self) {
        self.0 = None;
    }
}

impl Drop for ReadyWait {
    fn drop(&mut self) {
        let Some((Work(work), started)) = &self.0 else { return };
        let (now, ledger) = (work.clock.now(), &mut *work.ledger.lock());
        let index = ledger.activities.index(Name::UNMATCHED, now);
        // The request had no route yet, so the service as a whole must have worked.
        let once_worked = ledger.activities.all.iter().any(|route| route.has_succeeded);
        ledger.activities.all[index].has_succeeded |= once_worked;
        ledger.note_request(index, &Exit::Dropped, Some(*started), true, now);
    }
}
