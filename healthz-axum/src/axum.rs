//! The health routes in an axum app.
//!
//! Put them [around](HealthLayer::around) the finished app:
//!
//! ```no_run
//! # mod healthz { pub use healthz_core::*; pub use healthz_axum::axum; }
//! use axum::{Router, routing::get};
//! use healthz::{Health, axum::HealthLayer};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let health = Health::builder().build()?;
//! let app = Router::new().route("/", get(|| async { "hello" }));
//!
//! let listener = tokio::net::TcpListener::bind("127.0.0.1:3000").await?;
//! axum::serve(listener, HealthLayer::new(health).around(app).into_make_service()).await?;
//! # Ok(())
//! # }
//! ```
//!
//! Where the result must be a `Router`, merge the app into [`router`]. Whatever is added to that
//! later, the health routes stay:
//!
//! ```
//! # mod healthz { pub use healthz_core::*; pub use healthz_axum::axum; }
//! # use axum::Router;
//! # use healthz::Health;
//! # let (health, api) = (Health::builder().build()?, Router::new());
//! let app: Router = healthz::axum::router(health).merge(api);
//! # Ok::<(), healthz::ConfigError>(())
//! ```

use std::any::Any;
use std::convert::Infallible;
use std::task::{Context, Poll};

use axum::body::{Body, HttpBody};
use axum::extract::OriginalUri;
use axum::extract::connect_info::IntoMakeServiceWithConnectInfo;
use axum::routing::{IntoMakeService, MethodFilter, on_service};
use axum::{BoxError, Router, ServiceExt};
use bytes::Bytes;
use healthz_core::adapter::Responder;
use healthz_core::{Endpoints, Reply};
use http::{Request, Response};
use tower::{Layer, Service, service_fn};

use crate::convert::outgoing;
use crate::dispatch::EitherBody;
pub use crate::dispatch::ResponseFuture;
use crate::drain::CloseOnDrain;

/// Answers the health routes, and passes every other request on. During a drain it adds
/// `Connection: close` to HTTP/1 responses, except upgrades, so that kept-alive clients leave.
///
/// Put it [around](Self::around) the app. If you give it to `Router::layer` instead, **add it
/// last**, because that wraps only what exists when it is called. A fallback or a wildcard route
/// added later answers `/healthz` itself, perhaps with 200, and a later `merge` can turn it into
/// 404. A layer added later, such as auth, answers probes first.
///
/// The service is always ready, so that probes are answered while the app is not; put load shedding
/// inside it.
#[derive(Clone, Debug)]
#[must_use = "a layer does nothing until it wraps a service"]
pub struct HealthLayer(Responder);

impl HealthLayer {
    /// Takes a [`Health`](healthz_core::Health), or [`Endpoints`] with options.
    pub fn new(endpoints: impl Into<Endpoints>) -> Self {
        Self(Responder::new(endpoints))
    }

    /// Puts the health routes in front of `app`, which is a `Router` or any other service. Probes
    /// then reach none of the app's routes, fallbacks and layers.
    pub fn around<S: 'static>(&self, mut app: S) -> HealthService<S> {
        // `axum::serve` does this to a bare router. Without it, handlers are rebuilt for each request.
        if let Some(router) = (&mut app as &mut dyn Any).downcast_mut::<Router>() {
            *router = std::mem::take(router).with_state(());
        }
        self.layer(app)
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

impl<S> HealthService<S>
where
    Self: Service<Request<Body>>,
{
    /// The form that `axum::serve` takes, like `Router::into_make_service`.
    pub fn into_make_service(self) -> IntoMakeService<Self> {
        ServiceExt::into_make_service(self)
    }

    /// The form that `axum::serve` takes, for an app whose handlers extract `ConnectInfo<C>`. It is
    /// like `Router::into_make_service_with_connect_info`.
    pub fn into_make_service_with_connect_info<C>(self) -> IntoMakeServiceWithConnectInfo<Self, C> {
        ServiceExt::into_make_service_with_connect_info(self)
    }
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
        let path = match request.extensions().get::<OriginalUri>() {
            Some(original) => original.path(),
            None => request.uri().path(),
        };
        match self.responder.route(path).filter(|route| route.takes(request.method().as_str())) {
            Some(route) => ResponseFuture::ours(&self.responder, route, &request),
            None => {
                let close_on_drain = CloseOnDrain::new(&self.responder, &request);
                ResponseFuture::app(&mut self.app, close_on_drain, request)
            }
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
///
/// It does not see the app's responses, so it cannot tell the app's clients to leave during a drain.
pub fn router<S: Clone + Send + Sync + 'static>(endpoints: impl Into<Endpoints>) -> Router<S> {
    let layer = HealthLayer::new(endpoints);
    // The router sends a path that is not ours only when it has been nested.
    let service = layer.layer(service_fn(|_: Request<Body>| {
        std::future::ready(Ok::<Response<Body>, Infallible>(outgoing(Reply::text(404, NESTED))))
    }));
    let with_all_under = |root| [format!("{root}/"), format!("{root}/{{*name}}"), root];
    let paths = layer.0.root_paths().flat_map(with_all_under).chain(layer.0.exact_paths());
    paths.fold(Router::new(), |router, path| {
        if layer.0.route(&path).is_none_or(|route| route.takes("POST")) {
            return router.route_service(&path, service.clone());
        }
        // axum merges these with the app's other methods at the same path.
        let ours = MethodFilter::GET.or(MethodFilter::HEAD).or(MethodFilter::OPTIONS);
        router.route(&path, on_service(ours, service.clone()))
    })
}

const NESTED: &str =
    "health routes match the whole path: mount them at the root, with `Endpoints::prefix`\n";
