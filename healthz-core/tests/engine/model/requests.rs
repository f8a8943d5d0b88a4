//! Random requests on three routes, beside pings. The judge knows when each began and how it ended.

use std::task::{Context, Poll, Waker};

use fastrand::Rng;
use healthz_core::adapter::{RequestJob, RouteName};
use healthz_core::{Check, Failure, Status, Work};

use crate::support::*;

const ROUTES: [&str; 3] = ["/a", "/b", "/c"];
const LIMIT: u64 = 20;

struct Request {
    route: usize,
    began: u64,
    /// When it ended, and with which status. Zero means that its client left.
    ended: Option<(u64, u16)>,
    job: RequestJob,
}

impl Request {
    /// When it was answered in a way that shows the process to be alive.
    fn alive_at(&self) -> Option<u64> {
        let shows_life = |&(at, status): &_| status == 200 || (status != 0 && at > self.began);
        Some(self.ended.filter(shows_life)?.0)
    }

    /// Whether it has waited through this second, and has had no answer that was the client's fault.
    fn waits_in(&self, second: u64) -> bool {
        self.began <= second && self.ended.is_none_or(|(at, status)| at > second && status != 404)
    }
}

fn begin(work: &Work, path: &str, awaits: bool) -> RequestJob {
    let mut job = RequestJob::begin(work, RouteName::new("GET", path, Some(path)), false);
    let polled = if awaits { Poll::Pending } else { Poll::Ready(()) };
    let _ = job.poll(&mut Context::from_waker(Waker::noop()), |_| polled);
    job
}

fn judge(requests: &[Request], now: u64, status: Status, named: &[String]) {
    let waited = |route: Option<usize>, since: u64| {
        let of_route = || requests.iter().filter(|it| route.is_none_or(|route| route == it.route));
        (since..now).filter(|&second| of_route().any(|it| it.waits_in(second))).count() as u64
    };
    let alive_at = requests.iter().filter_map(Request::alive_at).max().unwrap_or(0);
    let held_up =
        requests.iter().filter(|it| (alive_at..=now).any(|at| it.waits_in(at.max(1) - 1)));
    if status == Failing {
        assert!(waited(None, alive_at) >= LIMIT, "a service that answers is restarted");
        assert!(held_up.count() >= 5, "a few slow requests restart it");
    }
    let in_flight = requests.iter().filter(|it| it.ended.is_none() && it.began < now).count();
    let is_silent = now >= alive_at + LIMIT && waited(None, now - LIMIT) == LIMIT;
    assert!(status == Failing || !is_silent || in_flight < 5, "a deadlock is not restarted");

    for (route, path) in ROUTES.iter().enumerate() {
        let own = || requests.iter().filter(|it| it.route == route);
        let is_named = named.contains(&format!("GET {path}"));
        // The window moves in steps, so each count leaves out the second that is in doubt.
        let ended = |since: u64, statuses: &[u16], waits: u64| {
            let ends = own().filter_map(|it| it.ended.filter(|&(at, _)| at >= it.began + waits));
            ends.filter(|(at, status)| at + since > now && statuses.contains(status)).count()
        };
        let unanswered = ended(LIMIT - 1, &[0, 504], 1);
        let has_lasted = now >= LIMIT + 5 && waited(Some(route), now - LIMIT - 5) == LIMIT + 5;
        let began_before = own().any(|it| {
            let left = it.ended.filter(|&(at, status)| matches!(status, 0 | 504) && at > it.began);
            left.is_some_and(|(at, _)| (at + LIMIT..at + LIMIT + 5).contains(&now))
        });
        if has_lasted && began_before && ended(1, &[0, 504], 1) > 0 && unanswered >= 10 {
            assert!(is_named || unanswered < ended(LIMIT + 1, &[200], 0), "successes hide {path}");
        }
        let has_trouble = own().any(|it| match it.ended {
            None => it.began < now,
            Some((at, status)) => status == 0 || (status == 504 && at > it.began),
        });
        assert!(has_trouble || !is_named, "{path} is named for nothing");
    }
}

#[test]
fn the_verdict_is_true_to_random_requests() {
    let seeds = std::env::var("HEALTHZ_SEEDS").map_or(40, |seeds| seeds.parse().unwrap());
    let mut seen = [0; 3];
    for seed in 0..seeds {
        println!("seed {seed}");
        paused_runtime().block_on(async {
            let (mut rng, work, mut requests) = (Rng::with_seed(seed), Work::new(), Vec::new());
            let health = health([Check::liveness("work", work.stuck_after(secs(LIMIT)))]);
            let describe = || Failure::new("HTTP 504");
            ROUTES.iter().for_each(|path| begin(&work, path, true).answer(200, None, describe));
            // For each route, the statuses with which its requests end.
            let mut endings: [&[u16]; 3] = [&[200]; 3];
            for now in 0..120 {
                if now % 30 == 0 {
                    let all: [&[u16]; 7] =
                        [&[200], &[0], &[0], &[], &[504, 0], &[0, 0, 0, 200], &[200, 404]];
                    let shared = rng.bool().then(|| rng.choice(all).unwrap());
                    endings = endings.map(|_| shared.unwrap_or(rng.choice(all).unwrap()));
                }
                for route in (0..rng.usize(..5)).map(|_| rng.usize(..3)).collect::<Vec<_>>() {
                    let job = begin(&work, ROUTES[route], true);
                    requests.push(Request { route, began: now, ended: None, job });
                }
                for request in requests.iter_mut().filter(|it| it.ended.is_none()) {
                    let Some(&status) =
                        rng.choice(endings[request.route]).filter(|_| rng.u8(..4) == 0)
                    else {
                        continue;
                    };
                    let mut job = std::mem::replace(&mut request.job, RequestJob::NONE);
                    if status != 0 {
                        job.answer(status, None, describe);
                    }
                    request.ended = Some((now, status));
                }
                if now % 3 == 0 {
                    begin(&work, "/ping", false).answer(200, None, describe);
                }
                if rng.bool() {
                    let report = health.report(Live).await;
                    let failure = report.check("work").unwrap().failure();
                    judge(
                        &requests,
                        now,
                        report.status(),
                        failure.map_or(&[], Failure::named_work),
                    );
                    seen[report.status() as usize] += 1;
                }
                sleep(secs(1)).await;
            }
        });
    }
    assert!(seen.iter().all(|&count| count > seeds), "too few of one verdict: {seen:?}");
}
