use std::time::Duration;

use diesel::connection::SimpleConnection;
use diesel::r2d2::{ConnectionManager, Pool, PooledConnection};
use diesel::{Connection, PgConnection};
use healthz::pool::Usage;
use healthz::reason::{BUSY, classify};
use healthz::{Check, DetachedThread, Failure};
use tokio::time::timeout;

type Manager = ConnectionManager<PgConnection>;

/// `url` is the one that the pool was made with.
pub fn check(pool: Pool<Manager>, url: String) -> Check {
    let url = format!("{url}{}connect_timeout=2", if url.contains('?') { '&' } else { '?' });
    let [waits, pings, logins] = [(); 3].map(|()| DetachedThread::new());
    Check::readiness("db", healthz::pool::ping(Database { pool, url, waits, pings, logins }))
}

struct Database {
    pool: Pool<Manager>,
    url: String,
    // diesel blocks. With a thread for each step, one that hangs holds up no other.
    waits: DetachedThread,
    pings: DetachedThread,
    logins: DetachedThread,
}

impl healthz::pool::Pool for Database {
    type Connection = PooledConnection<Manager>;

    fn usage(&self) -> Usage {
        let (state, max) = (self.pool.state(), self.pool.max_size());
        Usage::new(state.connections as usize, max as usize).idle(state.idle_connections as usize)
    }

    async fn acquire(&self) -> Result<Self::Connection, Failure> {
        let pool = self.pool.clone();
        self.waits.run(move || pool.get().map_err(classify)).await
    }

    async fn ping(&self, mut connection: Self::Connection) -> Result<(), Failure> {
        self.pings.run(move || select_one(&mut connection)).await
    }

    async fn ping_outside(&self) -> Result<(), Failure> {
        let url = self.url.clone();
        let ping = move || select_one(&mut PgConnection::establish(&url).map_err(classify)?);
        // diesel's login includes a query, which a busy PgBouncer keeps waiting. A call that outlasts
        // `connect_timeout`, or still blocks its thread in the next run, is waiting for that query.
        let outcome =
            timeout(Duration::from_millis(2500), self.logins.run(move || Ok(ping()))).await;
        outcome.ok().and_then(Result::ok).unwrap_or(Err(Failure::new(BUSY)))
    }
}

fn select_one(connection: &mut PgConnection) -> Result<(), Failure> {
    connection.batch_execute("SELECT 1").map_err(classify)
}
