//! Checks another HTTP service, with reqwest 0.13.
//!
//! For `https`, turn on a TLS feature, such as `rustls`, in the app's own dependency on reqwest.
//!
//! ```
//! use healthz::{Check, Health};
//!
//! let payments = healthz::http::get("http://payments.internal/readyz");
//! assert!(Health::builder().check(Check::readiness("payments", payments)).build().is_ok());
//! ```

use std::fmt;
use std::sync::{Arc, OnceLock};

use reqwest::redirect::Policy;
use reqwest::{Client, ClientBuilder, Response, Url};

use super::reason::{self, DISCONNECTED, ERROR, TIMEOUT, UNREACHABLE, status_failure};
use crate::{ConfigError, Failure, Source};

const BODY_LIMIT: usize = 64 * 1024;

/// A source that sends `GET` to `url`, and passes on any 2xx status.
///
/// It follows no redirect and reads at most 64 KiB of the body. A body in etcd's format that says
/// `{"health":"false"}` fails as `UNHEALTHY` under any status; the other service's reason is the
/// private detail. The other reasons are `REFUSED`, `UNREACHABLE`, `UNRESOLVED`, `DISCONNECTED`,
/// `TIMEOUT`, `UNAUTHORIZED` (401), `FORBIDDEN` (403), `EXHAUSTED` (429) and `HTTP_<status>`.
pub fn get(url: impl AsRef<str>) -> Get {
    Get {
        url: Url::parse(url.as_ref()).map_err(|error| error.to_string()),
        statuses: None,
        redirects: 0,
        configure: None,
        client: Arc::default(),
    }
}

type Configure = dyn Fn(ClientBuilder) -> ClientBuilder + Send + Sync;

/// The source that [`get`] gives.
#[derive(Clone)]
#[must_use = "a source does nothing until it is given to a `Check`"]
pub struct Get {
    url: Result<Url, String>,
    statuses: Option<Vec<u16>>,
    redirects: usize,
    configure: Option<Arc<Configure>>,
    /// Made at first use, when the options are final, and shared by clones.
    client: Arc<OnceLock<Result<Client, Failure>>>,
}

impl Get {
    /// The statuses that pass, in place of 200 to 299.
    pub fn expect_status(mut self, statuses: impl IntoIterator<Item = u16>) -> Self {
        self.statuses = Some(statuses.into_iter().collect());
        self
    }

    /// Follows up to `limit` redirects. Beware that a login page answers 200.
    pub fn follow_redirects(self, limit: usize) -> Self {
        Self { redirects: limit, client: Arc::default(), ..self }
    }

    /// Adjusts the client, for certificates, default headers or a proxy. The redirect policy stays
    /// that of [`follow_redirects`](Self::follow_redirects).
    pub fn client(
        self,
        configure: impl Fn(ClientBuilder) -> ClientBuilder + Send + Sync + 'static,
    ) -> Self {
        Self { configure: Some(Arc::new(configure)), client: Arc::default(), ..self }
    }

    fn url(&self) -> Result<&Url, String> {
        // The URL may hold a password, so no message repeats it.
        match &self.url {
            Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
            Ok(_) => Err("the URL must start with http:// or https://".into()),
            Err(error) => Err(format!("the URL is not valid: {error}")),
        }
    }

    fn connected(&self) -> Result<&Client, Failure> {
        let client = self.client.get_or_init(|| {
            let builder = self
                .configure
                .iter()
                .fold(Client::builder(), |builder, configure| configure(builder));
            let policy =
                if self.redirects == 0 { Policy::none() } else { Policy::limited(self.redirects) };
            Ok(builder.redirect(policy).build()?)
        });
        client.as_ref().map_err(Failure::clone)
    }
}

impl Source for Get {
    async fn check(&self) -> Result<(), Failure> {
        let request = self.connected()?.get(self.url()?.clone());
        let response = request.send().await.map_err(failure)?;
        let status = response.status();
        let is_expected = self
            .statuses
            .as_ref()
            .map_or(status.is_success(), |all| all.contains(&status.as_u16()));
        let body = bounded_body(response).await;
        if let Ok(body) = &body
            && says_unhealthy(body)
        {
            return Err(Failure::new("UNHEALTHY").detail(String::from_utf8_lossy(body)));
        }
        if !is_expected {
            return Err(
                status_failure(status.as_u16()).detail(format_args!("the status is {status}"))
            );
        }
        body.map(drop).map_err(failure)
    }

    fn validate_source(&self) -> Result<(), ConfigError> {
        self.url().map_err(ConfigError::new)?;
        match &self.statuses {
            Some(all)
                if all.is_empty() || all.iter().any(|status| !(100..600).contains(status)) =>
            {
                Err(ConfigError::new(format!("`expect_status` needs HTTP statuses, not {all:?}")))
            }
            _ => Ok(()),
        }
    }
}

/// Shows the host only: the rest of the URL may hold a secret.
impl fmt::Debug for Get {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Get")
            .field("host", &self.url().ok().and_then(Url::host_str))
            .finish_non_exhaustive()
    }
}

async fn bounded_body(mut response: Response) -> reqwest::Result<Vec<u8>> {
    let mut body = Vec::new();
    while body.len() < BODY_LIMIT
        && let Some(chunk) = response.chunk().await?
    {
        body.extend(chunk.iter().take(BODY_LIMIT - body.len()));
    }
    Ok(body)
}

fn says_unhealthy(body: &[u8]) -> bool {
    match serde_json::from_slice::<serde_json::Value>(body) {
        Ok(json) => json["health"] == "false" || json["health"] == false,
        // It may have been cut at the limit.
        Err(_) => {
            let start = br#"{"health":"false""#;
            body.iter().filter(|byte| !byte.is_ascii_whitespace()).take(start.len()).eq(start)
        }
    }
}

fn failure(error: reqwest::Error) -> Failure {
    let reason = match reason::in_chain(&error) {
        _ if error.is_timeout() => TIMEOUT,
        Some(reason) => reason,
        None if error.is_connect() => UNREACHABLE,
        None if error.is_request() || error.is_body() => DISCONNECTED,
        None => ERROR,
    };
    Failure::new(reason).caused_by(error.without_url())
}
