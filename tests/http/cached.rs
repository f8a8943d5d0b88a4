//! The cached replies for one check, a group and `?verbose`, asked as another adapter would.

use healthz::Probe::Ready;
use healthz::adapter::{Answer, Request, Responder};
use healthz::testing::{Fake, Step};
use healthz::{Check, Details, Endpoints, Failure, Flag, Format, Reply};
use tokio::time::sleep;

use crate::support::{health, ms, secs};

struct Get<'a> {
    query: Option<&'a str>,
    is_admin: bool,
}

impl Request for Get<'_> {
    fn method(&self) -> &str {
        "GET"
    }

    fn query(&self) -> Option<&str> {
        self.query
    }

    fn headers(&self, name: &str) -> impl Iterator<Item = &[u8]> {
        (self.is_admin && name == "x-admin").then_some(&b"1"[..]).into_iter()
    }
}

fn ask_as(is_admin: bool, responder: &Responder, target: &str) -> Answer {
    let (path, query) =
        target.split_once('?').map_or((target, None), |(path, query)| (path, Some(query)));
    responder.route(path).unwrap().answer(&Get { query, is_admin })
}

fn ask(responder: &Responder, target: &str) -> Answer {
    ask_as(false, responder, target)
}

fn for_admins(endpoints: Endpoints) -> Endpoints {
    endpoints.details(Details::when(|headers| headers.get("X-Admin").is_some()))
}

fn text(reply: Reply) -> String {
    String::from_utf8(reply.into_body().into()).unwrap()
}

const TARGETS: [&str; 10] = [
    "/readyz",
    "/readyz?verbose",
    "/healthz?verbose",
    "/own?verbose",
    "/readyz/db",
    "/readyz/%64b/?verbose",
    "/livez/db",
    "/readyz/queue",
    "/readyz/stores",
    "/readyz/stores?verbose",
];

#[tokio::test(start_paused = true)]
async fn a_cached_reply_is_always_the_one_that_would_be_made_afresh() {
    for format in [Format::Etcd, Format::Kubernetes] {
        let (db, queue) = (Fake::default(), Flag::new());
        let db_check =
            || Check::readiness("db", db.clone()).group("stores").restart_after(secs(60));
        let health = health([
            db_check(),
            Check::readiness("queue", queue.clone()).group("stores").optional(),
        ]);
        let endpoints = Endpoints::new(health.clone()).format(format).route("/own", Ready);
        let responder = Responder::new(endpoints.clone());
        for step in 0..9 {
            match step {
                1 => queue.fail(Failure::warning("SLOW")),
                // This changes the check's own route, and not the whole probe.
                2 => queue.fail(Failure::new("SLOW")),
                3 => {
                    db.set([Step::Fail(Failure::new("DOWN"))]);
                    sleep(secs(30)).await;
                }
                4 => sleep(secs(90)).await,
                5 => assert!(health.remove("db")),
                6 => health.add(db_check()).unwrap(),
                7 => health.drain(),
                _ => {}
            }
            // Lets every run that is due finish, without going through `responder`.
            health.report(Ready).await;
            for target in TARGETS {
                let fresh = ask(&Responder::new(endpoints.clone()), target).await;
                assert_eq!(ask(&responder, target).await, fresh, "step {step}: {target}");
                let again = ask(&responder, target);
                assert_eq!(again.is_ready(), fresh.status() != 404, "step {step}: {target}");
                assert_eq!(again.await, fresh, "step {step}: {target}");
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_reply_for_one_check_is_cached_until_its_run_is_due() {
    let db = Fake::new([Step::Pass, Step::Fail(Failure::new("DOWN"))]);
    let responder = Responder::new(health([Check::readiness("db", db).ttl(secs(10))]));
    assert_eq!(ask(&responder, "/readyz/db").await.status(), 200);
    sleep(ms(9999)).await;
    assert!(ask(&responder, "/readyz/db").is_ready());
    sleep(ms(1)).await;
    assert_eq!(ask(&responder, "/readyz/db").await.status(), 503);
}

#[tokio::test(start_paused = true)]
async fn details_are_never_cached_and_no_reader_gets_the_reply_of_another() {
    let db = Flag::new();
    let endpoints = for_admins(health([Check::readiness("db", db.clone())]).into());
    let (open, private) =
        (Responder::new(endpoints.clone()), Responder::new(endpoints.status_only()));
    for detail in ["first", "second"] {
        db.fail(Failure::new("DOWN").detail(detail));
        for target in ["/readyz?verbose", "/readyz/db?verbose", "/readyz/db", "/readyz"] {
            for responder in [&open, &private] {
                let shown = text(ask_as(true, responder, target).await);
                assert!(shown.contains("DOWN"), "{target}: {shown}");
                assert_eq!(
                    shown.contains(detail),
                    target.ends_with("verbose"),
                    "{target}: {shown}"
                );
            }
            let (public, stranger) =
                (text(ask(&open, target).await), text(ask(&private, target).await));
            assert!(public.contains("DOWN") && !public.contains(detail), "{target}: {public}");
            assert!(!stranger.contains("DOWN"), "{target}: {stranger}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn probes_that_waited_together_share_one_body() {
    let slow = || async {
        sleep(ms(100)).await;
        Ok(())
    };
    let responder = Responder::new(health([Check::readiness("db", slow)]));
    let (first, second) =
        tokio::join!(ask(&responder, "/readyz?verbose"), ask(&responder, "/readyz?verbose"));
    assert!(std::ptr::eq(first.body(), second.body()));
}

/// A body is unique once the cache has let go of it.
#[tokio::test(start_paused = true)]
async fn the_replies_for_removed_checks_do_not_pile_up() {
    let health = health([]);
    let (responder, mut bodies) = (Responder::new(health.clone()), Vec::new());
    for name in (0..200).map(|n| format!("c{n}")) {
        health.add(Check::readiness(name.clone(), Flag::new())).unwrap();
        bodies.push(ask(&responder, &format!("/readyz/{name}")).await.into_body());
        assert!(!bodies.last().unwrap().is_unique());
        health.remove(&name);
    }
    assert!(bodies.iter().filter(|body| !body.is_unique()).count() <= 10);
}
