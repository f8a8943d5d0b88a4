use std::io::Cursor;

use healthz::Endpoints;
use healthz::adapter::{self, Responder};
use rocket::http::{Method, Status};
use rocket::route::{Handler, Outcome};
use rocket::{Data, Request, Response, Route};

/// Mount them at the root: `rocket::build().mount("/", routes(health))`.
pub fn routes(endpoints: impl Into<Endpoints>) -> Vec<Route> {
    let responder = Responder::new(endpoints);
    let roots = responder.root_paths().map(|root| format!("{root}/<_..>"));
    let mut routes = Vec::new();
    for path in roots.chain(responder.exact_paths()) {
        // Rocket answers HEAD from GET. The low rank puts these before the app's wildcard routes.
        for method in [Method::Get, Method::Options] {
            routes.push(Route::ranked(-100, method, &path, Probes(responder.clone())));
        }
    }
    routes
}

#[derive(Clone)]
struct Probes(Responder);

#[rocket::async_trait]
impl Handler for Probes {
    async fn handle<'r>(&self, request: &'r Request<'_>, data: Data<'r>) -> Outcome<'r> {
        let Some(route) = self.0.route(request.uri().path().as_str()) else {
            return Outcome::forward(data, Status::NotFound);
        };
        let reply = route.answer(&Incoming(request)).await;
        let mut response = Response::new();
        response.set_status(Status::new(reply.status()));
        for (name, value) in reply.headers() {
            response.set_raw_header(name.to_owned(), value.to_owned());
        }
        response.set_sized_body(reply.body().len(), Cursor::new(reply.into_body()));
        Outcome::Success(response)
    }
}

struct Incoming<'a, 'r>(&'a Request<'r>);

impl adapter::Request for Incoming<'_, '_> {
    fn method(&self) -> &str {
        self.0.method().as_str()
    }

    fn query(&self) -> Option<&str> {
        self.0.uri().query().map(|query| query.as_str())
    }

    fn headers(&self, name: &str) -> impl Iterator<Item = &[u8]> {
        self.0.headers().get(name).map(str::as_bytes)
    }
}
