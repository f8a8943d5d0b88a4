//! A scripted source, for testing your own wiring.
//!
//! ```
//! use healthz::testing::{Fake, Step};
//! use healthz::{Check, Failure, Health, Probe};
//! use std::time::Duration;
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), healthz::ConfigError> {
//! let db = Fake::new([Step::Pass, Step::Fail(Failure::new("REFUSED"))]);
//! let health = Health::builder().check(Check::readiness("db", db.clone())).build()?;
//! assert!(health.report(Probe::Ready).await.is_healthy());
//!
//! tokio::time::advance(Duration::from_secs(1)).await;
//! assert_eq!(health.report(Probe::Ready).await.reason(), "db: REFUSED");
//! assert_eq!(db.runs(), 2);
//! # Ok(())
//! # }
//! ```

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::{Failure, Source};

/// What one run of a [`Fake`] does.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Step {
    /// Passes.
    Pass,
    /// Gives this failure or warning.
    Fail(Failure),
    /// Never finishes.
    Hang,
    /// Panics.
    Panic,
}

/// A source that follows a script and counts its runs. Clones share both. The default always passes.
#[derive(Clone, Debug, Default)]
pub struct Fake(Arc<Mutex<Script>>);

#[derive(Debug, Default)]
struct Script {
    steps: VecDeque<Step>,
    runs: usize,
}

impl Fake {
    /// Each run takes the next step, and the last step repeats. With no steps, it passes.
    pub fn new(steps: impl IntoIterator<Item = Step>) -> Self {
        let fake = Self::default();
        fake.set(steps);
        fake
    }

    /// Replaces what is left of the script. A run that hangs already goes on hanging.
    pub fn set(&self, steps: impl IntoIterator<Item = Step>) {
        let steps = steps.into_iter().collect();
        self.0.lock().steps = steps;
    }

    /// How many runs have begun.
    pub fn runs(&self) -> usize {
        self.0.lock().runs
    }

    fn next_step(&self) -> Step {
        let mut script = self.0.lock();
        script.runs += 1;
        let step = if script.steps.len() > 1 {
            script.steps.pop_front()
        } else {
            script.steps.front().cloned()
        };
        step.unwrap_or(Step::Pass)
    }
}

impl Source for Fake {
    async fn check(&self) -> Result<(), Failure> {
        match self.next_step() {
            Step::Pass => Ok(()),
            Step::Fail(failure) => Err(failure),
            Step::Hang => std::future::pending().await,
            // Past the panic hook, so that tests print nothing and wait for no backtrace.
            Step::Panic => std::panic::resume_unwind(Box::new("the fake's script says to panic")),
        }
    }
}
