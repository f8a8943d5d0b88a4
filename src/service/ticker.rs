//! The beat of a periodic loop, which ends with the service.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use super::Service;

/// Paces a periodic loop, from [`Service::ticker`].
#[derive(Debug)]
#[must_use = "a ticker does nothing until `tick` is awaited"]
pub struct Ticker {
    period: Duration,
    ticked_at: Option<Instant>,
    server_has_ended: watch::Receiver<bool>,
    has_given_last: bool,
}

impl Service {
    /// A ticker for a periodic loop, such as an outbox's relay. In a stop it gives one last tick once
    /// the server has ended, so that the loop sees what the last request has left, and then it ends.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), healthz::ConfigError> {
    /// # let service = healthz::service::Service::test_builder().start()?;
    /// let mut ticker = service.ticker(std::time::Duration::from_secs(1));
    /// service.spawn("relay", async move {
    ///     while ticker.tick().await {
    ///         // Send what is in the outbox.
    ///     }
    ///     Ok(())
    /// })
    /// # }
    /// ```
    pub fn ticker(&self, period: Duration) -> Ticker {
        let server_has_ended = self.0.server_has_ended.subscribe();
        Ticker { period, ticked_at: None, server_has_ended, has_given_last: false }
    }
}

impl Ticker {
    /// Waits for the next tick, and gives true. The first comes at once, and each later one a period
    /// after the one before. After the last tick, this gives false. It is safe to cancel.
    pub async fn tick(&mut self) -> bool {
        if self.has_given_last {
            return false;
        }
        let wait = self.ticked_at.map(|at| self.period.saturating_sub(at.elapsed()));
        let ended = async { drop(self.server_has_ended.wait_for(|&has_ended| has_ended).await) };
        self.has_given_last = timeout(wait.unwrap_or_default(), ended).await.is_ok();
        self.ticked_at = Some(Instant::now());
        true
    }
}
