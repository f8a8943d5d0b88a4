//! Keeps of a stack only what helps: what it waits on, and the app's own lines.

use super::stack::Frame;

const TIMER: &str = "sleep";
const MOST_LINES: usize = 8;

/// A part of a module's path, and what a future waits on if it has a frame in that module. Line tables
/// have no names for inlined functions, so the module is all that every build can tell. The first that
/// fits is taken, so a module comes before those that it is built on.
const WAITS: [(&str, &str); 19] = [
    ("::mutex::", "Mutex::lock"),
    ("::rwlock::", "RwLock"),
    ("::once_cell::", "OnceCell"),
    ("mpsc::chan::", "Receiver::recv"),
    ("mpsc::bounded::", "Sender::send"),
    ("::oneshot::", "oneshot::Receiver"),
    ("sync::watch::", "watch::Receiver"),
    ("sync::broadcast::", "broadcast::Receiver"),
    ("sync::barrier::", "Barrier::wait"),
    ("sync::semaphore::", "Semaphore::acquire"),
    ("::batch_semaphore::", "a lock, a semaphore or a full channel"),
    ("::join_set::", "JoinSet"),
    ("task::harness::", "JoinHandle"),
    ("task::join::", "JoinHandle"),
    ("sync::notify::", "Notify::notified"),
    ("::scheduled_io::", "a socket"),
    ("time::sleep::", TIMER),
    ("future::shared::", "a shared future"),
    ("::futures_unordered::", "FuturesUnordered"),
];

/// Every future is made of these, so their names say nothing. `__` is Rust's own, as in `__rust_try`.
const BASIC_CRATES: [&str; 9] =
    ["tokio", "futures", "core", "std", "alloc", "backtrace", "healthz", "tracing", "__"];

/// A file below one of these belongs to a dependency, or to Rust itself.
const LIBRARIES: [&str; 7] = [
    "/registry/src/",
    "/git/checkouts/",
    "/rustc/",
    "/rustlib/",
    "/rust/deps/",
    "/vendor/",
    "-vendor-",
];

#[derive(Clone, PartialEq)]
pub(super) struct Place {
    pub(super) on: String,
    /// Such as `src/stock.rs:32, src/orders.rs:76`, innermost first. Empty without line tables.
    pub(super) at: String,
}

/// What a program lacks for a whole place.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Lack {
    Lines,
    Symbols,
}

/// The different places at which one poll has waited.
pub(super) fn places(stacks: &[Vec<Frame>]) -> (Vec<Place>, Option<Lack>) {
    if stacks.is_empty() {
        let on = "a future that keeps no waker".into();
        return (vec![Place { on, at: String::new() }], None);
    }
    if stacks.iter().flatten().all(|frame| frame.name.is_empty()) {
        return (Vec::new(), Some(Lack::Symbols));
    }
    let mut all: Vec<_> = stacks.iter().map(|frames| place(frames)).collect();
    // A timeout around the real wait says nothing.
    if all.iter().any(|(_, is_timeout)| !is_timeout) {
        all.retain(|(_, is_timeout)| !is_timeout);
    }
    let mut places = Vec::new();
    for (place, _) in all {
        if !places.contains(&place) {
            places.push(place);
        }
    }
    let has_lines = stacks.iter().flatten().any(|frame| frame.file.contains("healthz-core"));
    (places, (!has_lines).then_some(Lack::Lines))
}

/// Also says whether it is a timeout, and not a sleep of the app's own.
fn place(frames: &[Frame]) -> (Place, bool) {
    // The innermost frames are our own, and so tell where our crates are.
    let own = frames.iter().find_map(|frame| frame.file.split_once("healthz-core"));
    let is_own = |file: &str| {
        let rest = own.and_then(|(root, _)| file.strip_prefix(root));
        rest.is_some_and(|rest| rest.starts_with("src/") || rest.starts_with("healthz-"))
    };
    let is_apps = |frame: &Frame| {
        let (root, _) = split(&frame.file);
        // What a build script has generated is in a directory `out`.
        let is_library =
            LIBRARIES.iter().any(|it| root.contains(it)) || frame.file.contains("/out/");
        frame.line > 0 && !is_library && !is_own(&frame.file)
    };
    let (inner, outer) = frames.split_at(frames.iter().position(is_apps).unwrap_or(frames.len()));

    // Further out are the middlewares, which have modules such as `oneshot` too.
    let is_basic = |frame: &Frame| {
        is_own(&frame.file) || BASIC_CRATES.iter().any(|it| crate_of(frame).starts_with(it))
    };
    let modules: Vec<_> = inner.iter().take_while(|it| is_basic(it)).map(module_of).collect();
    let known = WAITS.iter().find(|(part, _)| modules.iter().any(|module| module.contains(part)));
    // The library that the app has called, such as a database's client.
    let library = inner.iter().rev().find(|it| !is_basic(it) && !outer.is_empty()).map(crate_of);
    let is_timeout = known.is_some_and(|(_, on)| *on == TIMER)
        && (outer.is_empty()
            || library.is_some()
            || modules.iter().any(|it| it.contains("::timeout::")));
    let on = match (known, library) {
        (Some((_, on)), Some(library)) => format!("{on} in {library}"),
        (Some((_, on)), None) => (*on).into(),
        (None, library) => library.unwrap_or("a future").into(),
    };

    let mut lines: Vec<_> = outer.iter().filter(|frame| is_apps(frame)).collect();
    lines.dedup_by_key(|frame| (&frame.file, frame.line));
    let is_one_crate = lines.iter().all(|frame| split(&frame.file).0 == split(&lines[0].file).0);
    let show = |frame: &&Frame| match split(&frame.file) {
        (_, file) if is_one_crate => format!("{file}:{}", frame.line),
        (root, file) => {
            format!("{}/{file}:{}", root.rsplit('/').next().unwrap_or(root), frame.line)
        }
    };
    let at = lines.iter().take(MOST_LINES).map(show).collect::<Vec<_>>().join(", ");
    (Place { on, at }, is_timeout)
}

/// With its version, if the frame has a file.
fn crate_of(frame: &Frame) -> &str {
    let name = match &*frame.file {
        "" => frame.name.trim_start_matches(['<', '&']).split("::").next(),
        file => split(file).0.rsplit('/').next(),
    };
    name.unwrap_or_default()
}

/// A text that has the path of its module.
fn module_of(frame: &Frame) -> String {
    let of_file = |file| split(file).1.replace('/', "::") + "::";
    frame.file.strip_suffix(".rs").map_or(frame.name.clone(), of_file)
}

/// The directory of a file's crate, and the path from there, such as `src/stock.rs`.
fn split(file: &str) -> (&str, &str) {
    let parent = || file.rmatch_indices('/').nth(1).map(|(at, _)| at);
    file.rfind("/src/").or_else(parent).map_or(("", file), |at| (&file[..at], &file[at + 1..]))
}
