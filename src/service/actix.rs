//! Serves an actix-web app.

use std::cell::Cell;
use std::io;
use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use actix_web::body::{BodySize, MessageBody};
use actix_web::dev::{Service as _, ServiceFactory, ServiceRequest, ServiceResponse};
use actix_web::http::header::CONTENT_TYPE;
use actix_web::{App, Error, HttpServer};
use futures_util::TryFutureExt;
use futures_util::future::{Either, poll_immediate, select};
use healthz_core::adapter::{Download, Role, Token};
use parking_lot::Mutex;
use tokio::net::TcpSocket;
use tokio::time::sleep;

use super::listener::connection_token;
use super::{SERVER, Service};
use crate::Work;
use crate::actix::{HealthMiddleware, WorkMiddleware};

/// `pause` returns before the thread that accepts has heard of it, and nothing says when it has.
const TIME_TO_PAUSE: Duration = Duration::from_millis(20);

/// The token of a connection, unless that is idle. actix-web closes an idle connection only when its
/// worker stops, so a stop must not wait for one.
struct Busy(Cell<Option<Token>>);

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
        let (health, workers) =
            (HealthMiddleware::new(self.endpoints().clone()), Arc::new(Mutex::new(Vec::new())));
        let (threads, service_health, connections) =
            (workers.clone(), self.health().clone(), work.clone());
        let mut server = HttpServer::new(move || {
            let (app, work, service_health) = (factory(), work.clone(), service_health.clone());
            watchdog.attach();
            threads.lock().push(std::thread::current().id());
            app.wrap_fn(|request, app| app.call(request).map_ok(|it| it.map_into_boxed_body()))
                .wrap(WorkMiddleware::new(work.clone()))
                .wrap(health.clone())
                .wrap_fn(move |request, app| {
                    let (work, health) = (work.clone(), service_health.clone());
                    app.call(request)
                        .inspect_ok(move |it| note_response(it, &work, health.is_draining()))
                })
        })
        .on_connect(move |_, data| {
            drop(data.insert(Busy(Some(connection_token(&connections)).into())))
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

        let (token, accepting) =
            (self.work().hold(SERVER, Role::Task), connection_token(self.work()));
        let serve = async move {
            let _token = token;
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

/// After most responses the connection counts as idle, and an event stream has a token of its own.
/// But only the connection's end shows that a long body has been written, or a response in a drain,
/// which closes the connection.
fn note_response<B: MessageBody>(response: &ServiceResponse<B>, work: &Work, is_draining: bool) {
    let Some(Busy(token)) = response.request().conn_data() else { return };
    let size = response.response().body().size();
    let is_long = matches!(size, BodySize::Stream | BodySize::Sized(65_536..))
        && !Download::is_event_stream(response.headers().get(CONTENT_TYPE).map(AsRef::as_ref));
    token.set((is_draining || is_long).then(|| connection_token(work)));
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
