//! The examples that need nothing installed, run as a reader would run them.

use crate::support::client::{get, send};
use crate::support::process::{Process, example};
use crate::support::{code_block, eventually};

#[tokio::test]
async fn the_store_goes_from_healthy_to_nospace_and_back() {
    for name in ["axum", "actix"] {
        let mut process = Process::piped(&mut example(name));
        let address = process.address();
        for (request, status, body) in [
            ("GET /healthz", 200, r#"{"health":"true","reason":""}"#),
            ("PUT /kv/a\n\ntwenty bytes of data", 200, "stored\n"),
            ("PUT /kv/b\n\ntwenty bytes of data", 507, "no space\n"),
            ("GET /healthz", 503, r#"{"health":"false","reason":"NOSPACE"}"#),
            ("GET /kv/a", 200, "twenty bytes of data"),
            ("DELETE /kv/a", 200, "deleted\n"),
            ("GET /healthz", 200, r#"{"health":"true","reason":""}"#),
        ] {
            assert_eq!(send(address, request).await.parts(), (status, body), "{name}: {request}");
        }
    }
}

#[tokio::test]
async fn the_readmes_tour_shows_what_the_example_answers() {
    let mut process = Process::piped(&mut example("axum"));
    let address = process.address();
    let (_, readme) = include_str!("../../README.md").split_once("The store raises").unwrap();
    let tour = code_block(readme, "console");
    assert!(tour.contains("NOSPACE"));
    for step in tour.split("$ curl ").skip(1) {
        let (command, shown) = step.split_once('\n').unwrap();
        let between = |start, end| Some(command.split_once(start)?.1.split(end).next()?.to_owned());
        let (method, target) =
            (between("-X ", ' ').unwrap_or("GET".into()), between(":3000", '\'').unwrap());
        let request = format!("{method} {target}\n\n{}", between("-d '", '\'').unwrap_or_default());
        assert_eq!(send(address, &request).await.body.trim_end(), shown.trim_end(), "{command}");
    }
}

#[tokio::test]
async fn etcd_has_its_alarms_its_leader_and_its_read() {
    let mut process = Process::piped(&mut example("etcd"));
    let address = process.address();
    assert_eq!(get(address, "/health").await.parts(), (200, r#"{"health":"true","reason":""}"#));
    for (change, query, status, reason) in [
        ("PUT /alarm/NOSPACE", "", 503, "NOSPACE"),
        ("GET /", "?exclude=NOSPACE", 200, ""),
        ("GET /", "?exclude=nospace&exclude=&exclude=CORRUPT", 503, "NOSPACE"),
        ("PUT /alarm/CORRUPT", "", 503, "NOSPACE; CORRUPT"),
        ("GET /", "?exclude=NOSPACE", 503, "CORRUPT"),
        ("GET /", "?exclude=NOSPACE&exclude=CORRUPT", 200, ""),
        ("DELETE /leader", "?exclude=alarms,read", 503, "leader: RAFT NO LEADER"),
    ] {
        send(address, change).await;
        let reply = get(address, &format!("/health{query}")).await;
        assert_eq!((reply.status, &*reply.reason()), (status, reason), "{change} {query}");
        assert_eq!(get(address, "/livez").await.status, 200);
    }
    eventually("GATED", async || get(address, "/health/read").await.reason()).await;
}
