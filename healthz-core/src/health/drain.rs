//! Leaving the rotation: for good before a shutdown, or for a while.

use std::io;
use std::time::Duration;

use futures_util::stream::{self, BoxStream, StreamExt};
use tokio::runtime::Handle;

use super::Health;
use crate::clock::Moment;

impl Health {
    /// Fails `/readyz` and `/healthz` from now on, with `shutdown: DRAINING`. `/livez` is not
    /// affected. There is no way back; for that, see [`set_maintenance`](Self::set_maintenance).
    pub fn drain(&self) {
        self.engine().context.lifecycle.drain();
    }

    /// Whether a drain has begun.
    pub fn is_draining(&self) -> bool {
        self.engine().context.lifecycle.is_draining()
    }

    /// Resolves when a drain begins, or at once if it has: the cue for workers to finish up.
    pub fn draining(&self) -> impl Future<Output = ()> + Send + use<> {
        let lifecycle = self.engine().context.lifecycle.clone();
        async move { lifecycle.draining().await }
    }

    /// Resolves when a drain that ends in a shutdown begins, or at once if it has. A
    /// [`drain`](Self::drain) by hand is not one: the process goes on.
    pub fn stopping(&self) -> impl Future<Output = ()> + Send + use<> {
        let lifecycle = self.engine().context.lifecycle.clone();
        async move { lifecycle.stopping().await }
    }

    /// Takes the instance out of rotation, with `shutdown: MAINTENANCE`, or puts it back. This is
    /// not a drain, and does not undo one.
    pub fn set_maintenance(&self, on: bool) {
        self.engine().context.lifecycle.set_maintenance(on);
    }

    /// Waits for SIGTERM or Ctrl-C, [drains](Self::drain), and resolves after `delay`, during
    /// which load balancers notice while the app still serves. A second signal ends the wait.
    ///
    /// Give it to axum's `with_graceful_shutdown`, actix-web's `shutdown_signal` or tonic's
    /// `serve_with_shutdown`. Called inside a runtime, it catches signals from then on, even before
    /// its first poll. It needs tokio's I/O and time drivers.
    pub fn drain_on_signal(&self, delay: Duration) -> impl Future<Output = ()> + Send + use<> {
        let lifecycle = self.engine().context.lifecycle.clone();
        let early = Handle::try_current().is_ok().then(signals);
        async move {
            let mut signals = early.unwrap_or_else(signals).unwrap_or_else(|error| {
                tracing::error!(target: "healthz", %error, "cannot listen for signals; there will be no drain");
                stream::pending().boxed()
            });
            signals.next().await;
            lifecycle.stop();
            tracing::info!(target: "healthz", ?delay, "draining; a second signal ends the wait");
            (Moment::now() + delay).limit(signals.next()).await;
        }
    }
}

fn signals() -> io::Result<BoxStream<'static, ()>> {
    #[cfg(unix)]
    let (mut terminate, mut interrupt) = {
        use tokio::signal::unix::{SignalKind, signal};
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?)
    };
    #[cfg(windows)]
    let (mut terminate, mut interrupt) = {
        use tokio::signal::windows::{ctrl_c, ctrl_shutdown};
        (ctrl_shutdown()?, ctrl_c()?)
    };
    let terminate = stream::poll_fn(move |cx| terminate.poll_recv(cx));
    let interrupt = stream::poll_fn(move |cx| interrupt.poll_recv(cx));
    Ok(stream::select(terminate, interrupt).boxed())
}
