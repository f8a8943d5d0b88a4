//! Captures a stack, and later finds the names and the lines of its frames.

#![cfg_attr(not(feature = "trace"), allow(unused))]

use parking_lot::RwLock;

const MOST_FRAMES: usize = 512;

/// The crate `backtrace` has one lock for capturing and for resolving, which can take seconds. tokio
/// clones wakers under its own locks, so a capture that waited for that would hold up the runtime.
static RESOLVING: RwLock<()> = RwLock::new(());

/// The addresses of the frames, innermost first.
#[derive(Clone, PartialEq)]
pub(super) struct Stack(Vec<usize>);

/// A function on a stack. It may have been inlined.
#[derive(Default)]
pub(super) struct Frame {
    /// Each is empty if the program does not have it.
    pub(super) name: String,
    pub(super) file: String,
    pub(super) line: u32,
}

impl Stack {
    /// Gives `None` while another thread resolves. It stops at the frame that has the address
    /// `own_frame`: those further out are the runtime's and the C library's, and dear to resolve.
    pub(super) fn capture(own_frame: usize) -> Option<Self> {
        let (_not_resolving, mut addresses) = (RESOLVING.try_read()?, Vec::new());
        #[cfg(feature = "trace")]
        backtrace::trace(|frame| {
            let is_inside = frame.sp().addr() <= own_frame && addresses.len() < MOST_FRAMES;
            addresses.extend(is_inside.then(|| frame.ip().addr()));
            is_inside
        });
        Some(Self(addresses))
    }

    /// Call it on a thread of ours.
    pub(super) fn resolve_all<'a>(stacks: impl Iterator<Item = &'a Self>) -> Vec<Vec<Frame>> {
        let _resolving = RESOLVING.write();
        let frames = stacks.map(Self::resolve).collect();
        // The tables of a large program take many megabytes, and the next incident may be months away.
        #[cfg(feature = "trace")]
        backtrace::clear_symbol_cache();
        frames
    }

    fn resolve(&self) -> Vec<Frame> {
        let mut frames = Vec::new();
        #[cfg(feature = "trace")]
        for &address in &self.0 {
            backtrace::resolve(address as *mut _, |symbol| {
                let file = symbol.filename().map(|file| file.to_string_lossy().replace('\\', "/"));
                frames.push(Frame {
                    name: symbol.name().map(|name| format!("{name:#}")).unwrap_or_default(),
                    file: file.unwrap_or_default(),
                    line: symbol.lineno().unwrap_or(0),
                });
            });
        }
        frames
    }
}
