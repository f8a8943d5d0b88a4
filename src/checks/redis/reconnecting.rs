//! A connection that never keeps an error.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::{
    AsyncConnectionConfig, Client, Cmd, Pipeline, RedisError, RedisFuture, RedisResult, Value,
};
use tokio::sync::OnceCell;

/// One attempt to connect. The commands that wait for it share its result.
type Attempt = Arc<OnceCell<RedisResult<MultiplexedConnection>>>;

/// A connection for the app and its check that recovers from every outage. Use it wherever you
/// would use a `ConnectionManager`, except for subscriptions, which it does not renew.
///
/// It connects at the first command, so the app can start while Redis is down. While it cannot
/// connect, each command fails with the real error, and the next one tries again. Clones share one
/// connection, and one attempt at a time. It never repeats a command.
///
/// It also connects anew after a timeout, and after the answer `READONLY`. So after a failover it
/// finds the server that the name now points to.
#[derive(Clone)]
pub struct Reconnecting(Arc<Shared>);

struct Shared {
    client: Client,
    config: AsyncConnectionConfig,
    current: Mutex<Attempt>,
}

impl Reconnecting {
    /// A connection with the redis crate's default timeouts.
    pub fn new(client: Client) -> Self {
        Self::with_config(client, AsyncConnectionConfig::new())
    }

    /// A connection with your own timeouts and other options.
    pub fn with_config(client: Client, config: AsyncConnectionConfig) -> Self {
        Self(Arc::new(Shared { client, config, current: Mutex::default() }))
    }

    fn current(&self) -> MutexGuard<'_, Attempt> {
        self.0.current.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn send<T, F: Future<Output = RedisResult<T>>>(
        &self,
        request: impl FnOnce(MultiplexedConnection) -> F,
        replies: impl FnOnce(&T) -> &[Value],
    ) -> RedisResult<T> {
        let Shared { client, config, .. } = &*self.0;
        let attempt = self.current().clone();
        let connect = || client.get_multiplexed_async_connection_with_config(config);
        let connection = attempt.get_or_init(connect).await.clone();
        let result = request(connection.inspect_err(|_| self.forget(&attempt))?).await;
        let is_spent = match &result {
            Ok(answer) => replies(answer).iter().any(is_read_only),
            Err(error) => {
                error.is_io_error() || error.is_unrecoverable_error() || is_refused_write(error)
            }
        };
        if is_spent {
            self.forget(&attempt);
        }
        result
    }

    /// Another command may already have replaced `attempt` with one that works.
    fn forget(&self, attempt: &Attempt) {
        let mut current = self.current();
        if Arc::ptr_eq(&current, attempt) {
            *current = Attempt::default();
        }
    }
}

fn is_read_only(reply: &Value) -> bool {
    matches!(reply, Value::ServerError(error) if error.code() == "READONLY")
}

/// Whether a transaction was aborted because the server is a replica.
fn is_refused_write(error: &RedisError) -> bool {
    let causes = error.clone().into_server_errors();
    causes.is_some_and(|causes| causes.iter().any(|(_, cause)| cause.code() == "READONLY"))
}

impl ConnectionLike for Reconnecting {
    fn req_packed_command<'a>(&'a mut self, command: &'a Cmd) -> RedisFuture<'a, Value> {
        let request = move |mut connection: MultiplexedConnection| async move {
            connection.send_packed_command(command).await
        };
        Box::pin(self.send(request, std::slice::from_ref))
    }

    fn req_packed_commands<'a>(
        &'a mut self,
        pipeline: &'a Pipeline,
        offset: usize,
        count: usize,
    ) -> RedisFuture<'a, Vec<Value>> {
        let request = move |mut connection: MultiplexedConnection| async move {
            connection.send_packed_commands(pipeline, offset, count).await
        };
        Box::pin(self.send(request, Vec::as_slice))
    }

    fn get_db(&self) -> i64 {
        self.0.client.get_connection_info().redis_settings().db()
    }
}

/// Leaves out the client, which holds the password.
impl fmt::Debug for Reconnecting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reconnecting").finish_non_exhaustive()
    }
}
