//! Serves an axum app.

use std::convert::Infallible;
use std::fmt::Debug;
use std::future::ready;
use std::io;
use std::pin::pin;
use std::sync::Arc;

use axum::Router;
use axum::extract::{ConnectInfo, Request};
use axum::response::Response;
use axum::serve::{self, IncomingStream};
use futures_util::TryFutureExt;
use futures_util::future::{Either, select};
use healthz_core::adapter::Download;
use http::{StatusCode, Version};
use tower::{Service as _, service_fn};

use super::listener::Responses;
use super::{Listener, Service};
use crate::axum::HealthLayer;
use crate::tower::WorkLayer;

impl Service {
    /// Serves `app` and the health routes, as [`run`](Self::run) runs a future. Each request for the
    /// app counts as [work](Self::work), and its handler can extract the listener's kind of address
    /// with `ConnectInfo`.
    ///
    /// # Errors
    ///
    /// Those of `run`.
    pub async fn serve_axum<L>(&self, listener: L, app: Router) -> io::Result<()>
    where
        L: serve::Listener<Addr: Clone + Debug + Sync + 'static>,
    {
        let app = app.layer(WorkLayer::new(self.work().clone()));
        let app = HealthLayer::new(self.endpoints().clone()).around(app);
        let for_connection = service_fn(move |incoming: IncomingStream<'_, Listener<L>>| {
            let (mut app, address) = (app.clone(), incoming.remote_addr().clone());
            let connection = incoming.io().responses.clone();
            // The layer is always ready, so it need not be asked.
            ready(Ok::<_, Infallible>(service_fn(move |mut request: Request| {
                request.extensions_mut().insert(ConnectInfo(address.clone()));
                let (connection, version) = (connection.clone(), request.version());
                app.call(request).map_ok(move |it| hand_over(it, version, &connection))
            })))
        });
        let server = axum::serve(self.listener(listener), for_connection);
        let server = server.with_graceful_shutdown(self.drained()).into_future();

        let serve = async move {
            // The thread of `main` accepts the connections, and it can block while the workers go on.
            match select(pin!(server), pin!(self.0.watchdog.ticker())).await {
                Either::Left((result, _)) => result,
                Either::Right(((), server)) => server.await,
            }
        };
        self.0.started.pass();
        self.supervise(serve).await
    }
}

/// Gives a long response to its connection, which knows when that has really ended.
fn hand_over(mut response: Response, version: Version, connection: &Responses) -> Response {
    match response.extensions_mut().remove::<Arc<Download>>() {
        Some(it) if response.status() == StatusCode::SWITCHING_PROTOCOLS => {
            drop(connection.upgrade.set(it))
        }
        // Over HTTP/2, a flush says nothing about any one response.
        Some(it) if version <= Version::HTTP_11 => *connection.long.lock() = Some(it),
        _ => {}
    }
    response
}
