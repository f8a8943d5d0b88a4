//! The sources of `Work`. The model has random schedules for `stuck_after`.

use std::future::pending;

use healthz_core::{Check, Failure, Health, Source, Work};
use tokio::time::timeout;

use crate::support::*;

fn stuck(work: &Work) -> Health {
    health([Check::liveness("work", work.stuck_after(secs(60)))])
}

fn end(work: &Work, succeeded: u32, failed: u32) {
    // One call site, so that they are jobs of one kind.
    let begin = || work.begin();
    (0..succeeded).for_each(|_| begin().succeed());
    (0..failed).for_each(|n| begin().fail(format!("job {n} broke")));
}

async fn measured(health: &Health) -> Vec<(String, f64)> {
    let report = health.report(Ready).await;
    let values = report.checks().next().unwrap().measurements().iter();
    values.map(|it| (it.name().into(), it.value())).collect()
}

#[tokio::test(start_paused = true)]
async fn it_is_stuck_from_the_limit_until_a_job_ends() {
    let work = Work::new();
    let health = stuck(&work);
    sleep(secs(86_400)).await;
    assert_probe!(health, Live, Passing, "");

    let (first, second) = (work.begin(), work.begin());
    sleep(secs(60) - ms(250)).await;
    assert_eq!(health.status(Live).await, Passing);
    sleep(ms(250)).await;
    assert_eq!(health.status(Live).await, Failing);
    let values = [("in_flight", 2.0), ("oldest", 60.0), ("streams", 0.0)];
    assert_eq!(measured(&health).await, values.map(|(name, it)| (name.into(), it)));

    second.fail("an error is progress");
    assert_eq!(health.status(Live).await, Failing, "a cached answer lasts 250 ms");
    assert_probe!(health, Live, Degraded, "work: STUCK");
    first.succeed();
    sleep(ms(250)).await;
    assert_eq!(health.status(Live).await, Passing);
}

#[tokio::test(start_paused = true)]
async fn a_job_is_open_from_the_call_and_its_time_counts_from_its_first_poll() {
    let work = Work::new();
    let health = stuck(&work);
    let job = work.run("mail", secs(5), pending::<Result<(), u8>>());
    sleep(secs(60)).await;
    assert_eq!((work.open().len(), health.status(Live).await), (1, Passing));
    tokio::spawn(job);
    sleep(ms(5001)).await;
    assert_eq!(health.status(Live).await, Failing);
}

#[tokio::test(start_paused = true)]
async fn a_job_that_its_timeout_keeps_cancelling_causes_no_restart_and_one_that_stays_does() {
    let work = Work::new();
    let health = stuck(&work);
    let job = || work.run("sync", secs(30), pending::<Result<(), u8>>());
    for _ in 0..100 {
        assert!(timeout(secs(5), job()).await.is_err());
        assert_ne!(health.status(Live).await, Failing);
    }
    assert!(detail(&health).await.ends_with("while other jobs end or are cancelled"));
    tokio::spawn(job());
    sleep(ms(30_001)).await;
    assert_eq!(health.status(Live).await, Failing);
}

#[tokio::test(start_paused = true)]
async fn a_slow_answer_that_has_awaited_nothing_is_no_ping() {
    use healthz_core::adapter::{RequestJob, RouteName};

    let work = Work::new();
    let health = stuck(&work);
    let begin = |path| RequestJob::begin(&work, RouteName::new("GET", path, Some(path)), false);
    begin("/lock").answer(200, None, || unreachable!());
    let _hung = [(); 5].map(|()| begin("/lock"));
    for _ in 0..30 {
        let mut blocking = begin("/sync");
        sleep(secs(1)).await;
        blocking.answer(200, None, || unreachable!());
        sleep(secs(4)).await;
    }
    assert_eq!(health.status(Live).await, Degraded);
}

#[tokio::test(start_paused = true)]
async fn many_short_jobs_that_are_dropped_add_up() {
    let work = Work::new();
    let health = stuck(&work);
    for (jobs, status) in [(599, Passing), (1, Failing)] {
        for _ in 0..jobs {
            let job = work.begin();
            sleep(ms(100)).await;
            drop(job);
            sleep(ms(300)).await;
        }
        assert_eq!(health.status(Live).await, status);
    }
}

#[tokio::test(start_paused = true)]
async fn a_kind_of_job_whose_last_five_runs_have_failed_is_named_however_rare() {
    for period in [10, 3600] {
        let work = Work::new();
        let health =
            health([Check::readiness("errors", work.errors_within(secs(60)).fail_above(0))]);
        for (run, status) in [Passing, Passing, Passing, Passing, Degraded].into_iter().enumerate()
        {
            end(&work, 0, 1);
            sleep(secs(period)).await;
            assert_eq!(health.status(Ready).await, status, "{period} {run}");
        }
        assert!(detail(&health).await.ends_with("5 times in a row, last with ERROR: job 0 broke"));
        end(&work, 1, 0);
        assert_probe!(health, Ready, Passing, "");
    }
}

