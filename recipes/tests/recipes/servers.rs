//! Real servers on loopback, for one test.

use std::net::{SocketAddr, TcpStream};
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use tempfile::TempDir;
use tokio::net::TcpSocket;

use crate::support::PATIENCE;

const NOBODY: u32 = 65534;

pub struct Server {
    pub url: String,
    address: SocketAddr,
    command: Command,
    process: Option<Child>,
    /// On this one, it does not wait for its clients.
    stop_signal: &'static str,
    /// Bound but not listening: it keeps the port while the server is down, and refuses clients.
    _reservation: TcpSocket,
    directory: TempDir,
}

impl Server {
    pub fn postgres() -> Self {
        let mut server = Self::new("postgres");
        server.url = format!("postgres://postgres@{}/postgres", server.address);
        let mut initdb = unprivileged("initdb", &server.directory);
        assert!(initdb.args(["-D", "data", "-U", "postgres", "-N"]).status().unwrap().success());
        server.command.args(["-D", "data", "-F", "-k", "", "-h", "127.0.0.1", "-p"]);
        server.started()
    }

    /// It has one connection to `behind`, which each transaction holds.
    pub fn pgbouncer(behind: &Self) -> Self {
        let mut server = Self::new("/usr/sbin/pgbouncer");
        server.url = format!("postgres://postgres@{}/postgres", server.address);
        let config = format!(
            "[databases]\npostgres = host=127.0.0.1 port={} user=postgres\n\
             [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {}\nunix_socket_dir =\n\
             auth_type = any\npool_mode = transaction\ndefault_pool_size = 1\n",
            behind.address.port(),
            server.address.port()
        );
        std::fs::write(server.directory.path().join("config"), config).unwrap();
        server.command.arg("config");
        server.stop_signal = "QUIT";
        server.start();
        server
    }

    pub fn redis() -> Self {
        let mut server = Self::new("redis-server");
        server.url = format!("redis://{}", server.address);
        server.command.args(["--bind", "127.0.0.1", "--save", "", "--port"]);
        server.started()
    }

    fn new(program: &str) -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_reuseaddr(true).unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let directory = tempfile::tempdir().unwrap();
        Self {
            url: String::new(),
            address: socket.local_addr().unwrap(),
            command: unprivileged(program, &directory),
            process: None,
            stop_signal: "INT",
            _reservation: socket,
            directory,
        }
    }

    /// The command ends with the option for the port.
    fn started(mut self) -> Self {
        self.command.arg(self.address.port().to_string());
        self.start();
        self
    }

    pub fn start(&mut self) {
        self.process = Some(self.command.spawn().unwrap());
        let start = Instant::now();
        while TcpStream::connect(self.address).is_err() {
            assert!(start.elapsed() < PATIENCE, "{:?} does not listen", self.command);
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    pub fn stop(&mut self) {
        if let Some(mut process) = self.process.take() {
            let signal = format!("kill -s {} {}", self.stop_signal, process.id());
            Command::new("sh").args(["-c", &signal]).status().unwrap();
            process.wait().unwrap();
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop();
    }
}

/// PostgreSQL refuses to run as root.
fn unprivileged(program: &str, directory: &TempDir) -> Command {
    let mut command = Command::new(program);
    if std::fs::metadata("/proc/self").unwrap().uid() == 0 {
        chown(directory, Some(NOBODY), Some(NOBODY)).unwrap();
        command.uid(NOBODY).gid(NOBODY);
    }
    command.current_dir(directory).stdout(Stdio::null()).stderr(Stdio::null());
    command
}
