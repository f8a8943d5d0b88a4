use std::time::Duration;

use deadpool_postgres::{Client, Pool};
use healthz::pool::Usage;
use healthz::reason::{BUSY, classify};
use healthz::{Check, Failure};
use tokio::{task::JoinSet, time::timeout};
use tokio_postgres::{Config, NoTls};

/// `config` is the one that the pool was made with. With TLS, give its connector in place of `NoTls`.
pub fn check(pool: Pool, config: Config) -> Check {
    Check::readiness("db", healthz::pool::ping(Database { pool, config }))
}

struct Database {
    pool: Pool,
    config: Config,
}

impl healthz::pool::Pool for Database {
    type Connection = Client;

    fn usage(&self) -> Usage {
        let status = self.pool.status();
        Usage::new(status.size, status.max_size).idle(status.available)
    }

    async fn acquire(&self) -> Result<Client, Failure> {
        self.pool.get().await.map_err(classify)
    }

    async fn ping(&self, client: Client) -> Result<(), Failure> {
        let mut in_flight = InFlight(None);
        let result = in_flight.0.insert(client).batch_execute("SELECT 1").await;
        in_flight.0 = None;
        result.map_err(classify)
    }

    async fn ping_outside(&self) -> Result<(), Failure> {
        let (client, connection) = self.config.connect(NoTls).await.map_err(classify)?;
        let _ends_with_the_run = JoinSet::from_iter([connection]);
        // A busy PgBouncer accepts the login, and keeps the query waiting.
        let query = timeout(Duration::from_millis(250), client.batch_execute("SELECT 1"));
        query.await.map_err(|_| Failure::new(BUSY))?.map_err(classify)
    }
}

/// Takes a connection out of the pool if its ping is given up, so that the app does not get it next.
struct InFlight(Option<Client>);

impl Drop for InFlight {
    fn drop(&mut self) {
        drop(self.0.take().map(Client::take));
    }
}
