//! The beat of a periodic loop, which ends with the service.

use std::time::Duration;

use futures_util::FutureExt;
use healthz_core::adapter::Role;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use super::Service;
use crate::Work;

/// Paces a periodic loop, from [`Service::ticker`].
#[derive(Debug)]
#[must_use = "a ticker does nothing until `tick` is awaited"]
pub struct Ticker {
    period: Duration,
    ticked_at: Option<Instant>,
    server_has_ended: watch::Receiver<bool>,
    work: Work,
    knows_of_end: bool,
    has_given_last: bool,
}

impl Service {
    /// A ticker for a periodic loop, such as an outbox's relay. In a stop it gives one last tick once
    /// the server has ended, so that the loop sees what the last request has left, and then it ends.
    /// If jobs are still open then, it goes on ticking, and its last tick comes when none is.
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
        Ticker {
            period,
            ticked_at: None,
            server_has_ended,
            work: self.work().clone(),
            knows_of_end: false,
            has_given_last: false,
        }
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
        let (wait, jobs_ended) = (wait.unwrap_or_default(), || self.work.ended(&[Role::Job]));
        if self.knows_of_end {
            let _ = timeout(wait, jobs_ended()).await;
        } else {
            let ended = self.server_has_ended.wait_for(|&has_ended| has_ended).map(drop);
            self.knows_of_end = timeout(wait, ended).await.is_ok();
        }
        self.has_given_last = self.knows_of_end && jobs_ended().now_or_never().is_some();
        self.ticked_at = Some(Instant::now());
        true
    }
}
