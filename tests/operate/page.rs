//! The status page in a real browser. The screenshots stay in cargo's `target/tmp`, and
//! `status-page-outage-desktop.png` is the one in the README.

use std::future::ready;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use axum::middleware::map_response;
use axum::response::{IntoResponse, Response};
use healthz::server::HealthServer;
use healthz::testing::{Fake, Step};
use healthz::{Backends, Check, Details, Endpoints, Failure, Flag, Probe};
use http::StatusCode;
use http::header::CONTENT_SECURITY_POLICY;

use crate::browser::{Browser, DESKTOP, PHONE};
use crate::support::process::{Process, example};
use crate::support::{client, eventually, failing, health, ms, secs, serve};

/// The example, and a browser for each screen.
struct Scene {
    service: Process,
    address: SocketAddr,
    browsers: [(&'static str, Browser); 2],
}

impl Scene {
    fn start() -> Self {
        let mut service = Process::piped(&mut example("status_page"));
        let browsers = [("desktop", Browser::start(DESKTOP)), ("phone", Browser::start(PHONE))];
        Self { address: service.address(), service, browsers }
    }

    /// Tells the example to do something, and waits until `check` gives this status and reason.
    async fn cause(&self, action: &str, check: &str, expected: (u16, &str)) {
        client::send(self.address, &format!("POST /{action}")).await;
        eventually((expected.0, expected.1.to_owned()), async || {
            let reply = client::get(self.address, &format!("/readyz/{check}")).await;
            (reply.status, reply.reason())
        })
        .await;
    }

    fn look(&mut self, name: &str, mut go: impl FnMut(&mut Browser, &str)) {
        for (screen, browser) in &mut self.browsers {
            go(browser, &format!("http://{}/readyz?format=html", self.address));
            assert_fits(browser);
            browser.screenshot(&format!("{name}-{screen}"));
        }
    }
}

fn assert_fits(browser: &mut Browser) {
    assert_ne!(browser.evaluate("document.documentElement.scrollWidth > innerWidth"), true);
}

#[tokio::test]
#[ignore = "needs Chromium"]
async fn a_person_follows_an_outage_to_its_history_and_pauses_there() {
    let mut scene = Scene::start();
    scene.cause("postgres/start", "postgres", (200, "")).await;
    for expected in [(503, "REFUSED"), (200, "REFUSED")] {
        scene.cause("postgres/stop", "postgres", expected).await;
        scene.cause("postgres/start", "postgres", (200, "")).await;
    }
    scene.cause("postgres/stop", "postgres", (503, "REFUSED")).await;
    scene.look("outage", |browser, url| {
        browser.open(url);
        assert!(!browser.wait_for("takes no traffic").contains("out of date"));
    });

    scene.cause("postgres/start", "postgres", (200, "")).await;
    scene.look("history", |browser, _| {
        browser.follow("postgres");
        browser.wait_for("Check postgres: Healthy");
        assert_eq!(browser.wait_for("History").matches(" UTC to ").count(), 3);
    });

    scene.look("paused", |browser, _| {
        browser.follow("Pause the refresh");
        browser.wait_for("Paused.");
    });
    scene.cause("maintenance/on", "shutdown", (503, "MAINTENANCE")).await;
    tokio::time::sleep(secs(7)).await;
    scene.look("maintenance", |browser, _| {
        assert!(browser.wait_for("Paused.").contains("takes traffic"));
        browser.follow("Readiness");
        assert!(browser.wait_for("In maintenance").contains("Paused."));
        assert_eq!(browser.evaluate("!document.querySelector('[http-equiv=refresh]')"), true);
        browser.follow("Resume");
        browser.wait_for("Pause the refresh");
    });
}

#[tokio::test]
#[ignore = "needs Chromium"]
async fn a_person_deadlocks_the_handlers_and_sees_it() {
    let mut scene = Scene::start();
    let address = scene.address;
    let order = move |_| tokio::spawn(async move { client::get(address, "/orders").await.status });
    order(0).await.unwrap();
    scene.cause("deadlock/on", "requests", (200, "")).await;
    let orders: Vec<_> = (0..5).map(order).collect();
    scene.cause("deadlock/on", "requests", (503, "STUCK")).await;
    scene.look("deadlock", |browser, url| {
        browser.open(url);
        assert!(browser.wait_for("a restart is due").contains("GET /orders has waited"));
    });

    scene.cause("deadlock/off", "requests", (200, "")).await;
    for order in orders {
        assert_eq!(order.await.unwrap(), 200);
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Chromium"]
async fn behind_a_proxy_the_page_is_true_without_its_styles_and_needs_a_reload_after_a_502() {
    let is_away = Arc::new(AtomicBool::new(false));
    let proxy = {
        let is_away = is_away.clone();
        move |page: Response| {
            ready(match is_away.load(SeqCst) {
                true => (StatusCode::BAD_GATEWAY, "Bad Gateway").into_response(),
                false => ([(CONTENT_SECURITY_POLICY, "default-src 'self'")], page).into_response(),
            })
        }
    };
    let endpoints = Endpoints::new(health([Check::readiness("db", Fake::default())])).html();
    let address = serve(healthz::axum::router(endpoints).layer(map_response(proxy))).await;
    let url = format!("http://{address}/readyz?format=html");

    let mut browser = Browser::start(DESKTOP);
    browser.open(&url);
    let seen = browser.wait_for("takes traffic");
    browser.screenshot("unstyled-desktop");
    assert!(!seen.contains("out of date") && seen.contains("Readiness Liveness"), "{seen}");
    browser.until("getComputedStyle(document.body).maxWidth", |width| width == "none");

    is_away.store(true, SeqCst);
    browser.wait_for("Bad Gateway");
    is_away.store(false, SeqCst);
    browser.open(&url);
    browser.wait_for("takes traffic");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Chromium"]
async fn a_service_that_takes_traffic_shows_the_trouble_behind_it_and_ahead_of_it() {
    let (db, queue) = (Flag::new(), Flag::new());
    let wordy = Failure::new("the gateway said no; ".repeat(10)).detail("word ".repeat(200));
    let cloud = Backends::builder()
        .backend("first", (), Fake::new([Step::Fail(wordy)]))
        .backend("second", (), failing("REFUSED"))
        .backend("third", (), Fake::default());
    db.pass();
    let health = health([
        Check::readiness("db", db.clone()).tolerate(secs(630)),
        Check::readiness("queue", queue.clone()),
        Check::readiness("mail", failing("BACKLOG")).optional(),
        Check::readiness("search", Fake::new([Step::Pass, Step::Hang])).timeout(secs(600)),
        Check::readiness("cloud", cloud.build().unwrap()),
    ]);
    for failure in [Failure::warning("SLOW"), Failure::new("FULL"), Failure::warning("SLOW")] {
        queue.fail(failure);
        health.report(Probe::Ready).await;
        tokio::time::sleep(ms(400)).await;
    }
    queue.pass();
    let endpoints = Endpoints::new(health).html().details(Details::always());
    let server = HealthServer::bind("127.0.0.1:0", endpoints).unwrap();
    db.fail(Failure::new("REFUSED"));

    let mut browser = Browser::start(PHONE);
    for (name, path, text) in [
        ("tolerated", "readyz", "from now), unless db recovers."),
        ("partial", "livez", "That rests on a result from "),
        ("hung", "readyz/search", "Still running after "),
        ("mixed", "readyz/queue", ", and not passing from "),
        ("optional", "readyz/mail", "Optional check mail: Unhealthy"),
        ("backends", "readyz?exclude=db,mail", "second (REFUSED)"),
    ] {
        let separator = if path.contains('?') { '&' } else { '?' };
        browser
            .open(&format!("http://{}/{path}{separator}format=html&paused", server.local_addr()));
        browser.wait_for(text);
        assert_fits(&mut browser);
        browser.screenshot(&format!("{name}-phone"));
    }
    // `innerText` has the lines that a style cuts off, too.
    let is_whole =
        "(e => e.scrollHeight == e.clientHeight)(document.querySelector('main .reason'))";
    assert_eq!(browser.evaluate(is_whole), true);
}

#[tokio::test]
#[ignore = "needs Chromium"]
async fn the_page_of_a_frozen_server_turns_grey_and_comes_back_with_the_server() {
    let mut scene = Scene::start();
    scene.look("live", |browser, url| {
        browser.open(url);
        assert!(!browser.wait_for("takes traffic").contains("out of date"));
    });
    scene.service.signal("STOP");
    tokio::time::sleep(secs(20)).await;
    for (screen, browser) in &mut scene.browsers {
        browser.screenshot(&format!("frozen-{screen}"));
    }
    let desktop = &mut scene.browsers[0].1;
    desktop.stop_loading();
    desktop.wait_for("This page is out of date.");
    let filter = desktop.evaluate("getComputedStyle(document.querySelector('header')).filter");
    assert_eq!(filter, "grayscale(1)");

    scene.service.signal("CONT");
    scene.cause("maintenance/on", "shutdown", (503, "MAINTENANCE")).await;
    assert!(!scene.browsers[1].1.wait_for("In maintenance").contains("out of date"));
}

#[tokio::test]
#[ignore = "needs Chromium"]
async fn markup_stays_text_and_long_texts_do_not_bury_the_other_checks() {
    const MARKUP: &str = "<script>document.title='run'</script>";
    let flag = Flag::new();
    flag.fail(Failure::new(MARKUP.repeat(10)).detail("word ".repeat(1000)));
    let check = |name: String| Check::readiness(name, flag.clone()).describe("x".repeat(3000));
    let health = health(["a".repeat(128), "b".into()].map(check));
    let endpoints = Endpoints::new(health).html().details(Details::always());
    let server = HealthServer::bind("127.0.0.1:0", endpoints).unwrap();

    let mut browser = Browser::start(PHONE);
    browser.open(&format!("http://{}/readyz?format=html&paused", server.local_addr()));
    browser.wait_for(MARKUP);
    browser.screenshot("long-phone");
    assert_eq!(browser.evaluate("document.title"), "Unhealthy · /readyz");
    let tallest =
        "Math.max(...[...document.querySelectorAll('header, article')].map(e => e.offsetHeight))";
    assert!(browser.evaluate(tallest).as_u64().unwrap() < 450);
    assert_fits(&mut browser);
}
