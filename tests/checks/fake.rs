//! The scripted source, as a user would test wiring and picking with it.

use healthz::testing::{Fake, Step};
use healthz::{Backends, Check, Failure, Heartbeat, Probe, gate};
use tokio::time::sleep;

use crate::support::{health, ms, secs};

/// Passes for `runs` runs, and fails from then on.
fn budget(runs: usize) -> Fake {
    Fake::new(vec![Step::Pass; runs].into_iter().chain([Step::Fail(Failure::new("SPENT"))]))
}

/// One pick after each round of probes.
async fn picks(fakes: [Fake; 3], by_priority: bool) -> String {
    let builder = ('A'..)
        .zip(fakes)
        .fold(Backends::builder(), |builder, (name, fake)| builder.backend(name, name, fake));
    let cloud = if by_priority { builder.by_priority() } else { builder }.build().unwrap();
    sleep(ms(1)).await;
    let mut picks = String::new();
    for _ in 0..6 {
        picks.extend(cloud.pick());
        sleep(secs(10)).await;
    }
    picks
}

#[tokio::test(start_paused = true)]
async fn each_run_takes_a_step_and_the_last_repeats() {
    let fake = Fake::new([Step::Pass, Step::Fail(Failure::new("DOWN")), Step::Hang, Step::Panic]);
    let health = health([Check::readiness("db", fake.clone()).ttl(ms(0)).timeout(ms(100))]);
    for reason in ["", "db: DOWN", "db: TIMEOUT", "db: PANIC", "db: PANIC"] {
        assert_eq!(health.report(Probe::Ready).await.reason(), reason);
    }
    fake.set([]);
    assert!(health.report(Probe::Ready).await.is_healthy());
    assert_eq!(fake.runs(), 6);
}

#[tokio::test(start_paused = true)]
async fn budgets_steer_round_robin_and_priority() {
    assert_eq!(picks([budget(1), budget(4), Fake::default()], false).await, "ABCBCC");
    assert_eq!(picks([budget(2), budget(5), Fake::default()], true).await, "AABBBC");
}

#[tokio::test(start_paused = true)]
async fn without_a_script_every_backend_is_healthy_whatever_an_unarmed_kubelet_does() {
    assert_eq!(picks(Default::default(), false).await, "ABCABC");
    let kubelet = Heartbeat::unarmed(secs(40));
    let cloud = Backends::builder()
        .backend("a", 'a', gate(kubelet.clone(), Fake::default()))
        .build()
        .unwrap();
    kubelet.beat();
    sleep(secs(600)).await;
    assert_eq!(cloud.pick(), Some('a'));
}
