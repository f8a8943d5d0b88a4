//! Links to the other views. They are relative, so they also work behind a proxy that adds to the
//! path, as `kubectl proxy` does.

use std::fmt::{self, Display};

use super::text::Escaped;
use crate::http::format::Page;
use crate::http::paths::{Root, Target};
use crate::probe::Probe;
use crate::text::Joined;

pub(super) struct Links<'a> {
    pub(super) page: &'a Page<'a>,
    pub(super) path: &'a str,
    pub(super) is_paused: bool,
}

/// A link, or its bare text if there is no view to go to.
pub(super) struct Link<'a> {
    href: Option<String>,
    text: &'a str,
    is_current: bool,
}

impl Links<'_> {
    pub(super) fn probe(&self, probe: Probe) -> Link<'static> {
        let Page { endpoints, question, .. } = *self.page;
        let default = format!("{}/{}", endpoints.prefix, Root::of(probe).name());
        let own = endpoints.own_routes.iter().map(|own| &own.path);
        let path = [&default].into_iter().chain(own).find(|path| {
            matches!(endpoints.target(path), Some(Target::Probe(root)) if endpoints.probe(root) == probe)
        });
        Link {
            href: path.map(|path| self.href(path)),
            text: match probe {
                Probe::Live => "Liveness",
                Probe::Ready => "Readiness",
                Probe::Startup => "Startup",
            },
            is_current: question.probe == probe
                && question.name.is_none()
                && question.exclude.is_empty(),
        }
    }

    /// To a check or a group.
    pub(super) fn name<'n>(&self, name: &'n str) -> Link<'n> {
        let path = format!("{}/{}/{name}", self.page.endpoints.prefix, self.page.root.name());
        // The default routes may be off, or one of the app's own may hide this one.
        let exists = matches!(self.page.endpoints.target(&path), Some(Target::Named(..)));
        let is_current = self.page.question.name.as_deref() == Some(name);
        Link { href: exists.then(|| self.href(&path)), text: name, is_current }
    }

    /// To this view, with the refresh stopped, or started again.
    pub(super) fn toggle_refresh(&self) -> Link<'static> {
        let (paused, text) =
            if self.is_paused { ("", "Resume") } else { ("&paused", "Pause the refresh") };
        let names = &self.page.question.exclude;
        let key = if names.is_empty() { "" } else { "&exclude=" };
        let names = Joined(names.iter().map(|name| Encoded(name)), ",");
        Link { href: Some(format!("?format=html{key}{names}{paused}")), text, is_current: false }
    }

    fn href(&self, path: &str) -> String {
        let up = match self.path.matches('/').count() {
            0 | 1 => ".".into(),
            slashes => vec![".."; slashes - 1].join("/"),
        };
        let paused = if self.is_paused { "&paused" } else { "" };
        format!("{up}{path}?format=html{paused}")
    }
}

impl Link<'_> {
    pub(super) fn exists(&self) -> bool {
        self.href.is_some()
    }

    pub(super) fn with_text(self, text: &str) -> Link<'_> {
        Link { href: self.href, text, is_current: self.is_current }
    }
}

impl Display for Link<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = Escaped(self.text);
        let Some(href) = &self.href else { return text.fmt(f) };
        let current = if self.is_current { r#" aria-current="page""# } else { "" };
        write!(f, r#"<a href="{}"{current}>{text}</a>"#, Escaped(href))
    }
}

/// Any bytes, as a value in a query.
struct Encoded<'a>(&'a [u8]);

impl Display for Encoded<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|&byte| {
            if byte.is_ascii_alphanumeric() || b"_.-:/".contains(&byte) {
                char::from(byte).fmt(f)
            } else {
                write!(f, "%{byte:02X}")
            }
        })
    }
}
