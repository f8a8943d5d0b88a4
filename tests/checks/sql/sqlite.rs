use std::fs::{Permissions, set_permissions};
use std::os::unix::fs::PermissionsExt;

use healthz::Source;
use tempfile::TempDir;
use tokio::time::{sleep, timeout};

use super::driver::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions};
use super::driver::{ConnectOptions, Executor, Sqlite, SqlitePool};
use super::{ping, pool, writable};
use crate::measured;
use crate::support::process::passed_in_own_process;
use crate::support::{eventually, ms, reason};

fn file(directory: &TempDir) -> SqliteConnectOptions {
    let options = SqliteConnectOptions::new().filename(directory.path().join("db"));
    options.create_if_missing(true).busy_timeout(ms(50))
}

async fn open(options: SqliteConnectOptions) -> SqlitePool {
    SqlitePoolOptions::new().max_connections(1).connect_with(options).await.unwrap()
}

#[tokio::test]
async fn it_passes_is_degraded_while_its_pool_is_busy_and_fails_when_closed() {
    let directory = tempfile::tempdir().unwrap();
    let url = format!("sqlite://{}/db", directory.path().display());
    eventually("NOT_FOUND", async || reason(&ping(pool::<Sqlite>(&url))).await).await;

    for acquire_timeout in [ms(30_000), ms(200)] {
        let options = SqlitePoolOptions::new().max_connections(1).acquire_timeout(acquire_timeout);
        let pool = options.connect_lazy_with(file(&directory));
        let source = ping(pool.clone());
        eventually("", async || reason(&source).await).await;
        let held = pool.acquire().await.unwrap();
        eventually("~BUSY", async || reason(&source).await).await;
        drop(held);
        eventually("", async || reason(&source).await).await;
        pool.close().await;
        assert_eq!(reason(&source).await, "DISCONNECTED");
    }
}

#[tokio::test]
async fn it_reports_the_size_of_its_pool() {
    let options = SqlitePoolOptions::new().max_connections(3).min_connections(2);
    let pool = options.connect("sqlite::memory:").await.unwrap();
    let _held = pool.acquire().await.unwrap();
    let size = f64::from(pool.size());
    let values = measured(ping(pool)).await.1;
    assert_eq!(
        values,
        [("connections", size), ("max_connections", 3.0), ("idle_connections", size - 1.0)]
    );
}

#[tokio::test]
async fn an_overwritten_file_fails_in_each_journal_mode() {
    for mode in [SqliteJournalMode::Delete, SqliteJournalMode::Wal] {
        let directory = tempfile::tempdir().unwrap();
        let pool = open(file(&directory).journal_mode(mode)).await;
        pool.execute("CREATE TABLE t (n); PRAGMA wal_checkpoint(TRUNCATE)").await.unwrap();
        let (ping, writable) = (ping(pool.clone()), writable(pool));
        eventually("", async || reason(&ping).await + &reason(&writable).await).await;
        std::fs::write(directory.path().join("db"), [b'x'; 8192]).unwrap();
        assert_eq!(reason(&ping).await, "CORRUPT", "{mode:?}");
        assert_eq!(reason(&writable).await, "CORRUPT", "{mode:?}");
    }
}

#[tokio::test]
async fn a_file_fails_for_as_long_as_it_is_locked() {
    let directory = tempfile::tempdir().unwrap();
    let pool = open(file(&directory)).await;
    let (ping, writable) = (ping(pool.clone()), writable(pool));
    let mut other = file(&directory).connect().await.unwrap();
    other.execute("CREATE TABLE t (n); BEGIN EXCLUSIVE").await.unwrap();
    assert_eq!([reason(&ping).await, reason(&writable).await], ["UNAVAILABLE"; 2]);
    other.execute("ROLLBACK").await.unwrap();
    eventually("", async || reason(&ping).await + &reason(&writable).await).await;
}

