//! The sources for sqlx. The module that includes this file names its version `driver`.

use std::future::pending;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::future::{Either, select};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use super::driver::pool::PoolConnection;
use super::driver::{
    ColumnIndex, ConnectOptions, Connection, Database, Decode, Error, Executor, Pool, Row,
};
use super::dynamic_sql;
use crate::checks::pool::{self, MOST_PLACES, PATIENCE, PROXY_LIMIT, Ping, STEP_LIMIT, Usage};
use crate::checks::reason::{BUSY, DISCONNECTED, READ_ONLY, TIMEOUT, classify};
use crate::checks::sql::{Dialect, JOURNAL_QUERY, is_read_only};
use crate::{DetachedThread, Failure};

/// A source that runs `SELECT 1` on a connection from `pool`.
///
/// A pool that is only busy degrades the check, as `BUSY`, and a leak fails it as `EXHAUSTED`;
/// [`pool::ping`] has the rules. The pool's `after_connect` also runs on the connection that the
/// check opens outside the pool. If it fails, so does the check, as `TIMEOUT`.
///
/// PostgreSQL and MySQL can prove a leak, with no privilege: no statement of the pool's user has been
/// running for half of the leak limit, and all of that user's sessions from this address have been
/// idle for as long. A full pool behind a locked table has no such proof. Nor has one that shares
/// its user and its address with a pool that works, as replicas behind one pooler do.
///
/// The other reasons are `REFUSED`, `UNREACHABLE`, `UNRESOLVED`, `DISCONNECTED`, `TIMEOUT`,
/// `UNAUTHORIZED`, `FORBIDDEN`, `UNAVAILABLE` and `NOT_FOUND`. A run that fails or times out closes
/// its connection, so that the pool can open a better one.
///
/// A pass does not prove that the app's tables exist, that it may read them, or that writes work.
/// For writes, use [`writable`].
///
/// # SQLite
///
/// Each run empties the page cache of one connection, and reads the file. So the app's next queries
/// on that connection are slower. The check fails as `CORRUPT` if the file is overwritten, and as
/// `UNAVAILABLE` if it stays locked, even by the app itself. It closes no connection, because that
/// would erase a database in memory. A pass does not prove that the file still has its name, or
/// that all of its pages are intact.
pub fn ping<DB: Database>(pool: Pool<DB>) -> Ping<impl pool::Pool>
where
    for<'c> &'c mut DB::Connection: Executor<'c, Database = DB>,
{
    pool::ping(Sql::new(pool, Need::Read))
}

/// Like [`ping`], but it also fails, as `READ_ONLY`, while the session may not write: on a standby,
/// after a failover, or because of a setting.
///
/// It asks the server for its settings, and writes nothing. It closes a read-only connection, so
/// that the pool's next one can reach a new primary.
///
/// If the answer is "read-only", it asks again in a transaction. So it speaks for the primary behind
/// a proxy that sends reads to a replica. With SQLite it takes no write lock. On Unix it also
/// asks the system whether the journal can be written, or be created in the database's directory.
///
/// A pass does not prove that the user may write to a table, that the disk has room, or that a
/// synchronous standby would confirm a commit. A MySQL server with `read_only` fails the check even
/// for an administrator, who could still write.
pub fn writable<DB: Database>(pool: Pool<DB>) -> Ping<impl pool::Pool>
where
    for<'c> &'c mut DB::Connection: Executor<'c, Database = DB>,
    for<'r> i64: Decode<'r, DB>,
    for<'r> String: Decode<'r, DB>,
    usize: ColumnIndex<DB::Row>,
{
    let need = Need::Write {
        number_in: |row: &DB::Row, column| row.try_get_unchecked(column).ok(),
        text_in: |row: &DB::Row, column| row.try_get_unchecked(column).ok(),
    };
    pool::ping(Sql::new(pool, need))
}

/// Reads a column. As a value, it spares `ping` the trait bounds that this takes.
type Column<DB, T> = fn(&<DB as Database>::Row, usize) -> Option<T>;

enum Need<DB: Database> {
    Read,
    Write { number_in: Column<DB, i64>, text_in: Column<DB, String> },
}

struct Sql<DB: Database> {
    pool: Pool<DB>,
    need: Need<DB>,
    dialect: Dialect,
    /// Bounds the tasks of `acquire_to_the_end`, with room for those whose places were given up.
    tasks: Arc<Semaphore>,
    /// Lets only one query of `answers_at_once` wait in a proxy's queue.
    place_in_proxy: Arc<Semaphore>,
    has_failed_outside: AtomicBool,
    /// For questions about SQLite's files, since a network file system can hang.
    thread: DetachedThread,
}

