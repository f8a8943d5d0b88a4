//! The checks that excuse those of a question.
//!
//! No check tells another of its trouble. Whoever reads an excused check looks at its dependencies
//! first, and starts their runs, so an excuse holds even if nothing but `/livez` is probed.

use std::collections::HashSet;
use std::sync::Arc;

use super::node::Node;
use super::question::Question;
use super::registry::Registry;

/// Each check with the name by which `excused_by` refers to it, which may be that of its group. For
/// `excused_by_readiness`, that is `None`.
pub(super) fn dependencies<'a>(
    question: &'a Question,
    registry: &'a Registry,
) -> Vec<(Option<&'a Arc<str>>, &'a Arc<Node>)> {
    let mut found = Vec::new();
    if registry.has_excuses() {
        let mut seen = HashSet::new();
        for (node, _) in question.select(registry).filter(|(_, exclusion)| exclusion.is_none()) {
            for name in node.label.excused_by.iter().filter(|&name| seen.insert(Some(name))) {
                found.extend(registry.named(Some(name)).map(|node| (Some(name), node)));
            }
            if node.label.is_excused_by_readiness && seen.insert(None) {
                found.extend(registry.required_for_readiness().map(|node| (None, node)));
            }
        }
    }
    found
}
