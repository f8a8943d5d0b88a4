//! The routes, the kinds of job and the tasks of one `Work`, by name.
//!
//! The app chooses its patterns and its call sites, so those are bounded. A client can choose a gRPC
//! method, and the name of a job can come from a message. Only those two are capped, each by itself,
//! so they cannot crowd out a route.

use std::fmt::{self, Display};
use std::panic::Location;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::ignore::Ignored;
use super::waiting::{DEFAULT_MEMORY, Waiting};
use super::window::Window;
use crate::clock::Moment;
use crate::failure::Failure;
use crate::text::within;

const MOST_CHOSEN_NAMES: usize = 1000;
const LONGEST_NAME: usize = 200;
/// A client can make up other methods, so those all count as one.
const METHODS: [&str; 9] =
    ["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS", "CONNECT", "TRACE"];

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum ActivityKind {
    /// A method on a pattern of the framework.
    Route(&'static str),
    Grpc,
    /// The requests that have no pattern. They can belong to many routes.
    #[default]
    Unmatched,
    /// The jobs of `Work::begin` at this line of a file.
    CallSite(u32),
    /// The jobs of `Work::run`, with their own limit.
    Job(Duration),
    /// A task, or the connections. Only a stop waits for these, and no check judges them.
    Unjudged,
}

impl ActivityKind {
    pub(super) fn route(method: &str) -> Self {
        Self::Route(METHODS.into_iter().find(|known| *known == method).unwrap_or("OTHER"))
    }

    pub(super) fn is_request(self) -> bool {
        matches!(self, Self::Route(_) | Self::Grpc | Self::Unmatched)
    }

    /// A job keeps its name if the app gives it another limit.
    fn is_like(self, other: Self) -> bool {
        self == other || matches!((self, other), (Self::Job(_), Self::Job(_)))
    }
}

/// It borrows, so that finding a known activity allocates nothing.
#[derive(Clone, Copy)]
pub(super) struct Name<'a> {
    pub(super) kind: ActivityKind,
    pub(super) text: &'a str,
}

impl<'a> Name<'a> {
    pub(super) const UNMATCHED: Self = Self { kind: ActivityKind::Unmatched, text: "(no pattern)" };

    pub(super) fn job(name: &'a str, limit: Duration) -> Self {
        Self { kind: ActivityKind::Job(limit), text: within(name, LONGEST_NAME) }
    }

    pub(super) fn call_site(place: &'static Location<'static>) -> Self {
        Self { kind: ActivityKind::CallSite(place.line()), text: place.file() }
    }

    /// `None` unless `path` has the form `/package.Service/Method`.
    pub(super) fn grpc(path: &'a str) -> Option<Self> {
        let is_word =
            |part: &str| part.bytes().all(|c| c.is_ascii_alphanumeric() || b"._".contains(&c));
        let (service, method) = path.strip_prefix('/')?.split_once('/')?;
        (path.len() <= LONGEST_NAME && is_word(service) && is_word(method))
            .then_some(Self { kind: ActivityKind::Grpc, text: path })
    }
}

/// One route, one kind of job, or one task.
#[derive(Default)]
pub(crate) struct Activity {
    pub(super) kind: ActivityKind,
    text: Box<str>,
    pub(super) is_ignored: bool,
    pub(super) has_succeeded: bool,
    /// How many tokens it has.
    pub(super) open: usize,
    /// How many of those wait for the app, and since when that has been one or more.
    pub(super) busy: Option<(usize, Moment)>,
    pub(super) waiting: Waiting,
    /// How its recent requests have ended, where `bad` means that they got no answer in time.
    pub(super) answers: Window,
    /// Those that got none, and those whose clients have left within a second, since the last success.
    pub(super) unanswered: Option<Streak>,
    pub(super) left_early: Option<Streak>,
    /// Some of its requests have had a body that the middleware could not watch.
    pub(super) has_unseen_bodies: bool,
    pub(super) last_failure: Option<(Moment, Failure)>,
    pub(super) failures_in_a_row: u64,
}

/// Requests that have left without an answer, with no long gap between them.
#[derive(Clone, Copy)]
pub(super) struct Streak {
    /// When the first began, and when the last left.
    pub(super) first: Moment,
    pub(super) last: Moment,
}

