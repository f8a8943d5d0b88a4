//! A check does its app no harm: the same load, with the check and without it, through an outage
//! and its recovery. Each test has a process of its own, so that it can count threads.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use axum::Router;
use axum::extract::ConnectInfo;
use futures_util::future::join_all;
use healthz::pool::{Pool, Usage};
use healthz::{Check, Failure, Probe};
use parking_lot::Mutex;
use redis::AsyncTypedCommands;
use sqlx::postgres::PgPoolOptions;
use tokio::net::{TcpListener, UdpSocket};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{sleep, timeout};

use crate::relay::Relay;
use crate::servers::Server;
use crate::support::process::passed_in_own_process;
use crate::support::{eventually, health, ms, secs, serve};

/// How many commands the app sends at a time, and the size of its pools.
const USERS: usize = 4;

/// What an outage cost the app.
#[derive(Debug, PartialEq)]
struct Toll {
    failed_commands: usize,
    /// How many different ones served its commands.
    connections: usize,
    /// Of the whole process, at the end of the outage.
    threads: usize,
}

/// `command` gives the number of the connection that served it. The app sends `rounds` of them
/// before the outage, in it and after it.
async fn toll(
    check: Option<Check>,
    rounds: usize,
    command: impl AsyncFn() -> Option<i64>,
    set_down: impl Fn(bool),
) -> Toll {
    let is_checked = check.is_some();
    let health = health(check.map(|check| check.every(ms(100))));
    let (mut served, mut threads) = (Vec::new(), 0);
    for is_down in [false, true, false] {
        set_down(is_down);
        sleep(ms(200)).await;
        for _ in 0..rounds {
            served.extend(join_all((0..USERS).map(|_| command())).await);
            sleep(ms(50)).await;
        }
        let is_failing = async || !health.report(Probe::Ready).await.is_healthy();
        eventually(is_down && is_checked, is_failing).await;
        if is_down {
            // The thread of the log comes and goes, and belongs to no check.
            let all = std::fs::read_dir("/proc/self/task").unwrap().flatten();
            let names = all.flat_map(|thread| std::fs::read_to_string(thread.path().join("comm")));
            threads = names.filter(|name| name.trim() != "healthz-log").count();
        }
    }
    Toll {
        failed_commands: served.iter().filter(|served| served.is_none()).count(),
        connections: served.iter().flatten().collect::<HashSet<_>>().len(),
        threads,
    }
}

/// Runs `test` in a process of its own, after the shell commands in `setup`. The runtime's blocking
/// pool has room for `blocking_threads`, and keeps them, so that their count does not vary with time.
fn in_own_process(setup: &str, blocking_threads: usize, test: impl Future<Output = ()>) {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_all().max_blocking_threads(blocking_threads).thread_keep_alive(secs(3600));
    runtime.build().unwrap().block_on(async {
        if !passed_in_own_process(setup).await {
            test.await;
        }
    });
}

fn cut(relay: &Relay, target: SocketAddr) -> impl Fn(bool) {
    move |is_down| match is_down {
        true => relay.switch(None),
        false => relay.state().target = Some(target),
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_check_of_a_sqlx_pool_does_no_harm() {
    in_own_process("", 512, async {
        let mut server = Server::postgres().await;
        server.start().await;
        let url = |address| format!("postgres://postgres:hunter2@{address}/postgres");
        sqlx::PgPool::connect(&url(server.address)).await.unwrap();
        let run = async |is_checked: bool| {
            let relay = Relay::to(server.address).await;
            relay.state().latency = ms(2);
            let pool = PgPoolOptions::new().max_connections(USERS as u32);
            let pool = pool.connect_lazy(&url(relay.address)).unwrap();
            // The app holds every connection, and then returns them together.
            let together = tokio::sync::Barrier::new(USERS);
            let command = async || {
                let mut connection = pool.acquire().await.ok()?;
                let query = sqlx::query_scalar::<_, i32>("SELECT pg_backend_pid()");
                let id = query.fetch_one(&mut *connection).await;
                together.wait().await;
                sleep(ms(900)).await;
                id.ok().map(i64::from)
            };
            let check =
                is_checked.then(|| Check::readiness("db", healthz::sqlx::writable(pool.clone())));
            toll(check, 2, command, cut(&relay, server.address)).await
        };
        let without = run(false).await;
        assert_eq!((without.failed_commands, without.connections), (2 * USERS, 2 * USERS));
        assert_eq!(run(true).await, without);
    });
}

/// A pool that tests a connection before it lends it, and loses it if the borrower leaves meanwhile.
/// An outage breaks none, so only the check can cost the app a connection.
#[derive(Clone)]
struct TestingPool {
    queue: Arc<Semaphore>,
    idle: Arc<Mutex<Vec<i64>>>,
    is_down: Arc<AtomicBool>,
    closed_while_up: Arc<AtomicUsize>,
    closed_while_down: Arc<AtomicUsize>,
}

/// Counts a connection as closed, unless it is forgotten.
struct UnderTest<'a>(&'a TestingPool);

impl Drop for UnderTest<'_> {
    fn drop(&mut self) {
        match self.0.is_down.load(SeqCst) {
            true => self.0.closed_while_down.fetch_add(1, SeqCst),
            false => self.0.closed_while_up.fetch_add(1, SeqCst),
        };
    }
}

