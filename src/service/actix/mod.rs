//! Serves an actix-web app.

mod busy;

use std::future::ready;
use std::io;
use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use actix_web::body::MessageBody;
use actix_web::dev::{Service as _, ServiceFactory, ServiceRequest, ServiceResponse};
use actix_web::error::ErrorServiceUnavailable;
use actix_web::{App, Error, HttpServer};
use futures_util::TryFutureExt;
use futures_util::future::{Either, poll_immediate, select};
use parking_lot::Mutex;
use tokio::net::TcpSocket;
use tokio::time::sleep;

use self::busy::{Busy, note_response};
use super::Service;
use super::listener::connection_token;
use crate::actix::{HealthMiddleware, WorkMiddleware};

/// `pause` returns before the thread that accepts has heard of it, and nothing says when it has.
const TIME_TO_PAUSE: Duration = Duration::from_millis(20);

impl Service {
    /// Serves the `App` of `factory` and the health routes on `address`, as [`run`](Self::run) runs a
    /// future. Each request for the app counts as [work](Self::work), and the check `runtime` watches
    /// every worker.
    ///
    /// The `HttpServer` has its default options. For others, give your own to [`run`](Self::run).
    ///
    /// In a stop, the workers end before the tasks do, because they hold the app. A socket that a handler
    /// has opened ends with its worker, so a task that still needs it must be able to connect anew.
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
        let (watchdog, work, health) =
            (self.0.watchdog.clone(), self.work().clone(), self.health().clone());
        let (routes, workers) =
            (HealthMiddleware::new(self.endpoints().clone()), Arc::new(Mutex::new(Vec::new())));
        let (threads, connections, has_ended) =
            (workers.clone(), work.clone(), self.0.server_has_ended.subscribe());
        let mut server = HttpServer::new(move || {
            let (app, has_ended, shared) =
                (factory(), has_ended.clone(), Rc::new((work.clone(), health.clone())));
            watchdog.attach();
            threads.lock().push(std::thread::current().id());
            app.wrap_fn(|request, app| app.call(request).map_ok(|it| it.map_into_boxed_body()))
                .wrap(WorkMiddleware::new(work.clone()))
                .wrap(routes.clone())
                .wrap_fn(move |request, app| {
                    // A worker outlives the server for the sake of its jobs, and so do its idle connections.
                    if shared.1.is_draining() && *has_ended.borrow() {
                        return Either::Left(ready(Err(ErrorServiceUnavailable(
                            "the service has stopped",
                        ))));
                    }
                    let shared = shared.clone();
                    Either::Right(
                        app.call(request).map_ok(move |it| note_response(it, &shared.0, &shared.1)),
                    )
                })
        })
        .on_connect(move |_, data| {
            drop(data.insert(Busy::new(Some(connection_token(&connections)).into())))
        })
        // `shutdown_signal` would need version 4.11.
        .disable_signals();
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

        let accepting = connection_token(self.work());
        let serve = async move {
            // The first poll blocks until every worker has made its app.
            if let Some(result) = poll_immediate(&mut server).await {
                return result;
            }
            self.0.started.pass();
            let handle = server.handle();
            // Its own graceful stop looks only once a second, and drops a worker's jobs with its last
            // connection. So our stop does the waiting.
            let follow_the_stop = async move {
                self.drained().await;
                handle.pause().await;
                // The thread that accepts would log an error if it were still listening.
                sleep(TIME_TO_PAUSE).await;
                listeners.into_iter().for_each(refuse_connections);
                drop(accepting);
                drop(self.0.server_has_ended.subscribe().wait_for(|&has_ended| has_ended).await);
                // A handler may have spawned a job on its worker's runtime, which ends with the worker.
                let workers = workers.lock().clone();
                self.work().jobs_ended_on(&workers).await;
                handle.stop(false).await;
            };
            match select(server, pin!(follow_the_stop)).await {
                Either::Left((result, _)) => result,
                Either::Right(((), server)) => server.await,
            }
        };
        self.supervise(serve).await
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
