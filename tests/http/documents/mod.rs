//! The two formats with times in them: health-json and the status page.

mod page;

use healthz::testing::{Fake, Step};
use healthz::{Check, Details, Endpoints, Failure, Flag, Format, Health, Unit, measure};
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

async fn measuring() -> Result<(), Failure> {
    measure("lag", 1.5, Unit::Seconds);
    measure("wait", 0.02, Unit::Seconds);
    measure("rows", 1200.0, Unit::Count);
    measure("free", 1_610_612_736.0, Unit::Bytes);
    measure("used", 33.333, Unit::Percent);
    Ok(())
}

fn identified(health: Health) -> Endpoints {
    Endpoints::new(health).service_name("shop").service_version("1.2.3").service_instance("pod-7")
}

fn mount(endpoints: Endpoints) -> Ask {
    mounts::tower(healthz::axum::router::<()>(endpoints.html()))
}

#[tokio::test(start_paused = true)]
async fn health_json_has_each_checks_reason_time_duration_and_history() {
    let (health, flag) = service();
    for (name, ask) in mounts::in_memory(&health.clone().into()).await {
        // The cached reply must not be given to those who ask for another format.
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
async fn a_password_is_in_the_log_and_by_default_in_no_answer() {
    log::take();
    let endpoints = Endpoints::new(service().0).html();
    for endpoints in [endpoints.clone(), endpoints.format(Format::Kubernetes)] {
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
    let ask = mount(identified(service().0).status_only());
    let document = ask("GET /readyz?format=health-json".into()).await;
    assert_eq!(document.parts(), (503, r#"{"status":"fail","checks":{}}"#));
    let page = ask("GET /readyz?format=html".into()).await.body;
    assert!(page.contains("Unhealthy") && !page.contains("zeta") && !page.contains("R&amp;D"));
}

#[tokio::test(start_paused = true)]
async fn health_json_says_who_is_answering_and_gives_the_admitted_a_key_for_each_value() {
    let health = health([Check::readiness("db", measuring)]);
    let ask = mount(identified(health).details(Details::token("t")));
    let public = ask("GET /readyz?format=health-json".into()).await.json();
    assert_eq!(
        json!(["description", "version", "releaseId", "serviceId"].map(|key| &public[key])),
        json!(["shop", "1.2.3", "1.2.3", "pod-7"])
    );
    assert_eq!(public["checks"].as_object().unwrap().len(), 2, "{public}");

    let admitted = ask("GET /readyz?format=health-json\nauthorization: Bearer t".into()).await;
    let checks = &admitted.json()["checks"];
    for (key, value, unit) in [
        ("db", 0.0, "ms"),
        ("db:lag", 1.5, "s"),
        ("db:rows", 1200.0, "count"),
        ("db:free", 1_610_612_736.0, "bytes"),
        ("db:used", 33.333, "percent"),
    ] {
        let fields = ["componentId", "componentType", "status", "observedValue", "observedUnit"];
        assert_eq!(
            json!(fields.map(|field| &checks[key][0][field])),
            json!(["db", "component", "pass", value, unit])
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_colon_in_a_name_makes_no_key_twice_and_moves_no_check() {
    let checks = ["db", "db:lag"].map(|name| Check::readiness(name, measuring));
    let ask = mount(Endpoints::new(health(checks)).details(Details::always()));
    let reply = ask("GET /readyz?format=health-json".into()).await;
    assert_eq!(reply.body.matches(r#""db:lag":"#).count(), 1);
    let checks = &reply.json()["checks"];
    let entries = [&checks["db:lag"][0], &checks["db:lag"][1], &checks["db%3Alag:lag"][0]];
    assert_eq!(
        json!(entries.map(|entry| [&entry["componentId"], &entry["observedUnit"]])),
        json!([["db:lag", "ms"], ["db", "s"], ["db:lag", "s"]])
    );
}

#[tokio::test(start_paused = true)]
async fn a_check_that_is_off_shows_as_off() {
    let endpoints = Endpoints::new(health([Check::readiness("db", measuring).enabled(false)]));
    let (etcd, kubernetes) =
        (mount(endpoints.clone()), mount(endpoints.format(Format::Kubernetes)));
    let verbose = "GET /readyz?verbose";
    assert!(etcd(verbose.into()).await.body.starts_with("[+]db off: ok\n[+]shutdown ok\n"));
    assert!(kubernetes(verbose.into()).await.body.starts_with("[+]db excluded: ok\n"));
    let checks = &etcd("GET /readyz?format=health-json".into()).await.json()["checks"];
    assert_eq!(
        json!([checks["db"][0]["enabled"], checks["shutdown"][0]["enabled"]]),
        json!([false, null])
    );
    for (path, headline) in [("/readyz", ">Healthy</h1>"), ("/readyz/db", "Check db: Off</h1>")] {
        let page = etcd(format!("GET {path}?format=html")).await.body;
        assert!(page.contains(headline) && page.contains("</span> off</b>"), "{page}");
    }
    let all_off = mount(Endpoints::new(health([Check::liveness("db", measuring).enabled(false)])));
    let page = all_off("GET /livez?format=html".into()).await.body;
    assert!(page.contains("Healthy</h1>"), "{page}");
}
