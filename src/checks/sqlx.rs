//! Checks the app's own Postgres, MySQL or SQLite pool, with sqlx 0.9. The app turns on the driver,
//! in its own dependency on sqlx.
//!
//! ```
//! # use healthz::Source;
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), sqlx::Error> {
//! let pool = sqlx::SqlitePool::connect_lazy("sqlite::memory:")?;
//! assert!(healthz::sqlx::ping(pool).check().await.is_ok());
//! # Ok(())
//! # }
//! ```

use std::pin::pin;
use std::time::Duration;

use futures_util::future::{Either, select};
use sqlx::error::DatabaseError;
use sqlx::pool::PoolConnection;
use sqlx::{ConnectOptions, Connection, Database, Error, Executor, Pool};

use super::reason::{
    self, DISCONNECTED, ERROR, EXHAUSTED, FORBIDDEN, NOT_FOUND, UNAUTHORIZED, UNAVAILABLE,
};
use crate::{Failure, Source};

/// Short enough that the connection outside the pool can still answer within a probe's deadline.
const POOL_PATIENCE: Duration = Duration::from_millis(250);

/// A source that runs `SELECT 1` on a connection from `pool`.
///
/// If the pool yields none within 250 ms, it also tries one connection outside the pool. If that
/// one works first, the pool is only busy, which is degraded, as `BUSY`. If it fails, its error is
/// the reason: `REFUSED`, `UNAUTHORIZED`, `FORBIDDEN`, `EXHAUSTED`, `UNAVAILABLE`, `NOT_FOUND` or
/// `DISCONNECTED`. A run that times out closes its connection.
pub fn ping<DB: Database>(pool: Pool<DB>) -> impl Source + Clone
where
    for<'c> &'c mut DB::Connection: Executor<'c, Database = DB>,
{
    move || async move {
        // The pool hides a refused connection behind retries, and then says only that it timed out.
        let outside = Box::pin(async {
            tokio::time::sleep(POOL_PATIENCE).await;
            outside_pool(&pool).await
        });
        let outside = match select(pin!(pool.acquire()), outside).await {
            Either::Left((Err(Error::PoolTimedOut), outside)) => outside.await,
            Either::Left((connection, outside)) => {
                drop(outside);
                let connection = Borrowed(Some(connection.map_err(failure::<DB>)?));
                return connection.query().await.map_err(failure::<DB>);
            }
            Either::Right((outside, _)) => outside,
        };
        outside.map_err(failure::<DB>)?;
        let (size, idle) = (pool.size(), pool.num_idle());
        Err(Failure::warning("BUSY")
            .detail(format!("the pool has {size} connections, {idle} idle")))
    }
}

async fn outside_pool<DB: Database>(pool: &Pool<DB>) -> Result<(), Error>
where
    for<'c> &'c mut DB::Connection: Executor<'c, Database = DB>,
{
    let mut connection = pool.connect_options().connect().await?;
    connection.execute("SELECT 1").await?;
    connection.close().await
}

/// A pooled connection in the middle of a query. Dropped as it is, sqlx would wait for the answer
/// without a limit, and the pool would lose that slot for as long as the server is frozen.
struct Borrowed<DB: Database>(Option<PoolConnection<DB>>);

impl<DB: Database> Borrowed<DB>
where
    for<'c> &'c mut DB::Connection: Executor<'c, Database = DB>,
{
    async fn query(mut self) -> Result<(), Error> {
        if let Some(connection) = &mut self.0 {
            connection.execute("SELECT 1").await?;
        }
        // Back to the pool.
        self.0 = None;
        Ok(())
    }
}

impl<DB: Database> Drop for Borrowed<DB> {
    fn drop(&mut self) {
        drop(self.0.take().map(PoolConnection::detach));
    }
}

fn failure<DB: Database>(error: Error) -> Failure {
    let reason = match &error {
        Error::Database(error) => refusal::<DB>(&**error),
        Error::PoolClosed => Some(DISCONNECTED),
        error => reason::in_chain(error),
    };
    Failure::new(reason.unwrap_or(ERROR)).caused_by(error)
}

/// Told from the codes alone, since the drivers' own error types may not be compiled in.
fn refusal<DB: Database>(error: &dyn DatabaseError) -> Option<&'static str> {
    let code = match DB::NAME {
        // MySQL's SQLSTATEs are too coarse. Its own number opens the message.
        "MySQL" => error.to_string().split([' ', ':']).next()?.to_owned(),
        _ => error.code()?.into_owned(),
    };
    Some(match (DB::NAME, code.as_str()) {
        ("MySQL", "1045" | "1130" | "1698" | "1862") | (_, "28000" | "28P01") => UNAUTHORIZED,
        ("MySQL", "1044") | (_, "42501") => FORBIDDEN,
        ("MySQL", "1040" | "1203" | "1226") | (_, "53000" | "53100" | "53200" | "53300") => {
            EXHAUSTED
        }
        ("MySQL", "1053") | ("SQLite", "5" | "6") | (_, "57P01" | "57P02" | "57P03") => UNAVAILABLE,
        ("MySQL", "1049") | ("SQLite", "14") | (_, "3D000") => NOT_FOUND,
        _ => return None,
    })
}
