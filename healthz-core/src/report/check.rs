//! One check in a report.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use crate::check::Label;
use crate::clock::Moment;
use crate::failure::Failure;
use crate::history::{Change, History};
use crate::measure::Measurement;
use crate::probe::{Class, Status};

/// The state of one check in a [`Report`](crate::Report).
#[derive(Clone, Debug)]
pub struct CheckReport {
    pub(crate) label: Arc<Label>,
    pub(crate) status: Status,
    pub(crate) own_status: Status,
    pub(crate) failure: Option<Failure>,
    /// A run is about to replace its verdict.
    pub(crate) is_provisional: bool,
    /// It fails `/livez`, whichever probe this report is for.
    #[cfg_attr(not(feature = "html"), allow(dead_code))]
    pub(crate) fails_liveness: bool,
    /// How long its source may need to show that it works again.
    pub(crate) time_to_pass: Duration,
    /// When a failure that is tolerated or excused will count.
    pub(crate) fails_at: Moment,
    pub(crate) last_run: Option<LastRun>,
    /// For how long the run in flight has been going, if there is one.
    #[cfg_attr(not(feature = "html"), allow(dead_code))]
    pub(crate) running_for: Option<Duration>,
    pub(crate) measurements: Option<Arc<Vec<Measurement>>>,
    pub(crate) history: Option<Arc<History>>,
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
            is_provisional: false,
            fails_liveness: false,
            time_to_pass: Duration::ZERO,
            fails_at: Moment::NEVER,
            last_run: None,
            running_for: None,
            measurements: None,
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

    /// False if it is [switched off](crate::Check::enabled). It is passing then.
    pub fn is_enabled(&self) -> bool {
        self.label.is_enabled
    }

    /// How it counts for this probe: an optional check that fails is degraded here.
    pub fn status(&self) -> Status {
        self.status
    }

    /// Its status whichever probe asks: an optional check that fails is failing here.
    pub fn own_status(&self) -> Status {
        self.own_status
    }

    /// Why it is not passing.
    pub fn failure(&self) -> Option<&Failure> {
        self.failure.as_ref()
    }

    /// When it stopped passing, if it is not passing. Its reason may have changed since.
    pub fn trouble_since(&self) -> Option<SystemTime> {
        self.failure.as_ref().and(self.history.as_ref())?.trouble_since
    }

    /// When its failure, which is [tolerated](crate::Check::tolerate) or
    /// [excused](crate::Check::excused_by) for now, will count, or when stuck work will fail it. `None`
    /// if no such time is in sight.
    pub fn fails_at(&self) -> Option<SystemTime> {
        (self.fails_at != Moment::NEVER).then(|| self.fails_at.wall_time(Moment::now()))
    }

    /// How long ago its last run ended. A handle has no runs.
    pub fn age(&self) -> Option<Duration> {
        self.last_run.map(|run| run.age)
    }

    /// How long its last run took. A handle has no runs.
    pub fn duration(&self) -> Option<Duration> {
        self.last_run.map(|run| run.took)
    }

    /// What its last run [measured](crate::measure), or its handle does now, in the order reported.
    pub fn measurements(&self) -> &[Measurement] {
        self.measurements.as_deref().map_or(&[], Vec::as_slice)
    }

    /// Its last 16 changes of status or reason, oldest first.
    pub fn history(&self) -> impl DoubleEndedIterator<Item = &Change> + Clone {
        self.history.as_deref().map_or(&[][..], |history| &history.changes).iter()
    }
}
