//! Serves an actix-web app.

use std::io;
use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::sync::atomic::AtomicBool;

use actix_web::body::{BodyStream, BoxBody, MessageBody};
use actix_web::dev::{Service as _, ServiceFactory, ServiceRequest, ServiceResponse};
use actix_web::http::StatusCode;
use actix_web::http::header::CONTENT_TYPE;
use actix_web::{App, Error, HttpServer};
use futures_util::future::{Either, poll_immediate, select};
use futures_util::{StreamExt, TryFutureExt, stream};
use healthz_core::adapter::Download;
use tokio::net::TcpSocket;
use tokio::time::sleep;

use super::Service;
use super::stop::{LOOK_EVERY, Stop};
use crate::actix::{HealthMiddleware, WorkMiddleware};

impl Service {
    /// Serves the `App` of `factory` and the health routes on `address`, as [`run`](Self::run) runs a
    /// future. Each request for the app counts as [work](Self::work), and the check `runtime` watches
    /// every worker.
    ///
    /// The `HttpServer` has its default options. For others, give your own to [`run`](Self::run).
    ///
    /// # Errors
    ///
    /// Those of `run`, or that the address cannot be bound or the workers cannot be started.
    pub async fn serve_actix<T, B>(
        &self,
        address: impl ToSocketAddrs,
        factory: impl Fn() -> App<T> + Clone + Send + 'static,
    ) -> io::Result<()>
    where
        T: ServiceFactory<
                ServiceRequest,
                Config = (),
                Response = ServiceResponse<B>,
                Error = Error,
                InitError = (),
            > + 'static,
        B: MessageBody + 'static,
    {
        let (watchdog, work) = (self.0.watchdog.clone(), self.work().clone());
        let health = HealthMiddleware::new(self.endpoints().clone());
        let stop = self.0.stop.clone();
        let mut server = HttpServer::new(move || {
            let (app, stop) = (factory(), Rc::new(stop.clone()));
            watchdog.attach();
            app.wrap_fn(move |request, app| {
                let stop = stop.clone();
                app.call(request).map_ok(move |it| bound_stream(it.map_into_boxed_body(), &stop))
            })
            .wrap(WorkMiddleware::new(work.clone()))
            .wrap(health.clone())
        })
        // `shutdown_signal` would need version 4.11.
        .disable_signals()
        // Our limit must come first, and this one counts whole seconds.
        .shutdown_timeout(self.0.stop.times.finish_limit.as_secs().saturating_add(1));
        // Only Linux lets a socket stop listening while the server still holds it.
        let mut listeners = Vec::new();
        if cfg!(target_os = "linux") {
            listeners = bind_all(address)?;
            for listener in &listeners {
                server = server.listen(listener.try_clone()?)?;
            }
        } else {
            server = server.bind(address)?;
        }
        let mut server = server.run();

        let serve = async {
            // The first poll blocks until every worker has made its app.
            if let Some(result) = poll_immediate(&mut server).await {
                return result;
            }
            self.0.started.pass();
            let handle = server.handle();
            let stop_after_the_work = async {
                self.drained().await;
                handle.pause().await;
                // The thread that accepts would log an error if it were still listening.
                sleep(LOOK_EVERY).await;
                listeners.into_iter().for_each(refuse_connections);
                // A handler may have spawned a job on its worker's runtime, which a stop would drop.
                while self.work().open().iter().any(|open| open.count() > open.stuck()) {
                    sleep(LOOK_EVERY).await;
                }
                handle.stop(true).await;
            };
            match select(server, pin!(stop_after_the_work)).await {
                Either::Left((result, _)) => result,
                Either::Right(((), server)) => server.await,
            }
        };
        // To actix-web, a WebSocket is a response that is still open, so the server waits for it.
        self.supervise(serve, super::App::Server(&AtomicBool::new(false))).await
    }
}

/// As `HttpServer::bind` does, but that keeps its sockets to itself.
fn bind_all(address: impl ToSocketAddrs) -> io::Result<Vec<TcpListener>> {
    let bind = |address: SocketAddr| {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(1024)?.into_std()
    };
    let (mut listeners, mut error) = (Vec::new(), io::ErrorKind::AddrNotAvailable.into());
    for address in address.to_socket_addrs()? {
        match bind(address) {
            Ok(listener) => listeners.push(listener),
            Err(latest) => error = latest,
        }
    }
    if listeners.is_empty() { Err(error) } else { Ok(listeners) }
}

/// A paused server leaves new clients waiting, and then resets them. After a refusal, a balancer can
/// try another instance.
fn refuse_connections(listener: TcpListener) {
    #[cfg(target_os = "linux")]
    let _ = std::net::TcpStream::from(std::os::fd::OwnedFd::from(listener))
        .shutdown(std::net::Shutdown::Both);
    #[cfg(not(target_os = "linux"))]
    drop(listener);
}

/// Ends an event stream or a WebSocket once it has had its time in a stop.
fn bound_stream(response: ServiceResponse, stop: &Stop) -> ServiceResponse {
    let content_type = response.headers().get(CONTENT_TYPE).map(AsRef::as_ref);
    if response.status() != StatusCode::SWITCHING_PROTOCOLS
        && !Download::is_event_stream(content_type)
    {
        return response;
    }
    response.map_body(|_, mut body| {
        let chunks = stream::poll_fn(move |cx| Pin::new(&mut body).poll_next(cx));
        BoxBody::new(BodyStream::new(chunks.take_until(stop.streams_end())))
    })
}
