//! OpenYurt's checkers and balancer, as `Backends`.

use std::sync::Arc;

use healthz_core::{Backends, BackendsBuilder, Check, Failure, Flag, Heartbeat, gate};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::support::*;

/// Three backends named `a`, `b` and `c`, probed every 10 s.
fn three() -> (BackendsBuilder<char>, [Dependency; 3]) {
    let servers = [(); 3].map(|()| Dependency::up());
    let named = ('a'..).zip(servers.clone());
    (
        named
            .fold(Backends::builder(), |builder, (name, probe)| builder.backend(name, name, probe)),
        servers,
    )
}

async fn started(builder: BackendsBuilder<char>) -> Backends<char> {
    let cloud = builder.build().unwrap();
    cloud.first_verdicts().await;
    cloud
}

fn picks(cloud: &Backends<char>, count: usize) -> String {
    (0..count).map(|_| cloud.pick().unwrap_or('-')).collect()
}

/// Jitter shortens each wait by up to 1 s, so the first nine rounds fall one into each tick.
async fn tick() {
    sleep(secs(10)).await;
}

/// The names of the backends probed during the next tick.
async fn probed(servers: &[Dependency; 3]) -> String {
    let before = servers.clone().map(|server| server.runs());
    tick().await;
    sleep(ms(1)).await;
    ('a'..).zip(0..3).flat_map(|(name, n)| vec![name; servers[n].runs() - before[n]]).collect()
}

#[tokio::test(start_paused = true)]
async fn probing_starts_at_build_and_the_first_probe_decides() {
    let (builder, servers) = three();
    servers[0].fail();
    let cloud = builder.build().unwrap();
    assert!(cloud.pick().is_none() && !cloud.is_healthy());
    sleep(ms(8999)).await;
    assert_eq!(servers.clone().map(|server| server.runs()), [1; 3]);
    assert_eq!(
        ["a", "b", "unknown"].map(|name| cloud.is_backend_healthy(name)),
        [false, true, false]
    );
    assert!(cloud.is_healthy());
    assert_eq!(cloud.report().reason(), "a: DOWN");
    assert_eq!(probed(&servers).await.get(..1), Some("a"));
}

#[tokio::test(start_paused = true)]
async fn one_failure_takes_a_backend_out_and_two_passes_in_a_row_bring_it_back() {
    let (builder, [a, ..]) = three();
    let cloud = started(builder).await;
    for (passes, is_healthy) in
        [(false, false), (true, false), (false, false), (true, false), (true, true)]
    {
        if passes {
            a.pass()
        } else {
            a.fail()
        }
        tick().await;
        assert_eq!(cloud.is_backend_healthy("a"), is_healthy);
    }
}

#[tokio::test(start_paused = true)]
async fn the_thresholds_and_the_interval_can_be_changed() {
    let (builder, [a, ..]) = three();
    let cloud = started(builder.failure_threshold(2).success_threshold(1).every(secs(1))).await;
    for (passes, is_healthy) in [(false, true), (false, false), (true, true)] {
        if passes {
            a.pass()
        } else {
            a.fail()
        }
        sleep(ms(1001)).await;
        assert_eq!(cloud.is_backend_healthy("a"), is_healthy);
    }
}

#[tokio::test(start_paused = true)]
async fn a_silent_backend_delays_no_other_and_is_never_picked_after_its_verdict() {
    let (builder, [a, b, c]) = three();
    a.take(NEVER);
    let (cloud, start) = (builder.timeout(secs(2)).build().unwrap(), Instant::now());
    sleep(ms(1)).await;
    assert_eq!(picks(&cloud, 4), "bcbc");
    cloud.first_verdicts().await;
    assert_eq!(start.elapsed(), secs(2));

    b.take(NEVER);
    c.fail();
    sleep(secs(8)).await;
    assert_eq!(picks(&cloud, 2), "bb");
    sleep(secs(2)).await;
    assert_eq!(picks(&cloud, 2), "--");
}

