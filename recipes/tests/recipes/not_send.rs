//! Futures that are not `Send`.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Mutex;
use std::time::Duration;

use healthz::{Failure, Health};
use healthz_recipes::not_send::{on_its_own_thread, on_this_thread};

use crate::support::{becomes, health};

#[derive(Clone, Copy)]
enum Upstream {
    Up,
    Down,
    Hanging,
}

/// The `Rc` is held across an `await`.
async fn ping(upstream: Rc<Upstream>) -> Result<(), Failure> {
    tokio::time::sleep(Duration::from_millis(1)).await;
    match *upstream {
        Upstream::Up => Ok(()),
        Upstream::Down => Err(Failure::new("REFUSED")),
        Upstream::Hanging => std::future::pending().await,
    }
}

async fn follows_the_upstream(health: Health, set: impl Fn(Upstream)) {
    becomes(&health, true, "").await;
    for (state, reason) in [(Upstream::Down, "REFUSED"), (Upstream::Hanging, "TIMEOUT")] {
        set(state);
        becomes(&health, false, &format!("upstream: {reason}")).await;
        set(Upstream::Up);
        becomes(&health, true, "").await;
    }
}

#[tokio::test]
async fn a_future_runs_on_its_own_thread() {
    static STATE: Mutex<Upstream> = Mutex::new(Upstream::Up);
    let check = on_its_own_thread(|| ping(Rc::new(*STATE.lock().unwrap())));
    follows_the_upstream(health(check), |state| *STATE.lock().unwrap() = state).await;
}

#[tokio::test(start_paused = true)]
async fn a_client_stays_on_its_thread() {
    let test = async {
        let state = Rc::new(RefCell::new(Upstream::Up));
        let client = state.clone();
        let check = on_this_thread(async move || {
            let upstream = Rc::new(*client.borrow());
            ping(upstream).await
        });
        follows_the_upstream(health(check), |new| *state.borrow_mut() = new).await;
    };
    tokio::task::LocalSet::new().run_until(test).await;
}
