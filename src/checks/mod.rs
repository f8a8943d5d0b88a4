//! Ready-made sources. Their public reasons are fixed words, never text from an error.

#[cfg(feature = "disk")]
pub mod disk;
#[cfg(feature = "dns")]
pub mod dns;
#[cfg(feature = "http")]
pub mod http;
#[cfg(feature = "kube")]
pub mod kube;
#[cfg(feature = "memory")]
pub mod memory;
#[cfg(feature = "pool")]
pub mod pool;
pub mod reason;
#[cfg(feature = "redis")]
pub mod redis;
#[cfg(feature = "sqlx")]
pub mod sqlx;
#[cfg(feature = "sqlx-08")]
pub mod sqlx_08;
#[cfg(feature = "tcp")]
pub mod tcp;

#[cfg(any(feature = "sqlx", feature = "sqlx-08"))]
mod sql;
