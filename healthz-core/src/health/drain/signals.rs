//! The signals that ask a process to stop, heard on a thread of their own.

use std::future::poll_fn;
use std::io;
use std::sync::mpsc;
use std::task::Poll;
use std::time::{Duration, Instant};

use tokio::runtime::Builder;
#[cfg(unix)]
use tokio::signal::unix::{Signal as Terminate, Signal as Interrupt, SignalKind, signal};
#[cfg(windows)]
use tokio::signal::windows::{
    CtrlC as Interrupt, CtrlShutdown as Terminate, ctrl_c, ctrl_shutdown,
};

/// A supervisor may forward a SIGTERM that its child has also had directly.
const ECHO_TIME: Duration = Duration::from_secs(1);

pub(super) struct Signals {
    terminate: Terminate,
    interrupt: Interrupt,
    first: Option<Instant>,
}

impl Signals {
    /// Runs `listener` on a new thread, and returns once signals are being caught.
    ///
    /// A signal that is caught no longer ends the process, so it must be acted on even if the app's
    /// runtime is stalled or has not started.
    pub(super) fn listen(listener: impl AsyncFnOnce(Self) + Send + 'static) -> io::Result<()> {
        let (sender, started) = mpsc::channel();
        std::thread::Builder::new().name("healthz-signals".into()).spawn(move || {
            crate::log::offload_logging();
            let caught = Builder::new_current_thread()
                .enable_all()
                .build()
                .and_then(|runtime| Ok((runtime.block_on(async { Self::catch() })?, runtime)));
            match caught {
                Ok((signals, runtime)) => {
                    let _ = sender.send(Ok(()));
                    runtime.block_on(listener(signals));
                }
                Err(error) => drop(sender.send(Err(error))),
            }
        })?;
        started.recv().map_err(io::Error::other)?
    }

    fn catch() -> io::Result<Self> {
        #[cfg(unix)]
        let (terminate, interrupt) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        #[cfg(windows)]
        let (terminate, interrupt) = (ctrl_shutdown()?, ctrl_c()?);
        Ok(Self { terminate, interrupt, first: None })
    }

    /// Waits for a signal that is not an echo of the first one.
    pub(super) async fn next(&mut self) {
        poll_fn(|cx| {
            while let Poll::Ready(Some(())) = self.terminate.poll_recv(cx) {
                if self.first.is_none_or(|first| first.elapsed() >= ECHO_TIME) {
                    return Poll::Ready(());
                }
            }
            self.interrupt.poll_recv(cx).map(drop)
        })
        .await;
        self.first.get_or_insert_with(Instant::now);
    }
}
