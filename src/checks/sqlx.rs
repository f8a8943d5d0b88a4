//! Checks the app's own PostgreSQL, MySQL or SQLite pool, with sqlx 0.9. The app turns on the
//! driver, in its own dependency on sqlx. For sqlx 0.8, use the feature `sqlx-08`.
//!
//! ```
//! # use healthz::Source;
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), sqlx::Error> {
//! let pool = sqlx::SqlitePool::connect("sqlite::memory:").await?;
//! assert!(healthz::sqlx::ping(pool).check().await.is_ok());
//! # Ok(())
//! # }
//! ```

#[path = "sql/source.rs"]
mod source;

use sqlx::{self as driver, AssertSqlSafe as dynamic_sql};

pub use self::source::{ping, writable};