#[tokio::test(start_paused = true)]
async fn a_verdict_too_old_to_trust_is_not_healthy() {
    let (builder, servers) = three();
    let cloud = started(builder.timeout(NEVER).max_age(secs(30))).await;
    let health = health([Check::readiness("cloud", cloud.clone())]);
    let mut watch = health.watch(Ready);
    watch.next().await;
    servers.iter().for_each(|server| server.take(NEVER));
    let start = Instant::now();
    assert_eq!(watch.next().await.unwrap().reason(), "cloud: DOWN a (STALE), b (STALE), c (STALE)");
    assert_eq!((start.elapsed(), cloud.pick()), (secs(30), None));
}

#[tokio::test(start_paused = true)]
async fn round_robin_moves_past_its_pick_and_stays_put_when_there_is_none() {
    let flags = [(); 3].map(|()| Flag::new());
    let named = ('a'..).zip(flags.clone());
    let cloud = named
        .fold(Backends::builder(), |builder, (name, flag)| builder.backend(name, name, flag))
        .build()
        .unwrap();
    flags.iter().for_each(Flag::pass);
    assert_eq!(picks(&cloud, 4), "abca");
    flags.iter().for_each(|flag| flag.fail(Failure::new("DOWN")));
    assert_eq!(picks(&cloud, 2), "--");
    flags.iter().for_each(Flag::pass);
    assert_eq!(picks(&cloud, 1), "b");
    flags[2].fail(Failure::new("DOWN"));
    assert_eq!(picks(&cloud, 3), "aba");
}

#[tokio::test(start_paused = true)]
async fn priority_takes_the_first_healthy_and_fails_back_at_once() {
    let (builder, [a, ..]) = three();
    let cloud = started(builder.by_priority().success_threshold(1)).await;
    assert_eq!(picks(&cloud, 2), "aa");
    a.fail();
    tick().await;
    assert_eq!(picks(&cloud, 2), "bb");
    a.pass();
    tick().await;
    assert_eq!(picks(&cloud, 2), "aa");
    assert_eq!(a.runs(), 3);
}

#[tokio::test(start_paused = true)]
async fn as_a_source_it_needs_its_quorum_and_says_which_are_down() {
    type Quorum = fn(BackendsBuilder<char>) -> BackendsBuilder<char>;
    let quorums: [(Quorum, _); 3] = [
        (|any| any, [Degraded, Degraded, Failing]),
        (|builder| builder.require(2), [Degraded, Failing, Failing]),
        (BackendsBuilder::require_all, [Failing; 3]),
    ];
    let reasons = [
        "cloud: DOWN a (DOWN)",
        "cloud: DOWN a (DOWN), b (DOWN)",
        "cloud: DOWN a (DOWN), b (DOWN), c (DOWN)",
    ];
    for (quorum, statuses) in quorums {
        let (builder, servers) = three();
        servers[2].take(ms(100));
        let health = health([Check::readiness("cloud", quorum(builder).build().unwrap())]);
        assert_eq!(timed(&health, Ready).await, (Passing, ms(100)));
        servers[2].take(ms(0));
        sleep(ms(1)).await;
        for n in 0..3 {
            servers[n].fail_with(Failure::new("DOWN").detail("no route"));
            tick().await;
            assert_probe!(health, Ready, statuses[n], reasons[n]);
        }
        let report = health.report(Ready).await;
        let check = report.check("cloud").unwrap();
        assert_eq!(
            check.failure().unwrap().private_detail(),
            Some("a: no route; b: no route; c: no route")
        );
        assert!(check.history().count() >= 5, "each change is recorded, probed or not");
    }
}

