//! Real processes, which end with the test that started them.

use std::io::{BufRead, BufReader, Lines};
use std::net::SocketAddr;
use std::os::unix::fs::MetadataExt;
use std::process::{Child, ChildStdout, Command, ExitStatus, Stdio};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::{Duration, Instant};

use super::{PATIENCE, eventually, ms};

/// How long a test waits for a process that may itself be a whole test.
const DEADLINE: Duration = PATIENCE.saturating_mul(5);

pub(crate) struct Process {
    child: Child,
    output: Option<Lines<BufReader<ChildStdout>>>,
}

impl Process {
    /// Starts a server whose output no one reads.
    pub(crate) fn quiet(command: &mut Command) -> Self {
        Self::start(command.stdout(Stdio::null()).stderr(Stdio::null()))
    }

    pub(crate) fn piped(command: &mut Command) -> Self {
        Self::start(command.stdout(Stdio::piped()))
    }

    fn start(command: &mut Command) -> Self {
        let program = command.get_program().to_owned();
        let child = command.stdin(Stdio::null()).spawn();
        let mut child = child.unwrap_or_else(|error| {
            panic!("cannot start {program:?}: {error}; see CONTRIBUTING.md")
        });
        Self { output: child.stdout.take().map(|output| BufReader::new(output).lines()), child }
    }

    pub(crate) fn id(&self) -> u32 {
        self.child.id()
    }

    /// Reads up to the next line that contains `text`, and gives what follows it there.
    pub(crate) fn after(&mut self, text: &str) -> String {
        let mut lines = self.output.as_mut().unwrap().map(Result::unwrap);
        let found = std::thread::scope(|scope| {
            // Killing the process ends its output, and so the read. `_reading` is dropped after that.
            let ((_reading, read_ends), child) = (channel::<()>(), &mut self.child);
            scope.spawn(move || {
                if read_ends.recv_timeout(DEADLINE) == Err(RecvTimeoutError::Timeout) {
                    let _ = child.kill();
                }
            });
            lines.find_map(|line| Some(line.split_once(text)?.1.to_owned()))
        });
        found.unwrap_or_else(|| panic!("the output ended, or timed out, without {text:?}"))
    }

    /// All that it has written and that has not been read. Call it once the process has ended.
    pub(crate) fn rest(&mut self) -> String {
        assert!(!self.is_running());
        self.output.as_mut().unwrap().map(|line| line.unwrap() + "\n").collect()
    }

    /// Breaks the pipe that it writes to.
    pub(crate) fn close_output(&mut self) {
        self.output = None;
    }

    /// The next address that an example prints.
    pub(crate) fn address(&mut self) -> SocketAddr {
        self.after(" on http://").parse().unwrap()
    }

    pub(crate) fn signal(&self, name: &str) {
        assert!(signal(name, self.id()));
    }

    /// Signals it and its children, as PostgreSQL needs: each connection is a process.
    pub(crate) fn signal_family(&self, name: &str) {
        self.signal(name);
        let parent = format!("PPid:\t{}\n", self.id());
        for entry in std::fs::read_dir("/proc").unwrap().flatten() {
            if let Ok(id) = entry.file_name().to_string_lossy().parse()
                && std::fs::read_to_string(entry.path().join("status"))
                    .is_ok_and(|status| status.contains(&parent))
            {
                signal(name, id);
            }
        }
    }

    pub(crate) fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    pub(crate) async fn exit(&mut self) -> ExitStatus {
        eventually(false, async || self.is_running()).await;
        self.child.wait().unwrap()
    }

    /// Blocks until it ends, for at most `limit`.
    pub(crate) fn exit_within(&mut self, limit: Duration) -> Option<ExitStatus> {
        let start = Instant::now();
        while self.is_running() && start.elapsed() < limit {
            std::thread::sleep(ms(2));
        }
        self.child.try_wait().unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn signal(name: &str, id: u32) -> bool {
    let mut kill = Process::quiet(Command::new("sh").args(["-c", &format!("kill -s {name} {id}")]));
    let status = kill.exit_within(PATIENCE);
    // One thread takes the signal and stops the others. Until it gets a CPU, they still answer.
    let start = Instant::now();
    while name == "STOP" && has_running_thread(id) {
        assert!(start.elapsed() < PATIENCE, "the process {id} does not stop");
        std::thread::sleep(ms(1));
    }
    status.unwrap().success()
}

fn has_running_thread(id: u32) -> bool {
    let threads = std::fs::read_dir(format!("/proc/{id}/task")).into_iter().flatten().flatten();
    let mut statuses = threads.flat_map(|it| std::fs::read_to_string(it.path().join("status")));
    statuses
        .any(|status| ["R", "S", "D"].iter().any(|it| status.contains(&format!("State:\t{it}"))))
}

/// How many sockets a process has open.
pub(crate) fn open_sockets(id: u32) -> usize {
    let links = std::fs::read_dir(format!("/proc/{id}/fd"))
        .unwrap()
        .flatten()
        .flat_map(|fd| fd.path().read_link());
    links.filter(|link| link.to_string_lossy().starts_with("socket:")).count()
}

pub(crate) fn is_root() -> bool {
    std::fs::metadata("/proc/self").unwrap().uid() == 0
}

/// Whether the calling test has just passed in a process of its own, where this gives false.
pub(crate) async fn passed_in_own_process(setup: &str) -> bool {
    let Some(mut again) = this_test_again(setup) else { return false };
    let (passed, output) = run(&mut again).await;
    assert!(passed && output.contains("1 passed"), "{output}");
    true
}

/// An example, on ports of the system's choice.
pub(crate) fn example(name: &str) -> Command {
    let path =
        std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join("examples").join(name);
    assert!(path.exists(), "build the examples first: cargo build --examples --all-features");
    let mut command = Command::new(path);
    command.env("ADDR", "127.0.0.1:0").env("HEALTHZ_ADDR", "127.0.0.1:0").stderr(Stdio::null());
    command
}

/// Whether it succeeded, and all that it printed.
pub(crate) async fn run(command: &mut Command) -> (bool, String) {
    // Files, since a child of the process could keep a pipe open for ever.
    let files = [(); 2].map(|()| tempfile::NamedTempFile::new().unwrap());
    command.stdout(files[0].reopen().unwrap()).stderr(files[1].reopen().unwrap());
    let mut process = Process::start(command);
    let status = tokio::task::spawn_blocking(move || process.exit_within(DEADLINE)).await.unwrap();
    let output = files.map(|file| std::fs::read(file).unwrap()).concat();
    let output = String::from_utf8_lossy(&output).into_owned();
    (status.unwrap_or_else(|| panic!("{command:?} does not end:\n{output}")).success(), output)
}

/// For a test that needs a process of its own: the command that runs the calling test again, after
/// the shell commands in `setup`. In that second process this gives `None`.
pub(crate) fn this_test_again(setup: &str) -> Option<Command> {
    const MARK: &str = "HEALTHZ_TEST_CHILD";
    if std::env::var_os(MARK).is_some() {
        return None;
    }
    let mut command = Command::new("sh");
    command
        .args(["-ec", &format!("{setup}\nexec \"$@\""), "sh"])
        .arg(std::env::current_exe().unwrap());
    command
        .args([
            "--exact",
            "--nocapture",
            "--include-ignored",
            std::thread::current().name().unwrap(),
        ])
        .env(MARK, "1");
    Some(command)
}