#[tokio::test]
async fn a_read_only_connection_is_not_writable_and_the_check_changes_no_byte() {
    let directory = tempfile::tempdir().unwrap();
    let pool = open(file(&directory)).await;
    pool.execute("CREATE TABLE t (n)").await.unwrap();
    let bytes = || std::fs::read(directory.path().join("db")).unwrap();
    let before = bytes();
    eventually("", async || reason(&writable(pool.clone())).await).await;
    assert!(before == bytes());

    for options in [file(&directory).read_only(true), file(&directory).pragma("query_only", "ON")] {
        let pool = open(options).await;
        assert_eq!(reason(&writable(pool.clone())).await, "READ_ONLY");
        eventually("", async || reason(&ping(pool.clone())).await).await;
    }
}

#[tokio::test]
#[ignore = "needs user namespaces, since permissions do not bind root"]
async fn writable_fails_exactly_when_the_journal_cannot_be_written() {
    use SqliteJournalMode::{Delete, Memory, Off, Persist, Truncate, Wal};

    if passed_in_own_process(r#"set -- unshare --map-user=1000 --map-group=1000 "$@""#).await {
        return;
    }
    for (mode, has_written, read_only, expected) in [
        (Delete, true, ".", "READ_ONLY"),
        (Truncate, false, ".", "READ_ONLY"),
        (Persist, false, ".", "READ_ONLY"),
        (Persist, true, "db-journal", "READ_ONLY"),
        // These have their journal already, or need none.
        (Truncate, true, ".", ""),
        (Persist, true, ".", ""),
        (Wal, true, ".", ""),
        (Memory, false, ".", ""),
        (Off, false, ".", ""),
    ] {
        let directory = tempfile::tempdir().unwrap();
        open(file(&directory)).await.execute("CREATE TABLE t (n)").await.unwrap();
        let pool = open(file(&directory).journal_mode(mode)).await;
        let can_insert = async || pool.execute("INSERT INTO t VALUES (1)").await.is_ok();
        assert!(!has_written || can_insert().await);
        let allow = |bits| {
            set_permissions(directory.path().join(read_only), Permissions::from_mode(bits)).unwrap()
        };
        let source = writable(pool.clone());

        allow(0o555);
        assert_eq!(can_insert().await, expected.is_empty(), "{mode:?} {read_only}");
        eventually(expected, async || reason(&source).await).await;
        eventually("", async || reason(&ping(pool.clone())).await).await;
        allow(0o755);
        eventually("", async || reason(&source).await).await;
        assert!(can_insert().await);
    }
    let in_memory = writable(pool::<Sqlite>("sqlite::memory:"));
    eventually("", async || reason(&in_memory).await).await;
}

#[tokio::test]
async fn a_database_in_memory_survives_runs_that_are_dropped_at_any_point() {
    let options = SqlitePoolOptions::new().max_connections(1).before_acquire(|_, _| {
        Box::pin(async {
            sleep(ms(5)).await;
            Ok(true)
        })
    });
    let pool = options.connect("sqlite::memory:").await.unwrap();
    pool.execute("CREATE TABLE t (n)").await.unwrap();
    let source = ping(pool.clone());
    for polls in 1..8 {
        eventually(1, async || pool.num_idle()).await;
        let (mut run, mut left) = (Box::pin(source.check()), polls);
        let some_polls = std::future::poll_fn(|context| {
            left -= 1;
            let is_over = run.as_mut().poll(context).is_ready() || left == 0;
            if is_over { std::task::Poll::Ready(()) } else { std::task::Poll::Pending }
        });
        timeout(ms(60_000), some_polls).await.unwrap();
        drop(run);
        pool.execute("SELECT * FROM t").await.unwrap();
    }
}

#[tokio::test]
async fn writable_neither_takes_the_write_lock_nor_waits_for_it() {
    let directory = tempfile::tempdir().unwrap();
    let options = file(&directory).journal_mode(SqliteJournalMode::Wal).busy_timeout(ms(60_000));
    let options = options.pragma("synchronous", "OFF");
    let mut app = options.connect().await.unwrap();
    app.execute("CREATE TABLE t (n); INSERT INTO t VALUES (0)").await.unwrap();
    let source = writable(open(options).await);
    let transaction = "BEGIN; SELECT n FROM t; UPDATE t SET n = n + 1; COMMIT";
    for _ in 0..200 {
        let (_, result) = tokio::join!(source.check(), app.execute(transaction));
        result.unwrap();
    }
    app.execute("BEGIN IMMEDIATE").await.unwrap();
    eventually("", async || reason(&source).await).await;
}
