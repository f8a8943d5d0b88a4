//! The status page in a real browser. It leaves its screenshots in cargo's `target/tmp`.

use std::path::Path;
use std::process::Command;

use healthz::server::HealthServer;
use healthz::testing::{Fake, Step};
use healthz::{Alarm, Check, Endpoints, Failure, Flag, Health, Probe, Source, Watchdog};

use crate::support::process::{is_root, run};
use crate::support::{health, ms, secs};

const MARKUP: &str = "<script>document.title='run'</script>";

fn after(millis: u64, source: Fake) -> impl Source {
    move || async move {
        tokio::time::sleep(ms(millis)).await;
        source.check().await
    }
}

async fn service_with_a_past() -> Health {
    let (warmed, fail) = (Flag::new(), |reason| Step::Fail(Failure::new(reason)));
    let slow = || Step::Fail(Failure::warning("BUSY"));
    let db = Fake::new([
        Step::Pass,
        slow(),
        Step::Pass,
        slow(),
        fail("EXHAUSTED"),
        Step::Pass,
        fail("REFUSED"),
    ]);
    let redis = Fake::new([Step::Pass, fail("DISCONNECTED"), Step::Pass]);
    let health = health([
        Check::liveness("runtime", Watchdog::runtime(secs(30)))
            .describe("The workers get to run their tasks."),
        Check::startup("cache", warmed.clone()).describe("The catalogue has been loaded."),
        Check::readiness("db", after(12, db))
            .ttl(ms(50))
            .describe("PostgreSQL answers on a pooled connection."),
        Check::readiness("redis", after(1, redis)).ttl(ms(50)).describe("Redis answers PING."),
        Check::readiness("search", after(40, Fake::new([Step::Pass, fail(MARKUP)])))
            .ttl(ms(50))
            .optional()
            .describe("Its reason holds markup, which stays text."),
        Check::readiness("NOSPACE", Alarm::new()),
    ]);
    warmed.pass();
    for _ in 0..7 {
        health.report(Probe::Ready).await;
        tokio::time::sleep(ms(200)).await;
    }
    health
}

async fn chromium(url: &str, arguments: &[&str]) -> String {
    let profile = tempfile::tempdir().unwrap();
    let mut command = Command::new("chromium");
    command.args([
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--hide-scrollbars",
    ]);
    command.args([
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
    ]);
    command
        .arg("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
        .args(is_root().then_some("--no-sandbox"));
    let (passed, output) = run(command
        .arg(format!("--user-data-dir={}", profile.path().display()))
        .args(arguments)
        .arg(url))
    .await;
    assert!(passed, "{output}");
    output
}

#[tokio::test]
#[ignore = "needs Chromium"]
async fn a_browser_shows_markup_in_a_reason_as_text_in_light_and_dark() {
    let server =
        HealthServer::bind("127.0.0.1:0", Endpoints::new(service_with_a_past().await).html())
            .unwrap();
    let url = format!("http://{}/readyz?format=html", server.local_addr());
    let document = chromium(&url, &["--dump-dom"]).await;
    assert!(document.contains("<title>Unhealthy · /readyz</title>"), "{document}");
    assert!(
        document
            .contains(r#"<p class="reason">&lt;script&gt;document.title='run'&lt;/script&gt;</p>"#),
        "{document}"
    );

    for (name, size, scheme) in [("light", "900,860", 1), ("dark-phone", "500,1100", 0)] {
        let file = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("status-page-{name}.png"));
        let _ = std::fs::remove_file(&file);
        let scheme = format!("--blink-settings=preferredColorScheme={scheme}");
        chromium(
            &url,
            &[
                &format!("--screenshot={}", file.display()),
                &format!("--window-size={size}"),
                &scheme,
            ],
        )
        .await;
        assert!(file.metadata().unwrap().len() > 20_000, "a blank page compresses to less");
    }
}
