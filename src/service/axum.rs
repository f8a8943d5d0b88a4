//! Serves an axum app.

use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::pin::pin;

use axum::Router;
use futures_util::FutureExt;
use tokio::net::TcpListener;

use super::Service;
use crate::axum::HealthLayer;
use crate::tower::WorkLayer;

impl Service {
    /// Serves `app` and the health routes until the drain is over and the open requests have ended,
    /// or have been cut off. Each request for the app counts as [work](Self::work), and its handler
    /// can extract `ConnectInfo<SocketAddr>`.
    ///
    /// # Errors
    ///
    /// The error of `axum::serve`.
    pub async fn serve_axum(&self, listener: TcpListener, app: Router) -> io::Result<()> {
        let app = app.layer(WorkLayer::new(self.work().clone()));
        let app = HealthLayer::new(self.endpoints().clone()).around(app);
        let server = axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>());
        let mut server = pin!(server.with_graceful_shutdown(self.drained()).into_future());
        // The task that accepts is not a worker of the runtime, so it can block while those go on.
        let mut ticker = pin!(self.0.watchdog.ticker().fuse());
        self.run(poll_fn(|cx| {
            let _ = ticker.poll_unpin(cx);
            server.as_mut().poll(cx)
        }))
        .await
    }
}
