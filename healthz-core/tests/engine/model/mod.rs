//! Random schedules, in which each answer is judged by what the sources really did.
//!
//! `world` has the sources and their records, `subject` gives them options, and `judge` knows the
//! manual's promises and nothing of the engine. `work` is a smaller model, of jobs and their excuse.

mod judge;
mod requests;
mod subject;
mod work;
mod world;

use std::cell::{Cell, RefCell};
use std::time::Duration;

use fastrand::Rng;
use futures_util::FutureExt;
use futures_util::future::join_all;
use healthz_core::adapter::Responder;
use healthz_core::{Alarm, Check, Class, Health, Probe, Report};
use tokio::time::{Instant, timeout};

use self::judge::Asked;
use self::subject::{Kind, Subject};
use crate::support::*;

const PERIODS: [Duration; 8] =
    [ms(100), secs(1), secs(10), ms(60_400), secs(70), secs(300), secs(3600), secs(86_400)];

struct Schedule {
    rng: RefCell<Rng>,
    period: Duration,
    deadline: Option<Duration>,
    health: Health,
    responder: Responder,
    subjects: RefCell<Vec<Subject>>,
    /// How many probes have been given the answer of an earlier one's round.
    shared_answers: Cell<u64>,
}

impl Schedule {
    fn new(seed: u64) -> Self {
        // The engine's jitter comes from this thread's generator.
        fastrand::seed(seed);
        let mut rng = Rng::with_seed(seed);
        let period = rng.choice(PERIODS).unwrap();
        let deadline = rng.choice([None, None, None, Some(ms(300)), Some(secs(5))]).unwrap();
        let health =
            deadline.into_iter().fold(Health::builder(), |builder, it| builder.deadline(it));
        // Probes share a round only if there are many checks.
        let padding = (0..rng.choice([0, 0, 0, 32]).unwrap())
            .map(|n| Check::liveness(format!("p{n}"), Alarm::new()));
        let health = padding.fold(health, |health, check| health.check(check)).build().unwrap();
        let responder = Responder::new(health.clone());
        let (subjects, shared_answers) = Default::default();
        Self { rng: rng.into(), period, deadline, health, responder, subjects, shared_answers }
    }

    fn random(&self, below: usize) -> usize {
        self.rng.borrow_mut().usize(0..below.max(1))
    }

    async fn step(&self, step: usize) {
        let probe = [Live, Live, Ready, Ready, Startup][self.random(5)];
        match self.random(20) {
            0..=1 => self.add_or_remove(step),
            2..=4 => {
                let index = self.random(self.subjects.borrow().len());
                if let Some(subject) = self.subjects.borrow_mut().get_mut(index) {
                    subject.stir(&mut self.rng.borrow_mut());
                }
                sleep(ms(1)).await;
            }
            5 => drop(timeout(ms(self.random(100) as u64), self.health.report(probe)).await),
            6 => {
                let meanwhile = async {
                    sleep(ms(self.random(900) as u64)).await;
                    self.add_or_remove(step);
                    self.add_or_remove(step + 1000);
                    sleep(ms(self.random(2) as u64 * 50)).await;
                    self.probe(probe).await;
                };
                tokio::join!(biased; self.probe(probe), meanwhile);
            }
            7 if self.random(2) == 0 => self.remove_while_its_verdict_is_awaited().await,
            7 => self.watch_for_a_while().await,
            8..=9 => {
                let path = self.paths().swap_remove(self.random(self.paths().len()));
                get(&self.responder, &path, [None, Some("verbose")][self.random(2)]).await;
            }
            10 => drop(self.probe(probe).await),
            11 => self.probe_together(probe).await,
            12 => self.all_backends_fail_and_recover().await,
            _ => {
                sleep(self.period).await;
                self.probe(probe).await;
            }
        }
    }

    fn add_or_remove(&self, step: usize) {
        let (index, mut subjects) = (self.random(9), self.subjects.borrow_mut());
        if index < subjects.len() {
            assert!(self.health.remove(&subjects.remove(index).name));
        } else {
            let rng = &mut self.rng.borrow_mut();
            let dependency = subjects.get(rng.usize(..24)).map(|subject| subject.name.clone());
            subjects.push(Subject::add(
                rng,
                &self.health,
                format!("c{step}"),
                dependency,
                self.period,
            ));
        }
    }

    async fn probe(&self, probe: Probe) -> Report {
        let asked = Asked { probe, at: Instant::now(), deadline: self.deadline };
        let report = self.health.report(probe).await;
        asked.judge(&report, &self.subjects.borrow());
        report
    }

