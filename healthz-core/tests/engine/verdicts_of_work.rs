//! What `stuck_after` makes of a given past, and the one reason that it gives. Each row is judged by a
//! single look, so nothing but the ledger and the time can decide it.

use healthz_core::adapter::{RequestJob, RouteName};
use healthz_core::{Check, Failure, Status, Work};

use crate::support::*;

/// From the first second to before the second, one request a second comes for a route. After so many
/// milliseconds it gets this status, or its client leaves.
type Flow = (&'static str, std::ops::Range<u64>, u64, u16);

const LEAVES: u16 = 0;
const FOR_EVER: u64 = 1 << 40;

/// The flows, when to look, and the status and the start of each sentence that the detail then has.
#[rustfmt::skip]
fn table() -> Vec<(Vec<Flow>, u64, Status, &'static str)> {
    let hang = |seconds| ("/a", seconds, 10_000, LEAVES);
    let stay = |seconds| ("/a", seconds, FOR_EVER, LEAVES);
    vec![
        // The rule for a name.
        (vec![stay(0..1)], 59, Passing, ""),
        (vec![stay(0..1)], 60, Degraded, "GET /a has waited 1m (1 in flight, 0 given up). No restart is due while fewer than five"),
        (vec![hang(0..40)], 59, Passing, ""),
        (vec![hang(0..40), hang(300..305)], 400, Degraded, "GET /a has waited 1m 3s (45 given up), but nothing has waited for 1m 26s. If no request is answered, this fails in 8m 57s"),
        (vec![hang(0..40), hang(700..705)], 800, Passing, ""),
        (vec![hang(0..99), ("/a", 30..31, 5, 200), ("/a", 60..61, 5, 200)], 70, Degraded, "GET /a has not answered 60 of 62 requests in time, in the last 1m. The successes of GET /a hold"),
        (vec![hang(0..99), ("/a", 0..99, 5, 200), ("/a", 0..99, 5, 200)], 70, Passing, ""),
        (vec![("/a", 0..99, 500, LEAVES)], 59, Passing, ""),
        (vec![("/a", 0..99, 500, LEAVES)], 70, Degraded, "GET /a has not answered 60 of 60 requests in time, in the last 1m. No restart is due while the clients leave within a second"),
        (vec![("/a", 0..99, 500, LEAVES), ("/a", 20..21, 5, 200)], 70, Passing, ""),
        (vec![("/a", 0..20, 500, LEAVES)], 61, Passing, ""),
        (vec![("/a", 0..99, 500, LEAVES), ("/a", 0..99, 5, 404)], 70, Passing, ""),
        (vec![("/a", 0..99, 500, LEAVES), ("/a", 50..53, 5, 200), ("/a", 80..95, 2000, LEAVES)], 99, Passing, ""),
        (vec![hang(0..60), ("/a", 60..99, 1500, 404), ("/a", 60..99, 20, 500)], 200, Degraded, "GET /a has waited 1m 9s (60 given up), but nothing has waited for 2m 11s"),

        // The rule for a restart.
        (vec![hang(0..999)], 599, Degraded, "GET /a has waited 9m 59s. If no request is answered, this fails in 1s. If it waits for a dependency, give that a readiness check or a timeout. If this is a long poll"),
        (vec![hang(0..999)], 600, Failing, "GET /a has waited 10m"),
        (vec![stay(0..4)], 900, Degraded, "GET /a. No restart is due while fewer than five"),
        (vec![stay(0..5)], 900, Failing, "GET /a"),
        (vec![("/new", 0..999, 10_000, LEAVES)], 900, Degraded, "GET /new. No restart is due for a route that has never succeeded"),
        (vec![("/upload", 0..999, 10_000, LEAVES)], 900, Degraded, "GET /upload. No restart is due because these requests may be waiting for their own bodies"),
        (vec![hang(0..999), ("/b", 0..999, 999, 500)], 600, Failing, "GET /a"),
        (vec![hang(0..999), ("/b", 0..999, 999, 404)], 600, Failing, "GET /a"),
        (vec![hang(0..999), ("/b", 500..501, 1000, 500)], 600, Degraded, "GET /a. The late answers of GET /b hold the restart back. If no request is answered, this fails in 8m 21s"),
        (vec![hang(0..1999), ("/b", 500..501, 1000, 500)], 1101, Failing, "GET /a"),

        // The route that holds the restart back, and one that was only the last to hang.
        (vec![hang(0..99), ("/b", 0..99, 5, 200)], 70, Degraded, "GET /a. The successes of GET /b hold the restart back. If this is only a ping, call `work.ignore(\"GET /b\")`"),
        (vec![hang(0..99), ("/b", 0..10, 5, 200), ("/b", 10..99, 10_000, LEAVES)], 60, Degraded, "GET /a. If no request is answered"),
        (vec![hang(0..99), ("/b", 150..151, 5, 200), ("/b", 160..161, FOR_EVER, LEAVES)], 200, Degraded, "GET /a. No restart is due while fewer than five"),
        (vec![hang(0..99), ("/b", 0..1, 5, 200)], 60, Degraded, "GET /a. If no request is answered"),
    ]
}

async fn request(work: Work, (path, _, takes, status): Flow) {
    let route = RouteName::new("GET", path, Some(path));
    let mut job = RequestJob::begin(&work, route, path == "/upload");
    let mut wait = std::pin::pin!(sleep(ms(takes)));
    std::future::poll_fn(|cx| job.poll(cx, |cx| wait.as_mut().poll(cx))).await;
    if status != LEAVES {
        job.answer(status, None, || Failure::new("HTTP"));
    }
}

#[test]
fn each_past_has_its_verdict() {
    for (flows, look_at, status, sentences) in table() {
        paused_runtime().block_on(async {
            let work = Work::new();
            let health = health([Check::liveness("work", work.stuck_after(secs(600)))]);
            for path in ["/a", "/b", "/upload"] {
                request(work.clone(), (path, 0..0, 1, 200)).await;
            }
            sleep(secs(100)).await;
            for (flow, second) in flows.iter().flat_map(|it| it.1.clone().map(move |at| (it, at))) {
                let (start, request) = (sleep(secs(second)), request(work.clone(), flow.clone()));
                tokio::spawn(futures_util::FutureExt::then(start, |()| request));
            }
            sleep(secs(look_at)).await;
            // So that what ends in this instant has ended.
            for _ in 0..10 {
                tokio::task::yield_now().await;
            }

            let report = health.report(Live).await;
            let failure = report.check("work").unwrap().failure();
            let detail = failure.and_then(Failure::private_detail).unwrap_or_default();
            let mut pairs = detail.split(". ").chain([""; 9]).zip(sentences.split(". "));
            let is_right =
                report.status() == status && pairs.all(|(it, start)| it.starts_with(start));
            assert!(is_right, "{flows:?} at {look_at} s is {:?}: {detail}", report.status());
            assert!(status != Failing || !detail.contains(". "), "{detail}");
        });
    }
}
