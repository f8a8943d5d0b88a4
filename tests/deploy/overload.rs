//! The dedicated port, while the app's workers are busy or blocked.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use actix_web::{App, HttpServer, web};
use healthz::server::HealthServer;
use healthz::testing::Fake;
use healthz::{Check, Health, Watchdog, blocking};
use tokio::runtime::{Builder, Runtime};
use tokio::time::sleep;

use crate::support::client::get;
use crate::support::process::passed_in_own_process;
use crate::support::{eventually, health, ms, secs};

/// An app's runtime, with its health on a dedicated port.
struct Service {
    runtime: Option<Runtime>,
    server: HealthServer,
}

impl Service {
    fn start(workers: usize, health: impl FnOnce() -> Health) -> Self {
        let runtime =
            Builder::new_multi_thread().worker_threads(workers).enable_all().build().unwrap();
        let _context = runtime.enter();
        Self {
            server: HealthServer::bind("127.0.0.1:0", health()).unwrap(),
            runtime: Some(runtime),
        }
    }

    /// Gives each worker `work` to do, and returns once all have begun.
    fn occupy(&self, work: impl Fn() + Clone + Send + 'static) {
        let runtime = self.runtime.as_ref().unwrap();
        let all = Arc::new(std::sync::Barrier::new(runtime.metrics().num_workers() + 1));
        for _ in 0..runtime.metrics().num_workers() {
            let (all, work) = (all.clone(), work.clone());
            runtime.spawn(async move {
                all.wait();
                work();
            });
        }
        all.wait();
    }

    async fn ask(&self, path: &str) -> String {
        ask(self.server.local_addr(), path).await
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        self.runtime.take().unwrap().shutdown_background();
    }
}

/// The status and the reason, which must come within the kubelet's second.
async fn ask(address: SocketAddr, path: &str) -> String {
    let reply = tokio::time::timeout(secs(1), get(address, path)).await.unwrap();
    format!("{} {}", reply.status, reply.reason())
}

/// Blocks its callers until it is opened, or dropped by a failing test.
#[derive(Default)]
struct Gate(Arc<AtomicBool>);

impl Gate {
    fn wait(&self) -> impl Fn() + Clone + Send + Sync + use<> {
        let open = self.0.clone();
        move || {
            while !open.load(SeqCst) {
                std::thread::sleep(ms(10));
            }
        }
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

fn watched(limit: Duration) -> Health {
    health([Check::liveness("runtime", Watchdog::runtime(limit))])
}

#[tokio::test]
async fn busy_is_not_dead() {
    let blocked: fn(Instant) = |until| std::thread::sleep(until - Instant::now());
    let computing: fn(Instant) = |until| while Instant::now() < until {};
    for (work, duration) in [(blocked, secs(5)), (computing, secs(2))] {
        let (service, until) = (Service::start(2, || watched(secs(30))), Instant::now() + duration);
        service.occupy(move || work(until));
        let mut answers = Vec::new();
        while Instant::now() < until {
            answers.push(service.ask("/livez").await);
            sleep(ms(50)).await;
        }
        assert!(answers.iter().all(|answer| answer.starts_with("200")), "{answers:?}");
        assert!(answers.contains(&"200 runtime: LAGGING".into()), "{answers:?}");
    }
}

#[tokio::test]
async fn blocked_past_the_limit_it_names_the_watchdog_and_then_recovers() {
    let (service, gate) = (Service::start(2, || watched(secs(1))), Gate::default());
    service.occupy(gate.wait());
    eventually("503 runtime: STALLED", async || service.ask("/livez").await).await;
    drop(gate);
    eventually("200 ", async || service.ask("/livez").await).await;
}

#[actix_web::test]
async fn one_blocked_actix_worker_fails_the_watchdog() {
    let (workers, gate) = (Watchdog::runtime(secs(1)), Gate::default());
    let own =
        HealthServer::bind("127.0.0.1:0", health([Check::liveness("workers", workers.clone())]))
            .unwrap();
    let wait = gate.wait();
    let app = move || {
        workers.attach();
        let wait = wait.clone();
        App::new().default_service(web::to(move || {
            wait();
            async { "done" }
        }))
    };
    let server = HttpServer::new(app).workers(2).disable_signals().bind("127.0.0.1:0").unwrap();
    let address = server.addrs()[0];
    tokio::spawn(server.run());
    let request = tokio::spawn(get(address, "/"));
    eventually("503 workers: STALLED", async || ask(own.local_addr(), "/livez").await).await;
    drop(gate);
    assert_eq!(request.await.unwrap().body, "done");
    eventually("200 ", async || ask(own.local_addr(), "/livez").await).await;
}

#[tokio::test]
async fn timeouts_still_count_while_a_handler_blocks_the_runtime() {
    let db =
        || Check::readiness("db", Fake::default()).ttl(ms(0)).timeout(ms(300)).failure_threshold(2);
    let (service, gate) = (Service::start(1, || health([db()])), Gate::default());
    eventually("200 ", async || service.ask("/readyz").await).await;
    service.occupy(gate.wait());
    assert_eq!(service.ask("/readyz").await, "200 db: TIMEOUT");
    eventually("503 db: TIMEOUT", async || service.ask("/readyz").await).await;
    drop(gate);
    eventually("200 ", async || service.ask("/readyz").await).await;
}

#[tokio::test]
async fn a_check_that_blocks_the_runtime_does_not_pass_for_ever() {
    let (gate, first) = (Gate::default(), Arc::new(AtomicBool::new(true)));
    let wait = gate.wait();
    let blocks_later = move || async move {
        if !first.swap(false, SeqCst) {
            wait();
        }
        Ok(())
    };
    let service = Service::start(1, || {
        health([Check::readiness("nfs", blocks_later).ttl(ms(0)).timeout(ms(500))])
    });
    assert_eq!(service.ask("/readyz").await, "200 ");
    assert_eq!(service.ask("/readyz").await, "503 nfs: TIMEOUT");
    assert_eq!(service.ask("/livez").await, "200 ");
}

#[tokio::test]
async fn a_hung_blocking_check_does_not_keep_the_process_from_exiting() {
    if tokio::time::timeout(secs(60), passed_in_own_process("")).await.unwrap() {
        return;
    }
    let hung = blocking(|| {
        std::thread::sleep(secs(120));
        Ok(())
    });
    let health = health([Check::readiness("nfs", hung).timeout(ms(50))]);
    assert_eq!(health.report(healthz::Probe::Ready).await.reason(), "nfs: TIMEOUT");
}
