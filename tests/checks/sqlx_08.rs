//! The SQL cases, with sqlx 0.8.

use healthz::sqlx_08 as sources;
use sqlx_08 as driver;

#[allow(clippy::duplicate_mod, reason = "each version of sqlx has types of its own")]
#[path = "sql/mod.rs"]
mod sql;
