use healthz::Source;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::driver::postgres::PgPoolOptions;
use super::driver::{ConnectOptions, Executor, PgPool, Postgres};
use super::{
    assert_another_pool_proves_nothing, assert_only_a_leak_is_proven, assert_reasons, ping, pool,
    writable,
};
use crate::relay::Relay;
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
#[ignore = "needs PostgreSQL and Pgpool-II"]
async fn behind_pgpool_writable_speaks_for_the_primary() {
    let mut primary = started().await;
    let mut standby = Server::standby_of(&primary).await;
    standby.start().await;
    eventually("", async || reason(&ping(pool::<Postgres>(&admin_url(&standby)))).await).await;
    let mut pgpool = Server::pgpool(&primary, &standby);
    pgpool.start().await;
    let app = pool::<Postgres>(&admin_url(&pgpool));
    let (reads, writes) = (ping(app.clone()), writable(app.clone()));
    let can_write = async || app.execute("CREATE TABLE t (); DROP TABLE t").await.is_ok();
    let on_standby = "SELECT 1 WHERE current_setting('transaction_read_only') = 'on'";
    eventually(Some(1), async || app.fetch_all(on_standby).await.ok().map(|it| it.len())).await;

    assert!(can_write().await);
    for _ in 0..10 {
        for seen in [reason(&reads).await, reason(&writes).await] {
            assert!(seen.is_empty() || seen == "~BUSY", "{seen}");
        }
    }

    let (held, mut others) = (app.acquire().await.unwrap(), Vec::new());
    while let Ok(other) = app.connect_options().connect().await {
        others.push(other);
    }
    assert_eq!(reason(&writes).await, "~BUSY", "Pgpool-II is full");
    drop((held, others));

    let admin = pool::<Postgres>(&admin_url(&primary));
    for (change, expected) in [
        ("ALTER SYSTEM SET default_transaction_read_only = on", "READ_ONLY"),
        ("ALTER SYSTEM RESET default_transaction_read_only", ""),
    ] {
        admin.execute(change).await.unwrap();
        admin.execute("SELECT pg_reload_conf()").await.unwrap();
        eventually(expected, async || reason(&writes).await).await;
        assert_eq!(can_write().await, expected.is_empty());
    }

    primary.stop().await;
    let seen = in_time(&writes).await;
    assert!(!seen.is_empty() && seen != "~BUSY", "{seen}");
    assert!(!timeout(secs(1), can_write()).await.unwrap_or(false));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn behind_a_proxy_that_sends_only_transactions_to_the_primary_writable_asks_there() {
    let server = started().await;
    let relay = Relay::to(server.address).await;
    let read_only = "options=-c%20default_transaction_read_only%3Don";
    let url = format!("postgres://postgres:hunter2@{}/postgres?{read_only}", relay.address);
    let source = writable(pool::<Postgres>(&url));
    eventually("READ_ONLY", async || reason(&source).await).await;
    // A lone statement still finds a read-only session, and a transaction one that can write.
    relay.state().rewrite = Some((b"Q\0\0\0\x0aBEGIN\0", b"Q\0\0\0\x15BEGIN READ WRITE\0"));
    eventually("", async || reason(&source).await).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn connections_that_come_back_together_stay_open() {
    let server = started().await;
    let relay = Relay::to(server.address).await;
    let url = format!("postgres://postgres:hunter2@{}/postgres", relay.address);
    let app = PgPoolOptions::new().max_connections(10).connect_lazy(&url).unwrap();
    let held = futures_util::future::try_join_all((0..10).map(|_| app.acquire())).await.unwrap();
    // With this limit, it soon takes more places in the queue.
    let source = ping(app.clone()).leak_limit(secs(2));
    assert_eq!(reason(&source).await, "~BUSY");
    sleep(secs(2)).await;

    relay.state().latency = ms(20);
    drop(held);
    eventually("", async || reason(&source).await).await;
    eventually(true, async || app.num_idle() == app.size() as usize).await;
    assert_eq!(app.size(), 10);
}

#[tokio::test]
#[ignore = "needs PostgreSQL and PgBouncer"]
async fn pgbouncer_s_refusals_have_their_reasons_and_its_transaction_mode_works() {
    let mut server = started().await;
    let mut bouncer = Server::pgbouncer(
        &server,
        "pool_mode = transaction\ndefault_pool_size = 1\n\
         server_login_retry = 1\nquery_wait_timeout = 2",
    );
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
    let failure = source.check().await.unwrap_err();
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

/// Users who repeat `query`, whatever its result.
fn load(pool: &PgPool, users: usize, query: &'static str) -> JoinSet<()> {
    let user = |pool: PgPool| async move {
        loop {
            if pool.execute(query).await.is_err() {
                sleep(ms(100)).await;
            }
        }
    };
    std::iter::repeat_n(pool.clone(), users).map(user).collect()
}

/// The reason of a run with the default timeout of a check.
async fn in_time(source: &impl Source) -> String {
    timeout(secs(5), reason(source)).await.unwrap_or("TIMEOUT".into())
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_pool_that_is_full_of_attempts_to_connect_is_not_busy() {
    let server = started().await;
    let admin = pool::<Postgres>(&admin_url(&server));
    admin.execute("CREATE USER app PASSWORD 'pw' CONNECTION LIMIT 0").await.unwrap();
    let url = format!("postgres://app:pw@{}/postgres", server.address);
    let app = PgPoolOptions::new().max_connections(3).connect_lazy(&url).unwrap();
    let source = ping(app.clone()).leak_limit(secs(10));
    assert_eq!(reason(&source).await, "EXHAUSTED");
    let _load = load(&app, 6, "SELECT pg_sleep(0.5)");
    eventually(3, async || app.size()).await;
    assert_eq!(reason(&source).await, "EXHAUSTED");

    // The pool now works, although the server still refuses the check's own login.
    admin.execute("ALTER USER app CONNECTION LIMIT 3").await.unwrap();
    eventually("~BUSY", async || reason(&source).await).await;

    let end_sessions =
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'app'";
    for (cause, expected) in [
        ("ALTER USER app CONNECTION LIMIT 0", "EXHAUSTED"),
        ("ALTER USER app PASSWORD 'rotated'", "UNAUTHORIZED"),
    ] {
        admin.execute(cause).await.unwrap();
        admin.execute(end_sessions).await.unwrap();
        eventually(expected, async || reason(&source).await).await;
        assert_eq!(reason(&source).await, expected);
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_database_that_allows_no_connections_fails_a_pool_only_when_it_has_none() {
    let server = started().await;
    let admin = pool::<Postgres>(&admin_url(&server));
    admin.execute("CREATE DATABASE shop").await.unwrap();
    let app = pool::<Postgres>(&format!("postgres://postgres:hunter2@{}/shop", server.address));
    let (source, held) = (ping(app.clone()), app.acquire().await.unwrap());
    admin.execute("ALTER DATABASE shop ALLOW_CONNECTIONS false").await.unwrap();
    assert_eq!(reason(&source).await, "~BUSY");
    held.close().await.unwrap();
    eventually("FORBIDDEN", async || reason(&source).await).await;
}

/// `settings` are PgBouncer's. The app has one user for each of its `size` connections.
async fn assert_ready_under_load_until_the_server_stops(
    settings: &str,
    size: u32,
    query: &'static str,
) {
    let mut server = started().await;
    let mut bouncer = Server::pgbouncer(&server, settings);
    bouncer.start().await;
    let app =
        PgPoolOptions::new().max_connections(size).connect_lazy(&admin_url(&bouncer)).unwrap();
    let source = ping(app.clone());
    assert_eq!(reason(&source).await, "");
    let (_load, start) = (load(&app, size as usize, query), Instant::now());
    eventually(size, async || app.size()).await;
    while start.elapsed() < secs(25) {
        let seen = in_time(&source).await;
        assert!(seen.is_empty() || seen == "~BUSY", "{seen} after {:?}", start.elapsed());
        sleep(secs(1)).await;
    }

    bouncer.freeze();
    assert_eq!(in_time(&source).await, "TIMEOUT");
    bouncer.thaw();
    server.stop().await;
    eventually("UNAVAILABLE", async || in_time(&source).await).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL and PgBouncer"]
async fn a_queue_for_pgbouncer_s_transactions_or_sessions_is_no_failure() {
    let transactions = "pool_mode = transaction\ndefault_pool_size = 2";
    let sessions = "pool_mode = session\ndefault_pool_size = 3";
    // Side by side, since both mostly wait.
    tokio::join!(
        assert_ready_under_load_until_the_server_stops(transactions, 20, "SELECT pg_sleep(0.7)"),
        assert_ready_under_load_until_the_server_stops(sessions, 3, "SELECT pg_sleep(8)"),
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL and PgBouncer"]
async fn a_frozen_server_behind_pgbouncer_fails_at_once_or_under_load_at_the_leak_limit() {
    let server = started().await;
    let mut bouncer = Server::pgbouncer(&server, "pool_mode = transaction");
    bouncer.start().await;
    let [quiet, crowded] = [(); 2].map(|()| pool::<Postgres>(&admin_url(&bouncer)));
    let _held = crowded.acquire().await.unwrap();
    let (source, crowded) = (ping(quiet.clone()), ping(crowded).leak_limit(secs(5)));
    assert_eq!(reason(&source).await, "");
    eventually(1, async || quiet.num_idle()).await;

    server.freeze();
    assert_eq!(in_time(&crowded).await, "~BUSY");
    for _ in 0..2 {
        assert_eq!(in_time(&source).await, "TIMEOUT");
    }
    assert_eq!(in_time(&crowded).await, "EXHAUSTED");
    server.thaw();
    eventually("", async || in_time(&source).await).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_role_without_privileges_can_prove_a_leak() {
    let server = started().await;
    pool::<Postgres>(&admin_url(&server)).execute("CREATE USER app PASSWORD 'pw'").await.unwrap();
    let url = format!("postgres://app:pw@{}/postgres", server.address);
    assert_only_a_leak_is_proven::<Postgres>(&url, "SELECT pg_sleep(60)").await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_sessions_of_another_replica_neither_prove_a_leak_nor_hide_one() {
    let server = started().await;
    pool::<Postgres>(&admin_url(&server)).execute("CREATE USER app PASSWORD 'pw'").await.unwrap();
    let url = format!("postgres://app:pw@{}/postgres", server.address);
    assert_another_pool_proves_nothing::<Postgres>(&url, server.address).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_full_server_whose_open_connections_serve_is_no_failure() {
    let server = started().await;
    let admin = pool::<Postgres>(&admin_url(&server));
    admin.execute("CREATE USER app PASSWORD 'pw' CONNECTION LIMIT 2").await.unwrap();
    let url = format!("postgres://app:pw@{}/postgres", server.address);
    let app = PgPoolOptions::new().max_connections(10).connect_lazy(&url).unwrap();
    let source = ping(app.clone());
    assert_eq!(reason(&source).await, "");

    // A burst has both connections for the whole of a run.
    let held = [app.acquire().await.unwrap(), app.acquire().await.unwrap()];
    assert_eq!(reason(&source).await, "~BUSY");
    for connection in held {
        let _ = connection.detach();
    }
    admin.execute("ALTER USER app CONNECTION LIMIT 0").await.unwrap();
    assert_eq!(reason(&source).await, "EXHAUSTED");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn each_run_on_a_busy_pool_logs_in_once() {
    let server = started().await;
    let relay = Relay::to(server.address).await;
    let app = pool::<Postgres>(&format!("postgres://postgres:hunter2@{}/postgres", relay.address));
    let (source, _held) = (ping(app.clone()), app.acquire().await.unwrap());
    for _ in 0..5 {
        assert_eq!(reason(&source).await, "~BUSY");
    }
    assert_eq!(relay.state().accepted, 1 + 5);
}
