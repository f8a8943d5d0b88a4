//! The routes and the kinds of job of one `Work`, by name.
//!
//! The app chooses its patterns and its call sites, so those are bounded. A client can choose a gRPC
//! method, and the name of a job can come from a message. Only those two are capped, each by itself,
//! so they cannot crowd out a route.

use std::collections::HashMap;
use std::fmt::{self, Display};
use std::panic::Location;
use std::time::Duration;

use super::waiting::{DEFAULT_MEMORY, Waiting};
use crate::clock::Moment;
use crate::text::{Joined, within};

const MOST_CHOSEN_NAMES: usize = 1000;
const LONGEST_NAME: usize = 200;
/// How many activities a detail names.
const WORST_FEW: usize = 3;
/// A client can make up other methods, so those all count as one.
const METHODS: [&str; 9] =
    ["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS", "CONNECT", "TRACE"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum ActivityKind {
    /// A method on a pattern of the framework.
    Route(&'static str),
    Grpc,
    /// The requests that have no pattern. They can belong to many routes.
    Unmatched,
    /// The jobs of `Work::begin` at this line of a file.
    CallSite(u32),
    /// The jobs of `Work::run`, with their own limit.
    Job(Duration),
}

impl ActivityKind {
    pub(super) fn route(method: &str) -> Self {
        Self::Route(METHODS.into_iter().find(|known| *known == method).unwrap_or("OTHER"))
    }

    pub(super) fn is_request(self) -> bool {
        !matches!(self, Self::CallSite(_) | Self::Job(_))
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

/// One route, or one kind of job.
pub(super) struct Activity {
    pub(super) kind: ActivityKind,
    text: Box<str>,
    pub(super) waiting: Waiting,
    /// Unlike `waiting`, this also counts uploads, response bodies and an ignored route's requests.
    pub(super) open: usize,
    /// How many of those the last reading of `stuck_after` has judged stuck. `usize::MAX` stands for
    /// all of them, also those that begin later.
    pub(super) stuck: usize,
    pub(super) has_succeeded: bool,
    pub(super) is_ignored: bool,
    /// When one last failed or was held up.
    pub(super) troubled_at: Moment,
}

impl Activity {
    /// Whether a new gRPC method can have its place. A made-up method never succeeds, so a flood of
    /// them keeps using one place.
    fn is_spare(&self, now: Moment) -> bool {
        self.kind == ActivityKind::Grpc
            && !self.has_succeeded
            && self.open == 0
            && now >= self.troubled_at + DEFAULT_MEMORY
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
pub(super) struct Activities {
    /// Tickets and windows refer to an activity by its index here, so none is ever removed.
    pub(super) all: Vec<Activity>,
    indexes: HashMap<Box<str>, Vec<usize>>,
    /// What `Work::ignore` was given: a method, if any, and a pattern.
    ignored: Vec<(Option<ActivityKind>, Box<str>)>,
}

impl Activities {
    pub(super) fn find(&self, Name { kind, text }: Name<'_>) -> Option<usize> {
        self.indexes.get(text)?.iter().copied().find(|&index| self.all[index].kind.is_like(kind))
    }

    /// Gives the index for a name that `find` does not know. That is a shared one if there are too
    /// many names already.
    pub(super) fn add(&mut self, mut name: Name<'_>, now: Moment) -> usize {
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
        let activity = Activity {
            kind: name.kind,
            text: name.text.into(),
            waiting: Waiting::default(),
            open: 0,
            stuck: 0,
            has_succeeded: false,
            is_ignored: self.is_ignored(name),
            troubled_at: Moment::FIRST,
        };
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
        self.ignored.push(
            match route.trim().split_once(' ').filter(|(_, rest)| rest.contains('/')) {
                Some((method, pattern)) => {
                    (Some(ActivityKind::route(&method.to_ascii_uppercase())), pattern.trim().into())
                }
                None => (None, route.trim().into()),
            },
        );
        for index in 0..self.all.len() {
            let Activity { kind, text, .. } = &self.all[index];
            self.all[index].is_ignored = self.is_ignored(Name { kind: *kind, text });
        }
    }

    pub(super) fn is_ignored(&self, Name { kind, text }: Name<'_>) -> bool {
        let is_meant = |(method, pattern): &(Option<ActivityKind>, Box<str>)| {
            **pattern == *text
                && method.is_none_or(|method| method == kind || kind == ActivityKind::Grpc)
        };
        kind.is_request() && self.ignored.iter().any(is_meant)
    }

    pub(super) fn open(&self) -> Vec<OpenWork> {
        let open = self.all.iter().filter(|activity| activity.open > 0);
        open.map(|activity| OpenWork {
            name: activity.to_string(),
            count: activity.open,
            stuck: activity.stuck.min(activity.open),
            is_ignored: activity.is_ignored,
        })
        .collect()
    }
}

/// Describes the first few of `worst`, and counts the rest.
pub(super) fn worst_few<T>(worst: &[T], describe: impl Fn(&T) -> String) -> String {
    let more = worst.len().saturating_sub(WORST_FEW);
    let rest = (more > 0).then(|| format!("and {more} more"));
    Joined(worst.iter().take(WORST_FEW).map(&describe).chain(rest), "; ").to_string()
}

/// A route or a kind of job that is in flight, from [`Work::open`](crate::Work::open).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OpenWork {
    name: String,
    count: usize,
    stuck: usize,
    is_ignored: bool,
}

impl OpenWork {
    /// Its name, as the log shows it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// How many of its jobs, requests or streamed responses are in flight.
    pub fn count(&self) -> usize {
        self.count
    }

    /// How many of those were stuck when a check of `stuck_after` was last asked.
    pub fn stuck(&self) -> usize {
        self.stuck
    }

    /// Whether the app has [taken it out](crate::Work::ignore) of the judgement.
    pub fn is_ignored(&self) -> bool {
        self.is_ignored
    }
}
