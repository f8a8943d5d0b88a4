//! Declares `Backends`.

use std::fmt;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, select};
use parking_lot::Mutex;
use tokio::runtime::Handle;

use super::Backends;
use super::list::List;
use super::member::Hook;
use super::quorum::Quorum;
use super::rotation::rotate;
use super::set::BackendSet;
use crate::check::{Check, Options};
use crate::clock::Moment;
use crate::engine::{Context, jittered};
use crate::error::ConfigError;
use crate::failure::Failure;
use crate::source::Source;
use crate::state::Deadline;

/// Declares [`Backends`]. Its timings and thresholds apply to each backend, and skip those whose
/// source is a handle.
#[must_use = "a builder does nothing until `build` is called"]
pub struct BackendsBuilder<T> {
    backends: Vec<(Check, T)>,
    every: Duration,
    options: Options,
    quorum: Quorum,
    by_priority: bool,
    rotates: bool,
    on_failure: Option<Hook<T>>,
    runtime: Option<Handle>,
}

impl<T: Send + Sync + 'static> Backends<T> {
    /// Starts to declare them.
    pub fn builder() -> BackendsBuilder<T> {
        BackendsBuilder {
            backends: Vec::new(),
            every: Duration::from_secs(10),
            options: Options { success_threshold: Some(2), ..Options::default() },
            quorum: Quorum::AtLeast(1),
            by_priority: false,
            rotates: false,
            on_failure: None,
            runtime: None,
        }
    }
}

impl<T: Send + Sync + 'static> BackendsBuilder<T> {
    /// Adds a backend: a public name like a check's, the value that [`pick`](Backends::pick)
    /// gives, and the source that checks it.
    pub fn backend(mut self, name: impl Into<String>, value: T, source: impl Source) -> Self {
        self.backends.push((Check::readiness(name, source), value));
        self
    }

    /// The wait between runs, as in [`Check::every`]. The default is 10 s.
    pub fn every(mut self, interval: Duration) -> Self {
        self.every = interval;
        self
    }

    /// How long a run may take, as in [`Check::timeout`]. The default is 5 s.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.options.timeout = Some(timeout);
        self
    }

    /// The age at which a verdict no longer counts as healthy, as in [`Check::max_age`].
    pub fn max_age(mut self, age: Duration) -> Self {
        self.options.max_age = Some(age);
        self
    }

    /// How many runs in a row must fail to take a backend out ("fall"). The default is 1.
    pub fn failure_threshold(mut self, runs: u32) -> Self {
        self.options.failure_threshold = Some(runs);
        self
    }

    /// How many runs in a row must pass to bring a backend back ("rise"). The default is 2. The
    /// very first run decides alone.
    pub fn success_threshold(mut self, runs: u32) -> Self {
        self.options.success_threshold = Some(runs);
        self
    }

    /// How many backends must be healthy for the whole to pass. The default is 1.
    pub fn require(mut self, healthy: usize) -> Self {
        self.quorum = Quorum::AtLeast(healthy);
        self
    }

    /// Makes the whole pass only while every backend is healthy.
    pub fn require_all(mut self) -> Self {
        self.quorum = Quorum::All;
        self
    }

    /// Makes [`pick`](Backends::pick) give the first healthy backend in the order added, instead of
    /// each in turn.
    pub fn by_priority(mut self) -> Self {
        self.by_priority = true;
        self
    }

    /// For checks that are writes: after the first run of each, every interval checks backends in
    /// rotation and stops at the first success.
    ///
    /// A verdict then lasts a full cycle, so with N backends a dead one can count as healthy for N
    /// intervals. A run that has used up its share of the interval does not hold up the next. While
    /// too few backends are healthy, one that has begun to recover keeps its turn.
    pub fn stop_at_first_success(mut self) -> Self {
        self.rotates = true;
        self
    }

    /// Calls `hook` with the backend's name and value after every failed run, not only when the
    /// verdict changes, so that the app can close connections. For a source that is a handle, it is
    /// called when that begins to fail. It must not block.
    pub fn on_failure(mut self, hook: impl Fn(&str, &T, &Failure) + Send + Sync + 'static) -> Self {
        self.on_failure = Some(Arc::new(hook));
        self
    }

    /// The runtime for the runs. The default is the one current at `build`.
    pub fn runtime(mut self, runtime: Handle) -> Self {
        self.runtime = Some(runtime);
        self
    }

    /// Validates everything, then starts the runs.
    ///
    /// # Errors
    ///
    /// No backends, a bad or duplicate name, an option that makes no sense, or no runtime.
    pub fn build(self) -> Result<Backends<T>, ConfigError> {
        let invalid = |cause| ConfigError::new(format!("backends: {cause}"));
        let mut options = Options { every: Some(Some(self.every)), ..self.options };
        options.validate().map_err(invalid)?;
        self.quorum.validate(self.backends.len()).map_err(invalid)?;
        if self.rotates {
            // The rotation starts the runs, so each is always due.
            let max_age = options.max_age_after(self.every);
            options = Options {
                every: None,
                ttl: Some(Duration::ZERO),
                max_age: Some(max_age),
                ..options
            };
        }
        let set = Arc::new(BackendSet {
            context: Context::new(self.runtime, Deadline::Default, None),
            options,
            by_priority: self.by_priority,
            on_failure: self.on_failure,
            changed: Arc::default(),
            list: Arc::new(Mutex::new(List::new(self.quorum))),
            next_id: 0.into(),
        });
        set.context.runtime.gone.listen(Arc::downgrade(&set) as _);
        let members = self.backends.into_iter().map(|(check, value)| set.insert(check, value));
        let members: Vec<_> = members.collect::<Result<_, _>>()?;
        if !set.context.runtime.is_known() {
            return Err(invalid(
                "no tokio runtime to run on; build inside one, or set `runtime`".into(),
            ));
        }
        members.iter().for_each(|member| set.start(member));
        let spawn = |task: BoxFuture<'static, ()>| {
            let context = set.context.clone();
            let until_dropped = async move { drop(select(pin!(context.closed()), task).await) };
            set.context.runtime.spawn(Box::pin(until_dropped));
        };
        spawn(Box::pin(BackendSet::refresh_on_time(Arc::downgrade(&set), set.changed.clone())));
        if self.rotates {
            let first_at = Moment::now() + jittered(self.every);
            spawn(Box::pin(rotate(Arc::downgrade(&set), first_at, self.every)));
        }
        Ok(Backends(set))
    }
}

impl<T> fmt::Debug for BackendsBuilder<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BackendsBuilder").field("every", &self.every).finish_non_exhaustive()
    }
}
