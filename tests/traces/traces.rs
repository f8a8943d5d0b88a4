//! Where stuck work waits, as a release build tells it. These need curl and binutils, and
//! `.ci/traces` runs them.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

const PROGRAM: &str = env!("CARGO_BIN_EXE_stock");

/// Such as `src/stock.rs:32`, for the line that ends with this mark.
fn line(mark: &str) -> String {
    let files = [("stock", include_str!("src/stock.rs")), ("main", include_str!("src/main.rs"))];
    let find = |(name, text): (&str, &str)| {
        let index = text.lines().position(|line| line.ends_with(&format!("// {mark}")))?;
        Some(format!("src/{name}.rs:{}", index + 1))
    };
    files.into_iter().find_map(find).unwrap()
}

struct App {
    framework: &'static str,
    addresses: [String; 2],
    /// The service, and then its clients.
    children: Vec<Child>,
    log: Arc<Mutex<String>>,
}

impl App {
    fn start(program: &Path, framework: &'static str, variables: &[(&str, &str)]) -> Self {
        // Another test must not be given a port between its release here and the service's `bind`.
        static STARTING: Mutex<()> = Mutex::new(());
        let _starting = STARTING.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let addresses = listeners.map(|listener| listener.local_addr().unwrap().to_string());
        let mut command = Command::new(program);
        command.arg(framework).env("ADDR", &addresses[0]).env("HEALTHZ_ADDR", &addresses[1]);
        command.env("HEALTHZ_STUCK_LIMIT", "2s").envs(variables.iter().copied());
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let (output, log) = (child.stdout.take().unwrap(), Arc::<Mutex<String>>::default());
        let lines = log.clone();
        std::thread::spawn(move || {
            BufReader::new(output)
                .lines()
                .for_each(|it| *lines.lock().unwrap() += &(it.unwrap() + "\n"));
        });
        let mut app = Self { framework, addresses, children: vec![child], log };
        app.wait_until(|app| app.probe("/startupz").contains("true"));
        app
    }

    /// Its client leaves after so many seconds.
    fn send(&mut self, action: &str, patience: &str) {
        let mut curl = Command::new("curl");
        curl.args(["--silent", "--noproxy", "*", "--request", "POST", "--max-time", patience]);
        if self.framework == "tonic" {
            curl.args(["--http2-prior-knowledge", "--header", "content-type: application/grpc"]);
        }
        curl.arg(format!("http://{}/shop.Stock/{action}", self.addresses[0]));
        self.children.push(curl.stdout(Stdio::null()).spawn().unwrap());
    }

    fn probe(&self, path: &str) -> String {
        let url = format!("http://{}{path}", self.addresses[1]);
        let curl =
            Command::new("curl").args(["--silent", "--noproxy", "*", "-m", "5", &url]).output();
        String::from_utf8(curl.unwrap().stdout).unwrap()
    }

    fn log(&self) -> String {
        self.log.lock().unwrap().clone()
    }

    /// Probes meanwhile, as a host would.
    #[track_caller]
    fn wait_until(&mut self, mut condition: impl FnMut(&mut Self) -> bool) {
        let start = Instant::now();
        while !condition(self) {
            assert!(start.elapsed().as_secs() < 40, "{}:\n{}", self.framework, self.log());
            self.probe("/livez");
            sleep(Duration::from_millis(200));
        }
    }

    #[track_caller]
    fn wait_for(&mut self, text: &str) {
        println!("waiting for {text}");
        self.wait_until(|app| app.log().contains(text));
    }

    fn route(&self, action: &str) -> String {
        format!("{}/shop.Stock/{action}", if self.framework == "tonic" { "" } else { "POST " })
    }

    /// The start of the line for a route, up to these marks.
    fn waits(&self, action: &str, on: &str, marks: &[&str]) -> String {
        let lines: Vec<_> = marks.iter().map(|mark| line(mark)).collect();
        format!(
            "WARN healthz: waits work={:?} on={on} at=\"{}",
            self.route(action),
            lines.join(", ")
        )
    }
}

