//! The public reasons of the engine and of the ready-made checks, for your own checks to give too.
//!
//! Each of them has a constant here, except `HTTP_<status>`, which holds a number.
//!
//! A bare `?` in a check gives the reason `ERROR`. With [`classify`], it says what went wrong:
//!
//! ```
//! use healthz::{Source, reason};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() {
//! let config = || async {
//!     std::fs::metadata("missing.toml").map_err(reason::classify)?;
//!     Ok(())
//! };
//! assert_eq!(config.check().await.unwrap_err().reason(), reason::NOT_FOUND);
//! # }
//! ```

mod phrases;

use std::error::Error;
use std::io::{self, ErrorKind};
use std::sync::Arc;

pub use healthz_core::reason::*;

use crate::Failure;

/// Someone else changed the Kubernetes object at the same time.
pub const CONFLICT: &str = "CONFLICT";
/// The file is damaged, or is not a database.
pub const CORRUPT: &str = "CORRUPT";
/// The connection broke, or the pool was closed.
pub const DISCONNECTED: &str = "DISCONNECTED";
/// The credentials are right, but a permission is missing.
pub const FORBIDDEN: &str = "FORBIDDEN";
/// Memory is near its limit. It is a warning.
pub const LOW_MEMORY: &str = "LOW_MEMORY";
/// A disk is nearly full. It is a warning.
pub const LOW_SPACE: &str = "LOW_SPACE";
/// No memory cgroup was found.
pub const NO_CGROUP: &str = "NO_CGROUP";
/// A disk or a quota is full.
pub const NOSPACE: &str = "NOSPACE";
/// The database, file or object does not exist.
pub const NOT_FOUND: &str = "NOT_FOUND";
/// The server or the file system accepts no writes.
pub const READ_ONLY: &str = "READ_ONLY";
/// Nothing listens at the address.
pub const REFUSED: &str = "REFUSED";
/// The credentials are wrong.
pub const UNAUTHORIZED: &str = "UNAUTHORIZED";
/// The server is there, but it is starting, stopping or locked.
pub const UNAVAILABLE: &str = "UNAVAILABLE";
/// No renewal of the Lease has been seen yet. It is a warning.
pub const UNCONFIRMED: &str = "UNCONFIRMED";
/// The body of the response lacks the expected text.
pub const UNEXPECTED_BODY: &str = "UNEXPECTED_BODY";
/// The other service says that it is not healthy.
pub const UNHEALTHY: &str = "UNHEALTHY";
/// No connection could be made.
pub const UNREACHABLE: &str = "UNREACHABLE";
/// The name has no address.
pub const UNRESOLVED: &str = "UNRESOLVED";

/// EMFILE and ENFILE, for which std has no kind.
const OUT_OF_DESCRIPTORS: [i32; 2] = [24, 23];
/// An error can be its own source.
const CHAIN_LIMIT: usize = 32;

/// Turns any error into a failure with one of this module's reasons. The text of the error becomes
/// the private detail.
///
/// It looks for an [`io::Error`] among the error's sources. Many clients keep only a text, so it
/// then looks for the English messages of the operating system, PostgreSQL, MySQL, Redis and
/// the common poolers. If it recognises nothing, the reason is [`ERROR`].
pub fn classify(error: impl Into<Box<dyn Error + Send + Sync>>) -> Failure {
    let error = error.into();
    let in_text = || chain(&*error).find_map(|error| phrases::find(&error.to_string()));
    Failure::new(in_chain(&*error).or_else(in_text).unwrap_or(ERROR)).caused_by(error)
}

