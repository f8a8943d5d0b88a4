//! From the signal to the return: what a stop waits for, and for how long.
//!
//! Each request, stream, connection, job and task holds a token of the service's `Work`. A phase ends
//! when the tokens that it waits for are gone, or at its deadline.

use std::io;
use std::pin::pin;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{Either, join, join3, select};
use healthz_core::adapter::{Role, log};
use tokio::time::{Instant, sleep, timeout};

use super::Parts;
use super::times::LAST_TURN;
use crate::{Probe, Work};

/// The name of the task that is the future of `run`.
pub(super) const RUN: &str = "run";
/// What ends within this time is not worth a line in the log.
const MOMENT: Duration = Duration::from_millis(100);
/// Over HTTP/2, no server says when the last frames of a response have left, so they get this long.
const LINGER: Duration = Duration::from_millis(250);

/// Waits for a stop, and takes it through its phases. The caller polls the app meanwhile, and
/// `app_ended` resolves when that has returned. The error says what is lost.
pub(super) async fn stop(
    service: &Parts,
    app_ended: impl Future<Output = ()>,
) -> (Instant, io::Result<()>) {
    let Parts { health, work, times, .. } = service;
    let app_ended = app_ended.shared();
    first(health.stopping(), app_ended.clone()).await;
    let began = Instant::now();

    // 1. The delay. If the app has ended by itself, there was no signal, and there is no delay.
    let has_delay = health.stopping().now_or_never().is_some();
    let delay = async {
        if has_delay {
            service.drained.clone().await;
        }
        Instant::now()
    };
    let delay = delay.shared();
    let after_delay =
        |time: Duration| delay.clone().then(move |at| sleep(time.saturating_sub(at.elapsed())));
    let (live, _) = join(health.report(Probe::Live), first(delay.clone(), app_ended.clone())).await;

    // 2. The server stops accepting, and its connections end.
    let only_streams_are_left = async {
        after_delay(times.stream_limit().saturating_sub(LINGER)).await;
        work.ended(&[Role::Request]).await;
        sleep(LINGER).await;
        work.ended(&[Role::Request]).await;
    };
    let deadline = first(only_streams_are_left, after_delay(times.finish_limit()));
    let mut lost = Vec::new();
    let has_ended =
        first(wait_for(work, &[Role::Request, Role::Stream, Role::Connection]), deadline).await;
    if !has_ended {
        lost.extend(names(work, &[Role::Request]));
        if let Some(work) = names(work, &[Role::Stream, Role::Connection]) {
            log(
                move || tracing::warn!(target: "healthz", ?work, "closing the streams and connections that have not ended"),
            );
        }
    }
    work.cut();
    let last_turn = sleep(LAST_TURN);
    if !has_ended {
        // For the handlers to notice the cut, and to hand over what they hold.
        sleep(MOMENT).await;
    }
    service.server_has_ended.send_replace(true);

    // 3. The server drops the app, which closes the channels that it held, and the tasks end.
    let deadline = async {
        let trace = async {
            join(after_delay(times.stream_limit()), sleep(LAST_TURN / 2)).await;
            work.trace(&[Role::Job, Role::Task]);
        };
        join(trace, join(after_delay(times.finish_limit()), last_turn)).await
    };
    // A request that the second phase has given up is lost already.
    let roles = &[Role::Request, Role::Job, Role::Task][lost.len()..];
    let all_ended = async {
        // Nothing can cut the handler of a WebSocket that does not touch its socket.
        let handlers = timeout(LAST_TURN / 2, work.ended(&[Role::Stream]));
        let _ = join3(handlers, app_ended, wait_for(work, roles)).await;
        work.ended(roles).await;
    };
    if !first(all_ended, deadline).await {
        lost.extend(names(work, roles).or(lost.is_empty().then(|| "the server".into())));
    }

    let mut problems = Vec::new();
    if !lost.is_empty() {
        let lost = lost.join(", ");
        let cause = match (names(work, &[Role::Task]), names(work, &[Role::Stream])) {
            (None, _) => String::new(),
            (Some(_), None) => format!(". {}", advice(Role::Task)),
            (Some(_), Some(streams)) => format!(
                ". The handler of {streams} is still running, and may hold a sender. {}",
                advice(Role::Stream)
            ),
        };
        problems.push(format!("the stop has cut off {lost}{cause}"));
        log(
            move || tracing::warn!(target: "healthz", work = ?lost, "cutting off what has not finished"),
        );
    }
    match live.is_healthy() {
        true => problems.extend(work.failures_in_drain(health)),
        false => problems.push(format!("stopped while not live: {}", live.reason())),
    }
    (began, if problems.is_empty() { Ok(()) } else { Err(io::Error::other(problems.join("; "))) })
}

/// Waits for one of two futures. True if that is `event`.
async fn first(event: impl Future, other: impl Future) -> bool {
    matches!(select(pin!(event), pin!(other)).await, Either::Left(_))
}

/// Resolves when the tokens with these roles are gone. A host with less patience kills the process
/// before that, and the lines that this writes then say what it has cut.
async fn wait_for(work: &Work, roles: &[Role]) {
    if timeout(MOMENT, work.ended(roles)).await.is_ok() {
        return;
    }
    // Each request and each stream has a connection too, which is not worth a line of its own.
    let is_explained = !work.open_as(&[Role::Request, Role::Stream]).is_empty();
    for &role in roles.iter().filter(|&&role| role != Role::Connection || !is_explained) {
        if let (Some(work), advice) = (names(work, &[role]), advice(role)) {
            log(move || tracing::info!(target: "healthz", ?work, advice, "waiting for open work"));
        }
    }
    work.ended(roles).await;
}

/// How to make the wait for it end sooner.
fn advice(role: Role) -> &'static str {
    match role {
        Role::Request => "If it may never end, as a long poll, give its route to `work.ignore`",
        Role::Stream => "A stream ends sooner if its handler says goodbye at `service.drained()`",
        Role::Connection => "A connection with no request in it is closed with the streams",
        Role::Job => "If a job needs longer, raise HEALTHZ_FINISH_LIMIT and the host's grace",
        _ => {
            "A task must return by itself. If it reads a channel, a clone of the sender may be left, \
             as in `main`. A loop can leave at `health.draining()`, or use `service.ticker`. A server \
             under `run` needs `service.listener` and `service.drained()`"
        }
    }
}

/// Such as `GET /report (2), mail (1), the task mailer`. `None` if nothing with these roles is open.
pub(super) fn names(work: &Work, roles: &[Role]) -> Option<String> {
    let open =
        roles.iter().flat_map(|&role| work.open_as(&[role]).into_iter().map(move |it| (role, it)));
    let names = open.take(20).map(|(role, open)| match (role, open.name()) {
        (Role::Task, RUN) => "the future of `run`".into(),
        (Role::Task, name) => format!("the task {name}"),
        (_, name) => format!("{name} ({})", open.count()),
    });
    Some(names.collect::<Vec<_>>().join(", ")).filter(|names| !names.is_empty())
}
