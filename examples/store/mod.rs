//! The service of the `axum` and `actix` examples: keys and values in memory, under a quota.

use std::collections::HashMap;

use healthz::Alarm;
use parking_lot::Mutex;

/// In bytes of keys and values, and tiny so that curl can fill it.
const QUOTA: usize = 32;

#[derive(Default)]
pub(crate) struct Store {
    values: Mutex<HashMap<String, Vec<u8>>>,
    /// As in etcd, a write that does not fit raises it, and while it is raised no write is taken.
    pub(crate) no_space: Alarm,
}

impl Store {
    pub(crate) fn get(&self, key: &str) -> Option<Vec<u8>> {
        self.values.lock().get(key).cloned()
    }

    /// False if there is no space.
    pub(crate) fn put(&self, key: String, value: Vec<u8>) -> bool {
        let mut values = self.values.lock();
        let others = values.iter().filter(|(other, _)| **other != key);
        let used: usize = others.map(|(key, value)| key.len() + value.len()).sum();
        if self.no_space.is_raised() || used + key.len() + value.len() > QUOTA {
            self.no_space.raise();
            return false;
        }
        values.insert(key, value);
        true
    }

    pub(crate) fn delete(&self, key: &str) {
        let mut values = self.values.lock();
        values.remove(key);
        self.no_space.clear();
    }
}

pub(crate) fn print_tour(address: std::net::SocketAddr) {
    println!(
        r#"listening on http://{address}
try:
  curl {address}/healthz
  curl -X PUT -d 'twenty bytes of data' {address}/kv/a
  curl -X PUT -d 'twenty bytes of data' {address}/kv/b
  curl {address}/healthz
  curl '{address}/healthz?verbose'
  curl -X DELETE {address}/kv/a
  curl {address}/healthz"#
    );
}
