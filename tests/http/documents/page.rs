//! What the status page says, and where its links lead.

use std::collections::BTreeSet;
use std::time::SystemTime;

use healthz::testing::{Fake, Step};
use healthz::{
    Alarm, Change, Check, Details, Endpoints, Failure, Flag, Format, Health, Probe, Reply,
};

use super::{identified, measuring, mount, service};
use crate::mounts::{self, Ask};
use crate::support::{failing, health, ms, secs};

async fn html(ask: &Ask, target: &str) -> String {
    let separator = if target.contains('?') { '&' } else { '?' };
    ask(format!("GET {target}{separator}format=html")).await.body
}

/// The text of the body, without its tags.
async fn text(ask: &Ask, target: &str) -> String {
    let html = html(ask, target).await;
    let parts = html.split_once("</style>").unwrap().1.split('<');
    parts.filter_map(|part| Some(part.split_once('>')?.1)).collect()
}

#[track_caller]
fn assert_in_order(mut rest: &str, texts: &[&str]) {
    for next in texts {
        rest = rest.split_once(next).unwrap_or_else(|| panic!("no {next} in {rest}")).1;
    }
}

/// The links of the page at `target`, as a browser would resolve them.
async fn links(ask: &Ask, target: &str) -> BTreeSet<String> {
    let base = reqwest::Url::parse(&format!("http://test/proxy{target}")).unwrap();
    let page = ask(format!("GET {target}")).await.body;
    let hrefs = page.split("<a href=\"").skip(1).map(|rest| rest.split_once('"').unwrap().0);
    let urls = hrefs.map(|href| base.join(&href.replace("&amp;", "&")).unwrap());
    urls.map(|url| url.as_str().strip_prefix("http://test/proxy").unwrap().to_owned()).collect()
}

/// The markup of a time, to the millisecond.
fn datetime(time: SystemTime) -> String {
    format!("datetime=\"{:.3}\"", k8s_openapi::jiff::Timestamp::try_from(time).unwrap())
}

/// The page shows the times of the real clock, to the second.
fn let_a_second_pass() {
    std::thread::sleep(secs(1));
}

/// Makes one change, and gives its time. The history has the times of the real clock.
async fn change(health: &Health, flag: &Flag, failure: Option<Failure>) -> String {
    std::thread::sleep(ms(2));
    failure.map_or_else(|| flag.pass(), |failure| flag.fail(failure));
    let report = health.report(Probe::Ready).await;
    datetime(report.check("db").unwrap().history().next_back().unwrap().time())
}

#[tokio::test(start_paused = true)]
async fn it_leads_with_the_verdict_and_the_failing_checks_and_keeps_text_as_text() {
    let ask = mount(Endpoints::new(service().0).details(Details::always()).service_name("<i>"));
    let page = ask("GET /readyz?format=html&exclude=%3Ci%3E".into()).await;
    assert_eq!((page.status, page.header("content-type")), (503, Some("text/html; charset=utf-8")));
    assert!(!page.body.contains("<script") && !page.body.contains("<i>"), "{}", page.body);
    assert_in_order(
        &text(&ask, "/readyz").await,
        &[
            "✕ Unhealthy",
            "db: &lt;i&gt;",
            "This instance takes no traffic.",
            "/readyz · 1 failing · 1 degraded · 2 passing",
            "As of 20",
            "db readiness ✕ failing&lt;i&gt;&quot;R&amp;D&#39;s&quot;&lt;script&gt;hunter2",
            "Failing since ",
            "flag readiness ! degradedSLOW",
            "zeta liveness ✓ passingA pass means: &lt;b&gt;It runs.",
            "Ran 0 ms ago and took 25 ms.",
        ],
    );
    for (wait, age) in [(90, "90 s ago"), (510, "10 min ago"), (10_200, "3 h ago")] {
        tokio::time::sleep(secs(wait)).await;
        assert!(text(&ask, "/livez").await.contains(age), "{age}");
    }
    assert!(ask("GET /readyz?format=x".into()).await.body.ends_with("health-json, html\n"));
}

