//! Serves an axum app.

use std::fmt::Debug;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use axum::Router;
use axum::body::Body;
use axum::response::Response;
use axum::serve::{Listener, ListenerExt};
use futures_util::StreamExt;
use futures_util::future::{Either, select};
use healthz_core::adapter::Download;
use http::StatusCode;
use http::header::CONTENT_TYPE;
use tower::util::MapResponse;

use super::{App, Service};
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
        L: Listener<Addr: Clone + Debug + Sync + 'static>,
    {
        let has_upgraded = Arc::new(AtomicBool::new(false));
        // Shared, since the server clones its service for each request.
        let shared = Arc::new((self.0.stop.clone(), has_upgraded.clone()));
        let bound_streams = move |response: Response| {
            let (stop, has_upgraded) = &*shared;
            if response.status() == StatusCode::SWITCHING_PROTOCOLS {
                has_upgraded.store(true, SeqCst);
            }
            match Download::is_event_stream(response.headers().get(CONTENT_TYPE).map(AsRef::as_ref))
            {
                true => response.map(|it| {
                    Body::from_stream(it.into_data_stream().take_until(stop.streams_end()))
                }),
                false => response,
            }
        };
        let app: Router = app.layer(WorkLayer::new(self.work().clone())).with_state(());
        let app =
            HealthLayer::new(self.endpoints().clone()).around(MapResponse::new(app, bound_streams));
        // axum gives `ConnectInfo` for every kind of listener only once that has been tapped.
        let server = axum::serve(
            listener.tap_io(|_| ()),
            app.into_make_service_with_connect_info::<L::Addr>(),
        );
        let server = pin!(server.with_graceful_shutdown(self.drained()).into_future());

        // The thread of `main` accepts the connections, and it can block while the workers go on.
        let watched = async {
            match select(server, pin!(self.0.watchdog.ticker())).await {
                Either::Left((result, _)) => result,
                Either::Right(((), server)) => server.await,
            }
        };
        self.0.started.pass();
        self.supervise(watched, App::Server(&has_upgraded)).await
    }
}
