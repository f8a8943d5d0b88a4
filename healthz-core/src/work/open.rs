//! What a stop needs: which work is open, when that has ended, and a way to cut the streams.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::ThreadId;

use super::Work;
use super::activity::{ActivityKind, Name};
use super::ledger::{Exit, Ledger, Role};
use super::token::Token;
use crate::clock::Moment;
use crate::health::Health;

/// A route or a kind of job that is in flight, from [`Work::open`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OpenWork {
    name: String,
    count: usize,
}

impl OpenWork {
    /// Its name, as the log shows it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// How many of its jobs, requests or long responses are in flight.
    pub fn count(&self) -> usize {
        self.count
    }
}

impl Work {
    /// The routes and jobs that are in flight, for a shutdown to wait for. Event streams and ignored
    /// routes may never end, and are left out.
    pub fn open(&self) -> Vec<OpenWork> {
        self.open_as(&[Role::Request, Role::Job])
    }
}

/// For `Service`.
#[doc(hidden)]
impl Work {
    /// A token for a task or a connection, which no check judges.
    pub fn hold(&self, name: &str, role: Role) -> Token {
        let mut token =
            Token::new(&self.0, Name { kind: ActivityKind::Unjudged, text: name }, role);
        // A handler's panic also drops its connection, which has not failed for that.
        token.exit = Exit::NoTrace;
        token
    }

    pub fn open_as(&self, roles: &[Role]) -> Vec<OpenWork> {
        let (ledger, mut counts) = (self.0.ledger.lock(), BTreeMap::<_, usize>::new());
        for (_, piece) in ledger.pieces.iter().filter(|(_, piece)| roles.contains(&piece.role)) {
            *counts.entry(piece.activity).or_default() += 1;
        }
        let name = |index: usize| ledger.activities.all[index].to_string();
        counts.into_iter().map(|(index, count)| OpenWork { name: name(index), count }).collect()
    }

    /// Resolves when no token has one of these roles.
    pub async fn ended(&self, roles: &[Role]) {
        self.until(|ledger| roles.iter().all(|&role| ledger.open[role as usize] == 0)).await;
    }

    /// Resolves when no job that was made on one of these threads is open.
    pub async fn jobs_ended_on(&self, threads: &[ThreadId]) {
        let is_elsewhere = |thread: Option<_>| thread.is_none_or(|it| !threads.contains(&it));
        self.until(|ledger| ledger.pieces.iter().all(|(_, piece)| is_elsewhere(piece.thread)))
            .await;
    }

    /// From now on, [`Token::is_cut`] is true.
    pub fn cut(&self) {
        self.0.is_cut.store(true, SeqCst);
        let ledger = self.0.ledger.lock();
        let slots: Vec<_> = ledger.pieces.iter().map(|(at, _)| ledger.slots[at].clone()).collect();
        drop(ledger);
        slots.iter().for_each(|slot| slot.wake());
    }

    /// Each task that has failed, and each kind of job that has since the drain began, with the cause.
    pub fn failures_in_drain(&self, health: &Health) -> Vec<String> {
        let (_, lag) = self.0.clock.at(Moment::now());
        let began = health.engine().context.lifecycle.drained_at() - lag;
        let ledger = self.0.ledger.lock();
        let failures = ledger.activities.all.iter().filter(|it| !it.kind.is_request());
        let failures = failures.filter_map(|it| {
            let (at, failure) = it.last_failure.as_ref()?;
            let counts = *at >= began || it.kind == ActivityKind::Unjudged;
            counts.then(|| format!("{it} has failed with {}", failure.in_full()))
        });
        failures.collect()
    }

    async fn until(&self, condition: impl Fn(&Ledger) -> bool) {
        self.0.ledger.lock().is_awaited = true;
        self.0.released.until(|| condition(&self.0.ledger.lock())).await;
    }
}
