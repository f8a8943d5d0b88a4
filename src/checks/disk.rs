//! Checks the free space of a file system.
//!
//! ```
//! # use healthz::Source;
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() {
//! let source = healthz::disk::free_space(".", u64::MAX);
//! assert_eq!(source.check().await.unwrap_err().reason(), "NOSPACE");
//! # }
//! ```

use std::io;
use std::path::{Path, PathBuf};

use super::reason::{LOW_SPACE, NOSPACE, classify};
use crate::{ConfigError, DetachedThread, Failure, Source, Unit, measure};

/// A source that fails as `NOSPACE` while the file system of `path` has fewer than `min_bytes`
/// available to an unprivileged process, or is full in another sense.
///
/// On Unix, a file system without a free inode is full. On Linux, if the process may write to the
/// directory `path`, the source also writes one byte to a file that has no name and vanishes at once.
/// That finds a quota that is used up. It reports the values `available` and `free_inodes`.
///
/// A pass does not prove that the volume is mounted: an empty mount point gives the space of the
/// file system around it. Nor does it see a limit that Kubernetes enforces by eviction, such as an
/// `emptyDir`'s `sizeLimit`. A read-only mount passes, unless you add
/// [`writable`](FreeSpace::writable).
pub fn free_space(path: impl Into<PathBuf>, min_bytes: u64) -> FreeSpace {
    FreeSpace {
        path: path.into(),
        min_bytes,
        warning_bytes: min_bytes,
        must_be_writable: false,
        thread: DetachedThread::new(),
    }
}

/// The source that [`free_space`] gives.
#[derive(Clone, Debug)]
#[must_use = "a source does nothing until it is given to a `Check`"]
pub struct FreeSpace {
    path: PathBuf,
    min_bytes: u64,
    warning_bytes: u64,
    must_be_writable: bool,
    /// A network file system can hang.
    thread: DetachedThread,
}

impl FreeSpace {
    /// Degrades the check, as `LOW_SPACE`, while fewer than `bytes` are available.
    pub fn warn_below(mut self, bytes: u64) -> Self {
        self.warning_bytes = bytes;
        self
    }

    /// Also fails as `READ_ONLY` on a read-only mount, and as `FORBIDDEN` if the process may not
    /// write to the path. This works only on Unix; elsewhere the check cannot be built.
    pub fn writable(mut self) -> Self {
        self.must_be_writable = true;
        self
    }

    fn look(&self) -> Result<(), Failure> {
        let Space { bytes, inodes } = space(&self.path).map_err(classify)?;
        measure("available", bytes as f64, Unit::Bytes);
        if let Some(inodes) = inodes {
            measure("free_inodes", inodes as f64, Unit::Count);
        }

        let path = self.path.display();
        let too_few =
            |failure: Failure| failure.detail(format!("{bytes} bytes available at {path}"));
        if bytes < self.min_bytes {
            return Err(too_few(Failure::new(NOSPACE)));
        }
        if inodes == Some(0) {
            return Err(Failure::new(NOSPACE).detail(format_args!("no free inode at {path}")));
        }
        match try_write(&self.path).map_err(classify) {
            Err(failure) if self.must_be_writable || failure.reason() == NOSPACE => Err(failure),
            _ if bytes < self.warning_bytes => Err(too_few(Failure::warning(LOW_SPACE))),
            _ => Ok(()),
        }
    }
}

impl Source for FreeSpace {
    async fn check(&self) -> Result<(), Failure> {
        let this = self.clone();
        self.thread.run(move || this.look()).await
    }

    fn validate_source(&self) -> Result<(), ConfigError> {
        let Self { warning_bytes, min_bytes, .. } = self;
        if warning_bytes < min_bytes {
            return Err(ConfigError::new(format!(
                "`warn_below` ({warning_bytes}) is under the minimum ({min_bytes}), so it would never warn"
            )));
        }
        if self.must_be_writable && !cfg!(unix) {
            return Err(ConfigError::new("`writable` works only on Unix"));
        }
        Ok(())
    }
}

struct Space {
    bytes: u64,
    /// Only where they can run out.
    inodes: Option<u64>,
}

#[cfg(unix)]
fn space(path: &Path) -> io::Result<Space> {
    let stat = rustix::fs::statvfs(path)?;
    // btrfs counts no inodes, and a read-only image has none free by design.
    let counts_inodes =
        stat.f_files > 0 && !stat.f_flag.contains(rustix::fs::StatVfsMountFlags::RDONLY);
    Ok(Space {
        bytes: stat.f_bavail.saturating_mul(stat.f_frsize),
        inodes: counts_inodes.then_some(stat.f_favail),
    })
}

#[cfg(not(unix))]
fn space(path: &Path) -> io::Result<Space> {
    Ok(Space { bytes: fs4::available_space(path)?, inodes: None })
}

/// Gets as near to a write as it can without leaving a trace in the directory.
#[cfg(unix)]
fn try_write(path: &Path) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    {
        use rustix::fs::{Mode, OFlags};
        use rustix::io::Errno;

        let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
        match rustix::fs::open(path, flags, Mode::empty()) {
            // The path is no directory, or its file system has no files without a name.
            Err(Errno::NOTDIR | Errno::ISDIR | Errno::OPNOTSUPP) => {}
            file => return Ok(rustix::io::write(file?, &[0]).map(drop)?),
        }
    }
    Ok(rustix::fs::access(path, rustix::fs::Access::WRITE_OK)?)
}

#[cfg(not(unix))]
fn try_write(_: &Path) -> io::Result<()> {
    Ok(())
}
