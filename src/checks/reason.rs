//! The public reasons that the ready-made sources share.

use std::error::Error;
use std::io::{self, ErrorKind};

use crate::Failure;

pub(super) const DISCONNECTED: &str = "DISCONNECTED";
pub(super) const ERROR: &str = "ERROR";
pub(super) const EXHAUSTED: &str = "EXHAUSTED";
pub(super) const FORBIDDEN: &str = "FORBIDDEN";
pub(super) const NOT_FOUND: &str = "NOT_FOUND";
pub(super) const REFUSED: &str = "REFUSED";
pub(super) const TIMEOUT: &str = "TIMEOUT";
pub(super) const UNAUTHORIZED: &str = "UNAUTHORIZED";
pub(super) const UNAVAILABLE: &str = "UNAVAILABLE";
pub(super) const UNREACHABLE: &str = "UNREACHABLE";
pub(super) const UNRESOLVED: &str = "UNRESOLVED";

/// EMFILE and ENFILE, for which std has no kind.
const OUT_OF_DESCRIPTORS: [i32; 2] = [24, 23];

pub(super) fn of_io(error: &io::Error) -> Option<&'static str> {
    if cfg!(unix) && error.raw_os_error().is_some_and(|code| OUT_OF_DESCRIPTORS.contains(&code)) {
        return Some(EXHAUSTED);
    }
    Some(match error.kind() {
        ErrorKind::ConnectionRefused => REFUSED,
        ErrorKind::TimedOut => TIMEOUT,
        ErrorKind::PermissionDenied => FORBIDDEN,
        ErrorKind::NotFound => NOT_FOUND,
        ErrorKind::OutOfMemory => EXHAUSTED,
        ErrorKind::HostUnreachable | ErrorKind::NetworkUnreachable | ErrorKind::NetworkDown => {
            UNREACHABLE
        }
        ErrorKind::ConnectionReset
        | ErrorKind::ConnectionAborted
        | ErrorKind::BrokenPipe
        | ErrorKind::UnexpectedEof => DISCONNECTED,
        // Nor has it a kind for this.
        _ if error.to_string().starts_with("failed to lookup address") => UNRESOLVED,
        _ => return None,
    })
}

/// The reason of the first I/O error in the `source` chain that has one.
pub(super) fn in_chain(error: &(dyn Error + 'static)) -> Option<&'static str> {
    let chain = std::iter::successors(Some(error), |&error| error.source());
    chain.filter_map(|error| error.downcast_ref()).find_map(of_io)
}

pub(super) fn io_failure(error: io::Error) -> Failure {
    Failure::new(of_io(&error).unwrap_or(ERROR)).caused_by(error)
}

/// For an HTTP status that was not the expected one.
pub(super) fn status_failure(status: u16) -> Failure {
    match status {
        401 => Failure::new(UNAUTHORIZED),
        403 => Failure::new(FORBIDDEN),
        429 => Failure::new(EXHAUSTED),
        _ => Failure::new(format!("HTTP_{status}")),
    }
}

/// Looks up `host:port` as the app's own connections would. This blocks.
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
