//! What the test's own thread has logged, or has had the library log.

use std::io;
use std::sync::Arc;

use parking_lot::Mutex;

#[derive(Clone, Default)]
struct Lines(Arc<Mutex<Vec<u8>>>);

impl io::Write for Lines {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

thread_local! {
    static LINES: Lines = {
        // With only one subscriber, tracing would take it for that of every thread.
        let _ = tracing_subscriber::fmt().with_writer(io::sink).try_init();
        let (lines, subscriber) = (Lines::default(), tracing_subscriber::fmt().with_ansi(false));
        let writer = lines.clone();
        let subscriber = subscriber.with_writer(move || writer.clone()).finish();
        std::mem::forget(tracing::subscriber::set_default(subscriber));
        lines
    };
}

/// Gives what was logged since the last call; the first call starts the logging.
pub(crate) fn take() -> String {
    healthz::adapter::flush_log();
    LINES.with(|lines| String::from_utf8(std::mem::take(&mut *lines.0.lock())).unwrap())
}
