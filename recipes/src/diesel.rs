use diesel::connection::SimpleConnection;
use diesel::r2d2::{ConnectionManager, Pool, PooledConnection};
use diesel::{Connection, PgConnection};
use healthz::pool::Usage;
use healthz::{Check, DetachedThread, Failure, reason::classify};

type Manager = ConnectionManager<PgConnection>;

/// `url` is the one that the pool was made with.
pub fn check(pool: Pool<Manager>, url: String) -> Check {
    let (waits, pings) = (DetachedThread::new(), DetachedThread::new());
    Check::readiness("db", healthz::pool::ping(Database { pool, url, waits, pings }))
}

struct Database {
    pool: Pool<Manager>,
    url: String,
    // Two threads, so that a wait for the pool does not hold up a ping.
    waits: DetachedThread,
    pings: DetachedThread,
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
        self.pings.run(ping).await
    }
}

fn select_one(connection: &mut PgConnection) -> Result<(), Failure> {
    connection.batch_execute("SELECT 1").map_err(classify)
}
