//! Lets a stop wait for a server's connections, and close them.

use std::any::Any;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use futures_util::task::AtomicWaker;
use futures_util::{Stream, StreamExt};
use healthz_core::adapter::{Download, Role, Token};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use super::Service;
use crate::Work;

/// The token of a connection, or that of a listener, which stands for those that it may yet accept.
pub(super) fn connection_token(work: &Work) -> Token {
    work.hold("connections", Role::Connection)
}

impl Service {
    /// Wraps the listener of a server that you give to [`run`](Self::run). A stop then waits for the
    /// server's connections, and closes those that are left when the streams have had their time.
    ///
    /// It takes a stream of connections, such as tonic's `TcpIncoming`, or a listener of axum's. For
    /// axum's `ConnectInfo`, call `tap_io` on the result.
    pub fn listener<L>(&self, inner: L) -> Listener<L> {
        Listener { inner, work: self.work().clone(), _token: connection_token(self.work()) }
    }
}

/// The listener that [`Service::listener`] gives.
#[derive(Debug)]
#[must_use = "a stop waits for a listener until it is dropped"]
pub struct Listener<L> {
    inner: L,
    work: Work,
    _token: Token,
}

impl<L: Stream<Item = Result<Io, E>> + Unpin, Io: 'static, E> Stream for Listener<L> {
    type Item = Result<Connection<Io>, E>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.inner.poll_next_unpin(cx).map_ok(|io| Connection::new(io, &self.work))
    }
}

#[cfg(feature = "axum")]
impl<L: axum::serve::Listener> axum::serve::Listener for Listener<L> {
    type Io = Connection<L::Io>;
    type Addr = L::Addr;

    async fn accept(&mut self) -> (Self::Io, L::Addr) {
        let (io, address) = self.inner.accept().await;
        (Connection::new(io, &self.work), address)
    }

    fn local_addr(&self) -> io::Result<L::Addr> {
        self.inner.local_addr()
    }
}

/// A connection of a [`Listener`]. Once a stop has cut it, every read and write fails.
#[derive(Debug)]
pub struct Connection<Io: 'static> {
    io: Io,
    token: Token,
    pub(super) responses: Arc<Responses>,
    halves: Arc<Halves>,
    /// It wakes both `halves`.
    waker: Waker,
}

/// The responses that stay open for longer than their bodies.
#[derive(Debug, Default)]
pub(super) struct Responses {
    /// A server drops a long body while its end is still in a buffer, so this lasts until the next flush.
    pub(super) long: Mutex<Option<Arc<Download>>>,
    /// The one that has upgraded the connection, and names it from then on.
    #[cfg(feature = "axum")]
    pub(super) upgrade: std::sync::OnceLock<Arc<Download>>,
}

/// The two halves of a WebSocket can be in two tasks.
#[derive(Debug, Default)]
struct Halves {
    reader: AtomicWaker,
    writer: AtomicWaker,
}

impl Wake for Halves {
    fn wake(self: Arc<Self>) {
        self.reader.wake();
        self.writer.wake();
    }
}

impl<Io> Connection<Io> {
    fn new(io: Io, work: &Work) -> Self {
        let (responses, halves): (_, Arc<Halves>) = Default::default();
        Self { io, token: connection_token(work), responses, waker: halves.clone().into(), halves }
    }
}

impl<Io> Drop for Connection<Io> {
    fn drop(&mut self) {
        // In HTTP/1.0, a plain close is the end of a body. Only a reset shows that it is not complete.
        if let Some(socket) = (&self.io as &dyn Any).downcast_ref::<TcpStream>() {
            if self.responses.long.lock().is_some() && self.token.is_cut(&self.waker) {
                #[allow(deprecated, reason = "a linger of zero does not block")]
                let _ = socket.set_linger(Some(Duration::ZERO));
            }
        }
    }
}

impl<Io: Unpin> Connection<Io> {
    /// Registers even if the call will be ready: the server may next wait for a handler alone.
    fn unless_cut(
        &mut self,
        half: fn(&Halves) -> &AtomicWaker,
        cx: &Context<'_>,
    ) -> io::Result<Pin<&mut Io>> {
        half(&self.halves).register(cx.waker());
        match self.token.is_cut(&self.waker) {
            true => {
                Err(io::Error::new(io::ErrorKind::ConnectionAborted, "the service has stopped"))
            }
            false => Ok(Pin::new(&mut self.io)),
        }
    }

    fn writer(&mut self, cx: &Context<'_>) -> io::Result<Pin<&mut Io>> {
        self.unless_cut(|it| &it.writer, cx)
    }
}

impl<Io: AsyncRead + Unpin> AsyncRead for Connection<Io> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.unless_cut(|it| &it.reader, cx)?.poll_read(cx, buffer)
    }
}

impl<Io: AsyncWrite + Unpin> AsyncWrite for Connection<Io> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.writer(cx)?.poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.writer(cx)?.poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        std::task::ready!(self.writer(cx)?.poll_flush(cx))?;
        // The body has the other reference, until the server has taken all of it.
        self.responses.long.lock().take_if(|response| Arc::strong_count(response) == 1);
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.writer(cx)?.poll_shutdown(cx)
    }
}

#[cfg(feature = "grpc")]
impl<Io: tonic::transport::server::Connected> tonic::transport::server::Connected
    for Connection<Io>
{
    type ConnectInfo = Io::ConnectInfo;

    fn connect_info(&self) -> Io::ConnectInfo {
        self.io.connect_info()
    }
}
