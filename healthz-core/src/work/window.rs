//! Counts what has ended lately, in at most sixty steps.

use std::collections::VecDeque;
use std::ops::Add;
use std::time::Duration;

use crate::clock::Moment;

const STEPS: u32 = 60;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Count {
    pub(super) good: u64,
    pub(super) bad: u64,
    /// Requests whose clients left too soon to say which they were.
    pub(super) early: u64,
}

impl Count {
    pub(super) fn all(self) -> u64 {
        self.good + self.bad
    }

    /// It is so from a half down to a quarter, so that a share near either does not flap.
    pub(super) fn is_mostly_bad(self, was_so: bool) -> bool {
        self.bad > 0 && self.bad * if was_so { 4 } else { 2 } >= self.all()
    }
}

impl Add for Count {
    type Output = Self;

    fn add(self, Self { good, bad, early }: Self) -> Self {
        Self { good: self.good + good, bad: self.bad + bad, early: self.early + early }
    }
}

/// For each step, oldest first: when it began, when it ends, and what has been counted in it.
#[derive(Default)]
pub(super) struct Window(VecDeque<(Moment, Moment, Count)>);

impl Window {
    /// The count of the step that `now` is in.
    #[inline]
    pub(super) fn at(&mut self, now: Moment, length: Duration) -> &mut Count {
        if self.0.back().is_none_or(|&(_, ends, _)| now >= ends) {
            self.0.retain(|&(began, ..)| now < began + length);
            self.0.push_back((now, now + length / STEPS, Count::default()));
        }
        let last = self.0.len() - 1;
        &mut self.0[last].2
    }

    pub(super) fn within(&self, length: Duration, now: Moment) -> Count {
        let recent = self.0.iter().filter(|&&(began, ..)| now < began + length);
        recent.fold(Count::default(), |sum, &(.., count)| sum + count)
    }
}
