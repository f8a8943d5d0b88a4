//! The results of what ended lately, in at most sixty steps, and the status that they make.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use crate::clock::Moment;
use crate::failure::Failure;
use crate::probe::Status;

const STEPS: u32 = 60;

#[derive(Clone, Copy, Debug)]
pub(super) struct ErrorRule {
    pub(super) window: Duration,
    pub(super) min_jobs: u32,
    /// In percent.
    pub(super) fail_above: Option<u8>,
}

/// The windows of one source of `errors_within`.
pub(super) struct Windows {
    /// Its source holds this rule, and is known by it.
    pub(super) rule: Arc<ErrorRule>,
    step: Duration,
    pub(super) whole: Window,
    /// By the index of the activity.
    pub(super) parts: Vec<Window>,
}

impl Windows {
    pub(super) fn new(rule: Arc<ErrorRule>) -> Self {
        Self { step: rule.window / STEPS, rule, whole: Window::default(), parts: Vec::new() }
    }

    /// True if that changes a status.
    pub(super) fn count(
        &mut self,
        activity: usize,
        failure: Option<&Failure>,
        now: Moment,
    ) -> bool {
        if activity >= self.parts.len() {
            self.parts.resize_with(activity + 1, Window::default);
        }
        let mut has_changed = false;
        for window in [&mut self.whole, &mut self.parts[activity]] {
            let is_new_step = window.add(failure, self.step, now);
            // A window that has only successes passes, so it needs a look only to forget old steps.
            if is_new_step || window.total.failed > 0 {
                has_changed |= window.catch_up(&self.rule, self.step, now);
            }
        }
        has_changed
    }

    /// Gives when time alone could next change a status, even if more jobs end meanwhile.
    pub(super) fn catch_up(&mut self, now: Moment) -> Moment {
        let mut changes_at = now + self.rule.window;
        for window in self.parts.iter_mut().chain([&mut self.whole]) {
            window.catch_up(&self.rule, self.step, now);
            let oldest = window.steps.front().map_or(now, |&(began, _)| began);
            let may_improve_at = window.may_improve_at.if_after(now);
            changes_at = changes_at.min(oldest + self.rule.window).min(may_improve_at);
        }
        changes_at
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct Count {
    pub(super) jobs: u64,
    pub(super) failed: u64,
}

pub(super) struct Window {
    /// When each step's first job ended, oldest first.
    steps: VecDeque<(Moment, Count)>,
    pub(super) total: Count,
    pub(super) status: Status,
    /// It improves once a step at most, or a share near `fail_above` would flood the log.
    may_improve_at: Moment,
    pub(super) last_failure: Option<Failure>,
}

impl Default for Window {
    fn default() -> Self {
        Self {
            steps: VecDeque::new(),
            total: Count::default(),
            status: Status::Passing,
            may_improve_at: Moment::FIRST,
            last_failure: None,
        }
    }
}

impl Window {
    /// True if it has begun a new step.
    fn add(&mut self, failure: Option<&Failure>, step: Duration, now: Moment) -> bool {
        let is_new_step = self.steps.back().is_none_or(|&(began, _)| now >= began + step);
        if is_new_step {
            self.steps.push_back((now, Count::default()));
        }
        let step = self.steps.back_mut().map(|(_, count)| count);
        for count in step.into_iter().chain([&mut self.total]) {
            count.jobs += 1;
            count.failed += u64::from(failure.is_some());
        }
        if failure.is_some() {
            self.last_failure = failure.cloned();
        }
        is_new_step
    }

    /// Forgets the steps that have left the window. True if the status has changed.
    fn catch_up(&mut self, rule: &ErrorRule, step: Duration, now: Moment) -> bool {
        while let Some(&(_, count)) = self.steps.front().filter(|it| now >= it.0 + rule.window) {
            self.steps.pop_front();
            self.total.jobs -= count.jobs;
            self.total.failed -= count.failed;
        }
        let (earlier, status) = (self.status, self.status_by_count(rule));
        if status > earlier {
            self.status = status;
        } else if status < earlier && now >= self.may_improve_at {
            (self.status, self.may_improve_at) = (status, now + step);
        }
        self.status != earlier
    }

    fn status_by_count(&self, rule: &ErrorRule) -> Status {
        let Count { jobs, failed } = self.total;
        let has_enough = jobs >= u64::from(rule.min_jobs);
        let is_above = |percent| failed * 100 > jobs * u64::from(percent);
        // It warns from a half down to a quarter, so that a share near either does not flap.
        let still_warns = self.status != Status::Passing && failed * 4 >= jobs;
        if failed == 0 {
            Status::Passing
        } else if has_enough && rule.fail_above.is_some_and(is_above) {
            Status::Failing
        } else if still_warns || (has_enough && failed * 2 >= jobs) {
            Status::Degraded
        } else {
            Status::Passing
        }
    }
}
