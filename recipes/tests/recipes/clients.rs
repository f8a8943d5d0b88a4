//! The clients, against real servers.

use std::time::Duration;

use healthz::{Check, Probe};
use healthz_recipes as recipes;
use tokio_postgres::{Config, NoTls};

use crate::servers::{Server, signal};
use crate::support::{becomes, health};

/// `borrow` takes the only connection of the pool that `check` is about.
async fn tells_busy_from_dead<C>(mut server: Server, check: Check, borrow: impl AsyncFn() -> C) {
    let health = health(check);
    becomes(&health, true, "").await;

    let connection = borrow().await;
    becomes(&health, true, "db: BUSY").await;
    drop(connection);
    becomes(&health, true, "").await;

    server.stop();
    becomes(&health, false, "db: REFUSED").await;
    server.start();
    becomes(&health, true, "").await;

    // A full pool must not hide an outage.
    let connection = borrow().await;
    becomes(&health, true, "db: BUSY").await;
    server.stop();
    becomes(&health, false, "db: REFUSED").await;
    drop(connection);
    server.start();
    becomes(&health, true, "").await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn deadpool_tells_busy_from_dead() {
    let server = Server::postgres();
    let config: Config = server.url.parse().unwrap();
    let manager = deadpool_postgres::Manager::new(config.clone(), NoTls);
    let pool = deadpool_postgres::Pool::builder(manager).max_size(1).build().unwrap();
    let check = recipes::deadpool::check(pool.clone(), config);
    tells_busy_from_dead(server, check, async || pool.get().await.unwrap()).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn deadpool_keeps_a_connection_that_answers_and_loses_a_silent_one() {
    let server = Server::postgres();
    let config: Config = server.url.parse().unwrap();
    let manager = deadpool_postgres::Manager::new(config.clone(), NoTls);
    let pool = deadpool_postgres::Pool::builder(manager).max_size(1).build().unwrap();
    let check = || recipes::deadpool::check(pool.clone(), config.clone());
    becomes(&health(check()), true, "").await;
    assert_eq!(pool.status().size, 1);

    let row = pool.get().await.unwrap().query_one("SELECT pg_backend_pid()", &[]).await.unwrap();
    let signal = |name| signal(name, row.get::<_, i32>(0) as u32);
    signal("STOP");
    let hasty = health(check().timeout(Duration::from_millis(100)));
    let first = hasty.watch(Probe::Ready).next().await.unwrap();
    let query = async { pool.get().await.unwrap().batch_execute("SELECT 1").await };
    let next = tokio::time::timeout(Duration::from_secs(10), query).await;
    signal("CONT");
    assert_eq!(first.reason(), "db: TIMEOUT");
    next.expect("the app got the silent connection").unwrap();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn diesel_tells_busy_from_dead() {
    let server = Server::postgres();
    let manager = diesel::r2d2::ConnectionManager::new(&server.url);
    let pool = diesel::r2d2::Pool::builder().max_size(1).build_unchecked(manager);
    let check = recipes::diesel::check(pool.clone(), server.url.clone());
    tells_busy_from_dead(server, check, async || pool.get().unwrap()).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL and PgBouncer"]
async fn behind_a_busy_pgbouncer_a_full_pool_is_busy_and_behind_a_dead_one_it_fails() {
    let server = Server::postgres();
    let mut bouncer = Server::pgbouncer(&server);
    let config: Config = bouncer.url.parse().unwrap();
    let manager = deadpool_postgres::Manager::new(config.clone(), NoTls);
    let deadpool = deadpool_postgres::Pool::builder(manager).max_size(1).build().unwrap();
    let manager = diesel::r2d2::ConnectionManager::new(&bouncer.url);
    let r2d2 = diesel::r2d2::Pool::builder().max_size(1).build_unchecked(manager);
    let checks = [
        health(recipes::deadpool::check(deadpool.clone(), config)),
        health(recipes::diesel::check(r2d2.clone(), bouncer.url.clone())),
    ];
    for health in &checks {
        becomes(health, true, "").await;
    }

    let held = (r2d2.get().unwrap(), deadpool.get().await.unwrap());
    held.1.batch_execute("BEGIN").await.unwrap();
    for health in &checks {
        becomes(health, true, "db: BUSY").await;
    }
    // Longer than the timeout of a run.
    for _ in 0..12 {
        tokio::time::sleep(Duration::from_millis(500)).await;
        for health in &checks {
            assert_eq!(health.report(Probe::Ready).await.reason(), "db: BUSY");
        }
    }
    bouncer.stop();
    for health in &checks {
        becomes(health, false, "db: REFUSED").await;
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn sea_orm_tells_busy_from_dead() {
    use sea_orm::TransactionTrait;

    let server = Server::postgres();
    let mut options = sea_orm::ConnectOptions::new(&server.url);
    options.max_connections(1);
    let database = sea_orm::Database::connect(options).await.unwrap();
    let check = recipes::sea_orm::check(&database);
    tells_busy_from_dead(server, check, async || database.begin().await.unwrap()).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn redis_fails_while_it_is_down_and_recovers() {
    let mut server = Server::redis();
    let client = redis::Client::open(&*server.url).unwrap();
    let config = redis::aio::ConnectionManagerConfig::new().set_number_of_retries(1);
    let manager = redis::aio::ConnectionManager::new_with_config(client, config).await.unwrap();
    let health = health(recipes::redis::check(manager.clone()));
    becomes(&health, true, "").await;

    server.stop();
    becomes(&health, false, "redis: REFUSED").await;
    server.start();
    becomes(&health, true, "").await;

    // The first run after a restart finds a broken connection, which is no outage.
    server.stop();
    server.start();
    let after_restart = crate::support::health(recipes::redis::check(manager));
    let first = after_restart.watch(healthz::Probe::Ready).next().await.unwrap();
    assert_eq!(first.reason(), "");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn redis_passes_for_a_user_who_may_only_get_and_set() {
    let server = Server::redis();
    let client = redis::Client::open(&*server.url).unwrap();
    let mut manager = redis::aio::ConnectionManager::new(client).await.unwrap();
    let mut restrict = redis::cmd("ACL");
    restrict.arg(&["SETUSER", "default", "-@all", "+get", "+set"]);
    let () = restrict.query_async(&mut manager).await.unwrap();
    becomes(&health(recipes::redis::check(manager)), true, "").await;
}
