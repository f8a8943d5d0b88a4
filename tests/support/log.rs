//! What is logged on the test's own thread.

use std::cell::RefCell;
use std::io;

thread_local! {
    static LINES: RefCell<Vec<u8>> = RefCell::default();
}

struct Writer;

impl io::Write for Writer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        LINES.with_borrow_mut(|lines| lines.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Gives what was logged since the last call; the first call starts the logging.
pub(crate) fn take() -> String {
    let _ = tracing_subscriber::fmt().with_ansi(false).with_writer(|| Writer).try_init();
    String::from_utf8(LINES.take()).unwrap()
}
