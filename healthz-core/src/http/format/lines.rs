//! One line for each check, in the grammar that etcd and Kubernetes share.

use std::fmt::{self, Display, Write};

use super::Page;
use crate::failure::Failure;
use crate::probe::Status;
use crate::report::{CheckReport, Exclusion};
use crate::text::{Joined, OneLine};

pub(super) struct Lines<'a> {
    page: &'a Page<'a>,
    shows_reasons: bool,
}

impl<'a> Lines<'a> {
    pub(super) fn with_reasons(page: &'a Page<'a>) -> Self {
        Self { page, shows_reasons: true }
    }

    pub(super) fn without_reasons(page: &'a Page<'a>) -> Self {
        Self { page, shows_reasons: false }
    }

    fn line(&self, f: &mut fmt::Formatter<'_>, check: &CheckReport) -> fmt::Result {
        let reason = OneLine(check.failure().map_or("", Failure::reason));
        f.write_str(if check.status().is_healthy() { "[+]" } else { "[-]" })?;
        f.write_str(check.name())?;
        match (&check.exclusion, check.status(), self.shows_reasons) {
            (Some(Exclusion::ByName), ..) => f.write_str(" excluded: ok"),
            (Some(Exclusion::WithGroup(group)), ..) => write!(f, " excluded with {group}: ok"),
            (None, _, true) if !check.is_enabled() => f.write_str(" off: ok"),
            // kube-apiserver has only this word for a check that it has not run.
            (None, _, false) if !check.is_enabled() => f.write_str(" excluded: ok"),
            (None, Status::Failing, true) => write!(f, " failed: {reason}"),
            (None, Status::Failing, false) => f.write_str(" failed: reason withheld"),
            (None, Status::Degraded, true) => write!(f, " degraded: {reason}"),
            (None, ..) => f.write_str(" ok"),
        }?;
        if let Some(detail) = self.page.detail(check.failure()) {
            write!(f, " ({})", OneLine(detail))?;
        }
        f.write_char('\n')
    }
}

impl Display for Lines<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Page { root, status, report, .. } = self.page;
        report.checks.iter().try_for_each(|check| self.line(f, check))?;
        if !report.unmatched.is_empty() {
            let names = Joined(report.unmatched.iter().map(|name| Quoted(name)), ",");
            writeln!(f, "warn: some health checks cannot be excluded: no matches for {names}")?;
        }
        writeln!(
            f,
            "{} check {}",
            root.name(),
            if status.is_healthy() { "passed" } else { "failed" }
        )
    }
}

/// Quotes ASCII as Go's `%q` does, and any other byte as `\xNN`.
struct Quoted<'a>(&'a [u8]);

impl Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_char('"')?;
        for &byte in self.0 {
            match byte {
                b'"' | b'\\' => write!(f, "\\{}", char::from(byte)),
                0x07..=0x0d => write!(f, "\\{}", char::from(b"abtnvfr"[usize::from(byte - 0x07)])),
                b' '..=b'~' => f.write_char(byte.into()),
                _ => write!(f, "\\x{byte:02x}"),
            }?;
        }
        f.write_char('"')
    }
}
