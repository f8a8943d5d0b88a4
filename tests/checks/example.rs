//! The example `dependencies`, through each outage of PostgreSQL and Redis.

use crate::servers::Server;
use crate::support::client::get;
use crate::support::process::{Process, example, open_sockets};
use crate::support::{eventually, ms};

#[tokio::test]
#[ignore = "needs PostgreSQL and Redis"]
async fn the_service_reports_each_outage_recovers_and_leaks_no_connection() {
    let mut servers = [("db", Server::postgres().await), ("redis", Server::redis())];
    let database_url = format!("postgres://postgres:hunter2@{}/postgres", servers[0].1.address);
    let redis_url = format!("redis://:hunter2@{}", servers[1].1.address);
    let mut service = Process::piped(
        example("dependencies").env("DATABASE_URL", &database_url).env("REDIS_URL", &redis_url),
    );
    let address = service.address();
    let becomes = async |expected: &str| {
        let status = if expected.is_empty() { 200 } else { 503 };
        eventually((status, expected.to_owned()), async || {
            assert_eq!(get(address, "/livez").await.status, 200);
            let reply = get(address, "/readyz").await;
            (reply.status, reply.reason())
        })
        .await;
    };
    becomes("db: REFUSED; redis: TIMEOUT").await;
    for (_, server) in &mut servers {
        server.start().await;
    }
    becomes("").await;
    tokio::time::sleep(ms(200)).await;
    let sockets = open_sockets(service.id());

    for (name, server) in &mut servers {
        server.stop().await;
        // The manager of Redis keeps a command waiting until it has connected again.
        becomes(if *name == "db" { "db: REFUSED" } else { "redis: TIMEOUT" }).await;
        server.start().await;
        becomes("").await;

        server.freeze();
        // Long enough for several runs to time out.
        for _ in 0..40 {
            becomes(&format!("{name}: TIMEOUT")).await;
            tokio::time::sleep(ms(150)).await;
            // A run may hold one in the pool and one outside it, and our own probe one more.
            assert!(open_sockets(service.id()) <= sockets + 2);
        }
        server.thaw();
        becomes("").await;
        eventually(true, async || open_sockets(service.id()) <= sockets).await;
    }

    let mut admin = redis::Client::open(redis_url).unwrap().get_connection().unwrap();
    for (password, expected) in [("rotated", "redis: TIMEOUT"), ("hunter2", "")] {
        redis::cmd("CONFIG").arg(&["SET", "requirepass", password]).exec(&mut admin).unwrap();
        redis::cmd("CLIENT").arg(&["KILL", "TYPE", "normal"]).exec(&mut admin).unwrap();
        becomes(expected).await;
    }

    let (admin, others) = (
        sqlx::PgPool::connect(&database_url).await.unwrap(),
        "SELECT count(*) - 1 FROM pg_stat_activity WHERE backend_type = 'client backend'",
    );
    eventually(1, async || sqlx::query_scalar::<_, i64>(others).fetch_one(&admin).await.unwrap())
        .await;
}
