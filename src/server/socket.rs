//! A client's socket, which gives up on a client that does not take its answer.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Instant, Sleep, sleep};

use super::slots::{Slot, Stage};

/// For the whole answer, not for each write, so that reading a little at a time does not extend it.
const SEND_LIMIT: Duration = Duration::from_secs(15);

pub(super) struct Socket<'a> {
    stream: TcpStream,
    slot: &'a Slot,
    unsent: Option<Unsent>,
}

/// An answer that did not fit in the system's buffer.
struct Unsent {
    /// All of it stays in memory until its last byte has been written.
    bytes: usize,
    last_progress: Instant,
    limit: Pin<Box<Sleep>>,
}

impl<'a> Socket<'a> {
    pub(super) fn new(stream: TcpStream, slot: &'a Slot) -> Self {
        let _ = stream.set_nodelay(true);
        Self { stream, slot, unsent: None }
    }
}

impl AsyncRead for Socket<'_> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Socket<'_> {
    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffers: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let Self { stream, slot, unsent } = self.get_mut();
        if let Poll::Ready(written) = Pin::new(stream).poll_write_vectored(cx, buffers) {
            if let Some(unsent) = unsent {
                unsent.last_progress = Instant::now();
            }
            return Poll::Ready(written);
        }
        let unsent = unsent.get_or_insert_with(|| Unsent {
            bytes: buffers.iter().map(|buffer| buffer.len()).sum(),
            last_progress: Instant::now(),
            limit: Box::pin(sleep(SEND_LIMIT)),
        });
        slot.enter(Stage::Sending { bytes: unsent.bytes, last_progress: unsent.last_progress });
        unsent.limit.as_mut().poll(cx).map(|()| Err(io::ErrorKind::TimedOut.into()))
    }

    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(buffer)])
    }

    /// Otherwise hyper would copy each answer into a buffer that the connection keeps.
    fn is_write_vectored(&self) -> bool {
        true
    }

    /// hyper flushes only when it has written all that it holds.
    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.unsent.take().is_some() {
            self.slot.enter(Stage::idle());
        }
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
