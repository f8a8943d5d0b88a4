//! The engine, through its public API, on tokio's paused clock unless a test needs real threads.

mod backends;
mod backends_over_time;
mod cache;
mod config;
mod containment;
mod excuses;
mod gate;
mod handles;
mod heartbeat;
mod history;
mod log;
mod measure;
mod memo;
mod model;
mod options;
mod peek;
mod public;
mod races;
mod rare;
mod rounds;
mod runtimes;
mod secrets;
#[cfg(feature = "settings")]
mod settings;
mod stops;
mod support;
mod verdicts_of_work;
mod watch;
mod watchdog;
mod work;
