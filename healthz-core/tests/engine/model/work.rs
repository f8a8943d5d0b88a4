//! Random jobs and a random database, while nothing but liveness is probed. The judge replays the
//! jobs second by second, and knows what each run of the database said.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use futures_util::FutureExt;
use healthz_core::adapter::Responder;
use healthz_core::{Check, Failure, Health, Job, Status, Work};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::support::*;

#[derive(Default)]
struct Database {
    failure: Option<Failure>,
    latency: Duration,
    /// The start, the end, and whether it passed.
    runs: Vec<(u64, u64, bool)>,
}

struct Service {
    limit: u64,
    began: Instant,
    database: Arc<Mutex<Database>>,
    work: Work,
    health: Health,
    responder: Responder,
    /// Each with its start, oldest first.
    jobs: Vec<(u64, Job)>,
    /// When a job last ended, or the time of the dropped ones was last forgotten.
    last_end: u64,
    last_drop: u64,
    /// For each second so far, whether a job was in flight.
    was_busy: Vec<bool>,
    probes: Vec<u64>,
}

impl Service {
    fn new(rng: &mut Rng) -> Self {
        let (limit, began, work) = (rng.u64(2..12), Instant::now(), Work::new());
        let database = Arc::new(Mutex::new(Database::default()));
        let shared = database.clone();
        let ping = move || async move {
            let (failure, latency) = {
                let Database { failure, latency, runs } = &mut *shared.lock();
                let start = began.elapsed().as_secs();
                runs.push((start, start + latency.as_secs(), failure.is_none()));
                (failure.clone(), *latency)
            };
            if !latency.is_zero() {
                sleep(latency).await;
            }
            failure.map_or(Ok(()), Err)
        };
        let db = Check::readiness("db", ping).ttl(secs(rng.u64(1..4))).max_age(NEVER);
        let db = db.tolerate(rng.choice([secs(0), NEVER]).unwrap());
        let stuck = Check::liveness("work", work.stuck_after(secs(limit))).excused_by("db");
        let health = health([stuck, db.failure_threshold(rng.u32(1..3))]);
        let responder = Responder::new(health.clone());
        let (jobs, last_end, last_drop, was_busy, probes) = Default::default();
        Self {
            limit,
            began,
            database,
            work,
            health,
            responder,
            jobs,
            last_end,
            last_drop,
            was_busy,
            probes,
        }
    }

    fn now(&self) -> u64 {
        self.began.elapsed().as_secs()
    }

    async fn step(&mut self, rng: &mut Rng) {
        let some_job = rng.usize(..self.jobs.len().max(1));
        match rng.u8(..40) {
            0..=4 => self.jobs.push((self.now(), self.work.begin())),
            5..=8 if !self.jobs.is_empty() => {
                drop(self.jobs.remove(some_job));
                self.last_drop = self.now();
            }
            9 if !self.jobs.is_empty() => {
                self.jobs.remove(some_job).1.succeed();
                self.last_end = self.now();
            }
            10 => {
                let failures = [Some(Failure::new("DOWN")), Some(Failure::warning("BUSY"))];
                let mut database = self.database.lock();
                database.failure = failures.get(rng.usize(..5)).cloned().flatten();
                database.latency = secs(rng.choice([0, 0, 3]).unwrap());
            }
            _ => {
                self.was_busy.push(!self.jobs.is_empty());
                sleep(secs(1)).await;
                // So that a run that ends in this instant has ended.
                tokio::task::yield_now().await;
                let is_stuck = self.busy(self.last_end, self.now()) >= self.limit;
                let memory = if is_stuck { 120 } else { self.limit };
                if self.jobs.is_empty() && self.now() - self.last_drop >= memory {
                    self.last_end = self.now();
                }
            }
        }
    }

    fn busy(&self, from: u64, to: u64) -> u64 {
        (from..to).filter(|&second| self.was_busy[second as usize]).count() as u64
    }

    async fn probe(&mut self) -> Status {
        let now = self.now();
        // A cached answer may be 250 ms old, and the jobs may have changed in this instant.
        self.health.report(Live).await;
        let cached = answer(&self.responder, "/livez", None);
        let cached = cached.is_ready().then(|| cached.now_or_never());
        let reply = get(&self.responder, "/livez", None).await;
        let status = self.health.report(Live).await.status();
        assert_eq!(self.now(), now, "liveness has waited");
        assert_eq!(reply.status() == 200, status.is_healthy());
        if let Some(cached) = cached {
            let fresh = get(&Responder::new(self.health.clone()), "/livez", None).await;
            assert_eq!(cached, Some(fresh));
        }
        self.probes.push(now);
        status
    }

    fn judge(&self, status: Status) {
        let (now, limit) = (self.now(), self.limit);
        let is_stuck = self.busy(self.last_end, now) >= limit;
        let has_old_job = self.jobs.first().is_some_and(|(start, _)| now - start >= limit);
        assert_eq!(status == Passing, !is_stuck && !has_old_job);

        let mut runs = self.database.lock().runs.clone();
        runs.retain(|&(_, end, _)| end <= now);
        let Some(&(passed_at, _, true)) = runs.last() else { return assert_ne!(status, Failing) };
        let back_at = runs.iter().rposition(|run| !run.2).map_or(0, |bad| runs[bad + 1].1);
        let had_its_time = |from: u64, to| self.busy(from.max(self.last_end), to) >= limit;
        if status == Failing {
            let before_the_pass = self.busy(self.last_end, passed_at);
            assert!(2 * before_the_pass >= limit, "the pass is older than half of the waiting");
            // Only a probe can learn of the recovery, and so of idle time after it.
            assert!(now - back_at >= limit, "it had no time to recover");
        }
        let noticed_at = self.probes.iter().copied().find(|&at| at >= back_at).unwrap();
        if status == Failing && self.probes.contains(&back_at) {
            assert!(had_its_time(back_at, now), "it had no work to recover with");
        }
        // A job that is dropped can date the failure anew, until a probe has seen it.
        let seen_stuck =
            self.probes.iter().any(|&at| at <= passed_at && had_its_time(noticed_at, at));
        assert!(status == Failing || !seen_stuck, "a false pass");
    }
}

#[test]
fn liveness_is_true_to_random_jobs_and_outages() {
    let seeds = std::env::var("HEALTHZ_SEEDS").map_or(200, |seeds| seeds.parse().unwrap());
    let mut seen = [0; 3];
    for seed in 0..seeds {
        println!("seed {seed}");
        paused_runtime().block_on(async {
            let mut rng = Rng::with_seed(seed);
            let (mut service, rarity) = (Service::new(&mut rng), rng.u8(1..6));
            for _ in 0..300 {
                service.step(&mut rng).await;
                if rng.u8(..rarity) == 0 {
                    let status = service.probe().await;
                    service.judge(status);
                    seen[status as usize] += 1;
                }
            }
        });
    }
    assert!(seen.iter().all(|&count| count > 10 * seeds), "too few of one verdict: {seen:?}");
}