impl<DB: Database> Sql<DB>
where
    for<'c> &'c mut DB::Connection: Executor<'c, Database = DB>,
{
    fn new(pool: Pool<DB>, need: Need<DB>) -> Self {
        let dialect = match DB::NAME {
            "Any" => Dialect::named(pool.connect_options().to_url_lossy().scheme()),
            name => Dialect::named(name),
        };
        Self {
            pool,
            need,
            dialect,
            tasks: Arc::new(Semaphore::new(2 * MOST_PLACES)),
            place_in_proxy: Arc::new(Semaphore::new(1)),
            has_failed_outside: AtomicBool::new(false),
            thread: DetachedThread::new(),
        }
    }

    async fn query(&self, connection: &mut DB::Connection) -> Result<(), Failure> {
        let Need::Write { number_in, text_in } = self.need else {
            let result = connection.execute(self.dialect.ping_query()).await;
            return result.map(drop).map_err(|error| self.failure(error));
        };
        let query = self.dialect.read_only_query();
        let query = query.ok_or("`writable` knows only PostgreSQL, MySQL and SQLite")?;
        let failure = |error| self.failure(error);
        let mut is_set = !connection.fetch_all(query).await.map_err(failure)?.is_empty();
        if self.dialect == Dialect::Sqlite {
            connection.execute(self.dialect.ping_query()).await.map_err(failure)?;
            // This only compiles the statement. Its second step opens the main file, with a `p2` of 0
            // if that is read-only.
            let steps = connection.fetch_all("EXPLAIN BEGIN IMMEDIATE").await.map_err(failure)?;
            is_set |= steps.get(1).and_then(|step| number_in(step, 3)) == Some(0);
            let rows = connection.fetch_all(JOURNAL_QUERY).await.map_err(failure)?;
            if let Some(path) = rows.first().and_then(|row| text_in(row, 0)) {
                let failure = Failure::new(READ_ONLY).detail(format_args!("cannot write {path}"));
                let look = move || if is_read_only(path.as_ref()) { Err(failure) } else { Ok(()) };
                self.thread.run(look).await?;
            }
        } else if is_set {
            // A pooler that allows no transaction does not split reads from writes either.
            is_set = has_rows_on_primary::<DB>(connection, query.into()).await.unwrap_or(true);
        }
        if is_set {
            return Err(Failure::new(READ_ONLY).detail("it is a standby, or is set to read-only"));
        }
        Ok(())
    }

    /// sqlx closes the connection that it was testing if `acquire` is dropped. A SQLite database in
    /// memory is erased with its last connection, so this goes on in a task.
    async fn acquire_to_the_end(&self) -> Result<PoolConnection<DB>, Failure> {
        let (room, acquire) = (self.tasks.clone().acquire_owned().await?, self.pool.acquire());
        let task = tokio::spawn(async move {
            let _room = room;
            acquire.await
        });
        task.await?.map_err(|error| self.failure(error))
    }

    /// Runs the check's query on a connection of its own, and then `leak_query` if there is one.
    async fn query_outside(&self, leak_query: Option<String>) -> Result<bool, Failure> {
        let result = async {
            let mut connection = self.answers_at_once(self.log_in().await?).await?;
            let queries = async {
                self.query(&mut connection).await?;
                let Some(query) = leak_query else { return Ok(false) };
                // Not every server that speaks the protocol has the view that it reads.
                Ok(has_rows_on_primary::<DB>(&mut connection, query).await.unwrap_or(false))
            };
            let result = match self.dialect {
                Dialect::Sqlite => queries.await,
                // A proxy's queue can fill between two queries.
                _ => timeout(4 * PATIENCE, queries).await.map_err(|_| Failure::new(BUSY))?,
            };
            let _ = connection.close().await;
            result
        };
        let result = result.await;
        self.has_failed_outside.store(result.is_err(), Ordering::Relaxed);
        result
    }

    /// A connection that has been through the pool's `after_connect`. Only a copy of the pool can run
    /// that, and a pool hides most errors behind its retries. So if the copy is slow, or the last
    /// login has failed, a bare connection looks for the error.
    async fn log_in(&self) -> Result<DB::Connection, Failure> {
        if self.has_failed_outside.load(Ordering::Relaxed) {
            self.can_connect().await?;
        }
        let options = self.pool.options().clone().min_connections(0).acquire_timeout(STEP_LIMIT);
        let options = options.idle_timeout(None).max_lifetime(None);
        let copy = options.connect_lazy_with((*self.pool.connect_options()).clone());
        let hidden_error = async {
            sleep(PATIENCE).await;
            self.can_connect().await?;
            pending().await
        };
        match select(pin!(copy.acquire()), pin!(hidden_error)).await {
            Either::Left((Err(Error::PoolTimedOut), _)) => {
                // Someone else may have taken the server's last connection in between.
                self.can_connect().await?;
                Err(Failure::new(TIMEOUT)
                    .detail("the server answers, but the pool's `after_connect` fails or hangs"))
            }
            Either::Left((connection, _)) => {
                Ok(connection.map_err(|it| self.failure(it))?.detach())
            }
            Either::Right((failure, _)) => failure,
        }
    }

    async fn can_connect(&self) -> Result<(), Failure> {
        let connection = self.pool.connect_options().connect().await;
        let connection = self.answers_at_once(connection.map_err(|it| self.failure(it))?).await?;
        let _ = connection.close().await;
        Ok(())
    }

    /// Fails as `BUSY` if a query has to wait. That query goes on in a task, and no other is sent
    /// meanwhile, so that runs do not pile up in a proxy's queue.
    async fn answers_at_once(
        &self,
        mut connection: DB::Connection,
    ) -> Result<DB::Connection, Failure> {
        if self.dialect == Dialect::Sqlite {
            return Ok(connection);
        }
        let Ok(place) = self.place_in_proxy.clone().try_acquire_owned() else {
            let _ = connection.close().await;
            return Err(Failure::new(BUSY));
        };
        let query = self.dialect.ping_query();
        let task = tokio::spawn(timeout(PROXY_LIMIT, async move {
            let _place = place;
            connection.execute(query).await.map(drop).map(|()| connection)
        }));
        let answer = timeout(PATIENCE, task).await.map_err(|_| Failure::new(BUSY))?;
        answer??.map_err(|error| self.failure(error))
    }

    fn failure(&self, error: Error) -> Failure {
        let reason = match &error {
            Error::Database(error) => {
                self.dialect.reason(error.code().as_deref(), &error.to_string())
            }
            Error::PoolClosed => Some(DISCONNECTED),
            Error::PoolTimedOut => Some(TIMEOUT),
            _ => None,
        };
        match reason {
            Some(reason) => Failure::new(reason).caused_by(error),
            None => classify(error),
        }
    }
}