/// The reason for an SQLSTATE, the five-character code of an SQL error, if one fits.
///
/// ```
/// use healthz::reason::{UNAUTHORIZED, of_sqlstate};
///
/// assert_eq!(of_sqlstate("28P01"), Some(UNAUTHORIZED));
/// assert_eq!(of_sqlstate("42601"), None); // a syntax error
/// ```
pub fn of_sqlstate(code: &str) -> Option<&'static str> {
    Some(match code {
        "08001" => UNREACHABLE,
        "08000" | "08003" | "08006" | "08S01" => DISCONNECTED,
        "25006" => READ_ONLY,
        "28000" | "28P01" => UNAUTHORIZED,
        "3D000" => NOT_FOUND,
        "42501" => FORBIDDEN,
        "53000" | "53100" | "53200" | "53300" | "53400" => EXHAUSTED,
        "57014" | "HYT00" | "HYT01" => TIMEOUT,
        "57P01" | "57P02" | "57P03" => UNAVAILABLE,
        _ => return None,
    })
}

/// The reason of the first I/O error among `error` and its sources that has one.
pub(super) fn in_chain(error: &(dyn Error + 'static)) -> Option<&'static str> {
    chain(error).filter_map(|error| error.downcast_ref()).find_map(of_io)
}

/// `error` and its sources, with those that the `source` of a wrapper would skip.
pub(super) fn chain<'a>(
    error: &'a (dyn Error + 'static),
) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    let next = |&error: &&'a (dyn Error + 'static)| -> Option<&'a (dyn Error + 'static)> {
        if let Some(shared) = error.downcast_ref::<Arc<dyn Error + Send + Sync>>() {
            Some(&**shared)
        } else if let Some(shared) = error.downcast_ref::<Arc<io::Error>>() {
            Some(&**shared)
        } else if let Some(inner) = error.downcast_ref().and_then(io::Error::get_ref) {
            Some(inner)
        } else {
            error.source()
        }
    };
    std::iter::successors(Some(error), next).take(CHAIN_LIMIT)
}

fn of_io(error: &io::Error) -> Option<&'static str> {
    if cfg!(unix) && error.raw_os_error().is_some_and(|code| OUT_OF_DESCRIPTORS.contains(&code)) {
        return Some(EXHAUSTED);
    }
    Some(match error.kind() {
        ErrorKind::ConnectionRefused => REFUSED,
        ErrorKind::TimedOut => TIMEOUT,
        ErrorKind::PermissionDenied => FORBIDDEN,
        ErrorKind::NotFound => NOT_FOUND,
        ErrorKind::OutOfMemory => EXHAUSTED,
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => NOSPACE,
        ErrorKind::ReadOnlyFilesystem => READ_ONLY,
        ErrorKind::HostUnreachable | ErrorKind::NetworkUnreachable | ErrorKind::NetworkDown => {
            UNREACHABLE
        }
        ErrorKind::ConnectionReset
        | ErrorKind::ConnectionAborted
        | ErrorKind::BrokenPipe
        | ErrorKind::UnexpectedEof => DISCONNECTED,
        // `io::ErrorKind` has no variant for a failed look-up.
        _ if error.to_string().starts_with("failed to lookup address") => UNRESOLVED,
        _ => return None,
    })
}

/// For an HTTP status that was not the expected one.
#[cfg(any(feature = "http", feature = "kube"))]
pub(super) fn status_failure(status: u16) -> Failure {
    match status {
        401 => Failure::new(UNAUTHORIZED),
        403 => Failure::new(FORBIDDEN),
        429 => Failure::new(EXHAUSTED),
        _ => Failure::new(format!("HTTP_{status}")),
    }
}

/// Looks up `host:port` as the app's own connections would. This blocks.
#[cfg(any(feature = "dns", feature = "http", feature = "tcp"))]
pub(super) fn resolve(
    address: impl std::net::ToSocketAddrs,
) -> Result<Vec<std::net::SocketAddr>, Failure> {
    match address.to_socket_addrs().map(Vec::from_iter) {
        Ok(found) if found.is_empty() => {
            Err(Failure::new(UNRESOLVED).detail("the name has no address"))
        }
        Ok(found) => Ok(found),
        Err(error) => Err(Failure::new(of_io(&error).unwrap_or(UNRESOLVED)).caused_by(error)),
    }
}
