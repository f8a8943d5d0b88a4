//! Checks that a port accepts connections.
//!
//! ```
//! # use healthz::Source;
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> std::io::Result<()> {
//! let broker = std::net::TcpListener::bind("127.0.0.1:0")?;
//! let source = healthz::tcp::connect(broker.local_addr()?);
//! assert!(source.check().await.is_ok());
//!
//! drop(broker);
//! assert_eq!(source.check().await.unwrap_err().reason(), "REFUSED");
//! # Ok(())
//! # }
//! ```

use futures_util::future::select_ok;
use tokio::net::TcpStream;

use super::reason::{classify, resolve};
use crate::{ConfigError, DetachedThread, Failure, Source};

/// A source that connects to `address`, given as `host:port`, and hangs up.
///
/// The name is looked up for each run, and any of its addresses will do. The reasons are `REFUSED`,
/// `UNREACHABLE`, `UNRESOLVED`, `EXHAUSTED` and `TIMEOUT`.
///
/// A pass does not prove that the server works. The kernel accepts connections for a frozen process
/// too, and so does a proxy or a sidecar with nothing behind it. Prefer a check that speaks the
/// server's protocol.
///
/// Port 3306 is refused. MySQL and MariaDB count each hang-up as a broken handshake, and after 100 in
/// a row they ban the host, and so the app too. They do so on any other port, and sshd can too.
pub fn connect(address: impl ToString) -> impl Source + Clone {
    Tcp { address: address.to_string(), resolver: DetachedThread::new() }
}

#[derive(Clone)]
struct Tcp {
    address: String,
    resolver: DetachedThread,
}

impl Source for Tcp {
    async fn check(&self) -> Result<(), Failure> {
        let addresses = match self.address.parse() {
            Ok(address) => vec![address],
            Err(_) => {
                let address = self.address.clone();
                self.resolver.run(move || resolve(address)).await?
            }
        };
        // All at once, so that a silent address does not hide one that works.
        let attempts = addresses.into_iter().map(|address| Box::pin(TcpStream::connect(address)));
        select_ok(attempts).await.map(drop).map_err(classify)
    }

    fn validate_source(&self) -> Result<(), ConfigError> {
        match self.address.rsplit_once(':') {
            Some((_, "3306")) => Err(ConfigError::new(
                "MySQL bans a host that keeps hanging up, so port 3306 needs a check that logs in, \
                 such as `healthz::sqlx::ping`",
            )),
            Some((host, port))
                if !host.is_empty() && !host.contains('/') && port.parse::<u16>().is_ok() =>
            {
                Ok(())
            }
            _ => Err(ConfigError::new("a TCP address must be `host:port`, with no scheme")),
        }
    }
}
