//! Which connections of actix-web a stop waits for. A middleware cannot wrap them.

use std::cell::Cell;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};

use actix_web::body::{BodySize, MessageBody};
use actix_web::dev::ServiceResponse;
use actix_web::http::header::CONTENT_TYPE;
use actix_web::web::Bytes;
use healthz_core::adapter::{Download, Token};

use crate::service::listener::connection_token;
use crate::{Health, Work};

/// The token of a connection, unless that is idle. actix-web closes an idle connection only when its
/// worker stops, so a stop must not wait for one.
pub(super) type Busy = Rc<Cell<Option<Token>>>;

/// After most responses the connection counts as idle, and an event stream has a token of its own.
/// But only the connection's end shows that a long body has been written, or a response in a drain,
/// which closes the connection.
pub(super) fn note_response<B: MessageBody>(
    response: ServiceResponse<B>,
    work: &Work,
    health: &Health,
) -> ServiceResponse<Sending<B>> {
    let size = response.response().body().size();
    let is_long = matches!(size, BodySize::Stream | BodySize::Sized(65_536..))
        && !Download::is_event_stream(response.headers().get(CONTENT_TYPE).map(AsRef::as_ref));
    let busy = response.request().conn_data::<Busy>();
    busy.inspect(|busy| {
        busy.set((is_long || health.is_draining()).then(|| connection_token(work)))
    });
    let _idle_after =
        busy.filter(|_| is_long).map(|busy| IdleUnlessDraining(busy.clone(), health.clone()));
    response.map_body(|_, body| Sending { body, _idle_after })
}

/// A long body that ends before a drain has the whole delay to be written.
struct IdleUnlessDraining(Busy, Health);

impl Drop for IdleUnlessDraining {
    fn drop(&mut self) {
        if !self.1.is_draining() {
            self.0.set(None);
        }
    }
}

pub(super) struct Sending<B> {
    body: B,
    _idle_after: Option<IdleUnlessDraining>,
}

impl<B: MessageBody + Unpin> MessageBody for Sending<B> {
    type Error = B::Error;

    fn size(&self) -> BodySize {
        self.body.size()
    }

    fn poll_next(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Bytes, B::Error>>> {
        Pin::new(&mut self.body).poll_next(cx)
    }
}
