//! Which paths are ours.

use super::endpoints::Endpoints;
use crate::probe::Probe;

/// A path that is ours.
#[derive(Clone, Copy, Debug)]
pub struct Route<'a> {
    pub(super) root: Root,
    /// The check or group under it, still percent-encoded.
    pub(super) name: Option<&'a str>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Root {
    Healthz,
    Livez,
    Readyz,
    Startupz,
}

impl Root {
    pub(super) const ALL: [Self; 4] = [Self::Healthz, Self::Livez, Self::Readyz, Self::Startupz];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Healthz => "healthz",
            Self::Livez => "livez",
            Self::Readyz => "readyz",
            Self::Startupz => "startupz",
        }
    }
}

impl Endpoints {
    /// Every request for the app pays for this, so it compares bytes and nothing else.
    #[inline]
    pub(super) fn route<'a>(&self, path: &'a str) -> Option<Route<'a>> {
        let path = if self.prefix.is_empty() { path } else { path.strip_prefix(&*self.prefix)? };
        let (root, rest) = match path.as_bytes().get(1)? {
            b'h' => match path.strip_prefix("/healthz") {
                Some(rest) => (Root::Healthz, rest),
                None => {
                    (Root::Healthz, path.strip_prefix("/health").filter(|_| self.health_alias)?)
                }
            },
            b'l' => (Root::Livez, path.strip_prefix("/livez")?),
            b'r' => (Root::Readyz, path.strip_prefix("/readyz")?),
            b's' => (Root::Startupz, path.strip_prefix("/startupz")?),
            _ => return None,
        };
        if matches!(rest, "" | "/") {
            return Some(Route { root, name: None });
        }
        let name = rest.strip_prefix('/')?;
        Some(Route { root, name: Some(name.strip_suffix('/').unwrap_or(name)) })
    }

    /// The paths at which, and under which, [`route`](Self::route) matches.
    pub(super) fn roots(&self) -> impl Iterator<Item = String> {
        let names =
            Root::ALL.map(Root::name).into_iter().chain(self.health_alias.then_some("health"));
        names.map(|name| format!("{}/{name}", self.prefix))
    }

    #[inline]
    pub(super) fn probe(&self, root: Root) -> Probe {
        match root {
            Root::Healthz => self.healthz_asks,
            Root::Livez => Probe::Live,
            Root::Readyz => Probe::Ready,
            Root::Startupz => Probe::Startup,
        }
    }
}
