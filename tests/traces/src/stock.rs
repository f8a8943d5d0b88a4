//! The ways to hang. The tests find each line by the mark at its end.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::io::AsyncReadExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Mutex, Notify, mpsc, oneshot};
use tokio::time::{sleep, timeout};

static STOCK: Mutex<u32> = Mutex::const_new(0);
static RESTOCKED: Notify = Notify::const_new();

async fn reserve() {
    *STOCK.lock().await += 1; // reserve
}

/// Holds the lock while it waits for room in a channel that nobody reads.
pub async fn recount() {
    let (audit, _unread) = mpsc::channel(1);
    let stock = STOCK.lock().await;
    loop {
        let _ = audit.send(*stock).await; // recount
    }
}

/// False after a timeout.
pub async fn handle(action: &str) -> bool {
    match action {
        "Lock" => reserve().await, // lock
        "Late" => {
            sleep(Duration::from_millis(50)).await;
            reserve().await; // late
        }
        "Reply" => {
            let (_unused, reply) = oneshot::channel::<()>();
            return timeout(Duration::from_millis(1500), reply).await.is_ok(); // reply
        }
        "Socket" => {
            let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
            let mut socket = TcpStream::connect(silent.local_addr().unwrap()).await.unwrap();
            let _ = socket.read_u8().await; // socket
        }
        "Select" => {
            let restocked = RESTOCKED.notified();
            tokio::select! { () = reserve() => {}, () = restocked => {} } // select
        }
        "Join" => drop(join_all([reserve(), reserve()]).await), // join
        "Retry" => {
            let retry = async {
                sleep(Duration::from_secs(3)).await; // retry
                reserve().await;
            };
            tokio::select! { () = retry => {}, () = RESTOCKED.notified() => {} }
        }
        "Block" => std::thread::sleep(Duration::from_secs(60)),
        "Recover" => {
            sleep(Duration::from_secs(4)).await; // recover
        }
        _ => sleep(Duration::from_millis(1)).await,
    }
    true
}
