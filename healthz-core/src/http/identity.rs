//! Who is answering.

use std::fmt::Display;

use crate::text::cut;

const LONGEST: usize = 128;

/// What the app has said about itself. Each text is short and not empty, and is not escaped.
#[derive(Clone, Debug, Default)]
pub(super) struct Identity {
    pub(super) name: Option<String>,
    pub(super) version: Option<String>,
    pub(super) instance: Option<String>,
}

impl Identity {
    /// This identity, with `other` filling its gaps.
    pub(super) fn or(self, other: &Self) -> Self {
        let Self { name, version, instance } = other.clone();
        Self {
            name: self.name.or(name),
            version: self.version.or(version),
            instance: self.instance.or(instance),
        }
    }

    pub(super) fn text(given: impl Display) -> Option<String> {
        Some(cut(given, LONGEST).trim().to_owned()).filter(|text| !text.is_empty())
    }
}
