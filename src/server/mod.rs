//! The health routes on a port and a thread of their own, and a way for a program to ask them.
//!
//! It needs no web framework and no async runtime:
//!
//! ```
//! use healthz::{Health, server::HealthServer};
//! use std::io::{Read, Write};
//!
//! let server = HealthServer::bind("127.0.0.1:0", Health::builder().build()?)?;
//!
//! let mut probe = std::net::TcpStream::connect(server.local_addr())?;
//! probe.write_all(b"GET /livez HTTP/1.0\r\n\r\n")?;
//! assert!(std::io::read_to_string(probe)?.ends_with(r#"{"health":"true","reason":""}"#));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod connections;
mod healthcheck;
mod metrics;
mod slots;
mod socket;

use std::fmt::Debug;
use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::pin::pin;
use std::sync::mpsc;
use std::time::Duration;

use futures_util::future::select;
use healthz_axum::tower::HealthLayer;
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::oneshot;

pub use self::healthcheck::healthcheck;
#[cfg(feature = "service")]
pub(crate) use self::healthcheck::{Answers, ask_and_exit, paths_if_asked};
pub(crate) use self::metrics::Metrics;
use crate::Endpoints;

const BACKLOG: u32 = 1024;
/// Left to itself, the system holds megabytes for each client that does not read.
const SEND_BUFFER_BYTES: u32 = 128 * 1024;

/// Serves the health routes over HTTP/1 from a thread of its own, so that they answer while every
/// worker of the app is blocked. Dropping it stops the server and frees the port.
///
/// A slow or greedy client cannot keep a probe from its answer, and nor can a blocked log. A request's
/// head must fit in 32 KiB, the first must arrive within 10 s, and a client must read its whole answer
/// within 15 s. A connection may stay open between probes for any time: it is closed only to make room,
/// once 256 are open or the process has no descriptor left.
///
/// Runs still happen on the app's runtime, so a closure check times out while that is stalled.
/// Liveness that must ride out a stall uses handles, such as [`Watchdog`](crate::Watchdog). In a
/// program with no runtime, runs happen on this thread: wrap what blocks in
/// [`blocking`](crate::blocking).
#[derive(Debug)]
#[must_use = "dropping it stops the server"]
pub struct HealthServer {
    address: SocketAddr,
    stop: Option<oneshot::Sender<()>>,
    /// Disconnects when the listener has closed. The mutex only makes it `Sync`.
    stopped: Mutex<mpsc::Receiver<()>>,
}

impl HealthServer {
    /// Listens on `address` and starts serving. Takes a [`Health`](crate::Health), or [`Endpoints`]
    /// with options.
    ///
    /// # Errors
    ///
    /// If the address is not valid or is in use, or the thread cannot be started. The message names
    /// the address.
    pub fn bind(
        address: impl ToSocketAddrs + Debug,
        endpoints: impl Into<Endpoints>,
    ) -> io::Result<Self> {
        Self::with_metrics(address, endpoints.into(), None)
    }

    pub(crate) fn with_metrics(
        address: impl ToSocketAddrs + Debug,
        endpoints: Endpoints,
        metrics: Option<Metrics>,
    ) -> io::Result<Self> {
        Self::start(&address, HealthLayer::new(endpoints), metrics).map_err(|error| {
            io::Error::new(error.kind(), format!("cannot serve health on {address:?}: {error}"))
        })
    }

    /// Where it listens, which tells the port after binding port 0.
    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }

    fn start(
        address: impl ToSocketAddrs,
        layer: HealthLayer,
        metrics: Option<Metrics>,
    ) -> io::Result<Self> {
        let candidates: Vec<_> = address.to_socket_addrs()?.collect();
        let (stop, stop_requested) = oneshot::channel();
        let (running, stopped) = mpsc::channel();
        let address = healthz_core::adapter::spawn_with_runtime("healthz-server", move || {
            let none = Err(io::Error::new(io::ErrorKind::InvalidInput, "the name has no address"));
            let listener = candidates
                .into_iter()
                .fold(none, |found, address| found.or_else(|_| listen(address)))?;
            let address = listener.local_addr()?;
            let task = async move {
                select(stop_requested, pin!(connections::serve(listener, layer, metrics))).await;
                drop(running);
            };
            Ok((address, task))
        })?;
        Ok(Self { address, stop: Some(stop), stopped: Mutex::new(stopped) })
    }
}

impl Drop for HealthServer {
    fn drop(&mut self) {
        self.stop = None;
        // Bounded, in case a check is blocking that thread.
        let _ = self.stopped.get_mut().recv_timeout(Duration::from_secs(1));
    }
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // On Windows this would let two servers share the port.
    socket.set_reuseaddr(cfg!(unix))?;
    // Accepted connections inherit these. Keepalive frees the place of a client that has vanished.
    let _ = socket.set_keepalive(true);
    let _ = socket.set_send_buffer_size(SEND_BUFFER_BYTES);
    socket.bind(address)?;
    socket.listen(BACKLOG)
}
