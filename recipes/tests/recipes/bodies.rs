//! Bodies in the shape that another system expects.

use healthz::{Check, Endpoints, Failure};
use healthz_recipes as recipes;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use utoipa::OpenApi;

use crate::support::{send, service};

/// Serves `endpoints`, and gives a function that gets the status and the body at a path.
async fn serve(endpoints: Endpoints) -> impl AsyncFn(&str) -> (u16, Value) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(recipes::axum_07::serve(listener, axum::Router::new(), endpoints));
    async move |path| {
        let response = send(address, &format!("GET {path}"), "").await;
        (response.status, serde_json::from_str(&response.body).unwrap())
    }
}

#[tokio::test]
async fn spring_says_up_or_down_for_the_whole_and_for_each_component() {
    let (health, alarm) = service();
    let get = serve(recipes::spring::endpoints(health.clone())).await;
    let body = |word| {
        let components = json!({"disk": {"status": word}, "shutdown": {"status": "UP"}});
        json!({"status": word, "components": components})
    };
    assert_eq!(get("/actuator/health").await, (200, body("UP")));

    alarm.raise();
    assert_eq!(get("/actuator/health").await, (503, body("DOWN")));
    assert_eq!(get("/actuator/health/readiness").await, (503, body("DOWN")));
    assert_eq!(get("/actuator/health/liveness").await.0, 200);

    alarm.clear();
    let mail = Check::readiness("mail", || async { Err(Failure::new("REFUSED")) });
    health.add(mail.optional()).unwrap();
    let (status, body) = get("/actuator/health").await;
    assert_eq!((status, &body["status"]), (200, &json!("UP")));
    assert_eq!(body["components"]["mail"]["status"], "DOWN");
}

#[tokio::test]
async fn the_utoipa_document_describes_what_the_route_answers() {
    let (health, alarm) = service();
    let get = serve(recipes::utoipa::endpoints(health)).await;
    assert_eq!(get("/health").await, (200, json!({"ready": true, "reason": ""})));
    alarm.raise();
    assert_eq!(get("/health").await, (503, json!({"ready": false, "reason": "disk"})));

    let document = serde_json::to_value(recipes::utoipa::Api::openapi()).unwrap();
    for status in ["200", "503"] {
        let content = &document["paths"]["/health"]["get"]["responses"][status]["content"];
        assert_eq!(content["application/json"]["schema"]["$ref"], "#/components/schemas/Readiness");
    }
    let schema = &document["components"]["schemas"]["Readiness"];
    assert_eq!(schema["required"], json!(["ready", "reason"]));
}
