//! The network between a client and a server, under a test's control.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::JoinSet;
use tokio::time::sleep;

pub(crate) struct Relay {
    pub(crate) address: SocketAddr,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
pub(crate) struct State {
    /// Where new connections go. With none, they are closed.
    pub(crate) target: Option<SocketAddr>,
    /// Makes them come from 127.0.0.2, as if from another host.
    pub(crate) is_other_host: bool,
    /// What the first request of a connection waits for.
    pub(crate) login_takes: Duration,
    /// What each request waits for.
    pub(crate) latency: Duration,
    /// A request that is replaced by another.
    pub(crate) rewrite: Option<(&'static [u8], &'static [u8])>,
    pub(crate) accepted: usize,
    /// How many of the first connections lose all that their clients send.
    silenced: usize,
    connections: JoinSet<std::io::Result<()>>,
}

impl Relay {
    pub(crate) async fn to(target: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let state = Arc::new(Mutex::new(State { target: Some(target), ..State::default() }));
        let shared = state.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let mut state = shared.lock();
                state.accepted += 1;
                if let Some(target) = state.target {
                    let number = state.accepted;
                    state.connections.spawn(forward(client, target, number, shared.clone()));
                }
            }
        });
        Self { address, state }
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// The open connections stay open, and get no more answers. New ones work.
    pub(crate) fn silence(&self) {
        let mut state = self.state();
        state.silenced = state.accepted;
    }

    /// Closes the open connections, and sends new ones to `target`.
    pub(crate) fn switch(&self, target: Option<SocketAddr>) {
        let mut state = self.state();
        state.target = target;
        state.connections.abort_all();
    }
}

async fn forward(
    mut client: TcpStream,
    target: SocketAddr,
    number: usize,
    state: Arc<Mutex<State>>,
) -> std::io::Result<()> {
    let login_takes = state.lock().login_takes;
    sleep(login_takes).await;
    let socket = TcpSocket::new_v4()?;
    if state.lock().is_other_host {
        socket.bind(([127, 0, 0, 2], 0).into())?;
    }
    let mut server = socket.connect(target).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((mut requests, mut to_client), (mut answers, mut to_server)) =
        (client.split(), server.split());
    let ask = async {
        let mut buffer = [0; 4096];
        while let length @ 1.. = requests.read(&mut buffer).await? {
            let latency = state.lock().latency;
            sleep(latency).await;
            let (request, rewrite) = (&buffer[..length], state.lock().rewrite);
            let request = rewrite.filter(|(from, _)| *from == request).map_or(request, |it| it.1);
            if number > state.lock().silenced {
                to_server.write_all(request).await?;
            }
        }
        Ok(())
    };
    tokio::select! {
        result = ask => result,
        result = copy(&mut answers, &mut to_client) => result.map(drop),
    }
}
