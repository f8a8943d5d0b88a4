//! What happens while the subscriber is slow or blocked. A process has one queue of lines, so these
//! tests have a process to themselves, and take turns.

use std::io;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use healthz_core::adapter::{flush_log, log, log_written};
use healthz_core::{Alarm, Backends, Check, Failure, Health, Probe, Watchdog};
use parking_lot::{Mutex, MutexGuard};
use tokio::runtime::{Builder, Runtime};

const MS: Duration = Duration::from_millis(1);
/// It only bounds a test that is failing.
const PATIENCE: Duration = Duration::from_secs(20);

static TURN: Mutex<()> = Mutex::new(());
static LINES: Mutex<Vec<String>> = Mutex::new(Vec::new());
/// The subscriber takes this lock for each line, and then pauses for this long.
static PIPE: Mutex<Duration> = Mutex::new(Duration::ZERO);

struct Pipe;

impl io::Write for Pipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        std::thread::sleep(*PIPE.lock());
        LINES.lock().push(String::from_utf8_lossy(bytes).trim().into());
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn take_turn(pause: Duration) -> MutexGuard<'static, ()> {
    let turn = TURN.lock();
    let _ =
        tracing_subscriber::fmt().without_time().with_ansi(false).with_writer(|| Pipe).try_init();
    *PIPE.lock() = pause;
    all_lines();
    turn
}

/// Waits until the log has caught up, however long it has been behind.
fn all_lines() -> Vec<String> {
    let (sender, written) = mpsc::channel();
    log(move || sender.send(()).unwrap());
    written.recv_timeout(PATIENCE).unwrap();
    std::thread::sleep(10 * MS);
    std::mem::take(&mut LINES.lock())
}

/// Does `work` on a runtime with one thread, which a single blocked line would freeze.
fn on_one_thread(work: impl Future<Output = ()> + Send + 'static) {
    let (sender, done) = mpsc::channel();
    std::thread::spawn(move || {
        Builder::new_current_thread().enable_all().build().unwrap().block_on(work);
        sender.send(()).unwrap();
    });
    done.recv_timeout(PATIENCE).expect("it has hung or panicked");
}

#[test]
fn a_blocked_log_holds_up_no_probe_no_run_no_hook_and_no_watchdog() {
    let (_turn, _blocked) = (take_turn(Duration::ZERO), PIPE.lock());
    on_one_thread(async {
        let (count, alarm) = (Arc::new(AtomicUsize::new(0)), Alarm::new());
        let hooks = count.clone();
        let backends = Backends::builder().backend("a", (), alarm.clone());
        let _backends =
            backends.on_failure(move |_, _, _| _ = hooks.fetch_add(1, SeqCst)).build().unwrap();
        let runs = count.clone();
        let db =
            move || async move { Err(Failure::new(format!("DOWN-{}", runs.fetch_add(1, SeqCst)))) };
        let health = Health::builder()
            .check(Check::readiness("db", db).ttl(Duration::ZERO))
            .check(Check::liveness("runtime", Watchdog::runtime(200 * MS)))
            .deadline(Duration::MAX);
        let health = health.build().unwrap();

        alarm.raise();
        for run in 1..=5 {
            let report = health.report_named("db").await.unwrap();
            assert_eq!(report.reason(), format!("DOWN-{run}"));
        }
        std::thread::sleep(300 * MS);
        while health.report(Probe::Live).await.reason() != "" {
            tokio::time::sleep(10 * MS).await;
        }
    });
}

/// So the caller can exit at once. Only a log that is 200 ms behind is not waited for.
#[test]
fn what_a_caller_learns_is_in_the_log_before_it_does() {
    let (_turn, app) = (take_turn(10 * MS), Runtime::new().unwrap());
    for way in ["report", "watch", "drain", "drop"] {
        let (start, alarm) = (Instant::now(), Alarm::new());
        let health = Health::builder().check(Check::readiness(way, alarm.clone())).build().unwrap();
        alarm.raise();
        match way {
            "report" => drop(app.block_on(health.report(Probe::Ready))),
            "watch" => drop(app.block_on(health.watch(Probe::Ready).next())),
            "drain" => app.block_on(health.drain_on(async {}, Duration::ZERO)),
            _ => drop(health),
        }
        let last =
            if way == "drain" { "draining before the shutdown" } else { "service not ready" };
        let is_written = LINES.lock().iter().any(|line| line.contains(last));
        assert!(is_written || start.elapsed() >= 200 * MS, "{way}");
        all_lines();
    }
}

#[test]
fn an_async_call_waits_for_the_log_without_blocking_its_thread() {
    let _turn = take_turn(Duration::ZERO);
    for way in ["report", "report_named", "status", "watch", "drain", "log_written"] {
        let yields = |_| {
            all_lines();
            let app = Builder::new_current_thread().enable_all().build().unwrap();
            let (_inside, health) = (app.enter(), Health::builder().build().unwrap());
            let mut call = std::pin::pin!(async {
                match way {
                    "report" => drop(health.report(Probe::Ready).await),
                    "report_named" => drop(health.report_named("shutdown").await),
                    "status" => drop(health.status(Probe::Ready).await),
                    "watch" => drop(health.watch(Probe::Ready).next().await),
                    "drain" => health.drain_on(async {}, Duration::ZERO).await,
                    _ => log_written().await,
                }
            });
            let (_release, released) = mpsc::channel::<()>();
            log(move || _ = released.recv());
            // A call that blocks comes back only when nobody waits for the log any more.
            call.as_mut().now_or_never().is_none() && log_written().now_or_never().is_none()
        };
        // On a busy machine, the log's 200 ms can pass by themselves.
        assert!((0..10).any(yields), "{way}");
    }
}

#[test]
fn a_watcher_that_is_cancelled_while_it_waits_for_the_log_gives_no_old_report() {
    let _turn = take_turn(Duration::ZERO);
    on_one_thread(async {
        let alarm = Alarm::new();
        let health = Health::builder().check(Check::readiness("a", alarm.clone())).build().unwrap();
        let (mut watch, (release, released)) = (health.watch(Probe::Ready), mpsc::channel::<()>());
        log(move || _ = released.recv());
        drop(watch.next().now_or_never());
        drop(release);
        alarm.raise();
        tokio::time::sleep(900 * MS).await;
        assert!(!watch.next().await.unwrap().is_healthy());
    });
}

#[test]
fn the_newest_lines_wait_in_order_and_one_says_how_many_were_dropped() {
    let (_turn, alarm) = (take_turn(Duration::ZERO), Alarm::new());
    let _health = Health::builder().check(Check::readiness("a", alarm.clone())).build().unwrap();
    all_lines();
    let blocked = PIPE.lock();
    for _ in 0..5000 {
        alarm.raise();
        alarm.clear();
    }
    flush_log();
    drop(blocked);

    let lines = all_lines();
    let (notes, kept): (Vec<_>, Vec<_>) = lines.iter().partition(|line| line.contains("dropped"));
    let count = |note: &&String| note.split_once("lines=").unwrap().1.parse::<usize>().unwrap();
    assert!(!notes.is_empty());
    assert_eq!(kept.len() + notes.iter().map(count).sum::<usize>(), 4 * 5000);
    let cycle = [
        "WARN healthz: check failing check=a reason=a",
        "WARN healthz: service not ready check=a reason=a",
        "INFO healthz: check recovered check=a",
        "INFO healthz: service ready",
    ];
    assert!(kept[kept.len() - 16_000..].chunks(4).all(|lines| lines == cycle));
}