impl Drop for App {
    fn drop(&mut self) {
        for child in &mut self.children {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}

fn in_each_framework(variables: &[(&str, &str)], test: impl Fn(App) + Sync) {
    scope(|scope| {
        for framework in ["axum", "actix", "tonic"] {
            let test = &test;
            scope.spawn(move || test(App::start(Path::new(PROGRAM), framework, variables)));
        }
    });
}

fn holder() -> String {
    format!("waits task=\"recount\" on=Sender::send at=\"{}, {}\"", line("recount"), line("task"))
}

#[test]
fn each_kind_of_wait_has_its_line_once_and_nothing_is_traced_before_a_name() {
    in_each_framework(&[], |mut app| {
        for _ in 0..10 {
            app.send("Ping", "5");
            app.probe("/livez");
            sleep(Duration::from_millis(100));
        }
        assert!(!app.log().contains("waits"), "{}", app.log());

        ["Lock", "Lock", "Socket", "Select", "Join"].iter().for_each(|it| app.send(it, "60"));
        let expected = [
            app.waits("Lock", "Mutex::lock", &["reserve", "lock"]),
            app.waits("Socket", "\"a socket\"", &["socket"]),
            app.waits("Select", "Mutex::lock", &["reserve", "select"]),
            app.waits("Select", "Notify::notified", &["select"]),
            app.waits("Join", "Mutex::lock", &["reserve", "join"]),
            holder(),
        ];
        expected.iter().for_each(|line| app.wait_for(line));
        let reply = app.waits("Reply", "oneshot::Receiver", &["reply"]);
        app.wait_until(|app| {
            app.send("Reply", "60");
            app.log().contains(&reply)
        });

        let log = app.log();
        assert!(expected.iter().all(|line| log.matches(line).count() == 1), "{log}");
        assert!(!log.contains("on=sleep") && !log.contains("Cargo.toml"), "{log}");
        let place = format!("{} waits on Mutex::lock at {}", app.route("Lock"), line("reserve"));
        for format in ["html", "health-json"] {
            let page = app.probe(&format!("/livez?format={format}"));
            assert!(page.contains(&place), "{page}");
        }
    });
}

#[test]
fn if_all_requests_leave_early_the_next_is_followed_to_where_it_hangs() {
    // actix-web does not drop the request of a client that has left.
    for framework in ["axum", "tonic"] {
        let mut app = App::start(Path::new(PROGRAM), framework, &[]);
        let expected = app.waits("Late", "Mutex::lock", &["reserve", "late"]);
        app.wait_until(|app| {
            // The probes come only between the requests.
            (0..10).for_each(|_| app.send("Late", "0.3"));
            sleep(Duration::from_millis(600));
            app.log().contains(&expected)
        });
        assert!(!app.log().contains("on=sleep"), "{}", app.log());
    }
}

#[test]
fn a_request_that_has_been_traced_is_still_woken_and_answered() {
    in_each_framework(&[], |mut app| {
        app.send("Recover", "10");
        app.wait_for(&app.waits("Recover", "sleep", &["recover"]));
        assert!(app.children[1].wait().unwrap().success());
        app.wait_for("check recovered check=work");

        // It is a new incident, so the place is logged again.
        app.send("Recover", "10");
        app.wait_until(|app| app.log().matches("on=sleep").count() == 2);
    });
}

#[test]
fn a_sleep_of_the_app_is_a_place_and_work_that_moves_on_gets_its_new_one() {
    let mut app = App::start(Path::new(PROGRAM), "axum", &[("HEALTHZ_STUCK_LIMIT", "1s")]);
    app.send("Retry", "60");
    app.wait_for(&app.waits("Retry", "sleep", &["retry"]));
    app.wait_for(&app.waits("Retry", "Mutex::lock", &["reserve"]));
    let page = app.probe("/livez?format=html");
    assert!(page.contains("waits on Mutex::lock") && !page.contains("waits on sleep"), "{page}");
    assert_eq!(app.log().matches("on=Notify::notified").count(), 1, "{}", app.log());
}

#[test]
fn the_exit_message_has_the_place_of_a_job_and_of_the_holder() {
    let variables = [("JOB", "yes"), ("HEALTHZ_EXIT_UNLESS_LIVE", "5s")];
    let mut app = App::start(Path::new(PROGRAM), "axum", &variables);
    app.wait_for("exiting: not live");
    let log = app.log();
    let message = log.split_once("exiting: not live").unwrap().1;
    let job = format!(
        "order waits on Mutex::lock at {}, {}, {}",
        line("reserve"),
        line("late"),
        line("job")
    );
    assert!(
        message.contains(&job) && message.contains("The task recount waits on Sender::send"),
        "{log}"
    );
}

#[test]
fn work_that_blocks_its_thread_is_told_from_the_work_behind_it() {
    for variables in [[("HEALTHZ_STUCK_LIMIT", "10m")], [("HEALTHZ_RUNTIME_LIMIT", "off")]] {
        in_each_framework(&variables, |mut app| {
            // With one for each of actix-web's workers, one of these is behind the blocked thread.
            (0..8).for_each(|_| app.send("Lock", "60"));
            sleep(Duration::from_millis(500));
            app.send("Block", "60");
            app.wait_for(&format!("blocks its thread work={:?}", app.route("Block")));
            let detail = format!("{} blocks its thread", app.route("Block"));
            app.wait_until(|app| app.probe("/livez?verbose").contains(&detail));
            assert_eq!(app.log().matches("healthz: blocks its thread").count(), 1, "{}", app.log());
        });
    }
}

#[test]
fn a_task_that_holds_up_a_stop_has_its_line() {
    in_each_framework(
        &[("HEALTHZ_DRAIN_DELAY", "0s"), ("HEALTHZ_FINISH_LIMIT", "8s")],
        |mut app| {
            let id = app.children[0].id();
            assert!(
                Command::new("sh").args(["-c", &format!("kill {id}")]).status().unwrap().success()
            );
            app.wait_for("stopped with an error");
            assert!(app.log().contains(&holder()), "{}", app.log());
        },
    );
}

/// A copy of the program, as `strip` with this option leaves it.
fn stripped(option: &str) -> PathBuf {
    let copy = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("stock{option}"));
    assert!(
        Command::new("strip").args([option, PROGRAM, "-o"]).arg(&copy).status().unwrap().success()
    );
    copy
}

#[test]
fn without_line_tables_it_says_what_work_waits_on_and_once_how_to_get_them() {
    let mut app = App::start(&stripped("--strip-debug"), "axum", &[]);
    ["Lock", "Socket"].iter().for_each(|it| app.send(it, "60"));
    app.wait_for("waits work=\"POST /shop.Stock/Socket\" on=\"a socket\"\n");
    // Whether `Mutex::lock` has a frame of its own is the optimizer's choice.
    let locks = ["Mutex::lock\n", "\"a lock, "].map(|on| format!("Stock/Lock\" on={on}"));
    app.wait_until(|app| locks.iter().any(|line| app.log().contains(line)));
    app.wait_for("waits task=\"recount\"");
    assert_eq!(app.log().matches("debug = \"line-tables-only\"").count(), 1, "{}", app.log());
}

#[test]
fn a_stripped_program_says_so_once() {
    let mut app = App::start(&stripped("--strip-all"), "axum", &[]);
    ["Lock", "Socket"].iter().for_each(|it| app.send(it, "60"));
    app.wait_for("this program is stripped");
    sleep(Duration::from_secs(2));
    let log = app.log();
    assert!(log.matches("stripped").count() == 1 && !log.contains("healthz: waits"), "{log}");
}
