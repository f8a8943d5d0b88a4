//! From the signal to the exit: what a stop waits for, and for how long.

use std::io;
use std::pin::pin;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared, select};
use healthz_core::adapter::{flush_log, log, spawn_with_runtime};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use crate::{Health, OpenWork, Probe, Work};

pub(super) const LOOK_EVERY: Duration = Duration::from_millis(20);
/// For a task to take up the job that the last request has queued, or for a response to leave.
const TIME_TO_SETTLE: Duration = Duration::from_millis(250);
/// For `main` to return, once the app has been cut off.
const TIME_TO_RETURN: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug)]
pub(super) struct StopTimes {
    pub(super) drain_delay: Duration,
    /// How long after the delay requests and jobs may take, and how long what never ends may.
    pub(super) finish_limit: Duration,
    pub(super) endless_limit: Duration,
}

impl StopTimes {
    /// The whole fits the 30 s of Kubernetes and ECS, and what never ends fits Docker's 10 s.
    pub(super) const USUAL: Self = Self::in_seconds(5, 20, 4);
    /// Fly and Nomad kill a process after 5 s.
    pub(super) const HASTY: Self = Self::in_seconds(2, 20, 2);

    const fn in_seconds(drain_delay: u64, finish_limit: u64, endless_limit: u64) -> Self {
        Self {
            drain_delay: Duration::from_secs(drain_delay),
            finish_limit: Duration::from_secs(finish_limit),
            endless_limit: Duration::from_secs(endless_limit),
        }
    }

    fn endless(self) -> Duration {
        self.endless_limit.min(self.finish_limit.saturating_sub(TIME_TO_SETTLE))
    }
}

/// What is still running, beside the open work.
#[derive(Clone, Copy)]
pub(super) struct Running {
    /// A server of ours, which ends by itself once its last response has left.
    pub(super) server: bool,
    /// The future that was given to `run`.
    pub(super) future: bool,
    /// A spawned task, or perhaps a WebSocket.
    pub(super) background: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Stop {
    pub(super) times: StopTimes,
    drained: Shared<BoxFuture<'static, ()>>,
    pub(super) has_served: Arc<AtomicBool>,
    /// Whether the call that served the app has returned `Ok`.
    pub(super) has_ended_well: Arc<OnceLock<bool>>,
    /// That call has returned an error, so the process should end even without a signal.
    pub(super) failed: Arc<Notify>,
}

impl Stop {
    pub(super) fn new(times: StopTimes, drained: BoxFuture<'static, ()>) -> Self {
        let (has_served, has_ended_well, failed) = Default::default();
        Self { times, drained: drained.shared(), has_served, has_ended_well, failed }
    }

    pub(super) fn drained(&self) -> impl Future<Output = ()> + Send + use<> {
        self.drained.clone()
    }

    /// Resolves when an event stream has had its time.
    #[cfg(any(feature = "actix", feature = "axum"))]
    pub(super) fn streams_end(&self) -> impl Future<Output = ()> + Send + use<> {
        let limit = self.times.endless();
        self.drained().then(move |()| sleep(limit))
    }

