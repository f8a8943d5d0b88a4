//! Settings, from TOML and from JSON.

use healthz_core::{Check, Flag, Health, HealthBuilder, Settings};

use crate::support::*;

type Parse = fn(&str) -> Result<Settings, String>;

/// Every key of format version 1, as users store it. These files must always open, so they are never
/// edited. A later key has a test of its own.
const FILES: [(&str, Parse); 2] = [
    (include_str!("settings/all_keys.toml"), toml),
    (include_str!("settings/all_keys.json"), json),
];

fn toml(text: &str) -> Result<Settings, String> {
    toml::from_str(text).map_err(|error| error.to_string())
}

fn json(text: &str) -> Result<Settings, String> {
    serde_json::from_str(text).map_err(|error| error.to_string())
}

fn with(settings: &str, check: Check) -> Result<Health, String> {
    Health::builder()
        .check(check)
        .settings(toml(settings)?)
        .build()
        .map_err(|error| error.to_string())
}

#[tokio::test(start_paused = true)]
async fn every_key_wins_over_the_code() {
    for (text, parse) in FILES {
        let [db, queue, plain] = [(); 3].map(|()| Dependency::up());
        let health = Health::builder()
            .settings(parse(text).unwrap())
            .check(db.db().ttl(NEVER).timeout(NEVER).optional())
            .check(Check::readiness("mq/jobs", queue.clone()))
            .check(Check::liveness("plain", plain.clone()))
            .ttl(NEVER)
            .deadline(NEVER)
            .build()
            .unwrap();
        assert_probe!(health, Ready, Passing, "");

        // The defaults: ttl, deadline, timeout and failure_ttl.
        plain.take(NEVER);
        sleep(secs(2)).await;
        assert_eq!(timed(&health, Live).await, (Passing, ms(500)));
        sleep(ms(2600)).await;
        assert_probe!(health, Live, Failing, "plain: TIMEOUT");
        plain.take(ms(0));
        assert_probe!(health, Live, Failing, "plain: TIMEOUT");
        sleep(ms(150)).await;
        assert_probe!(health, Live, Passing, "");

        // `db`: ttl, both thresholds, failure_ttl, tolerate, optional and restart_after.
        db.fail();
        for (wait, status) in
            [(ms(5000), Degraded), (ms(100), Degraded), (ms(9999), Degraded), (ms(1), Failing)]
        {
            sleep(wait).await;
            assert_eq!(health.report(Ready).await.status(), status);
        }
        sleep(secs(20)).await;
        assert_probe!(health, Live, Failing, "db: DOWN");
        health.report(Ready).await;
        db.pass();
        for status in [Failing, Failing, Passing] {
            sleep(secs(5)).await;
            assert_eq!(health.report(Ready).await.status(), status);
        }

        // `mq/jobs`: every, timeout, max_age and optional.
        queue.take(NEVER);
        sleep(secs(120)).await;
        assert_probe!(health, Ready, Degraded, "mq/jobs: STALE");
        assert_eq!(queue.runs(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn durations_read_as_people_write_them() {
    for (text, millis) in [
        ("500ms", 500),
        ("1.5s", 1500),
        ("1m 30s", 90_000),
        ("1m30s", 90_000),
        (" 2 s ", 2000),
        ("2 minutes", 120_000),
        ("0.5h", 1_800_000),
        ("1000000000ns", 1000),
        ("0.007s", 7),
        ("1.1h 0.25min 3msec", 3_975_003),
    ] {
        let settings = format!("deadline = 'Never'\ntimeout = '{text}'");
        let health = with(&settings, Dependency::slow(NEVER).db()).unwrap();
        assert_eq!(timed(&health, Ready).await, (Failing, ms(millis)), "{text}");
    }
}

#[tokio::test(start_paused = true)]
async fn options_can_be_switched_off_and_apply_again_to_a_check_that_is_added_back() {
    let db = Dependency::up();
    let check = || db.db().every(secs(1)).tolerate(NEVER).restart_after(ms(1));
    let health = with("[checks.db]\nevery = 'off'\ntolerate = false\nrestart_after = 'OFF'\nfailure_threshold = '1'", check()).unwrap();
    health.remove("db");
    health.add(check()).unwrap();
    assert_probe!(health, Ready, Passing, "");
    db.fail();
    sleep(secs(10)).await;
    assert_probe!(health, Ready, Failing, "db: DOWN");
    sleep(ms(10)).await;
    assert_probe!(health, Live, Passing, "");
    assert_eq!(db.runs(), 2);
}

#[test]
fn a_mistake_is_an_error_that_names_its_key() {
    for (in_toml, in_json, message) in [
        ("tll = '1s'", r#"{"tll":"1s"}"#, "`tll`: unknown key; the keys are deadline,"),
        (
            "checks.db.tmeout = '1s'",
            r#"{"checks":{"db":{"tmeout":"1s"}}}"#,
            "`checks.db.tmeout`: unknown key",
        ),
        (
            "checks.db.ttl = 5",
            r#"{"checks":{"db":{"ttl":5}}}"#,
            r#"`checks.db.ttl`: 5 has no unit; write "5s" or "5ms""#,
        ),
        ("ttl = 1.5", r#"{"ttl":1.5}"#, "`ttl`: 1.5 has no unit"),
        ("ttl = '0'", r#"{"ttl":"0"}"#, "`ttl`: 0 has no unit"),
        ("ttl = '1m 30'", r#"{"ttl":"1m 30"}"#, "`ttl`: expected a duration"),
        ("ttl = '1M'", r#"{"ttl":"1M"}"#, "capital M"),
        ("ttl = '1 5s'", r#"{"ttl":"1 5s"}"#, r#"found "1 5s""#),
        (
            "ttl = '18446744073709551615s 1000ms'",
            r#"{"ttl":"18446744073709551615s 500ms 500ms"}"#,
            "expected a duration",
        ),
        ("ttl = '1.2.3s'", r#"{"ttl":"1.2.3s"}"#, "expected a duration"),
        ("ttl = 's'", r#"{"ttl":"s"}"#, "expected a duration"),
        ("ttl = ''", r#"{"ttl":""}"#, "expected a duration"),
        ("ttl = '1,5s'", r#"{"ttl":"1,5s"}"#, r#"found "1,5s""#),
        ("ttl = '-1s'", r#"{"ttl":"-1s"}"#, "is negative"),
        ("ttl = 'off'", r#"{"ttl":"off"}"#, r#"found "off""#),
        ("ttl = ['1s']", r#"{"ttl":["1s"]}"#, "found a list"),
        ("ttl.secs = 1", r#"{"ttl":{"secs":1}}"#, "found a table"),
        ("checks = 1", r#"{"checks":1}"#, "`checks`: expected a table"),
        (
            "checks.db.optional = 'yes'",
            r#"{"checks":{"db":{"optional":"yes"}}}"#,
            "expected true or false",
        ),
        (
            "checks.db.failure_threshold = -1",
            r#"{"checks":{"db":{"failure_threshold":-1}}}"#,
            "expected a whole number",
        ),
    ] {
        for error in [toml(in_toml).unwrap_err(), json(in_json).unwrap_err()] {
            assert!(error.contains(message), "{error}");
        }
    }
    assert!(
        json(r#"{"checks":{"db":{},"db":{}}}"#).unwrap_err().contains("`checks.db`: given twice")
    );
    assert!(json(r#"{"ttl":null}"#).unwrap_err().contains("found nothing"));
    assert!(json("[]").unwrap_err().starts_with("health settings: expected a table"));
    assert!(json(r#"{"checks":null}"#).is_ok() && toml("").is_ok());
}

#[test]
fn settings_that_do_not_fit_the_checks_fail_the_build() {
    let error = |settings, check| with(settings, check).unwrap_err();
    let db = || Dependency::up().db();
    assert_eq!(
        error("[checks.bd]", db()),
        r#"unknown check "bd": the settings name it, but the checks are {"db"}"#
    );
    assert_eq!(
        error("checks.db.timeout = '0s'", db()),
        r#"check "db": `timeout` must be greater than zero"#
    );
    assert!(error("checks.db.ttl = '1s'", Check::readiness("db", Flag::new())).contains("handle"));
}

/// Builds failing checks with these names, and gives those that the settings have made optional.
async fn made_optional(settings: &str, names: &[&str]) -> Result<Vec<String>, String> {
    let checks = names.iter().map(|&name| Check::readiness(name, Dependency::down()));
    let builder = checks.fold(Health::builder(), HealthBuilder::check).settings(toml(settings)?);
    let report = builder.build().map_err(|error| error.to_string())?.report(Ready).await;
    let optional = report.checks().filter(|check| check.status() == Degraded);
    Ok(optional.map(|check| check.name().to_owned()).collect())
}

#[tokio::test(start_paused = true)]
async fn a_key_matches_a_name_whatever_its_case_and_punctuation() {
    let names = ["NOSPACE", "replica-lag", "mq/jobs", "api.v2", "kafka:Orders", "app::cache", "db"];
    let keys = ["nospace", "replica_lag", "mq_jobs", "API_V2", "kafka_orders", "app_cache", "DB"];
    for (key, name) in keys.into_iter().zip(names) {
        let settings = format!("checks.{key}.optional = true");
        assert_eq!(made_optional(&settings, &names).await.unwrap(), [name]);
    }
    for key in ["replicalag", "no_space", "db_", "'d b'", "''", "shutdown"] {
        let error = made_optional(&format!("[checks.{key}]"), &names).await.unwrap_err();
        assert!(error.starts_with("unknown check"), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_exact_name_wins_and_an_ambiguous_key_names_every_check_that_it_could_mean() {
    let names = ["Replica.Lag", "replica-lag", "replica_lag"];
    for name in names {
        let settings = format!("checks.'{name}'.optional = true");
        assert_eq!(made_optional(&settings, &names).await.unwrap(), [name]);
    }
    assert_eq!(
        made_optional("checks.replica_lag.optional = true", &names[..2]).await.unwrap_err(),
        r#"ambiguous check "replica_lag": in the settings it could mean "Replica.Lag" or "replica-lag"; write the exact name"#
    );
}

#[tokio::test(start_paused = true)]
async fn two_keys_for_one_check_add_up_and_a_variable_s_spelling_or_else_the_exact_one_wins() {
    let optional = async |settings| made_optional(settings, &["Db"]).await.map(|names| names.len());
    for (settings, expected) in [
        ("checks.Db.ttl = '1s'\nchecks.db.optional = true", 1),
        ("checks.Db.optional = true\nchecks.db.ttl = '1s'", 1),
        ("checks.DB.optional = true\nchecks.db.optional = true", 1),
        ("checks.Db.optional = true\nchecks.db.optional = false", 0),
        ("checks.DB.optional = false\nchecks.db.optional = true", 0),
        ("checks.Db.optional = false\nchecks.DB.optional = true", 1),
        ("checks.Db.optional = false\nchecks.dB.optional = true", 0),
        ("checks.dB.optional = false\nchecks.Db.optional = false\nchecks.db.optional = true", 1),
    ] {
        assert_eq!(optional(settings).await, Ok(expected), "{settings}");
    }
    let neither = "checks.Mq-Jobs.optional = true\nchecks.mq-jobs.optional = false";
    assert_eq!(
        made_optional(neither, &["mq/jobs"]).await.unwrap_err(),
        r#"check "mq/jobs": the settings for "Mq-Jobs" and "mq-jobs" both mean it, and give one option two values"#
    );
}

#[tokio::test(start_paused = true)]
async fn a_variable_wins_over_the_file_in_capitals_as_in_lower_case() {
    for (name, in_file, variable) in [
        ("replica-lag", "replica-lag", "REPLICA_LAG"),
        ("replica-lag", "replica-lag", "replica_lag"),
        ("replica-lag", "replica_lag", "REPLICA_LAG"),
        ("db", "db", "DB"),
        ("NOSPACE", "NOSPACE", "nospace"),
    ] {
        for wanted in [false, true] {
            let settings = format!(
                "checks.{in_file}.optional = {}\nchecks.{variable}.optional = {wanted}",
                !wanted
            );
            let optional = made_optional(&settings, &[name]).await.unwrap();
            assert_eq!(optional.len(), usize::from(wanted), "{settings}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_stays_with_the_check_that_it_matched_at_the_build() {
    let check = |name| Check::readiness(name, Dependency::down());
    let health = with("checks.nospace.optional = true", check("NOSPACE")).unwrap();
    health.remove("NOSPACE");
    health.add(check("NOSPACE")).unwrap();
    assert_probe!(health, Ready, Degraded, "NOSPACE: DOWN");
    health.add(check("nospace")).unwrap();
    assert_probe!(health, Ready, Failing, "nospace: DOWN");
}

#[tokio::test(start_paused = true)]
async fn enabled_switches_a_check_off_or_on_whatever_the_code_says() {
    let db = Dependency::down();
    let health = with("checks.db.enabled = false", db.db().every(secs(1))).unwrap();
    sleep(secs(10)).await;
    assert_probe!(health, Ready, Passing, "");
    assert!(!health.report(Ready).await.check("db").unwrap().is_enabled());
    assert_eq!(db.runs(), 0);

    let health = with("checks.db.enabled = 'TRUE'", db.db().enabled(false)).unwrap();
    assert_probe!(health, Ready, Failing, "db: DOWN");
    let health = with("checks.db.enabled = false", Check::startup("db", Flag::new())).unwrap();
    assert_probe!(health, Startup, Passing, "");

    assert!(toml("checks.db.enabled = 'no'").unwrap_err().contains("expected true or false"));
    assert!(toml("enabled = false").unwrap_err().contains("`enabled`: unknown key"));
}

#[tokio::test(start_paused = true)]
async fn on_request_a_check_that_the_service_lacks_is_left_out_and_other_errors_stay() {
    let fleet = |allow| {
        format!("allow_unknown_checks = {allow}\nchecks.db.optional = true\nchecks.mq.ttl = '1s'")
    };
    assert_eq!(made_optional(&fleet("true"), &["db", "cache"]).await.unwrap(), ["db"]);
    for (allow, names, error) in [
        ("false", &["db"][..], "unknown check \"mq\""),
        ("true", &["Db", "DB"], "ambiguous check \"db\""),
    ] {
        assert!(made_optional(&fleet(allow), names).await.unwrap_err().starts_with(error));
    }
    assert!(toml(&fleet("'warn'")).unwrap_err().contains("expected true or false"));
    assert!(toml(&(fleet("true") + "\nchecks.mq.tll = '1s'")).unwrap_err().contains("unknown key"));
}

#[test]
fn a_message_is_short_and_right_whatever_was_typed() {
    let error = |text: String| {
        let json = serde_json::from_str::<Settings>(&text).map_err(|error| error.to_string());
        let built =
            json.and_then(|it| Health::builder().settings(it).build().map_err(|e| e.to_string()));
        built.unwrap_err()
    };
    for huge in ["9", "M", "x", "-", "1 "].map(|part| part.repeat(100_000)) {
        for text in [
            format!(r#"{{"ttl": "{huge}"}}"#),
            format!(r#"{{"{huge}": "1s"}}"#),
            format!(r#"{{"checks": {{"{huge}": {{"optional": "{huge}"}}}}}}"#),
            format!(r#"{{"checks": {{"{huge}": {{}}}}}}"#),
        ] {
            assert!(error(text).len() < 400);
        }
    }
    for negative in ["-5", r#""-5s""#] {
        assert!(error(format!(r#"{{"ttl": {negative}}}"#)).contains("is negative"));
    }
    assert!(!error(r#"{"ttl": "1e3"}"#.into()).contains("1e3s"));
}
