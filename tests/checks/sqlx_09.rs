//! The SQL cases, with sqlx 0.9.

use healthz::sqlx as sources;
use sqlx as driver;

#[path = "sql/mod.rs"]
mod sql;
