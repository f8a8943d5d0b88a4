//! A reply that may have to wait for checks.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;

use super::reply::Reply;

/// The future of a [`Reply`]. It is `Send`, `Unpin` and `'static`, so it does not borrow the request.
///
/// When the reply comes from the cache, nothing is allocated for it. Dropping this future cancels
/// no run of a check.
#[must_use = "an answer does nothing until it is awaited"]
pub struct Answer(State);

enum State {
    Ready(Option<Reply>),
    Asking(BoxFuture<'static, Reply>),
}

impl Answer {
    /// Whether the reply is made already, because it was cached or the request was refused.
    #[inline]
    pub fn is_ready(&self) -> bool {
        matches!(self.0, State::Ready(Some(_)))
    }

    #[inline]
    pub(super) fn ready(reply: Reply) -> Self {
        Self(State::Ready(Some(reply)))
    }

    pub(super) fn asking(reply: impl Future<Output = Reply> + Send + 'static) -> Self {
        Self(State::Asking(Box::pin(reply)))
    }
}

impl Future for Answer {
    type Output = Reply;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Reply> {
        match &mut self.get_mut().0 {
            State::Ready(reply) => {
                Poll::Ready(reply.take().expect("a future is not polled after it has finished"))
            }
            State::Asking(reply) => reply.as_mut().poll(cx),
        }
    }
}

impl fmt::Debug for Answer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Answer").field("is_ready", &self.is_ready()).finish_non_exhaustive()
    }
}
