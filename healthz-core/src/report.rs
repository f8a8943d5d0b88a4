//! The answer to one probe, as data.

use std::fmt::{self, Display};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use crate::check::Label;
use crate::failure::Failure;
use crate::probe::{Class, Status};
use crate::text::{Joined, cut};

const JOINED_REASON_LIMIT: usize = 1024;

/// The answer to one probe: a verdict, and the state of each check that it asked.
#[derive(Clone, Debug)]
pub struct Report {
    pub(crate) checks: Vec<CheckReport>,
    /// It was asked about one check by name, so the reason need not name it.
    pub(crate) is_single: bool,
    /// Names to exclude that matched nothing, sorted.
    pub(crate) unmatched: Vec<Vec<u8>>,
}

impl Report {
    pub(crate) fn of(checks: Vec<CheckReport>) -> Self {
        Self { checks, is_single: false, unmatched: Vec::new() }
    }

    /// Whether the probe passes. It does when degraded.
    pub fn is_healthy(&self) -> bool {
        self.status().is_healthy()
    }

    /// The worst status among the checks; passing if there are none.
    pub fn status(&self) -> Status {
        self.checks.iter().map(CheckReport::status).max().unwrap_or(Status::Passing)
    }

    /// The public reason, such as `db: TIMEOUT; NOSPACE`, cut at 1 KiB. It names the failing
    /// checks, or else the degraded ones, and is empty if all pass.
    pub fn reason(&self) -> String {
        let status = self.status();
        let culprits = self.checks.iter().filter(|check| check.status == status);
        let reasons = culprits.filter_map(|check| {
            let reason = check.failure()?.reason();
            let needs_name = !self.is_single && reason != check.name();
            Some(Named(needs_name.then(|| check.name()), reason))
        });
        cut(Joined(reasons, "; "), JOINED_REASON_LIMIT)
    }

    /// The checks, in the order added.
    pub fn checks(&self) -> impl Iterator<Item = &CheckReport> + Clone {
        self.checks.iter().filter(|check| check.exclusion.is_none())
    }

    /// The check with this name, if the probe asked it.
    pub fn check(&self, name: &str) -> Option<&CheckReport> {
        self.checks().find(|check| check.name() == name)
    }

    /// Whether both give the same verdicts and reasons. Times and details may differ.
    pub(crate) fn says_the_same(&self, other: &Self) -> bool {
        fn gist(check: &CheckReport) -> (&str, Status, Status, Option<&str>) {
            (check.name(), check.status, check.own_status, check.failure().map(Failure::reason))
        }
        self.checks.iter().map(gist).eq(other.checks.iter().map(gist))
    }
}

struct Named<'a>(Option<&'a str>, &'a str);

impl Display for Named<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Some(name) => write!(f, "{name}: {}", self.1),
            None => f.write_str(self.1),
        }
    }
}

/// The state of one check in a [`Report`].
#[derive(Clone, Debug)]
pub struct CheckReport {
    pub(crate) label: Arc<Label>,
    pub(crate) status: Status,
    pub(crate) own_status: Status,
    pub(crate) failure: Option<Failure>,
    pub(crate) last_run: Option<LastRun>,
    pub(crate) history: Option<Arc<[Change]>>,
    pub(crate) exclusion: Option<Exclusion>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct LastRun {
    pub(crate) age: Duration,
    pub(crate) took: Duration,
}

/// Why a request left a check out.
#[derive(Clone, Debug)]
pub(crate) enum Exclusion {
    ByName,
    WithGroup(Arc<str>),
}

impl CheckReport {
    pub(crate) fn excluded(label: Arc<Label>, exclusion: Exclusion) -> Self {
        Self {
            label,
            status: Status::Passing,
            own_status: Status::Passing,
            failure: None,
            last_run: None,
            history: None,
            exclusion: Some(exclusion),
        }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.label.name
    }

    /// Its class.
    pub fn class(&self) -> Class {
        self.label.class
    }

    /// What a pass proves, from [`Check::describe`](crate::Check::describe).
    pub fn description(&self) -> Option<&str> {
        self.label.description.as_deref()
    }

    /// How it counts for this probe: an optional check that fails is degraded here.
    pub fn status(&self) -> Status {
        self.status
    }

    /// Why it is not passing.
    pub fn failure(&self) -> Option<&Failure> {
        self.failure.as_ref()
    }

    /// How long ago its last run ended. A handle has no runs.
    pub fn age(&self) -> Option<Duration> {
        self.last_run.map(|run| run.age)
    }

    /// How long its last run took. A handle has no runs.
    pub fn duration(&self) -> Option<Duration> {
        self.last_run.map(|run| run.took)
    }

    /// Its last 16 changes of status or reason, oldest first.
    pub fn history(&self) -> impl DoubleEndedIterator<Item = &Change> + Clone {
        self.history.as_deref().unwrap_or_default().iter()
    }
}

/// One entry in the [history](CheckReport::history) of a check.
#[derive(Clone, Debug)]
pub struct Change {
    pub(crate) time: SystemTime,
    pub(crate) status: Status,
    pub(crate) failure: Option<Failure>,
}

impl Change {
    /// When it happened.
    pub fn time(&self) -> SystemTime {
        self.time
    }

    /// The check's own status from then on: an optional check that fails is failing here.
    pub fn status(&self) -> Status {
        self.status
    }

    /// Why it was not passing.
    pub fn failure(&self) -> Option<&Failure> {
        self.failure.as_ref()
    }
}
