//! The service and the middleware among actix-web's own.

use std::cell::RefCell;
use std::pin::Pin;
use std::task::{Context, Poll};

use actix_cors::Cors;
use actix_web::dev::{Service, ServiceRequest, Transform};
use actix_web::middleware::{Logger, Next, from_fn};
use actix_web::{App, Error, HttpRequest, HttpResponse, web};
use actix_web_httpauth::middleware::HttpAuthentication;
use healthz::actix::{HealthMiddleware, routes};
use healthz::{Check, Endpoints, Health};
use tokio::time::{Instant, Sleep, sleep};

use crate::mounts::actix;
use crate::support::{failing, health, log, secs};

fn unready() -> Health {
    health([Check::readiness("db", failing("DOWN"))])
}

#[actix_web::test]
async fn only_the_middleware_gets_probes_past_auth_and_the_access_log() {
    log::take();
    let auth = || HttpAuthentication::bearer(async |request, _| Ok(request));
    let app = || App::new().route("/", web::get().to(async || "hello"));
    let ask = actix(
        app().wrap(auth()).wrap(Logger::new("access %r")).wrap(HealthMiddleware::new(unready())),
    )
    .await;
    for _ in 0..100 {
        assert_eq!(ask("GET /readyz".into()).await.status, 503);
    }
    assert_eq!(ask("GET /".into()).await.status, 401);
    assert_eq!(ask("GET /\nauthorization: Bearer x".into()).await.parts(), (200, "hello"));
    let logged = log::take();
    assert_eq!((logged.matches("access GET / ").count(), logged.matches("readyz").count()), (2, 0));

    let ask = actix(app().service(routes(unready())).wrap(auth())).await;
    assert_eq!(ask("GET /readyz".into()).await.status, 401);
}

#[actix_web::test]
async fn the_middleware_gets_probes_past_cors_and_redirects() {
    let redirect =
        from_fn(async |request: ServiceRequest, _: Next<_>| {
            Ok::<_, Error>(request.into_response(
                HttpResponse::SeeOther().insert_header(("location", "/login")).finish(),
            ))
        });
    let ask = actix(
        App::new().wrap(redirect).wrap(Cors::permissive()).wrap(HealthMiddleware::new(unready())),
    )
    .await;
    for (path, options, get) in
        [("/readyz", 503, 503), ("/readyz/", 503, 503), ("/livez", 200, 200), ("/", 200, 303)]
    {
        let preflight =
            format!("OPTIONS {path}\norigin: http://test\naccess-control-request-method: GET");
        assert_eq!(
            (ask(preflight).await.status, ask(format!("GET {path}")).await.status),
            (options, get)
        );
    }
}

#[actix_web::test]
async fn routes_registered_afterwards_keep_their_paths_and_patterns() {
    let pattern = async |request: HttpRequest| request.match_pattern().unwrap();
    let ask =
        actix(App::new().service(routes(unready())).route("/users/{id}", web::get().to(pattern)))
            .await;
    assert_eq!(ask("GET /users/7".into()).await.parts(), (200, "/users/{id}"));
}

#[actix_web::test]
async fn a_scope_does_not_move_the_routes_but_a_prefix_does() {
    let ask = actix(App::new().service(web::scope("/api").service(routes(unready())))).await;
    assert_eq!(ask("GET /api/readyz".into()).await.status, 404);
    let ask = actix(App::new().service(routes(Endpoints::new(unready()).prefix("/api")))).await;
    assert_eq!(ask("GET /api/readyz".into()).await.status, 503);
}

/// A middleware that is not ready for its first ten seconds.
struct Warming<S>(S, RefCell<Pin<Box<Sleep>>>);

struct Warm;

impl<S: Service<ServiceRequest>> Transform<S, ServiceRequest> for Warm {
    type Response = S::Response;
    type Error = S::Error;
    type Transform = Warming<S>;
    type InitError = ();
    type Future = std::future::Ready<Result<Warming<S>, ()>>;

    fn new_transform(&self, service: S) -> Self::Future {
        std::future::ready(Ok(Warming(service, RefCell::new(Box::pin(sleep(secs(10)))))))
    }
}

impl<S: Service<ServiceRequest>> Service<ServiceRequest> for Warming<S> {
    type Response = S::Response;
    type Error = S::Error;
    type Future = S::Future;

    fn poll_ready(&self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.1.borrow_mut().as_mut().poll(cx).map(Ok)
    }

    fn call(&self, request: ServiceRequest) -> S::Future {
        self.0.call(request)
    }
}

#[tokio::test(start_paused = true)]
async fn probes_are_answered_while_the_app_is_not_ready_and_its_requests_wait() {
    let app = App::new()
        .route("/", web::get().to(async || "hello"))
        .wrap(Warm)
        .wrap(HealthMiddleware::new(health([])));
    let (ask, start) = (actix(app).await, Instant::now());
    // Each in a task of its own, as connections are.
    let tasks = tokio::task::LocalSet::new();
    let requests = ["/livez", "/", "/", "/"].map(|path| {
        let reply = ask(format!("GET {path}"));
        tasks.spawn_local(async move { (reply.await.status, start.elapsed().as_secs()) })
    });
    let all = tokio::time::timeout(secs(60), futures_util::future::try_join_all(requests));
    assert_eq!(
        tasks.run_until(all).await.unwrap().unwrap(),
        [(200, 0), (200, 10), (200, 10), (200, 10)]
    );
}
