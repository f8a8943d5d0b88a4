//! Decides what the log says about checks and about the service.
//!
//! It is shown each verdict as plain data, and nothing that it keeps changes an
//! answer. There is one line for each change, and none for a probe that finds nothing new.

mod check;
mod line;
mod service;

pub(crate) use self::check::CheckJournal;
pub(crate) use self::line::{Entry, LogLine};
pub(crate) use self::service::{Effects, ServiceJournal};
