//! Where evidence comes from: something to run, or a handle that holds its state.

mod blocking;
mod gate;
pub(crate) mod handle;
mod late;

use std::sync::Arc;

use futures_util::future::BoxFuture;

pub use self::blocking::{DetachedThread, blocking};
pub use self::gate::gate;
pub use self::handle::{Alarm, Flag, Heartbeat, TaskWatchdog, Watchdog};
use self::handle::{Handle, HandleRef, Stored};
pub use self::late::Late;
use crate::error::ConfigError;
use crate::failure::{Failure, Outcome};

/// What a [`Check`](crate::Check) gets its evidence from.
///
/// An async closure without arguments is a source. It is cloned for each run, so what it captures
/// must be `Clone` and needs no clone of your own. For state that is not `Clone`, implement this
/// trait:
///
/// ```
/// use healthz_core::{Check, Failure, Source};
/// use std::sync::atomic::{AtomicUsize, Ordering};
///
/// struct Queue(AtomicUsize);
///
/// impl Source for Queue {
///     async fn check(&self) -> Result<(), Failure> {
///         match self.0.load(Ordering::Relaxed) {
///             0..10_000 => Ok(()),
///             jobs => Err(Failure::new("BACKLOG").detail(format!("{jobs} jobs waiting"))),
///         }
///     }
/// }
///
/// let check = Check::readiness("queue", Queue(AtomicUsize::new(0)));
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a source for a health check",
    label = "expected a closure like `move || async move {{ Ok(()) }}`, or a handle such as `Flag`",
    note = "if the closure is not async, write `|| async {{ .. }}`, or `healthz::blocking(|| ..)` if it blocks",
    note = "it is cloned for each run, so what it captures must be `Clone`, `Send` and `Sync`; an `Arc` helps",
    note = "it takes no arguments and gives `Result<(), Failure>`; pass other errors on with `?`, then `Ok(())`"
)]
pub trait Source: Send + Sync + 'static {
    /// Looks once. The engine caches the result, contains a panic, and drops the future at the
    /// check's timeout.
    fn check(&self) -> impl Future<Output = Result<(), Failure>> + Send;

    /// Says what is wrong with this source's own settings, such as a limit of zero. The error is
    /// given, with the name of the check, by [`build`](crate::HealthBuilder::build) or
    /// [`add`](crate::Health::add). A source that wraps another should pass the call on.
    ///
    /// # Errors
    ///
    /// Never, unless you implement it.
    fn validate_source(&self) -> Result<(), ConfigError> {
        Ok(())
    }

    /// The state to read instead of running `check`.
    #[doc(hidden)]
    fn __handle(&self) -> Option<HandleRef> {
        None
    }
}

// Otherwise the compiler reports one of these bounds, and never shows the advice above.
#[diagnostic::do_not_recommend]
impl<F, Fut> Source for F
where
    F: FnOnce() -> Fut + Clone + Send + Sync + 'static,
    Fut: Future<Output = Result<(), Failure>> + Send,
{
    fn check(&self) -> impl Future<Output = Result<(), Failure>> + Send {
        self.clone()()
    }
}

/// Lets the app keep a source that is not `Clone`, or give it to several checks.
#[diagnostic::do_not_recommend]
impl<S: Source> Source for Arc<S> {
    fn check(&self) -> impl Future<Output = Result<(), Failure>> + Send {
        S::check(self)
    }

    fn validate_source(&self) -> Result<(), ConfigError> {
        S::validate_source(self)
    }

    fn __handle(&self) -> Option<HandleRef> {
        S::__handle(self)
    }
}

/// [`Source`] as a trait object.
pub(crate) trait Runnable: Send + Sync {
    fn run(&self) -> BoxFuture<'_, Outcome>;
}

impl<S: Source> Runnable for S {
    fn run(&self) -> BoxFuture<'_, Outcome> {
        Box::pin(self.check())
    }
}

/// A source with its type erased.
pub(crate) enum AnySource {
    Run(Box<dyn Runnable>),
    Handle(Arc<dyn Handle>),
}

impl AnySource {
    /// Takes the place of the source of a check that is switched off.
    pub(crate) fn off() -> Self {
        Self::Handle(Stored::new(Ok(())))
    }

    pub(crate) fn new(source: impl Source) -> Result<Self, ConfigError> {
        source.validate_source()?;
        Ok(match source.__handle() {
            Some(HandleRef(handle)) => Self::Handle(handle),
            None => Self::Run(Box::new(source)),
        })
    }
}