impl<DB: Database> pool::Pool for Sql<DB>
where
    for<'c> &'c mut DB::Connection: Executor<'c, Database = DB>,
{
    type Connection = PoolConnection<DB>;

    fn usage(&self) -> Usage {
        let max = self.pool.options().get_max_connections();
        Usage::new(self.pool.size() as usize, max as usize).idle(self.pool.num_idle())
    }

    async fn acquire(&self) -> Result<Self::Connection, Failure> {
        match self.dialect {
            Dialect::Sqlite => self.acquire_to_the_end().await,
            _ => self.pool.acquire().await.map_err(|error| self.failure(error)),
        }
    }

    async fn ping(&self, mut connection: Self::Connection) -> Result<(), Failure> {
        if self.dialect == Dialect::Sqlite {
            return self.query(&mut connection).await;
        }
        let mut in_flight = MidQuery(None);
        let result = self.query(in_flight.0.insert(connection)).await;
        if let (Some(connection), Err(_)) = (in_flight.0.take(), &result) {
            let _ = connection.close().await;
        }
        result
    }

    async fn ping_outside(&self) -> Result<(), Failure> {
        self.query_outside(None).await.map(drop)
    }

    async fn prove_leak(&self, span: Duration) -> Result<bool, Failure> {
        let max = self.pool.options().get_max_connections();
        self.query_outside(self.dialect.leak_query(span.as_secs().max(1), max)).await
    }
}

/// Asks in a transaction, since a proxy that sends reads to a replica sends those to the primary.
async fn has_rows_on_primary<DB: Database>(
    connection: &mut DB::Connection,
    query: String,
) -> Result<bool, Error>
where
    for<'c> &'c mut DB::Connection: Executor<'c, Database = DB>,
{
    let mut transaction = connection.begin().await?;
    let has_rows = !(&mut *transaction).fetch_all(dynamic_sql(query.as_str())).await?.is_empty();
    transaction.commit().await?;
    Ok(has_rows)
}

/// A pooled connection in the middle of a query. Dropped as it is, sqlx would wait for the answer
/// without a limit, and the pool would lose that slot for as long as the server is frozen.
struct MidQuery<DB: Database>(Option<PoolConnection<DB>>);

impl<DB: Database> Drop for MidQuery<DB> {
    fn drop(&mut self) {
        drop(self.0.take().map(PoolConnection::detach));
    }
}
