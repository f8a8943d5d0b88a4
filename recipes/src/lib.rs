//! Each module is one block of code in docs/recipes.md, letter for letter.

pub mod axum_07;
pub mod deadpool;
pub mod diesel;
pub mod not_send;
pub mod opentelemetry;
pub mod prometheus;
pub mod redis;
pub mod rocket;
pub mod sea_orm;
pub mod spring;
pub mod utoipa;
pub mod warp;