#[tokio::test(start_paused = true)]
async fn it_says_who_is_answering_and_shows_values_only_to_the_admitted() {
    let health = health([Check::readiness("db", measuring)]);
    let ask = mount(identified(health.clone()).details(Details::always()));
    assert!(html(&ask, "/readyz").await.contains("<title>Healthy · shop · 1.2.3 · pod-7</title>"));
    let values = ["lag 1.5 s", "wait 20 ms", "rows 1200", "free 1.5 GiB", "used 33.33%"];
    assert_in_order(
        &text(&ask, "/readyz").await,
        &[&["shop 1.2.3 on pod-7"], &values[..]].concat(),
    );

    let page = text(&mount(identified(health)), "/readyz/db").await;
    assert!(page.contains("pod-7") && !page.contains("lag"), "{page}");
}

#[tokio::test(start_paused = true)]
async fn a_reader_who_may_not_see_an_error_is_told_where_it_is() {
    for (details, is_told) in [(Details::never(), true), (Details::always(), false)] {
        let page = text(&mount(Endpoints::new(service().0).details(details)), "/readyz/db").await;
        assert_eq!(page.contains("The details are in the service's log."), is_told);
    }
}

#[tokio::test(start_paused = true)]
async fn a_partial_view_names_its_part_and_says_whether_the_service_takes_traffic() {
    let db = failing("REFUSED");
    let ask = mount(Endpoints::new(health([
        Check::readiness("db", db.clone()).group("stores"),
        Check::readiness("cache", Fake::default()).group("fast"),
        Check::readiness("mail", failing("BACKLOG")).optional(),
    ])));
    // Nobody has asked for readiness, and this view must not.
    assert_in_order(&text(&ask, "/livez").await, &["Liveness: Healthy", "No recent result"]);
    assert_eq!(db.runs(), 0);

    ask("GET /readyz".into()).await;
    for (target, headline) in [
        ("/livez", "Liveness: Healthy"),
        ("/startupz", "Startup: Healthy"),
        ("/readyz/cache", "Check cache: Healthy"),
        ("/readyz/fast", "Group fast: Healthy"),
        ("/readyz?exclude=mail,stores", "Without mail, stores: Healthy"),
        ("/readyz/stores?exclude=db", "Group stores without db: Healthy"),
    ] {
        assert!(html(&ask, target).await.contains(&format!("<title>{headline} · ")), "{headline}");
        assert_in_order(&text(&ask, target).await, &[headline, "takes no traffic. See why"]);
    }
    assert!(text(&ask, "/readyz?exclude=bd").await.contains("Nothing to exclude is called bd."));

    db.set([Step::Pass]);
    tokio::time::sleep(secs(1)).await;
    assert_in_order(&text(&ask, "/readyz").await, &["Degraded", "takes traffic", "is optional"]);
    let texts = ["Optional check mail: Unhealthy", "takes traffic", "is optional"];
    assert_in_order(&text(&ask, "/readyz/mail").await, &texts);
    assert!(!text(&ask, "/readyz/db").await.to_lowercase().contains("optional"));
    tokio::time::sleep(secs(3600)).await;
    assert!(text(&ask, "/livez").await.contains("No recent result"));
    // An hour in which nobody asked was no outage.
    assert!(text(&ask, "/readyz/cache").await.contains("No trouble has been seen"));
}

#[tokio::test(start_paused = true)]
async fn a_partial_view_gives_the_age_of_the_results_that_decide_about_traffic() {
    let (db, alarm) = (Fake::default(), Alarm::new());
    let ask = mount(Endpoints::new(health([
        Check::readiness("db", db.clone()),
        Check::readiness("full", alarm.clone()),
        // These two stay older, but cannot stop the traffic.
        Check::startup("cache", Fake::default()),
        Check::readiness("mail", Fake::default()).ttl(secs(3600)).optional(),
    ])));
    for (step, verdict) in [(Step::Pass, "traffic."), (Step::Fail("down".into()), "no traffic.")] {
        db.set([step]);
        assert!(!text(&ask, "/readyz").await.contains("rests on"));
        tokio::time::sleep(secs(40)).await;
        let sentence = format!("takes {verdict} That rests on a result from 40 s ago.");
        for target in ["/livez", "/readyz/full", "/readyz?exclude=db"] {
            assert_in_order(&text(&ask, target).await, &[&sentence]);
        }
    }
    alarm.raise();
    assert_in_order(&text(&ask, "/livez").await, &["takes no traffic. See why"]);
}

