//! A setup that makes no sense is an error that names the check and the cause.

use healthz_core::{Alarm, Check, Flag, Health, Heartbeat, Watchdog, gate};

use crate::support::*;

fn named(name: &str) -> Check {
    Check::readiness(name, Dependency::up())
}

fn error(checks: impl IntoIterator<Item = Check>) -> String {
    checks
        .into_iter()
        .fold(Health::builder(), |builder, check| builder.check(check))
        .build()
        .unwrap_err()
        .to_string()
}

#[test]
fn names_follow_the_grammar() {
    for good in ["a", "A-z_0.9:x", "a/b/c", "...", ".a/b.", "Shutdown", &"x".repeat(128)] {
        assert!(
            Health::builder()
                .check(named(good))
                .check(named("other").group(format!("g/{}", &good[..1]).replace('.', "x")))
                .build()
                .is_ok(),
            "{good}"
        );
    }
    let too_long = "x".repeat(129);
    for (bad, cause) in [
        ("", "cannot be empty"),
        (&too_long, "at most 128"),
        ("my db", "' '"),
        ("a\nb", "'\\n'"),
        ("é", "'é'"),
        ("a,b", "','"),
        ("/a", "parts"),
        ("a/", "parts"),
        ("a//b", "parts"),
        ("a/./b", "parts"),
        ("..", "parts"),
    ] {
        for message in [error([named(bad)]), error([named("db").group(bad)])] {
            assert!(message.contains(&format!("{bad:?}")) && message.contains(cause), "{message}");
        }
    }
}

#[test]
fn checks_and_groups_share_one_set_of_names() {
    assert_eq!(
        error([named("db"), named("db")]),
        r#"check "db": duplicate name: another check has it already"#
    );
    assert!(error([named("shutdown")]).contains("reserved"));
    assert!(error([named("a").group("db"), named("db")]).contains("a group has it"));
    for checks in [
        vec![named("db"), named("a").group("db")],
        vec![named("a").group("a")],
        vec![named("a").group("shutdown")],
    ] {
        assert!(error(checks).starts_with(r#"check "a": group"#));
    }
}

#[test]
fn senseless_options_are_named() {
    let flag = || Check::readiness("db", Flag::new());
    for (check, cause) in [
        (named("db").timeout(ms(0)), "`timeout` must be greater than zero"),
        (named("db").every(ms(0)), "`every` must"),
        (named("db").max_age(ms(0)), "`max_age` must"),
        (named("db").failure_threshold(0), "`failure_threshold` must"),
        (named("db").success_threshold(0), "`success_threshold` must"),
        (
            named("db").every(secs(10)).max_age(secs(9)),
            "`max_age` (9s) must be longer than `every` (10s)",
        ),
        (named("db").every(secs(9)).max_age(secs(9)), "longer than `every` (9s)"),
        (
            named("db").max_age(secs(1)).failure_threshold(2),
            "TTL (1s), or each run comes after a gap and `failure_threshold`",
        ),
        (named("db").max_age(secs(1)).success_threshold(2), "`success_threshold` has no effect"),
        (
            named("db").max_age(secs(5)).failure_ttl(secs(5)).restart_after(secs(9)),
            "`restart_after` has no effect",
        ),
        (Check::liveness("db", Flag::new()).restart_after(secs(1)), "this is a liveness check"),
        (Check::startup("db", Flag::new()).restart_after(secs(1)), "this is a startup check"),
        (flag().ttl(secs(1)), "`ttl` does not apply to a handle"),
        (flag().failure_ttl(secs(1)), "`failure_ttl` does not"),
        (flag().timeout(secs(1)), "`timeout` does not"),
        (flag().every(secs(1)), "`every` does not"),
        (flag().max_age(secs(1)), "`max_age` does not"),
        (Check::readiness("db", Alarm::new()).failure_threshold(2), "`failure_threshold` does not"),
        (
            Check::readiness("db", Heartbeat::new(secs(1))).success_threshold(2),
            "`success_threshold` does not",
        ),
        (Check::readiness("db", Heartbeat::new(ms(0))), "heartbeat's limit"),
        (Check::readiness("db", Watchdog::runtime(ms(0))), "watchdog's limit"),
        (Check::readiness("db", gate(Heartbeat::new(ms(0)), Flag::new())), "heartbeat's limit"),
        (Check::readiness("db", gate(Flag::new(), Heartbeat::new(ms(0)))), "heartbeat's limit"),
    ] {
        let message = error([check]);
        assert!(message.starts_with(r#"check "db": "#) && message.contains(cause), "{message}");
    }
    assert!(
        Health::builder()
            .check(named("db").max_age(secs(1)).failure_threshold(1).success_threshold(1))
            .build()
            .is_ok()
    );
    let error = Health::builder().deadline(ms(0)).build().unwrap_err();
    assert_eq!(format!("{error:?}"), "ConfigError(`deadline` must be greater than zero)");
    assert!(
        Health::builder()
            .timeout(ms(0))
            .build()
            .unwrap_err()
            .to_string()
            .contains("default `timeout`")
    );
}

#[tokio::test(start_paused = true)]
async fn a_failed_build_or_add_starts_and_changes_nothing() {
    let db = Dependency::down();
    assert!(error([db.db().every(secs(1)), db.db()]).contains("duplicate"));
    let health = health([Dependency::up().db()]);
    assert!(health.add(db.db().every(secs(1)).group("stores")).is_err());
    health.add(named("stores")).unwrap();
    sleep(secs(5)).await;
    assert_probe!(health, Ready, Passing, "");
    assert_eq!(db.runs(), 0);
}
