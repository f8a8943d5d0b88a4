//! `grpc.health.v1`, through tonic's client and through grpcurl.

use std::process::Command;

use healthz::testing::{Fake, Step};
use healthz::{Alarm, Check, Flag, Health};
use tonic::transport::{Channel, Server, server::TcpIncoming};
use tonic::{Code, Streaming};
use tonic_health::pb::health_check_response::ServingStatus::{
    self, NotServing, ServiceUnknown, Serving,
};
use tonic_health::pb::health_client::HealthClient;
use tonic_health::pb::{HealthCheckRequest, HealthCheckResponse};

use crate::support::process::{Process, example, run};
use crate::support::{PATIENCE, failing, health, ms};

async fn serve(
    health: &Health,
) -> (HealthClient<Channel>, tokio::task::JoinHandle<Result<(), tonic::transport::Error>>) {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let channel = Channel::from_shared(format!("http://{}", listener.local_addr().unwrap()))
        .unwrap()
        .connect_lazy();
    let routes = Server::builder().add_service(healthz::grpc::service(health.clone()));
    (
        HealthClient::new(channel),
        tokio::spawn(
            routes.serve_with_incoming_shutdown(TcpIncoming::from(listener), health.draining()),
        ),
    )
}

fn service(name: &str) -> HealthCheckRequest {
    HealthCheckRequest { service: name.into() }
}

async fn next(stream: &mut Streaming<HealthCheckResponse>) -> Option<ServingStatus> {
    tokio::time::timeout(PATIENCE, stream.message())
        .await
        .unwrap()
        .unwrap()
        .map(|answer| answer.status())
}

#[tokio::test]
async fn check_answers_for_probes_checks_and_groups() {
    let (alarm, started) = (Alarm::new(), Flag::new());
    let health = health([
        Check::readiness("NOSPACE", alarm.clone()).group("stores"),
        Check::readiness("queue", failing("BACKLOG")).optional().group("extras"),
        Check::startup("cache", started.clone()),
    ]);
    let (mut client, _server) = serve(&health).await;
    let mut check = async |name| {
        client
            .check(service(name))
            .await
            .map(|answer| answer.into_inner().status())
            .map_err(|status| status.code())
    };
    assert_eq!(check("startup").await, Ok(NotServing));
    started.pass();
    for name in ["", "", "readiness", "liveness", "startup", "NOSPACE", "stores", "extras"] {
        assert_eq!(check(name).await, Ok(Serving), "{name}");
    }
    alarm.raise();
    for name in ["", "", "readiness", "NOSPACE", "stores", "queue"] {
        assert_eq!(check(name).await, Ok(NotServing), "{name}");
    }
    assert_eq!((check("liveness").await, check("nope").await), (Ok(Serving), Err(Code::NotFound)));
}

#[tokio::test]
async fn watch_sends_each_change_knows_late_checks_and_does_not_hold_up_shutdown() {
    let db = Fake::default();
    let health = health([Check::readiness("db", db.clone()).ttl(ms(10))]);
    let (mut client, server) = serve(&health).await;
    let mut watch = async |name| client.watch(service(name)).await.unwrap().into_inner();
    let (mut ready, mut live, mut late) =
        (watch("").await, watch("liveness").await, watch("late").await);
    assert_eq!(
        [next(&mut ready).await, next(&mut live).await, next(&mut late).await],
        [Serving, Serving, ServiceUnknown].map(Some)
    );

    // A change of reason alone is no news.
    db.set([Step::Fail("down".into()), Step::Fail(healthz::Failure::new("OTHER")), Step::Pass]);
    assert_eq!([next(&mut ready).await, next(&mut ready).await], [NotServing, Serving].map(Some));
    health.add(Check::readiness("late", Fake::default())).unwrap();
    assert_eq!(next(&mut late).await, Some(Serving));
    health.remove("late");
    assert_eq!(next(&mut late).await, Some(ServiceUnknown));

    health.drain();
    assert_eq!(
        [next(&mut ready).await, next(&mut ready).await, next(&mut live).await],
        [Some(NotServing), None, None]
    );
    tokio::time::timeout(PATIENCE, server).await.unwrap().unwrap().unwrap();
}

