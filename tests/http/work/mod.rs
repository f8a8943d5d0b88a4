//! Faults of the service itself, and what must not be taken for one. Pings, 404s, 401s and probes
//! flow beside each.

mod apps;
mod incidents;
mod names;
mod tower_only;

use std::time::Duration;

use healthz::Status::{Degraded, Failing, Passing};
use healthz::{Alarm, Check, Health, Probe, Status, Work};
use tokio::task::{JoinSet, LocalSet, spawn_local};
use tokio::time::{Instant, sleep, timeout};

use self::apps::{Client, Handler, Handlers, WORKS};
use crate::support::{health, ms, secs};

const NEVER: Duration = Duration::MAX;
const LIMIT: Duration = secs(600);

/// A path, the time between two requests for it, and how long each client waits.
type Flow<'a> = (&'a str, Duration, Duration);

const NOISE: [Flow<'_>; 3] =
    [("/ping", secs(2), NEVER), ("/wp-admin", secs(3), NEVER), ("/private", secs(20), NEVER)];

struct Service {
    health: Health,
    work: Work,
    client: Client,
    handlers: Handlers,
    db_is_down: Alarm,
}

/// What the probes saw while some traffic flowed. Times count from its start.
#[derive(Debug, Default)]
struct Seen {
    named_at: Option<Duration>,
    restart_at: Option<Duration>,
    /// How often readiness changed its status.
    changes: usize,
    /// That of the last check that did not pass.
    detail: String,
}

/// Runs `test` with the layer, and then with the middleware. The checks are those of `Service`.
async fn with_both(test: impl AsyncFn(Service)) {
    for framework in ["axum", "actix-web"] {
        println!("with {framework}");
        let (work, db_is_down, handlers) = (Work::new(), Alarm::new(), Handlers::default());
        let health = health([
            Check::readiness("db", db_is_down.clone()).tolerate(NEVER),
            Check::liveness("work", work.stuck_after(LIMIT).for_requests()).excused_by_readiness(),
            Check::readiness("errors", work.errors_within(secs(60))),
        ]);
        let client = match framework {
            "axum" => apps::axum(&work, &health, handlers.clone()),
            _ => apps::actix(&work, &health, handlers.clone()).await,
        };
        LocalSet::new()
            .run_until(test(Service { health, work, client, handlers, db_is_down }))
            .await;
    }
}

impl Service {
    /// Sends `flows` and the noise for `length`. Requests that are still open then go on.
    async fn load(&self, length: Duration, flows: &[Flow<'_>]) -> Seen {
        let mut senders = JoinSet::new();
        for &(path, period, patience) in flows.iter().chain(&NOISE) {
            let (client, path) = (self.client.clone(), path.to_owned());
            senders.spawn_local(async move {
                loop {
                    spawn_local(timeout(patience, client(&path, None)));
                    sleep(period).await;
                }
            });
        }
        let (start, mut seen, mut last) = (Instant::now(), Seen::default(), Passing);
        while start.elapsed() < length {
            sleep(secs(5)).await;
            // Through the same layer, and from the cache if that holds.
            let is_live = (self.client)("/livez", None).await == 200;
            assert_eq!(is_live, self.health.report(Probe::Live).await.is_healthy());
            let report = self.health.report(Probe::Ready).await;
            let own = ["work", "errors"].map(|name| report.check(name).unwrap());
            if let Some(failure) = own.iter().find_map(|check| check.failure()) {
                seen.named_at.get_or_insert(start.elapsed());
                seen.detail = failure.private_detail().unwrap().into();
            }
            if !is_live {
                seen.restart_at.get_or_insert(start.elapsed());
            }
            seen.changes += usize::from(std::mem::replace(&mut last, report.status()) != last);
        }
        seen
    }

    /// Lets each path succeed once.
    async fn warm_up(&self, flows: &[Flow<'_>]) {
        for (path, ..) in flows {
            assert_eq!((self.client)(path, None).await, 200);
        }
    }

    async fn live(&self) -> Status {
        self.health.report(Probe::Live).await.status()
    }

    async fn deadlock(&self) {
        self.warm_up(&USERS).await;
        self.handlers.set(&[("*", Handler::Hangs)]);
        assert!(self.load(secs(620), &USERS).await.restart_at.is_some());
    }
}

const USERS: [Flow<'_>; 1] = [("/users/7?token=hunter2", secs(5), secs(30))];

#[tokio::test(start_paused = true)]
async fn the_evidence_has_the_pattern_the_counts_and_the_way_out() {
    with_both(async |service| {
        service.warm_up(&USERS).await;
        service.handlers.set(&[("*", Handler::Hangs)]);
        service.load(secs(60), &USERS).await;
        sleep(secs(31)).await;
        assert_eq!(
            service.load(secs(5), &[]).await.detail,
            "GET /users/{id} has waited 1m 25s (12 given up), but nothing has waited for 11s. If no \
             request is answered, this fails in 8m 35s. If it waits for a dependency, give that a \
             readiness check or a timeout. If this is a long poll, call `work.ignore(\"GET /users/{id}\")`"
        );
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn the_first_success_ends_it_and_so_do_two_minutes_without_a_waiting_request() {
    with_both(async |service| {
        service.deadlock().await;
        service.handlers.set(&[("*", WORKS)]);
        service.warm_up(&USERS).await;
        assert_eq!(service.live().await, Degraded, "one success does not outweigh a minute");
        service.load(secs(90), &USERS).await;
        assert_eq!(service.live().await, Passing);

        service.deadlock().await;
        // The last client leaves 25 s from now.
        service.load(secs(140), &[]).await;
        assert_eq!(service.live().await, Failing);
        service.load(secs(10), &[]).await;
        assert_eq!(service.health.status(Probe::Ready).await, Passing);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn an_ignored_route_is_not_judged_and_vouches_for_nothing() {
    with_both(async |service| {
        let polls = [("/poll", secs(5), secs(30))];
        service.warm_up(&polls).await;
        ["get /poll", "/ping", "GET /nested/ping"].iter().for_each(|it| service.work.ignore(it));
        service.handlers.set(&[("poll", Handler::Hangs)]);
        assert_eq!(service.load(secs(700), &polls).await.named_at, None);

        service.warm_up(&USERS).await;
        service.handlers.set(&[("*", Handler::Hangs)]);
        let pings = [USERS[0], ("/ping", ms(500), NEVER), ("/nested/ping", ms(500), NEVER)];
        assert_eq!(service.load(secs(600), &pings).await.restart_at, Some(LIMIT));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_slow_upload_is_not_stuck_but_its_handler_can_be() {
    with_both(async |service| {
        service.warm_up(&USERS).await;
        let upload = || (service.client)("/users/1", Some(secs(300)));
        for _ in 0..5 {
            spawn_local(timeout(secs(800), upload()));
        }
        let whole = spawn_local(upload());
        assert_eq!(service.load(secs(905), &[]).await.named_at, None);
        assert_eq!(whole.await.unwrap(), 200);

        service.handlers.set(&[("*", Handler::Hangs)]);
        (0..5).for_each(|_| drop(spawn_local(upload())));
        assert_eq!(service.load(secs(1500), &[]).await.restart_at, Some(secs(900) + LIMIT));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn after_a_shared_outage_the_service_gets_the_whole_limit() {
    with_both(async |service| {
        service.warm_up(&USERS).await;
        service.handlers.set(&[("*", Handler::Hangs)]);
        service.db_is_down.raise();
        assert_eq!(service.load(secs(900), &USERS).await.restart_at, None);
        service.db_is_down.clear();
        assert_eq!(service.load(LIMIT, &USERS).await.restart_at, Some(LIMIT));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn what_gets_stuck_during_a_drain_restarts_nothing() {
    with_both(async |service| {
        service.warm_up(&USERS).await;
        service.handlers.set(&[("*", Handler::Hangs)]);
        service.health.drain();
        service.load(secs(700), &USERS).await;
        assert_eq!(service.live().await, Degraded);
        assert!(
            service
                .load(secs(5), &USERS)
                .await
                .detail
                .ends_with("No restart is due during a drain")
        );
    })
    .await;
}

#[actix_web::test]
async fn the_middleware_judges_errors_by_their_status_or_by_a_closure() {
    use actix_web::dev::Service;
    use actix_web::error::InternalError;
    use actix_web::{App, test};
    use healthz::actix::WorkMiddleware;

    for (status, is_custom, expected) in
        [(503_u16, false, "~ERRORS"), (401, false, ""), (503, true, ""), (401, true, "~ERRORS")]
    {
        let work = Work::new();
        let errors = work.errors_within(secs(60)).min_jobs(1);
        let mut middleware = WorkMiddleware::new(work);
        if is_custom {
            let status = |error: &actix_web::Error| error.as_response_error().status_code();
            middleware = middleware.failure_if(move |it| it.is_err_and(|it| status(it) == 401));
        }
        let refusing = App::new().wrap_fn(move |_, _| async move {
            let refusal = InternalError::new("refused", status.try_into().unwrap());
            Err::<actix_web::dev::ServiceResponse, _>(refusal.into())
        });
        let app = test::init_service(refusing.wrap(middleware)).await;
        assert!(app.call(test::TestRequest::default().to_request()).await.is_err());
        assert_eq!(crate::support::reason(&errors).await, expected, "{status} {is_custom}");
    }
}
