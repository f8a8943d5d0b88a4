//! The health routes in an axum app, in any of three ways.
//!
//! ```
//! # mod healthz { pub use healthz_core::*; pub use healthz_axum::axum; }
//! use axum::{Router, body::Body, extract::Request, routing::get};
//! use healthz::{Health, axum::HealthLayer};
//! use tower::{Layer, ServiceExt};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let health = Health::builder().build()?;
//! let api = Router::new().route("/", get(|| async { "hello" }));
//!
//! // 1. As a layer. Add it last: after every route, fallback, merge and other layer.
//! let app: Router = api.clone().layer(HealthLayer::new(health.clone()));
//!
//! // 2. As a router. Merge the app into it, not the other way round.
//! let app: Router = healthz::axum::router(health.clone()).merge(api.clone());
//!
//! // 3. Around the app, which is the fastest. This is the form that `axum::serve` takes:
//! let service = HealthLayer::new(health).layer(api);
//! let make_service = axum::ServiceExt::<Request>::into_make_service(service.clone());
//!
//! let response = service.oneshot(Request::get("/readyz").body(Body::empty())?).await?;
//! assert_eq!(response.status(), 200);
//! # Ok(())
//! # }
//! ```

use std::convert::Infallible;
use std::task::{Context, Poll};

use axum::body::{Body, HttpBody};
use axum::extract::OriginalUri;
use axum::{BoxError, Router};
use bytes::Bytes;
use healthz_core::Endpoints;
use healthz_core::internal::Responder;
use http::{Request, Response};
use tower::{Layer, Service, service_fn};

use crate::convert::{Incoming, outgoing};
use crate::dispatch::EitherBody;
pub use crate::dispatch::ResponseFuture;

/// Answers the health routes, and passes every other request on untouched.
///
/// **Add it last.** `Router::layer` wraps only what exists when it is called: a fallback or a
/// wildcard route added later answers `/healthz` itself, perhaps with 200, and a later `merge` can
/// turn it into 404. A layer added later, such as auth, answers probes first.
///
/// The service is always ready, so that probes are answered while the app is not; put load shedding
/// inside it.
#[derive(Clone, Debug)]
#[must_use = "a layer does nothing until it wraps a service"]
pub struct HealthLayer(Responder);

impl HealthLayer {
    /// Takes a [`Health`](healthz_core::Health), or [`Endpoints`] with options.
    pub fn new(endpoints: impl Into<Endpoints>) -> Self {
        Self(Responder::new(endpoints.into()))
    }
}

impl<S> Layer<S> for HealthLayer {
    type Service = HealthService<S>;

    fn layer(&self, app: S) -> HealthService<S> {
        HealthService { responder: self.0.clone(), app }
    }
}

/// The service that [`HealthLayer`] makes. Its responses have axum's body, as `axum::serve` needs.
#[derive(Clone, Debug)]
pub struct HealthService<S> {
    responder: Responder,
    app: S,
}

impl<S, ReqBody, AppBody> Service<Request<ReqBody>> for HealthService<S>
where
    S: Service<Request<ReqBody>, Response = Response<AppBody>> + Clone,
    AppBody: HttpBody<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<Body>;
    type Error = S::Error;
    type Future = ResponseFuture<S, ReqBody, Body>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, request: Request<ReqBody>) -> Self::Future {
        // A nested router has stripped its prefix from the request's own URI.
        let uri =
            request.extensions().get::<OriginalUri>().map_or(request.uri(), |original| &original.0);
        match self.responder.route(uri.path()) {
            Some(route) => ResponseFuture::ours(self.responder.answer(route, &Incoming(&request))),
            None => ResponseFuture::app(&mut self.app, request),
        }
    }
}

impl<B: HttpBody<Data = Bytes, Error: Into<BoxError>> + Send + 'static> EitherBody<B> for Body {
    #[inline]
    fn from_app(body: B) -> Self {
        // Free if it is axum's body already.
        Self::new(body)
    }
}

/// A router with the health routes and nothing else.
///
/// Write `router(health).merge(app)`. In the other order axum replaces the app's default fallback
/// with this router's, so the app's layers no longer see unknown paths: a 401 becomes a 404. To move
/// the routes, use [`Endpoints::prefix`], not `nest`.
pub fn router<S: Clone + Send + Sync + 'static>(endpoints: impl Into<Endpoints>) -> Router<S> {
    let layer = HealthLayer::new(endpoints);
    let service = layer.layer(service_fn(|request: Request<Body>| {
        std::future::ready(Ok::<Response<Body>, Infallible>(outgoing(Responder::misplaced(
            &Incoming(&request),
        ))))
    }));
    let paths =
        layer.0.roots().flat_map(|root| [format!("{root}/"), format!("{root}/{{*name}}"), root]);
    paths.fold(Router::new(), |router, path| router.route_service(&path, service.clone()))
}
