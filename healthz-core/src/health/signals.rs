//! The signals that ask a process to stop.
//!
//! A signal that tokio has caught never gets its default action back. So one that no drain will act
//! on must end the process from here.

use std::io;
use std::pin::pin;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use futures_util::future::{Either, select};
#[cfg(unix)]
use tokio::signal::unix::{Signal as Terminate, Signal as Interrupt, SignalKind, signal};
#[cfg(windows)]
use tokio::signal::windows::{
    CtrlC as Interrupt, CtrlShutdown as Terminate, ctrl_c, ctrl_shutdown,
};

use crate::log::{flush_log, log};

static AWAITED: AtomicUsize = AtomicUsize::new(0);

/// While one of these exists, the app awaits a drain and will end the process itself.
pub(super) struct Awaited(());

impl Awaited {
    pub(super) fn begin() -> Self {
        AWAITED.fetch_add(1, SeqCst);
        Self(())
    }
}

impl Drop for Awaited {
    fn drop(&mut self) {
        AWAITED.fetch_sub(1, SeqCst);
    }
}

/// Each has the code that a shell shows for a process which it has killed.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum StopSignal {
    Interrupt = 128 + 2,
    Terminate = 128 + 15,
}

impl StopSignal {
    pub(super) fn exit_unless_awaited(self) {
        if AWAITED.load(SeqCst) == 0 {
            self.exit();
        }
    }

    pub(super) fn exit(self) {
        log(|| tracing::warn!(target: "healthz", "exiting at a signal, with no drain to wait for"));
        flush_log();
        std::process::exit(self as i32);
    }
}

pub(super) struct Signals {
    terminate: Terminate,
    interrupt: Interrupt,
}

impl Signals {
    pub(super) fn catch() -> io::Result<Self> {
        #[cfg(unix)]
        let (terminate, interrupt) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        #[cfg(windows)]
        let (terminate, interrupt) = (ctrl_shutdown()?, ctrl_c()?);
        Ok(Self { terminate, interrupt })
    }

    pub(super) async fn next(&mut self) -> StopSignal {
        match select(pin!(self.terminate.recv()), pin!(self.interrupt.recv())).await {
            Either::Left(_) => StopSignal::Terminate,
            Either::Right(_) => StopSignal::Interrupt,
        }
    }

    /// Waits for Ctrl-C during a drain. Supervisors repeat and forward SIGTERM, so that is no hurry.
    pub(super) async fn interrupt(&mut self) -> StopSignal {
        loop {
            let signal = self.next().await;
            signal.exit_unless_awaited();
            if signal == StopSignal::Interrupt {
                return signal;
            }
        }
    }
}
