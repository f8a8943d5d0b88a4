//! The sqlx sources. The module that includes this names a version: `driver` and `sources`.

mod mysql;
mod postgres;
mod sqlite;

use std::net::SocketAddr;

use futures_util::future::join_all;
use healthz::{Check, Probe, Source};

use self::driver::pool::{PoolConnection, PoolOptions};
use self::driver::{Database, Executor, Pool};
use self::sources::{ping, writable};
use super::{driver, sources};
use crate::relay::Relay;
use crate::servers::Server;
use crate::support::{eventually, health, ms, reason, secs};

fn pool<DB: Database>(url: &str) -> Pool<DB> {
    PoolOptions::new().max_connections(1).connect_lazy(url).unwrap()
}

/// `url` makes a URL from the user and the database. `setup` makes the users `app`, and `tiny` with
/// room for two connections.
async fn assert_reasons<DB: Database>(
    mut server: Server,
    url: impl Fn(&str, &str) -> String,
    admin: &str,
    database: &str,
    setup: &[&'static str],
) where
    for<'c> &'c mut DB::Connection: Executor<'c, Database = DB>,
    for<'r> i64: driver::Decode<'r, DB>,
    for<'r> String: driver::Decode<'r, DB>,
    usize: driver::ColumnIndex<DB::Row>,
{
    let source = |user, database| ping(pool::<DB>(&url(user, database)));
    assert_eq!(reason(&source(admin, database)).await, "REFUSED");
    server.start().await;
    let admin_pool = pool::<DB>(&url(admin, database));
    for &statement in setup {
        admin_pool.execute(statement).await.unwrap();
    }
    assert_eq!(reason(&source("app:wrong", database)).await, "UNAUTHORIZED");
    assert_eq!(reason(&source(admin, "missing")).await, "NOT_FOUND");
    assert_eq!(reason(&source("app:pw", "private")).await, "FORBIDDEN");

    for user in ["app:pw", "tiny:pw"] {
        let options = PoolOptions::<DB>::new().max_connections(2);
        let full = options.connect_lazy(&url(user, database)).unwrap();
        let _held = [full.acquire().await.unwrap(), full.acquire().await.unwrap()];
        assert_eq!(reason(&ping(full.clone())).await, "~BUSY");
        assert_eq!(reason(&writable(full.clone())).await, "~BUSY");
        // A second pool of `tiny` has room, and gets no connection.
        let expected = if user == "app:pw" { "" } else { "EXHAUSTED" };
        assert_eq!(reason(&source(user, database)).await, expected);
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

    // A pool at its maximum does not hide that the server is gone.
    let _held = pool.acquire().await.unwrap();
    server.stop().await;
    assert_eq!(reason(&ping(pool.clone())).await, "REFUSED");
}

/// `sleep` is a statement that keeps the server busy for a minute.
async fn assert_only_a_leak_is_proven<DB: Database>(url: &str, sleep: &'static str)
where
    for<'c> &'c mut DB::Connection: Executor<'c, Database = DB>,
{
    let pool = pool::<DB>(url);
    let source = ping(pool.clone()).leak_limit(secs(2));
    let mut held = pool.acquire().await.unwrap();
    let is_proven = async || {
        eventually("EXHAUSTED", async || reason(&source).await).await;
        source.check().await.unwrap_err().is_self_inflicted()
    };
    assert!(is_proven().await, "it is held and idle");

    // As a long import does.
    let work = async {
        loop {
            held.execute("SELECT 1").await.unwrap();
            tokio::time::sleep(ms(100)).await;
        }
    };
    tokio::select! { biased; _ = work => {}, is_proven = is_proven() => assert!(!is_proven, "it works") }

    let later = async {
        tokio::time::sleep(secs(2)).await;
        is_proven().await
    };
    tokio::select! { _ = held.execute(sleep) => panic!(), is_proven = later => assert!(!is_proven, "it waits") }
}

/// Two replicas log in as one user, and each holds both connections of its pool.
async fn assert_another_pool_proves_nothing<DB: Database>(url: &str, server: SocketAddr)
where
    for<'c> &'c mut DB::Connection: Executor<'c, Database = DB>,
{
    let relay = Relay::to(server).await;
    let hold = async |url: &str| {
        let pool = PoolOptions::<DB>::new().max_connections(2).connect_lazy(url).unwrap();
        ([pool.acquire().await.unwrap(), pool.acquire().await.unwrap()], pool)
    };
    let work = async |connections: &mut [PoolConnection<DB>]| {
        let job = async |connection: &mut PoolConnection<DB>| {
            for _ in 0..200 {
                connection.execute("SELECT 1").await.unwrap();
                tokio::time::sleep(ms(20)).await;
            }
        };
        join_all(connections.iter_mut().map(job)).await;
    };
    let (mut ours, pool) = hold(url).await;
    let source = ping(pool).leak_limit(secs(4));
    let is_proven = async || source.check().await.unwrap_err().is_self_inflicted();
    eventually("EXHAUSTED", async || reason(&source).await).await;

    for is_other_host in [false, true] {
        relay.state().is_other_host = is_other_host;
        let (mut theirs, other) =
            hold(&url.replace(&server.to_string(), &relay.address.to_string())).await;
        let while_working = async |connections: &mut [PoolConnection<DB>]| {
            let later = async {
                tokio::time::sleep(secs(3)).await;
                is_proven().await
            };
            tokio::join!(work(connections), later).1
        };
        assert!(!while_working(&mut ours).await, "both of ours work");
        assert!(!while_working(&mut ours[..1]).await, "one of ours works");
        // The server cannot tell two pools of one host apart.
        assert_eq!(while_working(&mut theirs).await, is_other_host, "only theirs work");
        eventually(true, is_proven).await;
        drop(theirs);
        other.close().await;
    }
}
