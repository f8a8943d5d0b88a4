//! What the operator can learn afterwards, from the history.

use std::time::SystemTime;

use healthz_core::{Check, Failure, Flag, Health, Heartbeat, Status};

use crate::support::*;

async fn history(health: &Health, name: &str) -> Vec<(Status, String)> {
    let report = health.report(Ready).await;
    let changes = report.check(name).unwrap().history();
    changes
        .map(|change| {
            (change.status(), change.failure().map(Failure::to_string).unwrap_or_default())
        })
        .collect()
}

#[tokio::test(start_paused = true)]
async fn the_history_keeps_the_last_sixteen_changes() {
    let flag = Flag::new();
    let health = health([Check::readiness("flag", flag.clone()).optional()]);
    for n in 0..40 {
        flag.fail(Failure::new(format!("F{n}")));
    }
    flag.pass();
    let expected: Vec<_> =
        (25..40).map(|n| (Failing, format!("F{n}"))).chain([(Passing, String::new())]).collect();
    assert_eq!(history(&health, "flag").await, expected);
}

#[tokio::test(start_paused = true)]
async fn a_gap_that_no_probe_saw_is_in_the_history() {
    let beat = Heartbeat::new(secs(20));
    let health = health([Check::liveness("loop", beat.clone())]);
    sleep(secs(3600)).await;
    beat.beat();
    assert_eq!(
        history(&health, "loop").await,
        [(Passing, "".into()), (Failing, "STALE".into()), (Passing, "".into())]
    );
}

#[tokio::test]
async fn a_change_is_dated_when_it_happened_not_when_it_was_noticed() {
    let health = health([Check::liveness("loop", Heartbeat::new(ms(200)))]);
    let start = SystemTime::now();
    sleep(ms(1500)).await;
    let report = health.report(Live).await;
    let went_stale = report.check("loop").unwrap().history().last().unwrap().time();
    assert!((start..start + secs(1)).contains(&went_stale));
}

#[tokio::test(start_paused = true)]
async fn trouble_is_dated_from_its_start_whatever_its_reason_has_become() {
    let flag = Flag::new();
    flag.pass();
    let health = health([Check::readiness("flag", flag.clone()).tolerate(secs(3600))]);
    let check = async || health.report(Ready).await.check("flag").unwrap().clone();
    assert_eq!((check().await.trouble_since(), check().await.fails_at()), (None, None));

    flag.fail(Failure::new("FIRST"));
    let began = check().await.history().last().unwrap().time();
    for n in 0..40 {
        flag.fail(Failure::new(format!("F{n}")));
    }
    assert_eq!(check().await.trouble_since(), Some(began));
    let left = check().await.fails_at().unwrap().duration_since(SystemTime::now()).unwrap();
    assert!((secs(3500)..=secs(3600)).contains(&left), "{left:?}");

    sleep(secs(3600)).await;
    assert_eq!((check().await.trouble_since(), check().await.fails_at()), (Some(began), None));
    flag.pass();
    assert_eq!(check().await.trouble_since(), None);
}
