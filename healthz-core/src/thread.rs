//! Starts a detached thread.

use std::io;
use std::thread::ThreadId;

/// The work is boxed so that the standard library's code for a thread is compiled only once.
pub(crate) fn spawn(name: &str, work: Box<dyn FnOnce() + Send>) -> io::Result<ThreadId> {
    std::thread::Builder::new().name(name.into()).spawn(work).map(|it| it.thread().id())
}
