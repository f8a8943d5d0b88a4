//! The table of incidents. Those that need threads, processes or a database are in `tests/service`.

use std::time::Duration;

use healthz::{Alarm, Check};
use tokio::task::spawn_local;
use tokio::time::sleep;

use super::apps::Handler::{self, Answers, Hangs, HoldsPermits, Mostly, Panics};
use super::apps::{AT_ONCE, WORKS};
use super::{Flow, LIMIT, NEVER, Service, with_both};
use crate::support::{failing, ms, secs};

#[derive(Clone, Copy)]
enum Outcome {
    Nothing,
    /// Within about a minute, and then steadily. The text is part of the detail.
    Named(&'static str),
    /// Named, and restarted at about the limit.
    Restart(&'static str),
    NoRestart,
}
use Outcome::{Named, NoRestart, Nothing, Restart};

/// Each route of `flows` succeeds once, `prepare` is called, and then the routes get `handlers`.
async fn incident(
    prepare: impl AsyncFn(&Service),
    handlers: &[(&'static str, Handler)],
    flows: &[Flow<'_>],
    outcome: Outcome,
) {
    with_both(async |service| {
        service.warm_up(flows).await;
        prepare(&service).await;
        service.handlers.set(handlers);
        let seen = service.load(LIMIT + secs(120), flows).await;
        let is_named =
            |text| seen.named_at.is_some_and(|at| at <= secs(75)) && seen.detail.contains(text);
        let is_on_time = |at: Duration| (LIMIT..=LIMIT + secs(60)).contains(&at);
        let is_right = match outcome {
            Nothing => seen.named_at.is_none(),
            Named(text) => is_named(text) && seen.restart_at.is_none() && seen.changes == 1,
            Restart(text) => is_named(text) && seen.restart_at.is_some_and(is_on_time),
            NoRestart => seen.restart_at.is_none(),
        };
        assert!(seen.restart_at.is_none() || !seen.detail.contains("ignore"), "{seen:?}");
        assert!(is_right && !seen.detail.contains("/7"), "{seen:?}");
    })
    .await;
}

macro_rules! incidents {
    ($($name:ident: $handlers:expr, $flows:expr, $outcome:expr $(, $prepare:expr)?;)*) => {$(
        #[tokio::test(start_paused = true)]
        async fn $name() {
            let prepare = async |_service: &Service| { $($prepare(_service).await)? };
            incident(prepare, &$handlers, &$flows, $outcome).await;
        }
    )*};
}

const USERS: Flow<'_> = ("/users/7", secs(5), secs(30));
const ORDERS: Flow<'_> = ("/orders", secs(7), secs(30));
const PATIENT: Flow<'_> = ("/users/7", secs(5), NEVER);
const ROUTE: &str = "GET /users/{id}";
const LATE: &str = "The late answers of GET /users/{id} hold the restart back";
const UNANSWERED: &str = "GET /users/{id} has not answered";
const PING: &str = r#"The successes of GET /ping hold the restart back. If this is only a ping, call `work.ignore("GET /ping")`"#;

const fn every(period: Duration, (path, _, patience): Flow<'_>) -> Flow<'_> {
    (path, period, patience)
}

const fn times_out(status: u16) -> [(&'static str, Handler); 1] {
    [("*", Answers(status, secs(10)))]
}

async fn jobs_succeed(service: &Service) {
    let work = service.work.clone();
    spawn_local(async move {
        loop {
            work.begin().succeed();
            work.run("mail", LIMIT, async {
                sleep(secs(1)).await;
                Ok::<_, u8>(())
            })
            .await
            .unwrap();
        }
    });
}

async fn was_busy_from_memory(service: &Service) {
    service.handlers.set(&[("*", AT_ONCE)]);
    service.load(secs(30), &[every(ms(100), USERS)]).await;
}

async fn vendor_goes_down(service: &Service) {
    let is_down = Alarm::new();
    service.health.add(Check::readiness("vendor", is_down.clone()).optional()).unwrap();
    is_down.raise();
}

async fn vendor_is_down_all_day(service: &Service) {
    vendor_goes_down(service).await;
    sleep(secs(86_400)).await;
}

async fn db_goes_down(service: &Service) {
    service.db_is_down.raise();
}

async fn db_goes_down_and_is_switched_off(service: &Service) {
    service.db_is_down.raise();
    service.live().await;
    service.health.remove("db");
    service.health.add(Check::readiness("db", failing("DOWN")).enabled(false)).unwrap();
}

async fn db_goes_down_and_is_replaced(service: &Service) {
    service.db_is_down.raise();
    service.live().await;
    service.health.remove("db");
    service.health.add(Check::readiness("db", failing("DOWN"))).unwrap();
}

#[rustfmt::skip]
incidents! {
    all_is_well:                    [], [USERS, ORDERS], Nothing;
    overload_is_slow_but_ends:      [("*", Answers(200, secs(20)))], [every(secs(1), USERS)], Nothing;
    clients_make_slow_mistakes:     [("*", Answers(404, secs(20)))], [USERS], Nothing;

    every_route_deadlocks:          [("*", Hangs)], [USERS, ORDERS], Restart(ROUTE);
    and_no_client_gives_up:         [("*", Hangs)], [PATIENT], Restart(ROUTE);
    and_some_are_sent_to_a_login:   [("*", Mostly(&Hangs, 4, &const { Answers(303, ms(0)) }))], [USERS], Restart(ROUTE);
    and_a_workers_jobs_succeed:     [("*", Hangs)], [USERS], Restart(ROUTE), jobs_succeed;
    after_a_busy_time_from_memory:  [("*", Hangs)], [USERS], Restart(ROUTE), was_busy_from_memory;
    and_the_rest_is_shed:           [("*", HoldsPermits(8))], [every(secs(1), PATIENT)], Restart(ROUTE);
    an_api_without_patterns:        [("*", Hangs)], [("/nested/users/7", secs(5), secs(30)), ("/nested/ping", secs(10), NEVER)], Restart("(no pattern)");

    one_route_hangs:                [("users", Hangs)], [USERS, ORDERS], Named(ROUTE);
    and_others_come_from_memory:    [("users", Hangs), ("*", AT_ONCE)], [USERS, every(secs(1), ORDERS)], Named(ROUTE);
    a_tenth_of_the_traffic_fails:   [("users", Answers(500, ms(0)))], [every(secs(5), USERS), ("/report", ms(550), NEVER)], Named("GET /users/{id} has failed");
    half_of_the_traffic_fails:      [("users", Answers(500, ms(10)))], [every(secs(2), USERS), every(secs(2), ORDERS)], Named("HTTP 500 Internal Server Error");
    half_of_one_route_fails:        [("users", Mostly(&const { Answers(500, ms(10)) }, 2, &WORKS))], [every(secs(2), USERS)], Named(ROUTE);
    a_route_panics:                 [("users", Panics)], [USERS], Named("PANIC: the index is out of bounds");
    nearly_all_end_in_a_408:        [("*", Mostly(&const { Answers(408, secs(2)) }, 100, &WORKS))], [every(ms(500), USERS)], Named(ROUTE);
    one_report_takes_too_long:      [("report", Answers(200, secs(900)))], [("/report", secs(3600), NEVER)], Named("fewer than five");

    a_timeout_answers_408:          times_out(408), [USERS], Named(LATE);
    a_timeout_answers_503:          times_out(503), [USERS], Named(LATE);
    a_vendor_makes_each_a_504:      [("*", Answers(504, secs(2)))], [every(secs(1), USERS)], Named(LATE);
    most_leave_before_their_500:    [("*", Answers(500, secs(30)))], [("/users/7", secs(1), secs(10)), every(secs(200), PATIENT)], Named(LATE);
    a_long_poll_always_ends_in_408: [("poll", Answers(408, secs(30)))], [("/poll", secs(30), NEVER)], Named("If this is a long poll");
    late_404s_beside_a_hung_route:  [("users", Hangs), ("*", Answers(404, secs(2)))], [USERS, ORDERS], Named("The late answers of GET /orders");
    an_optional_vendor_goes_down:   [("*", Hangs)], [USERS], Named("while vendor is in trouble"), vendor_goes_down;
    and_one_was_down_all_day:       [("*", Hangs)], [USERS], Restart(ROUTE), vendor_is_down_all_day;
    one_client_abandons_a_route:    [("report", Hangs)], [("/report", secs(10), secs(10))], Restart("GET /report");

    a_cheap_call_hides_no_hang:     [("users", Mostly(&Hangs, 30, &WORKS))], [("/users/7", secs(1), secs(10))], Named(UNANSWERED);
    nor_does_a_hit_in_the_cache:    [("users", Mostly(&Hangs, 30, &AT_ONCE))], [("/users/7", secs(1), secs(10))], Named(UNANSWERED);
    nor_if_no_client_leaves:        [("users", Mostly(&Hangs, 30, &AT_ONCE))], [every(secs(1), PATIENT)], Named(ROUTE);
    all_leave_within_a_second:      [("report", Hangs)], [("/report", ms(300), ms(500))], Named("the clients leave within a second");
    a_search_box_cancels_most:      [("users", Mostly(&Hangs, 5, &WORKS))], [("/users/7", ms(300), ms(300))], Nothing;
    a_third_of_the_clients_leave:   [("users", Mostly(&WORKS, 3, &Hangs))], [("/users/7", secs(1), secs(10))], Nothing;

    a_busy_ping_holds_it_back:      [("*", Hangs)], [USERS, ("/ping", secs(1), NEVER)], Named(PING);
    so_does_one_that_awaits:        [("users", Hangs)], [USERS, ("/report", secs(300), NEVER)], Named("The successes of GET /report hold the restart back");
    an_ignore_is_misspelt:          [("users", Hangs)], [USERS, ORDERS], Named(r#"No request has matched `ignore("GET /users/:id")`"#), async |it: &Service| it.work.ignore("GET /users/:id");
    a_nested_poll_is_ignored:       [("poll", Hangs)], [("/nested/poll/7", secs(5), secs(30))], Nothing, async |it: &Service| it.work.ignore("GET /nested/poll/{id}");
    all_below_a_path_is_ignored:    [("poll", Hangs)], [("/nested/poll/7/a", secs(5), secs(30))], Nothing, async |it: &Service| it.work.ignore("/nested/{*rest}");
    a_longer_path_is_not:           [("poll", Hangs)], [("/nested/poll/7/a", secs(5), secs(30))], Restart("(no pattern)"), async |it: &Service| it.work.ignore("GET /nested/poll/{id}");
    nor_is_a_route_of_its_own:      [("quiet", Hangs)], [("/quiet/1", secs(5), secs(30))], Restart("GET /quiet/1"), async |it: &Service| it.work.ignore("GET /quiet/{id}");

    a_flood_beside_other_users:     [("report", Hangs)], [("/report", ms(500), secs(3)), every(secs(50), USERS)], NoRestart;
    long_polls_of_five_minutes:     [("poll", Answers(204, secs(300)))], [("/poll", secs(5), NEVER)], NoRestart;
    the_database_is_down:           [("*", Hangs)], [USERS], NoRestart, db_goes_down;
    and_its_check_is_switched_off:  [("*", Hangs)], [USERS], NoRestart, db_goes_down_and_is_switched_off;
    and_its_check_is_replaced:      [("*", Hangs)], [USERS], NoRestart, db_goes_down_and_is_replaced;
}

#[tokio::test(start_paused = true)]
async fn forty_quiet_routes_deadlock() {
    let paths: Vec<_> = (0..40).map(|n| format!("/quiet/{n}")).collect();
    let flows = paths.iter().zip(0..).map(|(path, n)| (&**path, ms(60_000 + n * 100), secs(60)));
    let flows: Vec<_> = flows.collect();
    incident(async |_| (), &[("*", Hangs)], &flows, Restart("and 37 more")).await;
}

#[tokio::test(start_paused = true)]
async fn one_success_elsewhere_does_not_end_the_excuse_of_an_optional_vendor() {
    with_both(async |service| {
        service.warm_up(&[USERS]).await;
        vendor_goes_down(&service).await;
        service.handlers.set(&[("users", Hangs)]);
        service.load(secs(900), &[USERS]).await;
        let seen = service.load(secs(900), &[USERS, ("/report", secs(3600), NEVER)]).await;
        assert!(seen.restart_at.is_none() && seen.detail.contains("vendor"), "{seen:?}");
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn three_clients_leave_a_long_poll_a_day_apart() {
    with_both(async |service| {
        let poll = [("/poll", NEVER, secs(21))];
        service.warm_up(&poll).await;
        service.handlers.set(&[("poll", Answers(204, secs(30)))]);
        for _ in 0..3 {
            assert_eq!(service.load(secs(60), &poll).await.named_at, None);
            sleep(secs(86_400)).await;
        }
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_table_is_locked_for_five_minutes_again_and_again() {
    with_both(async |service| {
        for _ in 0..3 {
            service.handlers.set(&[]);
            service.warm_up(&[USERS]).await;
            service.handlers.set(&[("*", Hangs)]);
            let seen = service.load(secs(300), &[USERS]).await;
            assert!(seen.named_at.is_some() && seen.restart_at.is_none(), "{seen:?}");
        }
    })
    .await;
}

/// This is the process after the one restart that an unchecked dependency causes.
#[tokio::test(start_paused = true)]
async fn a_route_that_has_never_succeeded_hangs_for_an_hour() {
    with_both(async |service| {
        service.handlers.set(&[("*", Hangs)]);
        let seen = service.load(secs(3600), &[USERS]).await;
        assert!(seen.detail.contains("never succeeded") && seen.restart_at.is_none(), "{seen:?}");
    })
    .await;
}