#[tokio::test(start_paused = true)]
async fn the_time_of_dropped_jobs_adds_up_and_a_watcher_hears_it() {
    let work = Work::new();
    let health = stuck(&work);
    let mut changes = health.watch(Live);
    changes.next().await;
    for _ in 0..5 {
        let _job = work.begin();
        sleep(secs(11)).await;
    }
    sleep(secs(59)).await;
    assert_eq!(health.status(Live).await, Passing);

    let (job, began) = (work.begin(), tokio::time::Instant::now());
    assert_eq!(changes.next().await.unwrap().reason(), "work: STUCK");
    assert_eq!(began.elapsed(), secs(5));
    drop(job);
    sleep(secs(119)).await;
    assert_eq!(health.status(Live).await, Failing);
    sleep(secs(1)).await;
    assert_eq!(health.status(Live).await, Passing);
}

#[tokio::test(start_paused = true)]
async fn cancelled_jobs_are_named_and_are_forgotten_after_a_quiet_spell_as_long_as_the_limit() {
    for (quiet, status) in [(59, Degraded), (60, Passing)] {
        let work = Work::new();
        let health = stuck(&work);
        for pause in [quiet, 0] {
            let _ =
                timeout(secs(40), work.run("mail", secs(60), pending::<Result<(), u8>>())).await;
            sleep(secs(pause)).await;
        }
        assert_eq!(health.status(Live).await, status);
    }
}

async fn detail(health: &Health) -> String {
    let report = health.report(Ready).await;
    let failure = report.checks().find_map(|check| check.failure());
    failure.and_then(Failure::private_detail).unwrap_or_default().into()
}

#[tokio::test(start_paused = true)]
async fn a_job_with_a_limit_is_judged_alone_and_one_without_can_only_degrade() {
    let work = Work::new();
    let health = health([Check::liveness("work", work.stuck_after(secs(600)).for_requests())]);
    let (_unlimited, line) = (work.begin(), line!());
    sleep(secs(3600)).await;
    assert_eq!(health.status(Live).await, Degraded);
    assert!(detail(&health).await.contains(&format!("work.rs:{line} has waited 1h")));

    let stuck = work.clone();
    tokio::spawn(async move { stuck.run("mail", secs(5), pending::<Result<(), u8>>()).await });
    for _ in 0..5 {
        assert_eq!(health.status(Live).await, Degraded);
        work.run("tick", secs(5), async { Ok::<_, u8>(()) }).await.unwrap();
        sleep(secs(1)).await;
    }
    assert_eq!(health.status(Live).await, Failing);
    assert!(detail(&health).await.contains("mail has waited 5s (1 in flight, 0 given up)"));
}

#[tokio::test(start_paused = true)]
async fn an_early_error_in_a_named_job_is_a_failure_and_not_a_stuck_job() {
    let work = Work::new();
    let errors = work.errors_within(secs(600));
    let health = health([Check::liveness("work", work.stuck_after(secs(60)))]);
    for _ in 0..20 {
        let job = async {
            sleep(secs(10)).await;
            "no number".parse::<u8>()
        };
        assert!(work.run("parse", secs(60), job).await.is_err());
        assert_eq!(health.status(Live).await, Passing);
    }
    assert_eq!(
        errors.check().await.unwrap_err().private_detail(),
        Some("parse has failed 20 of 20 times, last with ERROR: invalid digit found in string")
    );
}