#[tokio::test(start_paused = true)]
async fn a_card_says_for_how_long_a_run_has_been_going() {
    let db = Fake::new([Step::Pass, Step::Hang, Step::Pass]);
    let health = health([Check::readiness("db", db).every(secs(10)).timeout(secs(5))]);
    let ask = mount(Endpoints::new(health));
    assert!(!text(&ask, "/readyz").await.contains("running"));
    tokio::time::sleep(secs(13)).await;
    assert_in_order(&text(&ask, "/readyz").await, &["✓ passing", "Still running after "]);
    tokio::time::sleep(secs(5)).await;
    let page = text(&ask, "/readyz").await;
    assert!(page.contains("TIMEOUT") && !page.contains("running"), "{page}");

    let first = Check::readiness("db", Fake::new([Step::Hang])).timeout(secs(60));
    let ask = mount(Endpoints::new(crate::support::health([first])));
    for (wait, length) in [(ms(3200), "800 ms"), (ms(0), "4.0 s")] {
        assert_in_order(&text(&ask, "/readyz").await, &[&format!("running after {length}.")]);
        tokio::time::sleep(wait).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_start_maintenance_and_a_drain_do_not_look_like_an_outage_nor_hide_one() {
    let (cache, db) = (Flag::new(), Flag::new());
    db.pass();
    let health =
        health([Check::startup("cache", cache.clone()), Check::readiness("db", db.clone())]);
    let ask = mount(Endpoints::new(health.clone()));
    let assert_calm = async |target, texts: &[&str]| {
        assert_in_order(&text(&ask, target).await, texts);
        let page = html(&ask, target).await;
        assert!(!page.contains('✕') && !page.contains("class=\"failing"), "{page}");
    };
    assert_calm("/readyz", &["Starting", "no traffic yet", "Waiting for a first result"]).await;
    assert_calm("/livez", &["Liveness: Healthy", "no traffic yet"]).await;
    cache.pass();
    assert_calm("/readyz/cache", &["Healthy", "History", "starting from "]).await;
    assert!(!text(&ask, "/readyz").await.contains("Earlier"));
    health.set_maintenance(true);
    assert_calm("/readyz", &["In maintenance", "on purpose", "In maintenance since"]).await;
    health.drain();
    assert_calm("/readyz/shutdown", &["Draining", "draining since", "in maintenance from"]).await;

    db.fail(Failure::new("MAINTENANCE"));
    assert_in_order(&text(&ask, "/readyz").await, &["Unhealthy", "1 failing · 1 draining"]);
}

#[tokio::test(start_paused = true)]
async fn a_tolerated_failure_says_when_it_will_count() {
    let db = Flag::new();
    db.pass();
    let ask =
        mount(Endpoints::new(health([Check::readiness("db", db.clone()).tolerate(secs(630))])));
    db.fail(Failure::new("REFUSED"));
    let until = ["takes traffic until ", " UTC (10 min 30 s from now), unless db recovers."];
    let card = ["Degraded since ", "It will count at ", " UTC, in 10 min 30 s."];
    assert_in_order(&text(&ask, "/readyz").await, &[&until[..], &card].concat());
    assert_in_order(&text(&ask, "/livez").await, &until);
    tokio::time::sleep(secs(630)).await;
    let page = text(&ask, "/readyz").await;
    assert!(page.contains("takes no traffic") && !page.contains("tolerated"), "{page}");
}

#[tokio::test(start_paused = true)]
async fn traffic_ends_with_the_first_tolerance_of_a_required_check_that_has_failed() {
    let flags = [Flag::new(), Flag::new(), Flag::new()];
    flags.iter().for_each(Flag::pass);
    let ask = mount(Endpoints::new(health([
        Check::readiness("mail", flags[0].clone()).tolerate(secs(30)).optional(),
        Check::readiness("queue", flags[1].clone()).tolerate(secs(900)),
        Check::readiness("db", flags[2].clone()).tolerate(secs(600)),
        Check::readiness("unasked", Fake::default()).tolerate(secs(60)),
    ])));
    ask("GET /readyz".into()).await;
    tokio::time::sleep(secs(3600)).await;
    flags[0].fail(Failure::new("REFUSED"));
    for target in ["/livez", "/readyz/mail"] {
        let page = text(&ask, target).await;
        assert!(page.contains("takes traffic.") && !page.contains("will count"), "{page}");
    }
    for (flag, name) in [(&flags[1], "queue"), (&flags[2], "db")] {
        flag.fail(Failure::new("REFUSED"));
        assert_in_order(&text(&ask, "/livez").await, &[&format!("unless {name} recovers")]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_outage_tells_the_time_of_failing_from_that_of_being_degraded() {
    let db = Flag::new();
    db.pass();
    let health = health([Check::readiness("db", db.clone())]);
    let ask = mount(Endpoints::new(health.clone()));
    for failure in [Failure::warning, Failure::new, Failure::warning, Failure::new] {
        change(&health, &db, Some(failure("BUSY"))).await;
    }
    assert!(!text(&ask, "/readyz").await.contains("Not passing since"), "the same time twice");
    let_a_second_pass();
    let last = change(&health, &db, Some(Failure::warning("BUSY"))).await;
    let report = health.report(Probe::Ready).await;
    let times: Vec<_> = report.check("db").unwrap().history().rev().map(Change::time).collect();
    let between = |end: usize| times[end].duration_since(times[end + 1]).unwrap();
    let failing = match between(0) + between(2) {
        length if length < secs(1) => format!("{} ms", length.as_millis()),
        length => format!("{:.1} s", length.as_secs_f64()),
    };

    let in_all = format!(", and failing for {failing} of that.");
    let texts = ["Degraded since", &last, "Not passing since", &in_all];
    assert_in_order(&html(&ask, "/readyz").await, &texts);
    db.pass();
    for target in ["/readyz", "/readyz/db"] {
        let sentence = format!("failing for {failing}, and not passing from ");
        assert_in_order(&text(&ask, target).await, &[&sentence]);
    }
}

#[tokio::test(start_paused = true)]
async fn each_outage_has_its_start_its_worst_state_and_its_end() {
    let db = Flag::new();
    let health = health([Check::readiness("db", db.clone())]);
    let ask = mount(Endpoints::new(health.clone()));
    let (fail, warn) = (|r| Some(Failure::new(r)), |r| Some(Failure::warning(r)));
    let mut times = Vec::new();
    for failure in [None, warn("BUSY"), None, warn("BUSY"), fail("FULL"), warn("BUSY"), None] {
        times.push(change(&health, &db, failure).await);
    }
    assert_in_order(
        &html(&ask, "/readyz").await,
        &[
            "Earlier: failing for",
            "passing from",
            &times[3],
            " to ",
            &times[6],
            "FULL",
            "See 1 more",
        ],
    );

    times.push(change(&health, &db, warn("BUSY")).await);
    let_a_second_pass();
    for failure in [fail("REFUSED"), fail("TIMEOUT")] {
        times.push(change(&health, &db, failure).await);
    }
    assert_in_order(
        &html(&ask, "/readyz/db").await,
        &[
            &["Failing since", &times[8], "Not passing since", &times[7], "History"][..],
            &["failing</b> for", "not passing since", &times[7], "BUSY", "REFUSED", "TIMEOUT"],
            &["failing</b> for", "not passing from", &times[3], " to ", &times[6]],
            &["degraded</b> from", &times[1], " to ", &times[2]],
        ]
        .concat(),
    );
}

#[tokio::test(start_paused = true)]
async fn an_outage_with_more_changes_than_the_history_holds_is_not_given_a_later_start() {
    let db = Flag::new();
    db.pass();
    let health = health([Check::readiness("db", db.clone())]);
    let ask = mount(Endpoints::new(health.clone()));
    let start = change(&health, &db, Some(Failure::new("FIRST"))).await;
    let_a_second_pass();
    for count in 0..20 {
        change(&health, &db, Some(Failure::new(format!("R{count}")))).await;
    }
    // What has left the history may have been tolerated, or a warning.
    let texts = ["Failing since", " or earlier", &format!("Not passing since <time {start}")];
    assert_in_order(&html(&ask, "/readyz").await, &texts);
    db.pass();
    let texts = ["failing from", " or earlier to ", "(at least ", "Only the last 16 changes"];
    assert_in_order(&text(&ask, "/readyz/db").await, &texts);
}

#[tokio::test(start_paused = true)]
async fn every_link_leads_to_a_page_wherever_the_routes_are() {
    let plain = Endpoints::new(health([
        Check::readiness("mq/eu:1/jobs", failing("BACKLOG")).group("queues/all"),
        Check::liveness("loop", Fake::default()),
    ]))
    .html();
    let own = plain.clone().route("/a:b/c/", Probe::Ready).route("/up", Probe::Live);
    let hiding = own.clone().route_with("/readyz", Probe::Ready, |_| Reply::empty(204));
    let hiding = hiding.route_with("/readyz/loop", Probe::Ready, |_| Reply::empty(204));
    for (endpoints, start, expected) in [
        (plain.clone(), "/readyz/", "/readyz/mq/eu:1/jobs"),
        (plain.clone(), "/healthz/mq%2Feu:1%2Fjobs", "/healthz/queues/all"),
        (plain.clone().format(Format::Kubernetes), "/livez", "/readyz/mq/eu:1/jobs"),
        (plain.clone().health_alias(), "/health", "/startupz"),
        (plain.prefix("/x/y"), "/x/y/readyz/no/such", "/x/y/livez/loop"),
        (own.clone().prefix("/x"), "/up", "/x/readyz/queues/all"),
        (own.without_default_routes(), "/up", "/a:b/c/"),
        (hiding, "/livez", "/a:b/c/"),
    ] {
        for (mount, ask) in mounts::in_memory(&endpoints).await {
            let mut seen = BTreeSet::new();
            let mut unseen = links(&ask, &format!("{start}?format=html")).await;
            while let Some(target) = unseen.pop_first() {
                let reply = ask(format!("GET {target}")).await;
                assert!(reply.status != 404 && reply.body.contains("<h1>"), "{mount}: {target}");
                seen.insert(target.clone());
                unseen.extend(&links(&ask, &target).await - &seen);
            }
            assert!(seen.contains(&format!("{expected}?format=html")), "{mount}: {seen:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_check_without_a_view_of_its_own_has_its_history_in_the_list() {
    let endpoints = Endpoints::new(service().0).route("/status", Probe::Ready);
    assert!(!text(&mount(endpoints.clone()), "/status").await.contains("History"));
    assert!(text(&mount(endpoints.without_default_routes()), "/status").await.contains("History"));
}

#[tokio::test(start_paused = true)]
async fn pausing_stops_the_refresh_and_keeps_the_view() {
    let ask = mount(Endpoints::new(service().0));
    let (live, paused) =
        ("/readyz?format=html&exclude=%26,db", "/readyz?format=html&exclude=%26,db&paused");
    for (target, other, refreshes) in [(live, paused, true), (paused, live, false)] {
        let page = ask(format!("GET {target}")).await.body;
        assert_eq!(page.contains("http-equiv=\"refresh\""), refreshes);
        let mut links = links(&ask, target).await;
        assert!(links.remove(other));
        assert!(links.iter().all(|link| link.ends_with("&paused") != refreshes), "{links:?}");
    }
    let way_back = links(&ask, "/readyz/nope?format=html&paused").await;
    assert!(way_back.contains("/readyz?format=html&paused"), "{way_back:?}");
}

#[tokio::test(start_paused = true)]
async fn an_unknown_name_gets_a_page() {
    for format in [Format::Etcd, Format::Kubernetes] {
        let ask = mount(Endpoints::new(service().0).format(format));
        let page = ask("GET /livez/%3Ci%3E?format=html".into()).await;
        assert_eq!(
            (page.status, page.header("content-type")),
            (404, Some("text/html; charset=utf-8"))
        );
        assert_in_order(&page.body, &["<h1>No such check", "&lt;i&gt;", "See all checks"]);
    }
}

#[tokio::test(start_paused = true)]
async fn strangers_see_the_verdict_and_nothing_else() {
    let health = health([Check::readiness("db", measuring)]);
    let ask = mount(identified(health.clone()).status_only().details(Details::token("t")));
    health.set_maintenance(true);
    for (target, headline) in [("/readyz?exclude=shutdown", "Unhealthy"), ("/livez", "Healthy")] {
        let page = html(&ask, target).await;
        assert!(page.contains(&format!("{headline}</h1>")), "{page}");
        let (head, rest) = page.split_once("<style>").unwrap();
        let shown = [head, rest.split_once("</style>").unwrap().1].concat().to_lowercase();
        for secret in ["shop", "1.2.3", "pod-7", "db", "lag", "maint", "planned", "traffic"] {
            assert!(!shown.contains(secret), "{secret} in {shown}");
        }
    }
    let known = html(&ask, "/readyz/db").await;
    assert_eq!(known.replace("/readyz/db", "/readyz/no"), html(&ask, "/readyz/no").await);
    let admitted = ask("GET /readyz?format=html\nauthorization: Bearer t".into()).await.body;
    assert_in_order(&admitted, &["pod-7", "In maintenance", "lag"]);
}

#[tokio::test(start_paused = true)]
async fn the_long_error_of_one_backend_does_not_hide_the_next() {
    let fails = |failure| Fake::new([Step::Fail(failure)]);
    let cloud = healthz::Backends::builder()
        .backend("first", (), fails(Failure::new("x".repeat(300)).detail("y".repeat(3000))))
        .backend("second", (), fails(Failure::new("REFUSED").detail("no route")));
    let health = health([Check::readiness("cloud", cloud.build().unwrap())]);
    let page = text(&mount(Endpoints::new(health).details(Details::always())), "/readyz").await;
    assert_in_order(&page, &["first (xxx", "second (REFUSED)", "first: yyy", "second: no route"]);
}

#[tokio::test(start_paused = true)]
async fn it_says_that_a_restart_is_due_or_what_holds_it_back() {
    let (work, down) = (healthz::Work::new(), Alarm::new());
    let health = health([
        Check::readiness("db", down.clone()).tolerate(secs(86_400)),
        Check::liveness("work", work.stuck_after(secs(315))).excused_by("db"),
    ]);
    let ask = mount(Endpoints::new(health));
    let _old = work.begin();
    tokio::time::sleep(secs(315)).await;
    let page = text(&ask, "/readyz").await;
    assert_in_order(&page, &["no traffic, and a restart is due.", "so a restart is due."]);
    assert!(!page.contains("page.rs"), "a name is a private detail: {page}");

    down.raise();
    let held_back = "No restart is due while db is in trouble.";
    let texts =
        ["unless db recovers. The check work names stuck work.", held_back, "/readyz", held_back];
    assert_in_order(&text(&ask, "/readyz").await, &texts);
    down.clear();
    let page = text(&ask, "/readyz").await;
    let texts = ["takes traffic. A restart will be due at ", "(5 min 15 s from now), unless work"];
    assert_in_order(&page, &texts);
    assert_in_order(&page, &["db is back, so this check gets time to recover. A restart will be"]);
    assert!(!page.contains("excused by db"), "{page}");

    work.begin().succeed();
    assert_in_order(&text(&ask, "/readyz").await, &["No restart is due while other jobs end or"]);
}

#[tokio::test(start_paused = true)]
async fn the_one_reason_is_at_the_top_and_on_the_card_and_names_a_route_only_in_private() {
    use healthz::adapter::{RequestJob, RouteName};

    let work = healthz::Work::new();
    let health = health([
        Check::liveness("work", work.stuck_after(secs(100))),
        Check::readiness("errors", work.errors_within(secs(60))),
    ]);
    let stranger = mount(Endpoints::new(health.clone()));
    let admitted = mount(Endpoints::new(health.clone()).details(Details::always()));
    let begin = |path| RequestJob::begin(&work, RouteName::new("GET", path, Some(path)), false);
    let hang = async |seconds| {
        for _ in 0..seconds / 2 {
            let _given_up = begin("/orders");
            tokio::time::sleep(secs(2)).await;
        }
    };
    begin("/orders").answer(200, None, || unreachable!());
    hang(140).await;
    let mut late = begin("/report");
    hang(2).await;
    late.answer(504, None, || Failure::new("HTTP 504"));
    let page = text(&admitted, "/readyz").await;
    let sentence = "The late answers of GET /report hold the restart back.";
    assert_eq!(page.matches(sentence).count(), 2, "once at the top, and once on the card: {page}");
    assert_in_order(&page, &["requests 1", "jobs 0", "failed 100%", "window 60 s"]);
    let page = text(&stranger, "/readyz").await;
    assert!(page.contains("The late answers of a route hold") && !page.contains("GET /"), "{page}");
}

/// On the real clock, which dates the history.
#[tokio::test]
async fn stuck_work_is_dated_from_when_it_began_and_not_from_the_look() {
    for is_limited in [true, false] {
        let work = healthz::Work::new();
        let stuck = work.stuck_after(ms(200));
        let health = health([Check::liveness(
            "work",
            if is_limited { stuck } else { stuck.for_requests() },
        )]);
        for _ in 0..20 {
            let _dropped = work.begin();
            tokio::time::sleep(ms(100)).await;
        }
        let _open = work.begin();
        let report = health.report(Probe::Live).await;
        let since = report.check("work").unwrap().history().next_back().unwrap().time();
        assert!(since.elapsed().unwrap() > secs(1) && report.is_healthy() != is_limited);
    }
}
