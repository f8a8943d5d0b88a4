//! A request as a job: how it is named, what its answer counts as, and which time is the client's.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::task::Poll;

use super::activity::{Activities, ActivityKind, Name};
use super::ledger::{Exit, Ticket};
use super::{Job, Work};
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

    fn resolve(self, activities: &Activities) -> Name<'a> {
        if let Some(method) = self.is_grpc.then(|| Name::grpc(self.path)).flatten() {
            return method;
        }
        let name = Name {
            kind: ActivityKind::route(self.method),
            text: self.pattern.unwrap_or(self.path),
        };
        // A raw path could grow the names without bound, unless it is one that `Work::ignore` was given.
        if self.pattern.is_some() || activities.is_ignored(name) { name } else { Name::UNMATCHED }
    }
}

/// The [`Job`] of one request, for a middleware that watches [`Work`].
#[derive(Debug)]
#[must_use = "a request that is dropped has had no answer: call `answer`"]
pub struct RequestJob {
    /// `None` once the request is over.
    job: Option<Job>,
    has_waited: bool,
    is_options: bool,
}

impl RequestJob {
    /// Begins it. If the request may have a body that no [`Upload`] will see, say so with
    /// `has_unseen_body`. A slow client may then be what holds it up, so it causes no restart.
    #[inline]
    pub fn begin(work: &Work, route: RouteName<'_>, has_unseen_body: bool) -> Self {
        let job = (!route.path.starts_with(GRPC_HEALTH)).then(|| {
            let ticket = work.0.begin_request(|known| route.resolve(known), !has_unseen_body);
            Job { work: work.clone(), ticket, exit: None }
        });
        Self { job, has_waited: false, is_options: route.method == "OPTIONS" }
    }

    /// Makes the call of the inner service. A panic fails the job and goes on. A request that reaches
    /// one of our health routes is a probe, and leaves no trace.
    #[inline]
    pub fn call<T>(&mut self, call: impl FnOnce() -> T) -> T {
        let probes = PROBES_ANSWERED.get();
        let result = catch_unwind(AssertUnwindSafe(call));
        if PROBES_ANSWERED.get() != probes {
            self.leave(Exit::NoTrace);
        }
        result.unwrap_or_else(|panic| {
            self.leave(Exit::Failed(Failure::panic(&*panic)));
            resume_unwind(panic)
        })
    }

    /// Like [`call`](Self::call), for each poll of the response.
    #[inline]
    pub fn poll<T>(&mut self, poll: impl FnOnce() -> Poll<T>) -> Poll<T> {
        let polled = self.call(poll);
        self.has_waited |= polled.is_pending();
        polled
    }

    /// Ends it with an HTTP status. `is_failure` is the app's own verdict, if it has a rule, and
    /// `describe` is called only for a failure.
    ///
    /// A 408 is always a failure, and by default so is a 5xx. What is left leaves no trace if its
    /// status is 400 or more, and is a success otherwise.
    #[inline]
    pub fn answer(
        &mut self,
        status: u16,
        is_failure: Option<bool>,
        describe: impl FnOnce() -> Failure,
    ) {
        self.leave(match status {
            _ if status == 408 || is_failure.unwrap_or(status >= 500) => Exit::Failed(describe()),
            400.. => Exit::NoTrace,
            _ if self.has_waited => Exit::Succeeded,
            // A browser sends a CORS preflight before each request, also before one that will hang.
            _ if self.is_options => Exit::NoTrace,
            _ => Exit::AnsweredAtOnce { is_redirect: matches!(status, 301..=303 | 307 | 308) },
        });
    }

    /// What has to see each poll of the request's body. `None` once the request is over.
    pub fn upload(&self) -> Option<Upload> {
        let Job { work, ticket, .. } = self.job.as_ref()?;
        Some(Upload { work: work.clone(), ticket: *ticket, awaits_client: false })
    }

    /// What a streamed response has to hold until it has been sent, so that a shutdown waits for it.
    /// Call it before [`answer`](Self::answer). `None` for an event stream, which never ends.
    pub fn download(&self, content_type: Option<&[u8]>) -> Option<Download> {
        let Job { work, ticket, .. } = self.job.as_ref()?;
        (!Download::is_event_stream(content_type)).then(|| {
            work.0.ledger.lock().activities.all[ticket.activity].open += 1;
            Download { work: work.clone(), activity: ticket.activity }
        })
    }

    #[inline]
    fn leave(&mut self, exit: Exit) {
        if let Some(job) = self.job.take() {
            job.leave(exit);
        }
    }
}

/// Keeps a [`RequestJob`] from counting while it waits for the client's body.
#[derive(Debug)]
pub struct Upload {
    work: Work,
    ticket: Ticket,
    awaits_client: bool,
}

impl Upload {
    /// Takes note of a poll of the body, and gives its result back.
    pub fn note<T>(&mut self, polled: Poll<T>) -> Poll<T> {
        self.set_awaits_client(polled.is_pending());
        polled
    }

    fn set_awaits_client(&mut self, awaits_client: bool) {
        if std::mem::replace(&mut self.awaits_client, awaits_client) != awaits_client {
            self.work.0.set_suspended(self.ticket, awaits_client);
        }
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        self.set_awaits_client(false);
    }
}

/// Keeps a response among the [open work](Work::open) until it is dropped. No check judges it.
#[derive(Debug)]
pub struct Download {
    work: Work,
    activity: usize,
}

impl Download {
    /// Whether a response with this `Content-Type` is a stream of server-sent events.
    pub fn is_event_stream(content_type: Option<&[u8]>) -> bool {
        content_type.is_some_and(|value| value.starts_with(b"text/event-stream"))
    }
}

impl Drop for Download {
    fn drop(&mut self) {
        self.work.0.ledger.lock().activities.all[self.activity].open -= 1;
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
        if let Some((work, started)) = &self.0 {
            work.0.give_up_before_ready(*started);
        }
    }
}