#[tokio::test(start_paused = true)]
async fn it_is_pending_only_while_the_missing_verdicts_could_make_the_quorum() {
    let (builder, [a, b, c]) = three();
    a.fail();
    b.take(secs(2));
    c.take(secs(4));
    c.fail();
    let health = health([Check::liveness("cloud", builder.require(2).build().unwrap())]);
    assert_eq!(timed(&health, Live).await, (Degraded, ms(800)));
    sleep(secs(2)).await;
    assert_probe!(health, Live, Degraded, "cloud: PENDING");
    sleep(secs(2)).await;
    assert_probe!(health, Live, Failing, "cloud: DOWN a (DOWN), c (DOWN)");
}

#[tokio::test(start_paused = true)]
async fn backends_come_and_go_while_running() {
    let (builder, [a, ..]) = three();
    let cloud = started(builder).await;
    let health = health([Check::readiness("cloud", cloud.clone())]);
    assert!(
        cloud
            .add("a", 'x', Dependency::up())
            .unwrap_err()
            .to_string()
            .starts_with(r#"backend "a": duplicate"#)
    );
    assert_eq!(["a", "b", "c", "c"].map(|name| cloud.remove(name)), [true, true, true, false]);
    assert_probe!(health, Ready, Failing, "cloud: TOO_FEW");
    assert_eq!(cloud.pick(), None);
    cloud.add("d", 'd', Dependency::up()).unwrap();
    assert_probe!(health, Ready, Passing, "");
    tick().await;
    assert_eq!((picks(&cloud, 2), a.runs()), ("dd".into(), 1));
}

#[tokio::test(start_paused = true)]
async fn the_hook_hears_of_every_failed_probe_even_if_it_panics() {
    let ((builder, [a, b, _]), flag) = (three(), Flag::new());
    let heard = Arc::new(Mutex::new(Vec::new()));
    let log = heard.clone();
    a.fail();
    b.fail_with(Failure::warning("SLOW"));
    let _cloud = started(builder.backend("flag", 'f', flag.clone()).on_failure(
        move |name, value, failure| {
            log.lock().push(format!("{name} {value} {failure}"));
            panic!("in the hook");
        },
    ))
    .await;
    tick().await;
    a.take(NEVER);
    sleep(secs(15)).await;
    flag.fail(Failure::new("OFF"));
    assert_eq!(*heard.lock(), ["a a DOWN", "a a DOWN", "a a TIMEOUT", "flag f OFF"]);
}

#[tokio::test(start_paused = true)]
async fn a_silent_kubelet_closes_the_gate_for_all_backends_and_rise_applies_afterwards() {
    let (kubelet, server, hook) =
        (Heartbeat::unarmed(secs(35)), Dependency::up(), Arc::new(Mutex::new(0)));
    let failures = hook.clone();
    let builder = Backends::builder()
        .backend("a", 'a', gate(kubelet.clone(), server.clone()))
        .backend("b", 'b', gate(kubelet.clone(), server.clone()))
        .on_failure(move |_, _, _| *failures.lock() += 1);
    let cloud = started(builder).await;
    kubelet.arm();
    sleep(secs(35)).await;
    assert_eq!((picks(&cloud, 2), server.runs()), ("ab".into(), 8));
    sleep(secs(5)).await;
    assert_eq!((picks(&cloud, 2), server.runs(), *hook.lock()), ("--".into(), 8, 2));
    kubelet.beat();
    tick().await;
    assert_eq!(picks(&cloud, 2), "--");
    tick().await;
    assert_eq!(picks(&cloud, 2), "ab");
}

#[tokio::test(start_paused = true)]
async fn in_rotation_each_round_stops_at_the_first_success() {
    let (builder, servers) = three();
    let cloud = started(builder.stop_at_first_success()).await;
    for expected in ["a", "b", "c", "a"] {
        assert_eq!(probed(&servers).await, expected);
        assert_eq!(picks(&cloud, 3), "abc");
    }

    let (builder, servers) = three();
    servers[0].fail();
    let cloud = started(builder.stop_at_first_success()).await;
    for expected in ["ab", "c", "ab", "c"] {
        assert_eq!(probed(&servers).await, expected);
    }
    // A success ends the round even if it is short of rise.
    servers[0].pass();
    assert_eq!(probed(&servers).await, "a");
    assert!(!cloud.is_backend_healthy("a"));
    servers.iter().for_each(Dependency::fail);
    assert_eq!(probed(&servers).await, "abc");
}

#[tokio::test(start_paused = true)]
async fn in_rotation_silent_backends_do_not_use_up_the_round() {
    let (builder, [a, b, c]) = three();
    let _cloud = started(builder.stop_at_first_success().every(secs(3)).timeout(secs(60))).await;
    a.take(NEVER);
    b.take(NEVER);
    sleep(ms(5100)).await;
    assert_eq!(c.starts()[1] - a.starts()[1], secs(2));
}

#[tokio::test(start_paused = true)]
async fn in_rotation_a_verdict_lasts_one_full_cycle_and_no_longer() {
    let (builder, servers) = three();
    let cloud = started(builder.stop_at_first_success().every(secs(100)).timeout(NEVER)).await;
    servers.iter().for_each(|server| server.take(NEVER));
    sleep(secs(359)).await;
    assert_eq!(picks(&cloud, 3), "abc");
    sleep(secs(1)).await;
    assert_eq!(picks(&cloud, 1), "-");
}

#[tokio::test(start_paused = true)]
async fn in_rotation_removing_backends_does_not_make_the_others_stale() {
    let (builder, _) = three();
    let cloud = started(builder.stop_at_first_success().every(secs(100))).await;
    sleep(secs(250)).await;
    cloud.remove("a");
    cloud.remove("b");
    assert_eq!(picks(&cloud, 1), "c");
}

#[tokio::test(start_paused = true)]
async fn in_rotation_no_cached_result_stands_in_for_a_write() {
    let server = Dependency::up();
    let _cloud = started(
        Backends::builder()
            .backend("a", 'a', server.clone())
            .every(ms(100))
            .stop_at_first_success(),
    )
    .await;
    sleep(ms(410)).await;
    assert_eq!(server.runs(), 5);
}

#[tokio::test(start_paused = true)]
async fn in_rotation_a_handle_takes_no_turn() {
    let (handle, server) = (healthz_core::Alarm::new(), Dependency::up());
    let builder = Backends::builder().backend("a", 'a', handle).backend("b", 'b', server.clone());
    let _cloud = started(builder.stop_at_first_success()).await;
    sleep(secs(41)).await;
    assert_eq!(server.runs(), 5);
}

#[tokio::test(start_paused = true)]
async fn dropping_the_last_clone_ends_the_probing() {
    for rotates in [false, true] {
        let (builder, servers) = three();
        drop(started(if rotates { builder.stop_at_first_success() } else { builder }).await);
        sleep(ms(1)).await;
        assert_eq!((live_tasks(), probed(&servers).await), (0, "".into()));
    }
}

#[test]
fn a_senseless_setup_is_an_error() {
    for (builder, cause) in [
        (Backends::builder(), "at least one backend"),
        (three().0.require(0), "`require` must"),
        (three().0.require(4), "`require` is 4, more than the 3 given"),
        (three().0.every(ms(0)), "`every` must"),
        (three().0.every(ms(0)).stop_at_first_success(), "`every` must"),
        (three().0.timeout(ms(0)), "`timeout` must"),
        (three().0.success_threshold(0), "`success_threshold` must"),
        (three().0.backend("a", 'a', Flag::new()), r#"backend "a": duplicate"#),
        (three().0.backend("a b", 'a', Flag::new()), r#"backend "a b": a name cannot"#),
        (three().0.require(3), "no tokio runtime"),
    ] {
        let message = builder.build().unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let cloud = three().0.runtime(runtime.handle().clone()).build().unwrap();
    runtime.block_on(cloud.first_verdicts());
    assert_eq!(picks(&cloud, 3), "abc");
}
