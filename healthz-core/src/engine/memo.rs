//! Cached answers, which are served without visiting a check.
//!
//! A verdict can change in two ways, and a memo is guarded against each:
//!
//! - **By an event**, such as a run that ends, a `Flag` that fails or a check that is added. The event
//!   raises `Context::version` under the lock that guards it, in `Record::update` or `Engine::edit`.
//!   The shutdown of the runtime needs no lock: it is set once, and the version is raised after that.
//!   A snapshot notes that version *before* it reads any check, and its memo is served only while the
//!   version is the same. So an event that the snapshot has missed has also ended the memo.
//! - **By time alone**, as when a TTL ends, a run times out or a heartbeat goes stale. Each `Verdict`
//!   says in `changes_at` and `due_at` when that can first happen, and the memo ends at the earliest.
//!
//! A handle's method, such as `Flag::fail`, updates its checks before it returns. So a probe that
//! begins after that call cannot get the old answer.

use std::collections::BTreeMap;

use parking_lot::RwLock;

use super::{Engine, Snapshot};
use crate::clock::Moment;

/// For each `Key`, a `Value` that was made from a snapshot: of a whole probe, or of a check or group.
pub(crate) struct Memos<Key, Value>(RwLock<Shelf<Key, Value>>);

struct Shelf<Key, Value> {
    /// Every memo here was made under this version.
    version: u64,
    whole: Vec<Memo<Key, Value>>,
    by_name: BTreeMap<String, Vec<Memo<Key, Value>>>,
}

struct Memo<Key, Value> {
    key: Key,
    until: Moment,
    value: Value,
}

impl<Key, Value> Shelf<Key, Value> {
    fn empty(version: u64) -> Self {
        Self { version, whole: Vec::new(), by_name: BTreeMap::new() }
    }
}

impl<Key, Value> Default for Memos<Key, Value> {
    fn default() -> Self {
        Self(RwLock::new(Shelf::empty(0)))
    }
}

impl<Key: PartialEq, Value: Clone> Memos<Key, Value> {
    pub(crate) fn get(&self, engine: &Engine, name: Option<&str>, key: &Key) -> Option<Value> {
        let shelf = self.0.read();
        let memos = match name {
            Some(name) => shelf.by_name.get(name)?,
            None => &shelf.whole,
        };
        let memo = memos.iter().find(|memo| memo.key == *key)?;
        let holds = shelf.version == engine.context.version() && Moment::now() < memo.until;
        holds.then(|| memo.value.clone())
    }

    pub(crate) fn set(&self, snapshot: &Snapshot, name: Option<&str>, key: Key, value: &Value) {
        let until = snapshot.changes_at.min(snapshot.due_at);
        // A name without a report is unknown. Keeping it would let a client grow `by_name`.
        if snapshot.report.is_none() || snapshot.is_awaited || until <= snapshot.taken_at {
            return;
        }
        let mut shelf = self.0.write();
        if shelf.version < snapshot.version {
            *shelf = Shelf::empty(snapshot.version);
        }
        // A slow probe can bring a snapshot that is older than the shelf.
        if shelf.version == snapshot.version {
            let memos = match name {
                Some(name) => shelf.by_name.entry(name.into()).or_default(),
                None => &mut shelf.whole,
            };
            memos.retain(|memo| memo.key != key);
            memos.push(Memo { key, until, value: value.clone() });
        }
    }
}
