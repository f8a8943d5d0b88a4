//! Real servers on loopback, for one test.

use std::net::{SocketAddr, TcpStream};
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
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
        run(initdb.args(["-D", "data", "-U", "postgres", "-N"]));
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
        // It may not catch QUIT, which a shell's background job starts with ignored.
        server.stop_signal = "KILL";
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
            signal(self.stop_signal, process.id());
            let has_stopped = exit_of(&mut process).is_some();
            assert!(has_stopped || std::thread::panicking(), "{:?} does not stop", self.command);
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop();
    }
}

pub fn signal(name: &str, id: u32) {
    run(Command::new("sh").args(["-c", &format!("kill -s {name} {id}")]));
}

fn run(command: &mut Command) {
    let status = exit_of(&mut command.spawn().unwrap());
    assert!(status.is_some_and(|status| status.success()), "{command:?} gave {status:?}");
}

/// Waits for the process to end. If it does not, this kills it and gives `None`.
fn exit_of(process: &mut Child) -> Option<ExitStatus> {
    let start = Instant::now();
    while start.elapsed() < PATIENCE {
        if let Some(status) = process.try_wait().unwrap() {
            return Some(status);
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    let _ = process.kill();
    None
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
