//! The names of checks, groups and backends. They need no escaping in a path, a line or a label.

/// The built-in check that fails during a drain.
pub(crate) const SHUTDOWN: &str = "shutdown";

const LONGEST: usize = 128;

pub(super) fn validate(name: &str) -> Result<(), String> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '.' | '-' | ':' | '/');
    if let Some(c) = name.chars().find(|&c| !allowed(c)) {
        Err(format!("a name cannot contain {c:?}; use A-Z a-z 0-9 _ . - : and /"))
    } else if name.is_empty() {
        Err("a name cannot be empty".into())
    } else if name.len() > LONGEST {
        Err(format!("a name is at most {LONGEST} characters long, not {}", name.len()))
    } else if name.split('/').any(|part| matches!(part, "" | "." | "..")) {
        Err("the parts of a name, between slashes, cannot be empty, \".\" or \"..\"".into())
    } else {
        Ok(())
    }
}
