//! Settings from a file and real environment variables, through the crates that apps use for that.

use figment::Figment;
use figment::providers::{Env, Serialized};
use healthz::{Alarm, Check, Health, HealthBuilder, Probe, Settings, Status};

use crate::support::process::passed_in_own_process;
use crate::support::{failing, log};

const FILE: &str = r#"
    [health.checks.NOSPACE]
    tolerate = "off"

    [health.checks.db]
    optional = false

    [health.checks."mq/jobs"]
    optional = false
"#;

const ENVIRONMENT: &str = "
    export APP__HEALTH__TIMEOUT=1.5s
    export APP__HEALTH__CHECKS__NOSPACE__OPTIONAL=true
    export APP__HEALTH__CHECKS__REPLICA_LAG__ENABLED=false
    export APP__HEALTH__CHECKS__REPLICA_LAG__FAILURE_THRESHOLD=3
    export APP__HEALTH__CHECKS__DB__OPTIONAL=true
    export APP__HEALTH__CHECKS__MQ_JOBS__OPTIONAL=true";

#[derive(serde::Deserialize)]
struct Config {
    health: Settings,
}

async fn assert_applied(config: Config) {
    let (no_space, replica) = (Alarm::new(), failing("LAGGING"));
    no_space.raise();
    let checks = [
        Check::readiness("NOSPACE", no_space),
        Check::readiness("replica-lag", replica.clone()),
        Check::readiness("db", failing("REFUSED")),
        Check::readiness("mq/jobs", failing("BACKLOG")),
    ];
    log::take();
    let builder = checks.into_iter().fold(Health::builder(), HealthBuilder::check);
    let health = builder.settings(config.health).build().unwrap();

    let logged = log::take();
    let ignored: Vec<_> = logged.lines().filter(|line| line.contains("setting ignored")).collect();
    assert!(
        matches!(ignored[..], [line] if line.ends_with("check=mq/jobs key=mq/jobs")),
        "{logged}"
    );

    let report = health.report(Probe::Ready).await;
    let status = |name| report.check(name).unwrap().status();
    assert_eq!(
        ["NOSPACE", "replica-lag", "db", "mq/jobs"].map(status),
        [Status::Degraded, Status::Passing, Status::Degraded, Status::Degraded]
    );
    assert_eq!(replica.runs(), 0);
}

#[tokio::test]
async fn the_config_crate_brings_a_file_and_the_environment_to_their_checks() {
    if passed_in_own_process(ENVIRONMENT).await {
        return;
    }
    for parses in [false, true] {
        let environment = config::Environment::with_prefix("APP").separator("__");
        let config = config::Config::builder()
            .add_source(config::File::from_str(FILE, config::FileFormat::Toml))
            .add_source(environment.try_parsing(parses));
        assert_applied(config.build().unwrap().try_deserialize().unwrap()).await;
    }
}

#[tokio::test]
async fn figment_brings_a_file_and_the_environment_to_their_checks() {
    if passed_in_own_process(ENVIRONMENT).await {
        return;
    }
    let file = Serialized::defaults(FILE.parse::<toml::Table>().unwrap());
    let figment = Figment::from(file).merge(Env::prefixed("APP__").split("__"));
    assert_applied(figment.extract().unwrap()).await;
}
