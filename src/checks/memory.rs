//! Checks memory use against the limit of the process's cgroup, v1 or v2.
//!
//! ```
//! use healthz::{Check, Health};
//!
//! let memory = healthz::memory::usage_below(95).warn_above(80);
//! assert!(Health::builder().check(Check::readiness("memory", memory)).build().is_ok());
//! ```

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use super::reason::{EXHAUSTED, LOW_MEMORY, NO_CGROUP, classify};
use crate::{ConfigError, DetachedThread, Failure, Source, Unit, measure};

/// A source that fails as `EXHAUSTED` once the memory in use has reached `percent` of the limit.
///
/// The kernel's caches of files, names and inodes are not counted, since it frees them. With v1,
/// which does not report the last two apart, none of the kernel's own memory is counted.
///
/// The limits of parent cgroups count too, and the fullest decides. With no limit it passes. Where
/// there are no cgroups it is degraded, as `NO_CGROUP`. It reports the values `used` and, with a
/// limit, `limit` and `usage`.
///
/// A pass does not prove that the host has memory left, or that the process is not slowed down by
/// `memory.high` or by swapping. A container cannot see the cgroups above its own. With v1 it still
/// learns their limit, but not how much of it other containers use; with v2 it learns neither.
pub fn usage_below(percent: u8) -> MemoryUsage {
    MemoryUsage { percent, warning_percent: percent, cgroup: None, thread: DetachedThread::new() }
}

/// The source that [`usage_below`] gives.
#[derive(Clone, Debug)]
#[must_use = "a source does nothing until it is given to a `Check`"]
pub struct MemoryUsage {
    percent: u8,
    warning_percent: u8,
    cgroup: Option<PathBuf>,
    thread: DetachedThread,
}

impl MemoryUsage {
    /// Degrades the check, as `LOW_MEMORY`, from this percentage of the limit.
    pub fn warn_above(mut self, percent: u8) -> Self {
        self.warning_percent = percent;
        self
    }

    /// Reads this cgroup directory instead of the process's own under `/sys/fs/cgroup`. It is a
    /// failure if no cgroup is there.
    pub fn cgroup(mut self, directory: impl Into<PathBuf>) -> Self {
        self.cgroup = Some(directory.into());
        self
    }
}

impl Source for MemoryUsage {
    async fn check(&self) -> Result<(), Failure> {
        let given = self.cgroup.clone();
        let Cgroup { used, limit } = self.thread.run(move || fullest(given)).await?;
        measure("used", used as f64, Unit::Bytes);
        let Some(limit) = limit else { return Ok(()) };
        measure("limit", limit as f64, Unit::Bytes);
        measure("usage", 100.0 * used as f64 / limit.max(1) as f64, Unit::Percent);

        let reaches =
            |percent: u8| u128::from(used) * 100 >= u128::from(limit) * u128::from(percent);
        let failure = if reaches(self.percent) {
            Failure::new(EXHAUSTED)
        } else if reaches(self.warning_percent) {
            Failure::warning(LOW_MEMORY)
        } else {
            return Ok(());
        };
        Err(failure.detail(format_args!("{used} of {limit} bytes in use")))
    }

    fn validate_source(&self) -> Result<(), ConfigError> {
        let Self { percent, warning_percent, .. } = *self;
        if !(1..=100).contains(&percent) {
            Err(ConfigError::new(format!(
                "the memory limit must be 1 to 100 percent, not {percent}"
            )))
        } else if !(1..=percent).contains(&warning_percent) {
            Err(ConfigError::new(format!(
                "`warn_above` must be 1 to {percent} percent, not {warning_percent}"
            )))
        } else {
            Ok(())
        }
    }
}

struct Cgroup {
    used: u64,
    limit: Option<u64>,
}

/// The files of v2, then of v1: usage, limit, and the prefix of the keys in `memory.stat`.
const VERSIONS: [[&str; 3]; 2] = [
    ["memory.current", "memory.max", ""],
    ["memory.usage_in_bytes", "memory.limit_in_bytes", "total_"],
];
/// For no limit, v1 gives a number near `i64::MAX` that depends on the size of a page.
const UNLIMITED: u64 = 1 << 62;

fn files_in(directory: &Path) -> Option<&'static [&'static str; 3]> {
    VERSIONS.iter().find(|[usage, ..]| directory.join(usage).exists())
}

fn fullest(given: Option<PathBuf>) -> Result<Cgroup, Failure> {
    let directories = match given {
        Some(directory) if files_in(&directory).is_none() => {
            let path = directory.display();
            return Err(Failure::new(NO_CGROUP).detail(format_args!("none at {path}")));
        }
        // Only the real path leads up through the parents.
        Some(directory) => vec![directory.canonicalize().map_err(classify)?],
        None => own_cgroups(),
    };
    let mut found = Vec::new();
    // A container may see only the top of its path, so missing levels are skipped.
    for directory in directories.iter().flat_map(|directory| directory.ancestors()) {
        if let Some(files) = files_in(directory) {
            found.push(read(directory, files).map_err(classify)?);
        }
    }
    let share = |usage: &Cgroup| usage.limit.map(|limit| usage.used as f64 / limit.max(1) as f64);
    // If none has a limit, this keeps the first, which is the process's own.
    let fuller = |a, b| if share(&b) > share(&a) { b } else { a };
    let none = || Failure::warning(NO_CGROUP).detail("this process has no memory cgroup");
    found.into_iter().reduce(fuller).ok_or_else(none)
}

fn own_cgroups() -> Vec<PathBuf> {
    let directory = |line: &str| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        match controllers {
            "" => Some(format!("/sys/fs/cgroup{path}").into()),
            _ if controllers.split(',').any(|name| name == "memory") => {
                Some(format!("/sys/fs/cgroup/memory{path}").into())
            }
            _ => None,
        }
    };
    fs::read_to_string("/proc/self/cgroup")
        .unwrap_or_default()
        .lines()
        .filter_map(directory)
        .collect()
}

fn read(directory: &Path, [usage, limit, prefix]: &[&str; 3]) -> io::Result<Cgroup> {
    let number = |file: &str| match fs::read_to_string(directory.join(file))?.trim() {
        "max" => Ok(UNLIMITED),
        text => text
            .parse()
            .map_err(|_| io::Error::other(format!("{file} holds {text:?}, not a number"))),
    };
    let stats = fs::read_to_string(directory.join("memory.stat")).unwrap_or_default();
    let stat = |key: &str| -> Option<u64> {
        stats.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' ')?.parse().ok())
    };
    // With v1, this is the tightest limit of all the parents, even of those out of sight.
    let limit = number(limit)?.min(stat("hierarchical_memory_limit").unwrap_or(UNLIMITED));
    // Unlike `file`, these two leave out tmpfs and shared memory, which the kernel cannot free.
    let cache = ["active_file", "inactive_file"].map(|key| stat(&format!("{prefix}{key}")));
    // v1 has only the sum of the kernel's memory. When that is large, it is mostly such caches.
    let slab = stat("slab_reclaimable").or_else(|| number("memory.kmem.usage_in_bytes").ok());
    Ok(Cgroup {
        used: cache.into_iter().chain([slab]).flatten().fold(number(usage)?, u64::saturating_sub),
        limit: (limit < UNLIMITED).then_some(limit),
    })
}
