//! The health routes as services of an `App`.

use actix_web::dev::{AppService, HttpServiceFactory, ResourceDef, ServiceRequest, fn_service};
use actix_web::guard::{Guard, fn_guard};
use healthz_core::Endpoints;
use healthz_core::internal::{Answer, Responder};

use crate::convert::{Incoming, reply};

/// The health routes, for `App::service`. Takes a [`Health`](healthz_core::Health), or
/// [`Endpoints`] with options.
///
/// Register it before any catch-all route or scope. To move the routes, use [`Endpoints::prefix`],
/// not a scope. Middleware from `App::wrap` answers probes first; to get past it, use
/// [`HealthMiddleware`](crate::HealthMiddleware) instead.
#[must_use = "the routes do nothing until they are given to `App::service`"]
pub fn routes(endpoints: impl Into<Endpoints>) -> impl HttpServiceFactory + Clone + Send + 'static {
    Routes(Responder::new(endpoints.into()))
}

#[derive(Clone)]
struct Routes(Responder);

impl HttpServiceFactory for Routes {
    fn register(self, app: &mut AppService) {
        for root in self.0.roots() {
            // actix matches the decoded path, but `/%68ealthz` belongs to the app.
            let responder = self.0.clone();
            let is_ours =
                fn_guard(move |request| responder.route(request.head().uri.path()).is_some());
            let responder = self.0.clone();
            let service = fn_service(move |request: ServiceRequest| {
                let answer = match responder.route(request.uri().path()) {
                    Some(route) => responder.answer(route, &Incoming(&request)),
                    None => Answer::Now(Responder::misplaced(&Incoming(&request))),
                };
                reply(request, answer)
            });
            let guards: Vec<Box<dyn Guard>> = vec![Box::new(is_ours)];
            app.register_service(ResourceDef::prefix(root), Some(guards), service, None);
        }
    }
}