impl Streak {
    pub(super) fn with(earlier: Option<Self>, from: Moment, last: Moment, gap: Duration) -> Self {
        let goes_on = earlier.filter(|earlier| from < earlier.last + gap);
        Self { first: goes_on.map_or(from, |earlier| earlier.first.min(from)), last }
    }
}

impl Activity {
    pub(super) fn is_job(&self) -> bool {
        matches!(self.kind, ActivityKind::Job(_) | ActivityKind::CallSite(_))
    }

    /// Whether a new gRPC method can have its place. A made-up method never succeeds, so a flood of
    /// them keeps using one place.
    fn is_spare(&self, now: Moment) -> bool {
        let failed_at = self.last_failure.as_ref().map(|(at, _)| *at);
        let troubled_at = failed_at.max(self.unanswered.or(self.left_early).map(|it| it.last));
        self.kind == ActivityKind::Grpc
            && !self.has_succeeded
            && self.open == 0
            && troubled_at.is_none_or(|at| now >= at + DEFAULT_MEMORY)
    }
}

impl Display for Activity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            ActivityKind::Route(method) => write!(f, "{method} {}", self.text),
            ActivityKind::CallSite(line) => write!(f, "the job at {}:{line}", self.text),
            _ => f.write_str(&self.text),
        }
    }
}

#[derive(Default)]
pub(crate) struct Activities {
    /// The rest of the ledger refers to an activity by its index here, so none is ever removed.
    pub(crate) all: Vec<Activity>,
    /// The cap on the names that clients choose also bounds the collisions that they can cause.
    indexes: FxHashMap<Box<str>, Vec<usize>>,
    pub(super) ignored: Vec<Ignored>,
}

impl Activities {
    /// The index of `name`, which is a shared one if there are too many names already.
    #[inline]
    pub(super) fn index(&mut self, name: Name<'_>, now: Moment) -> usize {
        let index = self.find(name).unwrap_or_else(|| self.add(name, now));
        let Activity { kind, open, .. } = &mut self.all[index];
        if let (ActivityKind::Job(limit), ActivityKind::Job(given)) = (kind, name.kind) {
            // A short limit must not judge a job that is in flight with a longer one.
            *limit = if *open > 0 { given.max(*limit) } else { given };
        }
        index
    }

    fn find(&self, Name { kind, text }: Name<'_>) -> Option<usize> {
        self.indexes.get(text)?.iter().copied().find(|&index| self.all[index].kind.is_like(kind))
    }

    #[cold]
    fn add(&mut self, mut name: Name<'_>, now: Moment) -> usize {
        let spare =
            self.all.iter().position(|it| name.kind == ActivityKind::Grpc && it.is_spare(now));
        let alike = self.all.iter().filter(|it| it.kind.is_like(name.kind));
        if spare.is_none() && alike.count() >= MOST_CHOSEN_NAMES {
            match name.kind {
                ActivityKind::Grpc => name = Name::UNMATCHED,
                ActivityKind::Job(_) => name.text = "(other jobs)",
                _ => {}
            }
            if let Some(shared) = self.find(name) {
                return shared;
            }
        }
        let is_ignored = self.ignored.iter().any(|ignored| ignored.is(name));
        let activity =
            Activity { kind: name.kind, text: name.text.into(), is_ignored, ..Activity::default() };
        let index = spare.unwrap_or(self.all.len());
        match self.all.get_mut(index) {
            Some(spare) => {
                let text = std::mem::replace(spare, activity).text;
                let others = self.indexes.remove(&text).into_iter().flatten();
                for other in others.filter(|&other| other != index) {
                    self.indexes.entry(text.clone()).or_default().push(other);
                }
            }
            None => self.all.push(activity),
        }
        self.indexes.entry(name.text.into()).or_default().push(index);
        index
    }

    pub(super) fn ignore(&mut self, route: &str) {
        let ignored = Ignored::new(route);
        for activity in &mut self.all {
            activity.is_ignored |= ignored.is(Name { kind: activity.kind, text: &activity.text });
        }
        self.ignored.push(ignored);
    }
}
