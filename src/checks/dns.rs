//! Checks that a name resolves.
//!
//! ```
//! # use healthz::Source;
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() {
//! assert!(healthz::dns::lookup("localhost").check().await.is_ok());
//! # }
//! ```

use super::reason::resolve;
use crate::{ConfigError, DetachedThread, Failure, Source};

/// A source that passes while the system's resolver finds an address for `host`, and otherwise
/// fails as `UNRESOLVED`.
///
/// A pass does not prove that a name server works: a cache or `/etc/hosts` can answer, and an IP
/// address needs no lookup. Nor does it prove that anything listens at the address.
pub fn lookup(host: impl Into<String>) -> impl Source + Clone {
    Lookup { host: host.into(), thread: DetachedThread::new() }
}

#[derive(Clone)]
struct Lookup {
    host: String,
    thread: DetachedThread,
}

impl Source for Lookup {
    async fn check(&self) -> Result<(), Failure> {
        let host = self.host.clone();
        self.thread.run(move || resolve((host, 0)).map(drop)).await
    }

    fn validate_source(&self) -> Result<(), ConfigError> {
        let has_port = self.host.contains(':') && self.host.parse::<std::net::Ipv6Addr>().is_err();
        if self.host.is_empty() || has_port {
            return Err(ConfigError::new(
                "a DNS lookup needs a bare host name, with no scheme and no port",
            ));
        }
        Ok(())
    }
}