struct Loan {
    id: i64,
    pool: TestingPool,
    _turn: OwnedSemaphorePermit,
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.pool.idle.lock().push(self.id);
    }
}

impl Pool for TestingPool {
    type Connection = Loan;

    fn usage(&self) -> Usage {
        Usage::new(USERS, USERS).idle(self.queue.available_permits())
    }

    async fn acquire(&self) -> Result<Loan, Failure> {
        let turn = self.queue.clone().acquire_owned().await?;
        let id = self.idle.lock().pop().unwrap_or_else(|| fastrand::i64(..));
        let under_test = UnderTest(self);
        sleep(ms(20)).await;
        std::mem::forget(under_test);
        let loan = Loan { id, pool: self.clone(), _turn: turn };
        self.ping_outside().await.map(|()| loan)
    }

    async fn ping(&self, _loan: Loan) -> Result<(), Failure> {
        self.ping_outside().await
    }

    async fn ping_outside(&self) -> Result<(), Failure> {
        if self.is_down.load(SeqCst) { Err(Failure::new("REFUSED")) } else { Ok(()) }
    }
}

#[tokio::test(start_paused = true)]
async fn the_check_of_any_pool_does_no_harm() {
    if passed_in_own_process("").await {
        return;
    }
    let run = async |is_checked: bool| {
        let commands = AtomicUsize::new(0);
        let queue = Arc::new(Semaphore::new(USERS));
        let (idle, is_down, closed_while_up, closed_while_down) = Default::default();
        let pool = TestingPool { queue, idle, is_down, closed_while_up, closed_while_down };
        let command = async || {
            let loan = pool.acquire().await.ok()?;
            // A round's connections come back together, at a random point of a run.
            let round = commands.fetch_add(1, SeqCst) / USERS;
            sleep(ms(fastrand::Rng::with_seed(round as u64).u64(0..40_000))).await;
            Some(loan.id)
        };
        let check = is_checked.then(|| Check::readiness("db", healthz::pool::ping(pool.clone())));
        let toll = toll(check, 30, command, |is_down| pool.is_down.store(is_down, SeqCst)).await;
        assert_eq!(pool.closed_while_up.load(SeqCst), 0);
        // The check leaves the queue of a server that is down. A real outage would have broken the
        // connections that this closes.
        Toll { connections: toll.connections - pool.closed_while_down.load(SeqCst), ..toll }
    };
    let without = run(false).await;
    assert_eq!((without.failed_commands, without.connections), (30 * USERS, USERS));
    assert_eq!(run(true).await, without);
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn the_check_of_a_redis_connection_does_no_harm() {
    if passed_in_own_process("").await {
        return;
    }
    let mut server = Server::redis();
    server.start().await;
    let run = async |is_checked: bool| {
        let relay = Relay::to(server.address).await;
        let app = crate::redis::advised(format!("redis://:hunter2@{}", relay.address));
        let command = async || {
            let id = timeout(ms(150), app.clone().client_id()).await;
            id.ok()?.ok().map(|id| id as i64)
        };
        let check = is_checked
            .then(|| Check::readiness("redis", healthz::redis::ping(app.clone())).timeout(ms(500)));
        let start = std::time::Instant::now();
        let toll = toll(check, 5, command, cut(&relay, server.address)).await;
        assert!(relay.state().accepted as u128 <= 1 + start.elapsed().as_millis() / 100);
        toll
    };
    let without = run(false).await;
    assert_eq!((without.failed_commands, without.connections), (5 * USERS, 2));
    assert_eq!(run(true).await, without);
}

#[tokio::test]
async fn the_check_of_a_kube_client_does_no_harm() {
    if passed_in_own_process("").await {
        return;
    }
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let port = async |client: ConnectInfo<SocketAddr>| client.port().to_string();
    let server = Router::new().fallback(port).into_make_service_with_connect_info::<SocketAddr>();
    tokio::spawn(axum::serve(listener, server).into_future());
    let run = async |is_checked: bool| {
        let relay = Relay::to(address).await;
        let config = kube::Config::new(format!("http://{}", relay.address).parse().unwrap());
        let client = kube::Client::try_from(config).unwrap();
        let source = healthz::kube::api_server(client.clone());
        let client = tokio::sync::Mutex::new(client);
        let command = async || {
            let client = client.lock().await;
            let request = axum::http::Request::get("/version").body(Vec::new()).unwrap();
            let port = client.request_text(request).await;
            // The connection goes back to the client's pool in a task.
            sleep(ms(5)).await;
            port.ok()?.parse().ok()
        };
        let check = is_checked.then(|| Check::readiness("apiserver", source));
        toll(check, 5, command, cut(&relay, address)).await
    };
    let without = run(false).await;
    assert_eq!((without.failed_commands, without.connections), (5 * USERS, 2));
    // A run that meets a command adds a connection to the client's pool, once on each side of the
    // outage.
    let with = run(true).await;
    assert!(with.connections <= without.connections + 2, "{with:?}");
    assert_eq!((with.failed_commands, with.threads), (without.failed_commands, without.threads));
}

/// Says that each name is at 127.0.0.1, but keeps its answers while `is_silent`.
async fn name_server(socket: UdpSocket, is_silent: Arc<AtomicBool>) {
    let mut buffer = [0; 512];
    while let Ok((length, client)) = socket.recv_from(&mut buffer).await {
        while is_silent.load(SeqCst) {
            sleep(ms(20)).await;
        }
        let mut answer = buffer[..length].to_vec();
        answer[2..4].copy_from_slice(&[0x81, 0x80]);
        let asks_for_ipv4 = answer.ends_with(&[0, 1, 0, 1]);
        if asks_for_ipv4 {
            answer[7] = 1;
            answer.extend([0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 0, 0, 4, 127, 0, 0, 1]);
        }
        socket.send_to(&answer, client).await.unwrap();
    }
}

#[test]
#[ignore = "needs user namespaces, for a name server of its own"]
fn the_http_check_does_no_harm_while_the_name_server_is_silent() {
    let files = tempfile::tempdir().unwrap();
    let write = |name, text| std::fs::write(files.path().join(name), text).unwrap();
    write("resolv.conf", "nameserver 127.0.0.1\noptions timeout:30\n");
    write("nsswitch.conf", "hosts: dns\n");
    let isolate = format!(
        "unset HTTP_PROXY http_proxy ALL_PROXY all_proxy
        set -- unshare -rmn sh -ec 'ip link set lo up
            for file in resolv.conf nsswitch.conf; do mount --bind {}/$file /etc/$file; done
            exec \"$@\"' sh \"$@\"",
        files.path().display()
    );
    // With room for one thread, a single look-up there would stall the app.
    in_own_process(&isolate, 1, async {
        let is_silent = Arc::<AtomicBool>::default();
        tokio::spawn(name_server(
            UdpSocket::bind("127.0.0.1:53").await.unwrap(),
            is_silent.clone(),
        ));
        let peer = serve(Router::new().fallback(async || "ok")).await;
        let run = async |is_checked: bool| {
            let source = healthz::http::get(format!("http://peer.test:{}", peer.port()));
            let check = is_checked.then(|| Check::readiness("peer", source).timeout(ms(300)));
            let (command, set_down) = (reader_of(peer).await, |it| is_silent.store(it, SeqCst));
            toll(check, 3, command, set_down).await
        };
        let without = run(false).await;
        assert_eq!((without.failed_commands, without.connections), (0, 1));
        assert_eq!(run(true).await, Toll { threads: without.threads + 1, ..without });
    });
}

/// A command that reads a file, and then asks `peer` on the one connection that the app keeps.
async fn reader_of(peer: SocketAddr) -> impl AsyncFn() -> Option<i64> {
    let relay = Relay::to(peer).await;
    let client = tokio::sync::Mutex::new(reqwest::Client::new());
    async move || {
        timeout(secs(5), tokio::fs::metadata("/")).await.ok()?.ok()?;
        let client = client.lock().await;
        client.get(format!("http://{}", relay.address)).send().await.ok()?.text().await.ok()?;
        // The connection goes back to the client's pool in a task.
        sleep(ms(5)).await;
        Some(relay.state().accepted as i64)
    }
}
