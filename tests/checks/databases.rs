//! sqlx and Redis.

use healthz::sqlx::ping;
use healthz::{Check, Probe};
use redis::aio::{ConnectionManager, ConnectionManagerConfig};
use sqlx::pool::PoolOptions;
use sqlx::{AssertSqlSafe, Database, Executor, MySql, Pool, Postgres, Sqlite};

use crate::servers::Server;
use crate::support::client::get;
use crate::support::process::{Process, example, open_sockets};
use crate::support::{eventually, health, ms, reason};

fn pool<DB: Database>(url: &str) -> Pool<DB> {
    PoolOptions::new().max_connections(1).connect_lazy(url).unwrap()
}

#[tokio::test]
async fn sqlite_passes_is_degraded_while_its_pool_is_busy_and_fails_when_closed() {
    let directory = tempfile::tempdir().unwrap();
    let url = format!("sqlite://{}/db", directory.path().display());
    assert_eq!(reason(&ping(pool::<Sqlite>(&url))).await, "NOT_FOUND");

    for acquire_timeout in [ms(30_000), ms(100)] {
        let options =
            PoolOptions::<Sqlite>::new().max_connections(1).acquire_timeout(acquire_timeout);
        let pool = options.connect_lazy(&format!("{url}?mode=rwc")).unwrap();
        let source = ping(pool.clone());
        eventually("", async || reason(&source).await).await;
        let held = pool.acquire().await.unwrap();
        assert_eq!(reason(&source).await, "~BUSY");
        drop(held);
        eventually("", async || reason(&source).await).await;
        pool.close().await;
        assert_eq!(reason(&source).await, "DISCONNECTED");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL and Redis"]
async fn the_service_reports_each_outage_recovers_and_leaks_no_connection() {
    let mut servers = [("db", Server::postgres().await), ("redis", Server::redis())];
    let database_url = format!("postgres://postgres:hunter2@{}/postgres", servers[0].1.address);
    let redis_url = format!("redis://:hunter2@{}", servers[1].1.address);
    let mut service = Process::piped(
        example("dependencies").env("DATABASE_URL", &database_url).env("REDIS_URL", redis_url),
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
    becomes("db: REFUSED; redis: REFUSED").await;
    for (_, server) in &mut servers {
        server.start().await;
    }
    becomes("").await;
    tokio::time::sleep(ms(200)).await;
    let sockets = open_sockets(service.id());

    for (name, server) in &mut servers {
        server.stop().await;
        becomes(&format!("{name}: REFUSED")).await;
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
    let (admin, others) = (
        pool::<Postgres>(&database_url),
        "SELECT count(*) - 1 FROM pg_stat_activity WHERE backend_type = 'client backend'",
    );
    eventually(1, async || sqlx::query_scalar::<_, i64>(others).fetch_one(&admin).await.unwrap())
        .await;
}

/// `url` makes a URL from the user, the password and the database. `setup` makes the users `app`,
/// and `tiny` with room for one connection.
async fn assert_sql_reasons<DB: Database>(
    mut server: Server,
    url: impl Fn(&str, &str) -> String,
    admin: &str,
    database: &str,
    setup: &[&str],
) where
    for<'c> &'c mut DB::Connection: Executor<'c, Database = DB>,
{
    let source = |user, database| ping(pool::<DB>(&url(user, database)));
    assert_eq!(reason(&source(admin, database)).await, "REFUSED");
    server.start().await;
    let admin_pool = pool::<DB>(&url(admin, database));
    for &statement in setup {
        admin_pool.execute(AssertSqlSafe(statement)).await.unwrap();
    }
    assert_eq!(reason(&source("app:wrong", database)).await, "UNAUTHORIZED");
    assert_eq!(reason(&source(admin, "missing")).await, "NOT_FOUND");
    assert_eq!(reason(&source("app:pw", "private")).await, "FORBIDDEN");
    for (user, while_held) in [("app:pw", "~BUSY"), ("tiny:pw", "EXHAUSTED")] {
        let pool = pool::<DB>(&url(user, database));
        let _held = pool.acquire().await.unwrap();
        assert_eq!(reason(&ping(pool.clone())).await, while_held);
    }

    // Without the pool's own test, the check is given the frozen connection.
    let options = PoolOptions::<DB>::new().max_connections(1).test_before_acquire(false);
    let pool = options.connect(&url("app:pw", database)).await.unwrap();
    eventually(1, async || pool.num_idle()).await;
    let health = health([Check::readiness("db", ping(pool.clone())).timeout(ms(500)).ttl(ms(0))]);
    server.freeze();
    for _ in 0..3 {
        assert_eq!(health.report(Probe::Ready).await.reason(), "db: TIMEOUT");
        eventually(0, async || pool.size()).await;
    }
    server.thaw();
    eventually("", async || health.report(Probe::Ready).await.reason()).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn postgres_failures_have_their_reasons() {
    let server = Server::postgres().await;
    let address = server.address;
    let setup = [
        "CREATE USER app PASSWORD 'pw'",
        "CREATE USER tiny PASSWORD 'pw' CONNECTION LIMIT 1",
        "CREATE DATABASE private",
        "REVOKE CONNECT ON DATABASE private FROM PUBLIC",
    ];
    let url = |user: &str, database: &str| format!("postgres://{user}@{address}/{database}");
    assert_sql_reasons::<Postgres>(server, url, "postgres:hunter2", "postgres", &setup).await;
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn mysql_failures_have_their_reasons() {
    let server = Server::mariadb().await;
    let address = server.address;
    let setup = [
        "CREATE USER app IDENTIFIED BY 'pw'",
        "CREATE USER tiny IDENTIFIED BY 'pw' WITH MAX_USER_CONNECTIONS 1",
        "CREATE DATABASE private",
    ];
    let url = |user: &str, database: &str| format!("mysql://{user}@{address}/{database}");
    assert_sql_reasons::<MySql>(server, url, "root", "information_schema", &setup).await;
}

fn manager(server: impl redis::IntoConnectionInfo) -> ConnectionManager {
    let config = ConnectionManagerConfig::new().set_number_of_retries(0);
    ConnectionManager::new_lazy_with_config(redis::Client::open(server).unwrap(), config).unwrap()
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn redis_failures_have_their_reasons() {
    let mut server = Server::redis();
    let address = server.address;
    let connect = |user: &str| manager(format!("redis://{user}{address}"));
    let ping = |user| healthz::redis::ping(connect(user));
    let source = ping(":hunter2@");
    assert_eq!(reason(&source).await, "REFUSED");
    server.start().await;
    assert_eq!(reason(&source).await, "");
    server.stop().await;
    server.start().await;
    assert_eq!(reason(&source).await, "");

    assert_eq!(reason(&ping("")).await, "UNAUTHORIZED");
    assert_eq!(reason(&ping(":wrong@")).await, "UNAUTHORIZED");
    let mut admin = connect(":hunter2@");
    redis::cmd("ACL").arg(&["SETUSER", "mute", "on", ">pw"]).exec_async(&mut admin).await.unwrap();
    assert_eq!(reason(&ping("mute:pw@")).await, "FORBIDDEN");
    redis::cmd("CONFIG").arg(&["SET", "maxclients", "1"]).exec_async(&mut admin).await.unwrap();
    // The redis crate loses the server's last words if they come during its own handshake.
    assert_eq!(reason(&ping(":hunter2@")).await, "DISCONNECTED");
    let plain = format!("redis://{address}").parse::<redis::ConnectionInfo>().unwrap();
    let plain =
        plain.set_redis_settings(redis::RedisConnectionInfo::default().set_skip_set_lib_name());
    let full = healthz::redis::ping(manager(plain));
    eventually("EXHAUSTED", async || reason(&full).await).await;
}