    /// Probes that overlap while no check comes or goes, so that they can share a round.
    async fn probe_together(&self, probe: Probe) {
        sleep(self.period).await;
        let probe_after = async |delay| {
            sleep(ms(delay)).await;
            self.probe(probe).await
        };
        let delays = [0, 0, self.random(40), self.random(700), self.random(1600)];
        let reports = join_all(delays.map(|delay| probe_after(delay as u64))).await;
        let first_check = |report: &Report| report.checks().next().map(std::ptr::from_ref);
        let first = first_check(&reports[0]);
        let shared = reports[1..].iter().filter(|it| first.is_some() && first_check(it) == first);
        self.shared_answers.set(self.shared_answers.get() + shared.count() as u64);
    }

    async fn remove_while_its_verdict_is_awaited(&self) {
        let Some(subject) = self.subjects.borrow_mut().pop() else { return };
        let mut verdict = (subject.verdict)();
        let is_waiting = (&mut verdict).now_or_never().is_none();
        self.health.remove(&subject.name);
        assert!(!is_waiting || verdict.await.is_err_and(|failure| !failure.is_warning()));
    }

    /// Chance alone would seldom make an outage this long, and then look so soon after it.
    async fn all_backends_fail_and_recover(&self) {
        // With a longer interval, the other checks would make thousands of runs meanwhile.
        let longest_interval = self.period.max(secs(1));
        for (is_down, intervals) in [(true, 4), (false, 3)] {
            let mut interval = ms(0);
            for subject in self.subjects.borrow_mut().iter_mut() {
                let Kind::Backends(pool) = &mut subject.kind else { continue };
                if let Some(ttl) = pool.switched_interval().filter(|&it| it <= longest_interval) {
                    pool.switch(is_down);
                    interval = interval.max(ttl);
                }
            }
            sleep(interval * intervals + ms(1)).await;
        }
    }

    async fn watch_for_a_while(&self) {
        let runs = || -> Vec<_> {
            let of = |subject: &Subject| {
                if let Kind::Runs(it) = &subject.kind { it.runs().len() } else { 0 }
            };
            self.subjects.borrow().iter().map(of).collect()
        };
        let mut watch = self.health.watch(Ready);
        watch.next().await;
        let before = runs();
        let _ = timeout(secs(1), async { while watch.next().await.is_some() {} }).await;
        assert!(
            runs().iter().zip(before).all(|(after, before)| after - before <= 12),
            "too many runs"
        );
    }

    fn paths(&self) -> Vec<String> {
        let subjects = self.subjects.borrow();
        let named = subjects.iter().map(|subject| match (subject.is_grouped, subject.class) {
            (true, _) => "/readyz/group".into(),
            (_, Class::Startup) => format!("/startupz/{}", subject.name),
            (_, Class::Readiness) if subject.restart_after.is_none() => {
                format!("/readyz/{}", subject.name)
            }
            _ => format!("/livez/{}", subject.name),
        });
        ["/livez", "/readyz", "/startupz"].map(String::from).into_iter().chain(named).collect()
    }

    /// Gives how many cached answers it compared.
    fn check_invariants(&self) -> usize {
        for subject in self.subjects.borrow().iter() {
            match &subject.kind {
                Kind::Runs(server) => server.assert_one_run_at_a_time_and_none_early(),
                Kind::Backends(pool) => pool.judge(),
                _ => {}
            }
        }
        let mut compared = 0;
        for (path, query) in
            self.paths().iter().flat_map(|path| [(path, None), (path, Some("verbose"))])
        {
            let cached = answer(&self.responder, path, query);
            if cached.is_ready() {
                // A new responder has to visit the checks, and must find nothing to wait for.
                let fresh = answer(&Responder::new(self.health.clone()), path, query);
                assert_eq!(cached.now_or_never(), fresh.now_or_never(), "{path} {query:?}");
                compared += 1;
            }
        }
        compared
    }
}

#[test]
fn every_answer_of_a_random_schedule_is_true() {
    let seeds = std::env::var("HEALTHZ_SEEDS").map_or(200, |seeds| seeds.parse().unwrap());
    let (mut compared, mut shared, mut failed) = (0, 0, Vec::new());
    for seed in 0..seeds {
        let schedule = async {
            let schedule = Schedule::new(seed);
            (0..3).for_each(|n| schedule.add_or_remove(2000 + n));
            for step in 0..60 {
                schedule.step(step).await;
                compared += schedule.check_invariants();
            }
            shared += schedule.shared_answers.get();
        };
        if paused_runtime().block_on(std::panic::AssertUnwindSafe(schedule).catch_unwind()).is_err()
        {
            failed.push(seed);
            assert!(failed.len() < 8, "the schedules of seeds {failed:?} failed, and perhaps more");
        }
    }
    assert!(failed.is_empty(), "the schedules of seeds {failed:?} failed");
    assert!(compared as u64 > 5 * seeds, "only {compared} cached answers");
    assert!(shared > seeds / 4, "only {shared} probes shared a round");
}
