//! Leaving the rotation: for good before a shutdown, or for a while.

use std::future::pending;
use std::pin::pin;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::select;
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use super::Health;
use super::signals::{Awaited, Signals};
use crate::clock::Moment;
use crate::engine::Context;
use crate::log::{log, log_written};
use crate::own_runtime::spawn_with_runtime;

impl Health {
    /// Fails `/readyz` and `/healthz` from now on, with `shutdown: DRAINING`. `/livez` is not
    /// affected. There is no way back; for that, see [`set_maintenance`](Self::set_maintenance).
    pub fn drain(&self) {
        self.0.lifecycle.drain();
    }

    /// Whether a drain has begun.
    #[inline]
    pub fn is_draining(&self) -> bool {
        self.0.lifecycle.is_draining()
    }

    /// Resolves when a drain begins, or at once if it has: the cue for workers to finish up.
    pub fn draining(&self) -> impl Future<Output = ()> + Send + use<> {
        let lifecycle = self.0.lifecycle.clone();
        async move { lifecycle.draining().await }
    }

    /// Resolves when a drain that ends in a shutdown begins, or at once if it has. A
    /// [`drain`](Self::drain) by hand is not one: the process goes on.
    pub fn stopping(&self) -> impl Future<Output = ()> + Send + use<> {
        let lifecycle = self.0.lifecycle.clone();
        async move { lifecycle.stopping().await }
    }

    /// Takes the instance out of rotation, with `shutdown: MAINTENANCE`, or puts it back. This is
    /// not a drain, and does not undo one.
    pub fn set_maintenance(&self, on: bool) {
        self.0.lifecycle.set_maintenance(on);
    }

    /// Waits for SIGTERM or Ctrl-C, [drains](Self::drain), and resolves after `delay`, during
    /// which load balancers notice while the app still serves.
    ///
    /// Give it to axum's `with_graceful_shutdown`, tonic's `serve_with_shutdown`, or the
    /// `shutdown_signal` of actix-web 4.11 and later.
    ///
    /// A thread of its own catches the signals from this call on. So the first signal begins the
    /// drain even if the future is not being polled, or the app's runtime is stalled. A repeated
    /// SIGTERM changes nothing. Ctrl-C ends the delay, and after the delay it **ends the process**.
    ///
    /// If no drain is awaited, as in a start-up that hangs, any second signal ends the process. So
    /// does the first, once both the future and the `Health` have been dropped. The code is 143 for
    /// SIGTERM and 130 for Ctrl-C.
    pub fn drain_on_signal(&self, delay: Duration) -> impl Future<Output = ()> + Send + use<> {
        let context = self.engine().context.clone();
        context.lifecycle.expect_stop();
        let (finish, finished) = oneshot::channel();
        let listen = async move |mut signals: Signals| {
            let first = signals.next().await;
            if context.is_closed() && finish.is_closed() {
                return first.exit_unless_awaited();
            }
            stop(&context, delay, signals.interrupt().map(drop)).await;
            let _ = finish.send(());
            signals.interrupt().await.exit();
        };
        if let Err(error) =
            spawn_with_runtime("healthz-signals", || Ok(((), listen(Signals::catch()?))))
        {
            log(move || {
                tracing::error!(target: "healthz", %error, "cannot listen for signals; there will be no drain");
            });
        }
        async move {
            let awaited = Awaited::begin();
            if finished.await.is_err() {
                pending().await
            }
            // The app now finishes its requests, which a repeated SIGTERM must not cut.
            std::mem::forget(awaited);
        }
    }

    /// Like [`drain_on_signal`](Self::drain_on_signal), for an app that has its own way to stop:
    /// waits for `trigger`, [drains](Self::drain), and resolves after `delay`. It catches no signal.
    ///
    /// Called inside a tokio runtime, it watches `trigger` from then on, even if the future that it
    /// returns is not being polled.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() -> Result<(), healthz_core::ConfigError> {
    /// let health = healthz_core::Health::builder().build()?;
    /// // With a `CancellationToken`, the trigger is `token.clone().cancelled_owned()`.
    /// let (stop, trigger) = tokio::sync::oneshot::channel::<()>();
    /// let drained = health.drain_on(trigger, Duration::from_secs(10));
    ///
    /// drop(stop);
    /// drained.await;
    /// assert!(health.is_draining());
    /// # Ok(())
    /// # }
    /// ```
    pub fn drain_on<F>(
        &self,
        trigger: F,
        delay: Duration,
    ) -> impl Future<Output = ()> + Send + use<F>
    where
        F: Future + Send + 'static,
    {
        let context = self.engine().context.clone();
        context.lifecycle.expect_stop();
        let drained = async move {
            trigger.await;
            stop(&context, delay, pending()).await;
        };
        let drained = drained.shared();
        if let Ok(runtime) = Handle::try_current() {
            let (drained, context) = (drained.clone(), self.engine().context.clone());
            runtime.spawn(async move {
                select(drained, pin!(context.closed())).await;
            });
        }
        drained
    }
}

/// Begins the drain before a shutdown, and waits for `delay` or until `impatience` resolves.
async fn stop(context: &Context, delay: Duration, impatience: impl Future<Output = ()>) {
    let end = Moment::now() + delay;
    context.lifecycle.stop();
    log(move || tracing::info!(target: "healthz", ?delay, "draining before the shutdown"));
    // With a short delay, the process may be gone before the log's thread has run.
    log_written().await;
    end.wait_for(impatience).await;
}