    /// Call it when a drain has begun. It waits for the open work, and its error says what is lost.
    pub(super) async fn finish(
        &self,
        health: &Health,
        work: &Work,
        running: impl Fn() -> Running,
    ) -> io::Result<()> {
        // This also brings `OpenWork::stuck` up to date.
        let live = health.report(Probe::Live).await;
        let at_first = work.open();
        // What gets stuck only during the stop may yet end within the limit, unless it joins a deadlock.
        let is_awaited = |open: &&OpenWork| {
            let earlier = at_first.iter().find(|earlier| earlier.name() == open.name());
            let were_stuck = earlier.map_or(0, OpenWork::stuck);
            open.count()
                > if live.is_healthy() { open.stuck().min(were_stuck) } else { open.stuck() }
        };
        // If the app has ended by itself, there is no signal and so no delay.
        let has_delay = health.stopping().now_or_never().is_some();
        let (mut drained_at, mut busy_at, mut told) = (None, Instant::now(), None::<Instant>);
        let (open, running) = loop {
            if !has_delay || self.drained().now_or_never().is_some() {
                drained_at.get_or_insert_with(Instant::now);
            }
            let has_passed = |limit| drained_at.is_some_and(|at: Instant| at.elapsed() >= limit);
            let (open, running) = (work.open(), running());
            let awaited = names(open.iter().filter(is_awaited));
            if !awaited.is_empty() {
                busy_at = Instant::now();
            }
            let has_idled = |time| busy_at.elapsed() >= time;
            let endless = self.times.endless();
            let app_is_done = match (running.server, running.future) {
                (false, false) => true,
                // What is open and not awaited is stuck, so the app that holds it will never end.
                _ if !open.is_empty() => has_passed(TIME_TO_SETTLE) && has_idled(TIME_TO_SETTLE),
                // A server waits for a client that has stalled, too. The end of a response may still
                // be on its way, and its event streams end only at `endless`.
                (true, _) => has_passed(endless + TIME_TO_SETTLE) && has_idled(endless),
                (_, true) => has_passed(endless) && has_idled(TIME_TO_SETTLE),
            };
            let rest_is_done =
                !running.background || (has_passed(endless) && has_idled(TIME_TO_SETTLE));
            let is_done = awaited.is_empty() && app_is_done && rest_is_done;
            if is_done || has_passed(self.times.finish_limit) {
                break (open, running);
            }
            // A host with less patience kills the process first, and this line then says what it cut.
            let is_news = told.is_none_or(|at| at.elapsed() >= Duration::from_secs(2));
            if is_news && drained_at.is_some() && !awaited.is_empty() {
                told = Some(Instant::now());
                log(
                    move || tracing::info!(target: "healthz", work = ?awaited, "waiting for open work"),
                );
            }
            sleep(LOOK_EVERY).await;
        };

        let lost = names(open.iter().filter(|open| !open.is_ignored()));
        if !open.is_empty() || running.server {
            let work = if open.is_empty() { "connections".into() } else { names(open.iter()) };
            log(
                move || tracing::warn!(target: "healthz", ?work, "cutting off what has not finished"),
            );
        }
        match (lost.is_empty(), live.is_healthy()) {
            (false, _) => Err(io::Error::other(format!("the stop has cut off {lost}"))),
            (_, false) => {
                Err(io::Error::other(format!("stopped while not live: {}", live.reason())))
            }
            _ => Ok(()),
        }
    }

    /// Ends the process from a thread of its own. A blocked runtime cannot keep the limit, and one
    /// that is dropped waits for its blocking tasks.
    pub(super) fn exit_when_overdue(&self, health: &Health, work: &Work) -> io::Result<()> {
        let (this, work, stopping) = (self.clone(), work.clone(), health.stopping());
        let exit = async move {
            let StopTimes { drain_delay, finish_limit, .. } = this.times;
            select(pin!(stopping), pin!(this.failed.notified())).await;
            sleep(drain_delay.saturating_add(this.times.endless())).await;
            // A start-up that hangs is like a task that has no job open.
            if this.has_served.load(SeqCst) || !work.open().is_empty() {
                sleep(finish_limit - this.times.endless()).await;
            }
            sleep(TIME_TO_RETURN).await;
            let work = names(work.open().iter());
            log(
                move || tracing::warn!(target: "healthz", ?work, "exiting: the process has not ended in time"),
            );
            flush_log();
            std::process::exit(i32::from(this.has_ended_well.get() != Some(&true)));
        };
        spawn_with_runtime("healthz-exit", || Ok(((), exit)))
    }
}

/// Such as `GET /report (2), mail (1)`.
fn names<'a>(open: impl Iterator<Item = &'a OpenWork>) -> String {
    let names: Vec<_> = open.take(20).map(|it| format!("{} ({})", it.name(), it.count())).collect();
    names.join(", ")
}
