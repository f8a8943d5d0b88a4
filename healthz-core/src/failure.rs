//! Why a check did not pass.

use std::any::Any;
use std::borrow::Cow;
use std::error::Error;
use std::fmt::{self, Display};
use std::sync::{Arc, LazyLock};

use crate::reason;
use crate::reprieve::{Excuse, Reprieve};
use crate::secrets::without_secrets;
use crate::text::{Joined, cut};

pub(crate) const REASON_LIMIT: usize = 256;
pub(crate) const DETAIL_LIMIT: usize = 2048;
/// Leaves room for the reprieve.
const FACTS_LIMIT: usize = 1500;
/// More links than a detail has room for. An error can be its own source.
const CHAIN_LIMIT: usize = 1024;

/// Why a check did not pass: a short public **reason** and, optionally, a private **detail**.
///
/// The reason goes to whoever asks. The detail goes to the log, and into answers only where
/// [`Details`](crate::Details) allows. In a check, `?` turns any error into the reason `ERROR`,
/// with the error's text as the detail.
///
/// In both texts, a URL keeps only its scheme, host and port, and `***` replaces the rest. It also
/// replaces what follows a key such as `password=`, `token:` or `api_key:`, even if that is only the
/// next word of a sentence. A secret with no such mark is not found. Rust's panic hook prints the
/// message of a panic before we see it.
///
/// ```
/// use healthz_core::Failure;
///
/// let failure = Failure::new("BACKLOG").detail("12,000 jobs waiting");
/// assert_eq!(failure.reason(), "BACKLOG");
///
/// let failure = Failure::from(std::io::Error::other("no route to redis://app:hunter2@cache"));
/// assert_eq!(failure.reason(), "ERROR");
/// assert_eq!(failure.private_detail(), Some("no route to redis://***@cache"));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure(Arc<Inner>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Inner {
    kind: Kind,
    reason: String,
    detail: Option<String>,
    reprieve: Option<Reprieve>,
    work: Option<AboutWork>,
}

/// What a source of `Work` adds to a failure.
#[derive(Clone, Debug, PartialEq, Eq)]
struct AboutWork {
    named: Vec<String>,
    /// The length of the part of the detail that has the facts. The reprieve follows that.
    facts: usize,
}

/// What the engine must know about a failure, whatever its reason says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Failed,
    /// Degrades instead of failing.
    Warning,
    /// Not known yet, which is no reason to restart.
    Pending,
    /// Takes the name of its check as its reason.
    Alarm,
    /// A task, a runtime or their progress has stopped, which is expected during a drain.
    Stopped,
    /// Like `Stopped`, for a task that may have ended because it heard of a drain first.
    Ended,
    /// The fault of this process, so it excuses no other check.
    SelfInflicted,
}

impl Failure {
    /// A failure with this public reason, cut at 256 bytes. An empty reason reads `ERROR`.
    pub fn new(reason: impl Into<Cow<'static, str>>) -> Self {
        let reason = match reason.into() {
            reason if reason.is_empty() => reason::ERROR.into(),
            reason => without_secrets(reason, REASON_LIMIT),
        };
        Self(Arc::new(Inner {
            kind: Kind::Failed,
            reason,
            detail: None,
            reprieve: None,
            work: None,
        }))
    }

    /// A result that only degrades its check: probes still pass, and give this reason.
    pub fn warning(reason: impl Into<Cow<'static, str>>) -> Self {
        Self::new(reason).of_kind(Kind::Warning)
    }

    /// "Not known yet", with the reason `PENDING`. It fails readiness, but it is no reason to
    /// restart: `/livez` is only degraded, and [`restart_after`](crate::Check::restart_after) does
    /// not count it.
    pub fn pending() -> Self {
        static PENDING: LazyLock<Failure> =
            LazyLock::new(|| Failure::new(reason::PENDING).of_kind(Kind::Pending));
        PENDING.clone()
    }

    /// Sets the private detail, cut at 2 KiB.
    #[must_use]
    pub fn detail(mut self, detail: impl Display) -> Self {
        Arc::make_mut(&mut self.0).detail = Some(without_secrets(detail, DETAIL_LIMIT));
        self
    }

    /// Sets the private detail to the text of `error` and its whole `source` chain.
    #[must_use]
    pub fn caused_by(self, error: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        let error: Box<dyn Error> = error.into();
        let chain = std::iter::successors(Some(&*error), |&error| error.source());
        // Many errors end with the text of their source, which need not be said twice.
        let mut texts: Vec<String> = Vec::new();
        for text in chain.take(CHAIN_LIMIT).map(|error| cut(error, DETAIL_LIMIT)) {
            if texts
                .last()
                .is_none_or(|last| *last != text && !last.ends_with(&format!(": {text}")))
            {
                texts.push(text);
            }
        }
        self.detail(Joined(texts.iter(), ": "))
    }

    /// Says that this process is at fault and not its dependency, as when the app has leaked all
    /// connections of a pool. Such a failure [excuses](crate::Check::excused_by) no other check, and
    /// `Service` restarts a process that keeps having it, unless the check is optional.
    #[must_use]
    pub fn self_inflicted(self) -> Self {
        self.of_kind(Kind::SelfInflicted)
    }

    /// The public reason.
    pub fn reason(&self) -> &str {
        &self.0.reason
    }

