//! The two formats with times in them: health-json and the status page.

use healthz::testing::{Fake, Step};
use healthz::{Check, Details, Endpoints, Failure, Flag, Health};
use serde_json::json;

use crate::mounts::{self, Ask};
use crate::support::{health, log, ms, secs};

fn service() -> (Health, Flag) {
    let slow = || async {
        tokio::time::sleep(ms(25)).await;
        Ok(())
    };
    let (leak, flag) = (Failure::new("<i>\"R&D's\"").detail("<script>hunter2"), Flag::new());
    flag.fail(Failure::warning("SLOW").detail("hunter2"));
    let health = health([
        Check::liveness("zeta", slow).describe("<b>It runs.").ttl(secs(86_400)),
        Check::readiness("flag", flag.clone()),
        Check::readiness("db", Fake::new([Step::Fail(leak)])),
    ]);
    (health, flag)
}

fn mount(endpoints: Endpoints) -> Ask {
    mounts::tower(healthz::axum::router::<()>(endpoints.html()))
}

#[tokio::test(start_paused = true)]
async fn health_json_has_each_checks_reason_time_duration_and_history() {
    let (health, flag) = service();
    for (name, ask) in mounts::in_memory(&health.clone().into()).await {
        // The ready-made response must not be given to those who ask for another format.
        ask("GET /livez".into()).await;
        for request in [
            "GET /livez?verbose&format=health-json",
            "GET /livez\naccept: text/html\naccept: a/b, Application/Health+JSON;q=0.5",
        ] {
            let reply = ask(request.into()).await;
            assert_eq!(
                (reply.header("content-type"), &reply.json()["status"]),
                (Some("application/health+json"), &json!("pass")),
                "{name}"
            );
        }
    }
    tokio::time::sleep(secs(7200)).await;
    let ask = mount(Endpoints::new(health).details(Details::always()));
    let reply = ask("GET /readyz?format=health-json&exclude=db".into()).await;
    let (document, position) = (reply.json(), |name| reply.body.find(name).unwrap());
    let (zeta, warned) = (&document["checks"]["zeta"][0], &document["checks"]["flag"][0]);
    assert_eq!(
        (reply.status, &document["status"], &document["output"]),
        (200, &json!("warn"), &json!("flag: SLOW"))
    );
    assert_eq!(
        json!([zeta["status"], zeta["observedValue"], zeta["observedUnit"], zeta["description"]]),
        json!(["pass", 25.0, "ms", "<b>It runs."])
    );
    assert_eq!(
        json!([warned["status"], warned["output"], warned["detail"]]),
        json!(["warn", "SLOW", "hunter2"])
    );
    let second = |time: &serde_json::Value| {
        time.as_str().unwrap().parse::<k8s_openapi::jiff::Timestamp>().unwrap().as_second()
    };
    assert!((7199..=7201).contains(&(second(&warned["time"]) - second(&zeta["time"]))));
    assert!(position("\"zeta\"") < position("\"flag\"") && document["checks"].get("db").is_none());

    flag.pass();
    let reply = ask("GET /readyz?format=health-json".into()).await;
    let history = &reply.json()["checks"]["flag"][0]["history"];
    assert_eq!((reply.status, &reply.json()["status"]), (503, &json!("fail")));
    assert_eq!(json!([history[0]["output"], history[1]["status"]]), json!(["SLOW", "pass"]));
}

#[tokio::test(start_paused = true)]
async fn the_page_leads_with_the_verdict_and_the_failing_checks_and_keeps_text_as_text() {
    let (health, flag) = service();
    let ask = mount(Endpoints::new(health).details(Details::always()));
    let page = ask("GET /readyz?format=html".into()).await;
    assert_eq!((page.status, page.header("content-type")), (503, Some("text/html; charset=utf-8")));
    let mut rest = &*page.body;
    for next in [
        "✕</span>Unhealthy</h1>",
        "db: &lt;i&gt;",
        "/readyz · 1 failing · 1 degraded · 2 passing",
        "<h2>db <small>readiness",
        "&lt;i&gt;&quot;R&amp;D&#39;s&quot;",
        "&lt;script&gt;hunter2",
        "!</span> degraded",
        " UTC: degraded, SLOW (hunter2)\">!</li>",
        "<h2>zeta <small>liveness",
        "&lt;b&gt;It runs.",
        "✓</span> passing",
        "0 ms ago · took 25 ms",
    ] {
        rest = rest.split_once(next).unwrap_or_else(|| panic!("no {next} in {rest}")).1;
    }
    assert!(!page.body.contains("does not require it"));
    assert!(!page.body.contains("<script") && !page.body.contains("<i>"));

    for (wait, age) in [(90, "90.0 s ago"), (510, "10 min ago"), (10_200, "3 h ago")] {
        tokio::time::sleep(secs(wait)).await;
        assert!(ask("GET /livez?format=html".into()).await.body.contains(age), "{age}");
    }
    flag.pass();
    let page = ask("GET /readyz/flag?format=html".into()).await.body;
    assert!(page.contains("Healthy</h1>") && page.contains("ago: degraded, SLOW"), "{page}");
    assert!(ask("GET /readyz?format=x".into()).await.body.ends_with("health-json, html\n"));
}

#[tokio::test(start_paused = true)]
async fn a_password_is_in_the_log_and_by_default_in_no_answer() {
    log::take();
    let endpoints = Endpoints::new(service().0).html();
    for endpoints in [endpoints.clone(), endpoints.format(healthz::Format::Kubernetes)] {
        for (name, ask) in mounts::in_memory(&endpoints).await {
            for path in ["/healthz", "/readyz", "/readyz/db", "/readyz/flag"] {
                for query in ["", "?verbose", "?format=health-json", "?format=html"] {
                    let reply = format!("{:?}", ask(format!("GET {path}{query}")).await);
                    assert!(!reply.contains("hunter2"), "{name}: {reply}");
                }
            }
        }
    }
    assert_eq!(log::take().matches("<script>hunter2").count(), 1);
}

#[tokio::test(start_paused = true)]
async fn strangers_get_no_name_in_any_format() {
    let ask = mount(Endpoints::new(service().0).status_only());
    let document = ask("GET /readyz?format=health-json".into()).await;
    assert_eq!(document.parts(), (503, r#"{"status":"fail","checks":{}}"#));
    let page = ask("GET /readyz?format=html".into()).await.body;
    assert!(page.contains("Unhealthy") && !page.contains("zeta") && !page.contains("R&amp;D"));
}
