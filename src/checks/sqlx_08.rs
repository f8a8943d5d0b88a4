//! Checks the app's own PostgreSQL, MySQL or SQLite pool, with sqlx 0.8. The app turns on the
//! driver, in its own dependency on sqlx. For sqlx 0.9, use the feature `sqlx`.
//!
//! ```
//! # fn example<DB: sqlx_08::Database>(pool: sqlx_08::Pool<DB>)
//! # where for<'c> &'c mut DB::Connection: sqlx_08::Executor<'c, Database = DB> {
//! let check = healthz::Check::readiness("db", healthz::sqlx_08::ping(pool));
//! # }
//! ```

#[allow(clippy::duplicate_mod, reason = "each version of sqlx has types of its own")]
#[path = "sql/source.rs"]
mod source;

use std::convert::identity as dynamic_sql;

use sqlx_08 as driver;

pub use self::source::{ping, writable};