#[tokio::test(start_paused = true)]
async fn maintenance_stops_checks_and_groups_from_serving_until_it_ends() {
    let health = health([Check::readiness("db", Fake::default()).group("stores")]);
    let mut client = HealthClient::new(healthz::grpc::service(health.clone()));
    for name in ["db", "stores", ""] {
        let mut stream = client.watch(service(name)).await.unwrap().into_inner();
        for (is_on, expected) in [(false, Serving), (true, NotServing), (false, Serving)] {
            health.set_maintenance(is_on);
            assert_eq!(next(&mut stream).await, Some(expected), "{name}");
            assert_eq!(client.check(service(name)).await.unwrap().into_inner().status(), expected);
            let live = client.check(service("liveness")).await.unwrap().into_inner();
            assert_eq!(live.status(), Serving);
            assert_eq!(client.check(service("nope")).await.unwrap_err().code(), Code::NotFound);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn checks_and_groups_stop_serving_in_a_drain_but_liveness_does_not() {
    let health = health([Check::readiness("db", Fake::default()).group("stores")]);
    let mut client = HealthClient::new(healthz::grpc::service(health.clone()));
    let cases = [
        ("db", NotServing),
        ("stores", NotServing),
        ("", NotServing),
        ("liveness", Serving),
        ("startup", Serving),
    ];
    let mut streams = Vec::new();
    for (name, _) in cases {
        let mut stream = client.watch(service(name)).await.unwrap().into_inner();
        assert_eq!(next(&mut stream).await, Some(Serving), "{name}");
        streams.push(stream);
    }

    health.drain();
    for ((name, expected), mut earlier) in cases.into_iter().zip(streams) {
        let answer = client.check(service(name)).await.unwrap().into_inner();
        assert_eq!(answer.status(), expected, "{name}");
        let mut later = client.watch(service(name)).await.unwrap().into_inner();
        assert_eq!(next(&mut later).await, Some(expected), "{name}");
        assert_eq!(next(&mut earlier).await, (expected != Serving).then_some(expected), "{name}");
    }
    assert_eq!(client.check(service("nope")).await.unwrap_err().code(), Code::NotFound);
}

#[tokio::test(start_paused = true)]
async fn a_watch_opened_during_a_drain_lingers_so_that_clients_do_not_spin() {
    let health = health([]);
    health.drain();
    let (mut client, start) =
        (HealthClient::new(healthz::grpc::service(health)), tokio::time::Instant::now());
    let mut stream = client.watch(service("")).await.unwrap().into_inner();
    assert_eq!((next(&mut stream).await, start.elapsed()), (Some(NotServing), ms(0)));
    assert_eq!((next(&mut stream).await, start.elapsed()), (None, ms(1000)));
}

#[tokio::test]
async fn list_is_unimplemented_as_documented() {
    let list = crate::support::client::request("POST /grpc.health.v1.Health/List");
    let reply = tower::ServiceExt::oneshot(healthz::grpc::service(health([])), list).await.unwrap();
    let status = tonic::Status::from_header_map(reply.headers()).unwrap();
    assert_eq!(status.code(), Code::Unimplemented);
}

#[tokio::test]
#[ignore = "needs grpcurl"]
async fn grpcurl_gets_the_same_answers() {
    let mut server = Process::piped(&mut example("grpc"));
    let address = server.address().to_string();
    let grpcurl = |method: &str, name: &str| {
        let mut command = Command::new("grpcurl");
        command.args([
            "-plaintext",
            "-d",
            &format!(r#"{{"service":"{name}"}}"#),
            &address,
            &format!("grpc.health.v1.Health/{method}"),
        ]);
        command
    };
    for name in ["", "liveness", "readiness", "startup", "scratch", "storage"] {
        assert_eq!(
            run(&mut grpcurl("Check", name)).await,
            (true, "{\n  \"status\": \"SERVING\"\n}\n".into())
        );
    }
    let (passed, output) = run(&mut grpcurl("Check", "nope")).await;
    assert!(!passed && output.contains("NotFound"), "{output}");

    let [mut ready, mut unknown] =
        ["", "nope"].map(|name| Process::piped(&mut grpcurl("Watch", name)));
    assert_eq!(
        [ready.after("status\": "), unknown.after("status\": ")],
        [r#""SERVING""#, r#""SERVICE_UNKNOWN""#]
    );
    tokio::time::sleep(ms(500)).await;
    assert!(unknown.is_running());
    server.signal("TERM");
    assert_eq!(ready.after("status\": "), r#""NOT_SERVING""#);
    assert!(run(&mut grpcurl("Check", "liveness")).await.1.contains("\"SERVING"));
    assert!(server.exit().await.success());
}