#[tokio::test(start_paused = true)]
async fn the_names_of_jobs_are_bounded_and_the_worst_few_are_named() {
    let work = Work::new();
    let health = stuck(&work);
    for n in 0..3000 {
        let (work, name) = (work.clone(), format!("job {n}"));
        tokio::spawn(async move { work.run(&name, secs(60), pending::<Result<(), u8>>()).await });
        sleep(ms(1)).await;
    }
    sleep(secs(60)).await;
    assert_eq!(work.open().len(), 1001);
    let detail = detail(&health).await;
    assert!(
        detail.starts_with("job 0 has waited 1m 3s") && detail.contains("and 998 more"),
        "{detail}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_job_that_a_panic_drops_has_failed() {
    let work = Work::new();
    let errors = work.errors_within(secs(60)).min_jobs(1);
    let job = work.begin();
    let task = tokio::spawn(async move {
        let _job = job;
        std::panic::resume_unwind(Box::new(()));
    });
    assert!(task.await.is_err());
    let failure = errors.check().await.unwrap_err();
    assert!(failure.private_detail().unwrap().ends_with("1 of 1 times, last with PANIC"));
}

#[tokio::test(start_paused = true)]
async fn errors_warn_from_half_of_enough_jobs() {
    for (succeeded, failed, status) in [
        (1, 8, Passing),
        (1, 9, Degraded),
        (0, 10, Degraded),
        (50, 50, Degraded),
        (51, 50, Passing),
        (0, 0, Passing),
    ] {
        let work = Work::new();
        let health = health([Check::readiness("errors", work.errors_within(secs(60)))]);
        assert_eq!(health.status(Ready).await, Passing);
        end(&work, 0, failed);
        end(&work, succeeded, 0);
        sleep(ms(250)).await;
        assert_eq!(health.status(Ready).await, status, "{succeeded} and {failed}");
    }
}

#[tokio::test(start_paused = true)]
async fn fail_above_takes_an_instance_out_and_it_returns_without_traffic() {
    let work = Work::new();
    let health = health([Check::readiness("errors", work.errors_within(secs(60)).fail_above(90))]);
    end(&work, 2, 18);
    assert_probe!(health, Ready, Degraded, "errors: ERRORS");
    let values = [("requests", 0.0), ("jobs", 20.0), ("failed", 90.0), ("window", 60.0)];
    assert_eq!(measured(&health).await, values.map(|(name, it)| (name.into(), it)));

    end(&work, 0, 1);
    let report = health.report(Ready).await;
    let failure = report.check("errors").unwrap().failure().unwrap();
    assert_eq!(report.status(), Failing);
    assert!(
        failure.private_detail().unwrap().ends_with("19 of 21 times, last with ERROR: job 0 broke")
    );
    sleep(secs(59)).await;
    assert_eq!(health.status(Ready).await, Failing);
    sleep(secs(1)).await;
    assert!(detail(&health).await.contains("19 times in a row"));
    assert_eq!(health.status(Ready).await, Degraded);
}

#[tokio::test(start_paused = true)]
async fn a_share_at_the_threshold_does_not_flood_the_log() {
    let (work, log) = (Work::new(), Log::capture());
    let health = health([Check::readiness("errors", work.errors_within(secs(60)))]);
    for _ in 0..3000 {
        end(&work, 1, 0);
        health.report(Ready).await;
        end(&work, 0, 1);
        health.report(Ready).await;
        sleep(ms(1)).await;
    }
    assert_eq!(log.lines().len(), 1, "{:?}", log.lines());
}

#[tokio::test(start_paused = true)]
async fn errors_pass_again_below_a_quarter() {
    for (succeeded, status) in [(30, Degraded), (31, Passing)] {
        let work = Work::new();
        let health = health([Check::readiness("errors", work.errors_within(secs(60)))]);
        end(&work, 0, 10);
        assert_eq!(health.status(Ready).await, Degraded);
        end(&work, succeeded, 0);
        assert_eq!(health.report(Ready).await.status(), status);
    }
}

#[tokio::test(start_paused = true)]
async fn a_repeating_watch_shows_new_values_without_a_new_verdict() {
    let work = Work::new();
    let health = stuck(&work);
    let mut reports = health.watch_every(Live, secs(2));
    reports.next().await;
    let _job = work.begin();
    let report = reports.next().await.unwrap();
    assert_eq!(report.check("work").unwrap().measurements()[1].value(), 2.0);
}

#[test]
fn limits_that_make_no_sense_are_refused() {
    let work = Work::new();
    for (check, cause) in [
        (Check::liveness("work", work.stuck_after(secs(0))), "`stuck_after` must be greater"),
        (Check::readiness("work", work.errors_within(secs(0))), "`errors_within` must be greater"),
        (Check::readiness("work", work.errors_within(secs(1)).fail_above(100)), "below 100"),
    ] {
        let error = Health::builder().check(check).build().unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn preflights_hide_no_deadlock_and_other_instant_answers_at_that_rate_do() {
    use healthz_core::adapter::{RequestJob, RouteName};

    for (method, is_live) in [("OPTIONS", false), ("GET", true)] {
        let work = Work::new();
        let health = health([Check::liveness("work", work.stuck_after(secs(60)))]);
        let begin =
            |method| RequestJob::begin(&work, RouteName::new(method, "/", Some("/")), false);
        begin("POST").answer(200, None, || unreachable!());
        let mut hung = Vec::new();
        for _ in 0..70 {
            begin(method).answer(204, None, || unreachable!());
            hung.push(begin("POST"));
            sleep(secs(1)).await;
        }
        assert_eq!(health.report(Live).await.is_healthy(), is_live, "{method}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_short_limit_does_not_judge_a_job_that_began_with_a_long_one() {
    let work = Work::new();
    let health = health([Check::liveness("work", work.stuck_after(secs(600)))]);
    let job = |limit, takes| {
        work.run("export", secs(limit), async move {
            sleep(takes).await;
            Ok::<_, u8>(())
        })
    };
    let probe = async || {
        sleep(secs(6)).await;
        health.report(Live).await.is_healthy()
    };
    assert!(tokio::join!(biased; job(3600, secs(12)), job(2, ms(10)), probe()).2);
    assert!(!tokio::join!(job(2, secs(12)), probe()).1);
}
