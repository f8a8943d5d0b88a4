//! Gardener's watchdog, as a heartbeat.

use healthz_core::{Check, Failure, Health, Heartbeat};

use crate::support::*;

fn watching(beat: &Heartbeat) -> Health {
    health([Check::liveness("loop", beat.clone())])
}

#[tokio::test(start_paused = true)]
async fn it_passes_until_its_limit_has_elapsed_since_creation_or_the_last_beat() {
    let beat = Heartbeat::new(secs(20));
    let health = watching(&beat);
    for _ in 0..2 {
        sleep(ms(19_999)).await;
        assert_probe!(health, Live, Passing, "");
        sleep(ms(1)).await;
        assert_probe!(health, Live, Failing, "loop: STALE");
        beat.beat();
        assert_probe!(health, Live, Passing, "");
    }
    for _ in 0..5 {
        sleep(secs(19)).await;
        beat.beat();
    }
    assert_probe!(health, Live, Passing, "");
}

#[tokio::test(start_paused = true)]
async fn a_reported_failure_counts_at_once_and_stays_until_the_next_beat() {
    let beat = Heartbeat::new(secs(20));
    let health = watching(&beat);
    beat.fail(Failure::new("STOPPED"));
    beat.fail(Failure::new("STOPPED"));
    assert_probe!(health, Live, Failing, "loop: STOPPED");
    sleep(secs(60)).await;
    assert_probe!(health, Live, Failing, "loop: STOPPED");
    beat.beat();
    sleep(secs(19)).await;
    assert_probe!(health, Live, Passing, "");
}

#[tokio::test(start_paused = true)]
async fn a_reported_warning_does_not_hide_staleness() {
    let beat = Heartbeat::new(secs(20));
    let health = watching(&beat);
    beat.fail(Failure::warning("SLOW"));
    assert_probe!(health, Live, Degraded, "loop: SLOW");
    sleep(secs(20)).await;
    assert_probe!(health, Live, Failing, "loop: STALE");
}

#[tokio::test(start_paused = true)]
async fn an_unarmed_one_passes_for_ever_and_only_the_first_arming_starts_the_limit() {
    let beat = Heartbeat::unarmed(secs(20));
    let health = watching(&beat);
    beat.beat();
    sleep(secs(3600)).await;
    assert_probe!(health, Live, Passing, "");
    beat.fail(Failure::new("DOWN"));
    assert_probe!(health, Live, Failing, "loop: DOWN");
    beat.arm();
    sleep(secs(19)).await;
    assert_probe!(health, Live, Passing, "");
    beat.arm();
    sleep(secs(1)).await;
    assert_probe!(health, Live, Failing, "loop: STALE");
}

#[tokio::test(start_paused = true)]
async fn a_pending_one_is_unready_but_alive_until_its_first_beat() {
    let beat = Heartbeat::pending(secs(20));
    let health = watching(&beat);
    sleep(secs(3600)).await;
    assert_probe!(health, Ready, Failing, "loop: PENDING");
    assert_probe!(health, Live, Degraded, "loop: PENDING");
    beat.beat();
    assert_probe!(health, Ready, Passing, "");
}

#[tokio::test(start_paused = true)]
async fn an_unsynced_cache_is_unready_after_a_minute_and_dead_after_three() {
    let synced = Heartbeat::new(secs(60));
    let health = health([Check::readiness("cache", synced.clone()).restart_after(secs(120))]);
    // A sync clears the clock, although no probe saw the gap or its end.
    sleep(secs(170)).await;
    synced.beat();
    sleep(secs(59)).await;
    assert_probe!(health, Ready, Passing, "");
    sleep(secs(120)).await;
    assert_probe!(health, Ready, Failing, "cache: STALE");
    assert_probe!(health, Live, Passing, "");
    sleep(secs(1)).await;
    assert_probe!(health, Live, Failing, "cache: STALE");
    synced.beat();
    assert_probe!(health, Live, Passing, "");
}

#[tokio::test(start_paused = true)]
async fn a_failure_reported_while_stale_continues_the_same_outage() {
    let synced = Heartbeat::new(secs(60));
    let health = health([Check::readiness("cache", synced.clone()).restart_after(secs(120))]);
    sleep(secs(180)).await;
    synced.fail(Failure::new("UNSYNCED"));
    assert_probe!(health, Live, Failing, "cache: UNSYNCED");
}

#[tokio::test(start_paused = true)]
async fn a_cache_whose_source_is_down_costs_readiness_while_renewals_keep_liveness() {
    let (renewed, synced) = (Heartbeat::new(secs(20)), Heartbeat::new(secs(60)));
    let health =
        health([Check::liveness("lease", renewed.clone()), Check::readiness("cache", synced)]);
    for _ in 0..100 {
        sleep(secs(2)).await;
        renewed.beat();
    }
    assert_probe!(health, Live, Passing, "");
    assert_probe!(health, Ready, Failing, "cache: STALE");
}

#[tokio::test(start_paused = true)]
async fn one_heartbeat_for_each_owner_passes_only_if_all_present_owners_report_success() {
    let (health, a, b) = (health([]), Heartbeat::new(secs(10)), Heartbeat::new(secs(10)));
    assert_probe!(health, Live, Passing, "");
    health.add(Check::liveness("a", a.clone())).unwrap();
    health.add(Check::liveness("b", b.clone())).unwrap();
    sleep(secs(10)).await;
    a.beat();
    assert_probe!(health, Live, Failing, "b: STALE");
    b.beat();
    b.fail(Failure::new("DOWN"));
    assert_probe!(health, Live, Failing, "b: DOWN");
    health.remove("b");
    assert_probe!(health, Live, Passing, "");
}

#[tokio::test(start_paused = true)]
async fn a_limit_of_never_never_goes_stale() {
    let health = watching(&Heartbeat::new(NEVER));
    sleep(secs(365 * 86_400)).await;
    assert_probe!(health, Live, Passing, "");
}

#[tokio::test(start_paused = true)]
async fn a_warning_ends_neither_the_wait_for_the_first_beat_nor_a_failure() {
    let beat = Heartbeat::pending(secs(20));
    let health = health([Check::liveness("loop", beat.clone())]);
    beat.fail(Failure::warning("SLOW"));
    for _ in 0..2 {
        assert_probe!(health, Ready, Failing, "loop: PENDING");
        assert_probe!(health, Live, Degraded, "loop: PENDING");
        sleep(secs(3600)).await;
    }
    beat.beat();
    beat.fail(Failure::warning("SLOW"));
    assert_probe!(health, Ready, Degraded, "loop: SLOW");
    beat.fail(Failure::new("DOWN"));
    beat.fail(Failure::warning("SLOW"));
    assert_probe!(health, Ready, Failing, "loop: DOWN");
}
