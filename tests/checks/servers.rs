//! Real PostgreSQL, PgBouncer, Pgpool-II, MariaDB and Redis servers on loopback, for one test.

use std::fs::Permissions;
use std::net::{SocketAddr, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use tempfile::TempDir;

use crate::support::process::{Process, is_root, run};
use crate::support::{PATIENCE, eventually, free_address};

const NOBODY: u32 = 65534;

pub(crate) struct Server {
    pub(crate) address: SocketAddr,
    command: Command,
    /// The signal that makes it shut down without waiting for its clients. INT and QUIT suit only a
    /// server that catches them, since a shell's background job starts with both ignored.
    stop: &'static str,
    process: Option<Process>,
    directory: TempDir,
}

impl Server {
    /// The superuser is `postgres`, with the password `hunter2`.
    pub(crate) async fn postgres() -> Self {
        let server = Self::new("postgres", "INT");
        std::fs::write(server.directory.path().join("password"), "hunter2").unwrap();
        server
            .prepare("initdb", "-D data -U postgres -A password --pwfile=password --no-sync")
            .await;
        let rules = "host all,replication all 127.0.0.0/8 password\n";
        std::fs::write(server.directory.path().join("data/pg_hba.conf"), rules).unwrap();
        server.serving_its_data()
    }

    /// A streaming standby of a PostgreSQL server that is running.
    pub(crate) async fn standby_of(primary: &Self) -> Self {
        let server = Self::new("postgres", "INT");
        let url = format!("postgres://postgres:hunter2@{}", primary.address);
        server.prepare("pg_basebackup", &format!("-d {url} -D data -R -c fast --no-sync")).await;
        server.serving_its_data()
    }

    fn serving_its_data(mut self) -> Self {
        let options = format!(
            "-D data -h 127.0.0.1 -p {} -c unix_socket_directories= -c fsync=off",
            self.address.port()
        );
        self.command.args(options.split(' '));
        self
    }

    /// For the database `postgres` of `behind`. `settings` are lines of its configuration.
    pub(crate) fn pgbouncer(behind: &Self, settings: &str) -> Self {
        let mut server = Self::new("pgbouncer", "KILL");
        let config = format!(
            "[databases]\npostgres = host=127.0.0.1 port={}\n\
             [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {}\nunix_socket_dir =\n\
             auth_type = plain\nauth_file = users\n{settings}\n\
             ignore_startup_parameters = extra_float_digits\n",
            behind.address.port(),
            server.address.port()
        );
        for (name, text) in [("config", &*config), ("users", "\"postgres\" \"hunter2\"\n")] {
            std::fs::write(server.directory.path().join(name), text).unwrap();
        }
        server.command.arg("config");
        server
    }

    /// Sends writes to `primary`, and all the reads that it can to `standby`.
    pub(crate) fn pgpool(primary: &Self, standby: &Self) -> Self {
        let mut server = Self::new("pgpool", "INT");
        let directory = server.directory.path().display();
        let mut config = format!(
            "backend_clustering_mode = 'streaming_replication'\nload_balance_mode = on\n\
             listen_addresses = '127.0.0.1'\nport = {}\npcp_listen_addresses = ''\n\
             num_init_children = 6\nreserved_connections = 1\npool_passwd = ''\n\
             sr_check_period = 0\nsr_check_user = 'postgres'\nsr_check_password = 'hunter2'\n\
             pid_file_name = '{directory}/pid'\n",
            server.address.port()
        );
        for name in ["logdir", "socket_dir", "pcp_socket_dir", "wd_ipc_socket_dir"] {
            config += &format!("{name} = '{directory}'\n");
        }
        for (n, backend) in [primary, standby].into_iter().enumerate() {
            let port = backend.address.port();
            config += &format!(
                "backend_hostname{n} = '127.0.0.1'\nbackend_port{n} = {port}\n\
                 backend_weight{n} = {n}\n"
            );
        }
        let arguments = format!("-n -f {directory}/config -F {directory}/pcp");
        for (name, text) in [("config", &*config), ("pcp", "")] {
            std::fs::write(server.directory.path().join(name), text).unwrap();
        }
        server.add_arguments(&arguments);
        server
    }

    /// The superuser is `root`, without a password.
    pub(crate) async fn mariadb() -> Self {
        let mut server = Self::new("mariadbd", "TERM");
        let data = format!("--no-defaults --datadir={}/data", server.directory.path().display());
        server
            .prepare(
                "mariadb-install-db",
                &format!("{data} --auth-root-authentication-method=normal --skip-test-db"),
            )
            .await;
        let options = format!(
            "{data} --socket=socket --skip-name-resolve --bind-address=127.0.0.1 --port={}",
            server.address.port()
        );
        server.command.args(options.split(' '));
        server
    }

    /// The password is `hunter2`.
    pub(crate) fn redis() -> Self {
        let mut server = Self::new("redis-server", "TERM");
        server
            .command
            .args(["--bind", "127.0.0.1", "--save", "", "--requirepass", "hunter2", "--port"])
            .arg(server.address.port().to_string());
        server
    }

    /// Watches `primary` under the name `main`. It has no password itself.
    pub(crate) fn sentinel_of(primary: &Self) -> Self {
        let mut server = Self::new("redis-server", "TERM");
        let config = format!(
            "bind 127.0.0.1\nport {}\nsentinel monitor main 127.0.0.1 {} 1\n\
             sentinel auth-pass main hunter2\n",
            server.address.port(),
            primary.address.port()
        );
        let path = server.directory.path().join("config");
        std::fs::write(&path, config).unwrap();
        // Sentinel keeps its state there.
        std::fs::set_permissions(path, Permissions::from_mode(0o666)).unwrap();
        server.add_arguments("config --sentinel");
        server
    }

    pub(crate) fn add_arguments(&mut self, arguments: &str) {
        self.command.args(arguments.split(' '));
    }

    fn new(program: &str, stop: &'static str) -> Self {
        let directory = tempfile::tempdir().unwrap();
        Self {
            address: free_address(),
            command: unprivileged(program, &directory),
            stop,
            process: None,
            directory,
        }
    }

    async fn prepare(&self, program: &str, arguments: &str) {
        let (succeeded, output) =
            run(unprivileged(program, &self.directory).args(arguments.split(' '))).await;
        assert!(succeeded, "{output}");
    }

    pub(crate) async fn start(&mut self) {
        self.process = Some(Process::quiet(&mut self.command));
        eventually(true, async || TcpStream::connect(self.address).is_ok()).await;
    }

    pub(crate) async fn stop(&mut self) {
        let mut process = self.process.take().unwrap();
        process.signal(self.stop);
        process.exit().await;
    }

    pub(crate) fn freeze(&self) {
        self.process.as_ref().unwrap().signal_family("STOP");
    }

    pub(crate) fn thaw(&self) {
        self.process.as_ref().unwrap().signal_family("CONT");
    }
}

impl Drop for Server {
    /// Frozen children would outlive their parent, and so would those of a Pgpool-II that is killed.
    fn drop(&mut self) {
        let Some(process) = &mut self.process else { return };
        process.signal_family("CONT");
        if self.command.get_program() == "pgpool" {
            process.signal(self.stop);
            process.exit_within(PATIENCE);
        }
    }
}

/// The databases refuse to run as root.
fn unprivileged(program: &str, directory: &TempDir) -> Command {
    let mut command = Command::new(program);
    if is_root() {
        std::os::unix::fs::chown(directory, Some(NOBODY), Some(NOBODY)).unwrap();
        command.uid(NOBODY).gid(NOBODY);
    }
    // A MariaDB that starts deletes the temporary tables of any other that shares its `TMPDIR`.
    command.current_dir(directory).env("TMPDIR", directory.path());
    command
}
