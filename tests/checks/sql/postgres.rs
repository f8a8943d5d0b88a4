use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::driver::postgres::PgPoolOptions;
use super::driver::{Executor, Postgres};
use super::{assert_reasons, ping, pool, writable};
use crate::servers::Server;
use crate::support::{eventually, ms, reason, secs};

async fn started() -> Server {
    let mut server = Server::postgres().await;
    server.start().await;
    eventually("", async || reason(&ping(pool::<Postgres>(&admin_url(&server)))).await).await;
    server
}

fn admin_url(server: &Server) -> String {
    format!("postgres://postgres:hunter2@{}/postgres", server.address)
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn failures_have_their_reasons() {
    let server = Server::postgres().await;
    let address = server.address;
    let setup = [
        "CREATE USER app PASSWORD 'pw'",
        "CREATE USER tiny PASSWORD 'pw' CONNECTION LIMIT 2",
        "CREATE DATABASE private",
        "REVOKE CONNECT ON DATABASE private FROM PUBLIC",
    ];
    let url = |user: &str, database: &str| format!("postgres://{user}@{address}/{database}");
    assert_reasons::<Postgres>(server, url, "postgres:hunter2", "postgres", &setup).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_standby_is_writable_only_after_its_promotion() {
    let primary = started().await;
    let mut standby = Server::standby_of(&primary).await;
    standby.start().await;
    let pool_of = |server| pool::<Postgres>(&admin_url(server));
    let (on_primary, on_standby) = (pool_of(&primary), pool_of(&standby));
    let streaming = "SELECT 1 FROM pg_stat_replication WHERE state = 'streaming'";
    eventually(1, async || on_primary.fetch_all(streaming).await.unwrap().len()).await;

    let source = writable(on_standby.clone());
    assert_eq!(reason(&writable(on_primary)).await, "");
    eventually("", async || reason(&ping(on_standby.clone())).await).await;
    assert_eq!(reason(&source).await, "READ_ONLY");
    let mut held = on_standby.acquire().await.unwrap();
    assert_eq!(reason(&source).await, "READ_ONLY", "a busy pool must not hide it");

    held.execute("SELECT pg_promote()").await.unwrap();
    assert_eq!(reason(&source).await, "~BUSY");
    drop(held);
    eventually("", async || reason(&source).await).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL and PgBouncer"]
async fn pgbouncer_s_refusals_have_their_reasons_and_its_transaction_mode_works() {
    let mut server = started().await;
    let mut bouncer = Server::pgbouncer(&server);
    bouncer.start().await;
    let through = |login: &str, database: &str| {
        pool::<Postgres>(&format!("postgres://{login}@{}/{database}", bouncer.address))
    };
    for (login, database, expected) in [
        ("postgres:wrong", "postgres", "UNAUTHORIZED"),
        ("stranger:hunter2", "postgres", "UNAUTHORIZED"),
        ("postgres:hunter2", "unlisted", "NOT_FOUND"),
        // All share one connection to the server, where two prepared statements would collide.
        ("postgres:hunter2", "postgres", ""),
        ("postgres:hunter2", "postgres", ""),
    ] {
        assert_eq!(reason(&ping(through(login, database))).await, expected, "{login}");
        assert_eq!(reason(&writable(through(login, database))).await, expected, "{login}");
    }

    let source = ping(through("postgres:hunter2", "postgres"));
    assert_eq!(reason(&source).await, "");
    server.stop().await;
    eventually("UNAVAILABLE", async || reason(&source).await).await;
    server.start().await;
    eventually("", async || reason(&source).await).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_pool_whose_after_connect_fails_is_not_busy_even_with_the_app_waiting() {
    let server = started().await;
    let options = PgPoolOptions::new().max_connections(2).after_connect(|connection, _| {
        Box::pin(async move { connection.execute("SET ROLE reader").await.map(drop) })
    });
    let app = options.connect_lazy(&admin_url(&server)).unwrap();
    let source = ping(app.clone());
    let failure = healthz::Source::check(&source).await.unwrap_err();
    assert!(!failure.is_warning() && failure.private_detail().unwrap().contains("after_connect"));

    // Each of these takes a slot while it retries, so the pool looks full.
    let _waiting = JoinSet::from_iter([app.acquire(), app.acquire()]);
    eventually(2, async || app.size()).await;
    assert_eq!(reason(&source).await, "TIMEOUT");

    pool::<Postgres>(&admin_url(&server)).execute("CREATE ROLE reader").await.unwrap();
    drop(_waiting);
    eventually("", async || reason(&source).await).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_changed_password_fails_a_pool_only_when_it_has_no_connection() {
    let server = started().await;
    let app = pool::<Postgres>(&admin_url(&server));
    let source = ping(app.clone());
    let mut held = app.acquire().await.unwrap();
    held.execute("ALTER USER postgres PASSWORD 'rotated'").await.unwrap();
    assert_eq!(reason(&source).await, "~BUSY");
    held.close().await.unwrap();
    eventually("UNAUTHORIZED", async || reason(&source).await).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL, and takes over a minute"]
async fn steady_overload_stays_ready_while_a_leak_is_exhausted_after_a_minute() {
    let server = started().await;
    let two = || PgPoolOptions::new().max_connections(2).connect_lazy(&admin_url(&server)).unwrap();
    let (overloaded, leaked) = (two(), two());
    let held = [leaked.acquire().await.unwrap(), leaked.acquire().await.unwrap()];
    // The queue is 8 s long: longer than a run.
    let mut load = JoinSet::new();
    for pool in std::iter::repeat_n(overloaded.clone(), 32) {
        load.spawn(async move { while pool.execute("SELECT pg_sleep(0.5)").await.is_ok() {} });
    }
    eventually(2, async || overloaded.size()).await;

    let (overloaded, leaked, start) = (ping(overloaded), ping(leaked), Instant::now());
    loop {
        assert_eq!(reason(&overloaded).await, "~BUSY");
        match reason(&leaked).await.as_str() {
            "~BUSY" => assert!(start.elapsed() < secs(90)),
            "EXHAUSTED" if start.elapsed() < secs(60) => panic!("it is too early"),
            "EXHAUSTED" if start.elapsed() > secs(65) => break,
            other => assert_eq!(other, "EXHAUSTED"),
        }
        sleep(ms(500)).await;
    }
    drop((held, load));
    eventually("", async || reason(&leaked).await + &reason(&overloaded).await).await;
}