    /// The private detail. It may hold host names.
    pub fn private_detail(&self) -> Option<&str> {
        self.0.detail.as_deref()
    }

    /// Whether this only degrades its check.
    pub fn is_warning(&self) -> bool {
        self.kind() == Kind::Warning
    }

    /// Whether this says ["not known yet"](Self::pending).
    pub fn is_pending(&self) -> bool {
        self.kind() == Kind::Pending
    }

    /// Whether this is [the fault of this process](Self::self_inflicted).
    pub fn is_self_inflicted(&self) -> bool {
        self.kind() == Kind::SelfInflicted
    }

    /// The routes and the kinds of job that a source of `Work` has named, worst first.
    #[doc(hidden)]
    pub fn named_work(&self) -> &[String] {
        self.0.work.as_ref().map_or(&[], |work| &work.named)
    }

    /// Like `detail`, for a text of ours that quotes only details which are blanked already. Handles
    /// make theirs at each reading, under a lock, where the search for secrets would be too slow.
    pub(crate) fn own_detail(mut self, detail: impl Display) -> Self {
        Arc::make_mut(&mut self.0).detail = Some(cut(detail, DETAIL_LIMIT));
        self
    }

    /// The `facts` are taken as in `own_detail`.
    pub(crate) fn about_work(reason: &str, named: Vec<String>, facts: String) -> Self {
        let (reason, facts) = (reason.into(), cut(facts, FACTS_LIMIT));
        let (work, detail) = (Some(AboutWork { named, facts: facts.len() }), Some(facts));
        Self(Arc::new(Inner { kind: Kind::Failed, reason, detail, reprieve: None, work }))
    }

    /// Says why it causes no restart. For `Work`, the detail then ends with that and with `advice`.
    pub(crate) fn reprieved(mut self, reprieve: Reprieve, advice: &str) -> Self {
        if let Some(facts) = self.facts() {
            let detail = format!("{facts}. {}{advice}", reprieve.in_words(true));
            Arc::make_mut(&mut self.0).detail = Some(cut(detail, DETAIL_LIMIT));
        }
        Arc::make_mut(&mut self.0).reprieve = Some(reprieve);
        self
    }

    /// `None` unless it is about `Work`.
    pub(crate) fn facts(&self) -> Option<&str> {
        self.private_detail()?.get(..self.0.work.as_ref()?.facts)
    }

    pub(crate) fn reprieve(&self) -> Option<&Reprieve> {
        self.0.reprieve.as_ref()
    }

    pub(crate) fn excuse(&self) -> Option<&Excuse> {
        if let Some(Reprieve::Excused(excuse)) = self.reprieve() { Some(excuse) } else { None }
    }

    pub(crate) fn kind(&self) -> Kind {
        self.0.kind
    }

    pub(crate) fn of_kind(mut self, kind: Kind) -> Self {
        Arc::make_mut(&mut self.0).kind = kind;
        self
    }

    /// This failure, with a reason that says why it does not count.
    pub(crate) fn excused(&self, excuse: Excuse) -> Self {
        let reason = match &excuse {
            Excuse::InTrouble(name) => format!("{self} (excused by {name})"),
            Excuse::JustBack(name) => format!("{self} (excused for now: {name} is back)"),
            Excuse::NotSeen(name) => format!("{self} (excused until {name} has answered)"),
        };
        let inner = Inner { reason: cut(reason, REASON_LIMIT), ..Inner::clone(&self.0) };
        Self(Arc::new(inner)).reprieved(Reprieve::Excused(excuse), "")
    }

    /// The reason and the detail, to be the detail of another failure.
    pub(crate) fn in_full(&self) -> String {
        match self.private_detail() {
            Some(detail) => format!("{self}: {detail}"),
            None => self.to_string(),
        }
    }

    pub(crate) fn stale() -> Self {
        static STALE: LazyLock<Failure> = LazyLock::new(|| {
            Failure::new(reason::STALE).detail("the last result is older than `max_age`")
        });
        STALE.clone()
    }

    pub(crate) fn removed(check: &str) -> Self {
        Self::error().detail(format!("the check {check:?} was removed"))
    }

    pub(crate) fn timeout() -> Self {
        Self::new(reason::TIMEOUT)
    }

    pub(crate) fn error() -> Self {
        Self::new(reason::ERROR)
    }

    pub(crate) fn panic(payload: &(dyn Any + Send)) -> Self {
        let message = payload.downcast_ref::<&str>().copied();
        let message = message.or_else(|| payload.downcast_ref::<String>().map(String::as_str));
        Self::new(reason::PANIC).detail(message.unwrap_or("a panic without a message"))
    }
}

/// Shows the public reason only.
impl Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.reason())
    }
}

// This is why `Failure` cannot implement `Error`: it would overlap with `From<T> for T`.
impl<E: Into<Box<dyn Error + Send + Sync>>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::error().caused_by(error)
    }
}

/// What a source says: a pass, a warning or a failure.
pub(crate) type Outcome = Result<(), Failure>;

/// The failure in `outcome`, unless it is only a warning.
pub(crate) fn hard_failure(outcome: &Outcome) -> Option<&Failure> {
    outcome.as_ref().err().filter(|failure| !failure.is_warning())
}
