//! Which paths are ours.

use super::endpoints::Endpoints;
use super::own_route::Closure;
use crate::probe::Probe;

/// What a path of ours asks for.
#[derive(Clone, Copy, Debug)]
pub(super) enum Target<'a> {
    /// A whole probe, in the usual format.
    Probe(Root),
    /// The check or group under a root, with its name still percent-encoded.
    Named(Root, &'a str),
    /// A whole probe, for a closure of the app.
    Closure(Probe, &'a Closure),
}

/// One of the default routes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Root {
    Healthz,
    Livez,
    Readyz,
    Startupz,
}

impl Root {
    pub(super) const ALL: [Self; 4] = [Self::Healthz, Self::Livez, Self::Readyz, Self::Startupz];

    pub(super) fn of(probe: Probe) -> Self {
        match probe {
            Probe::Live => Self::Livez,
            Probe::Ready => Self::Readyz,
            Probe::Startup => Self::Startupz,
        }
    }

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
    pub(super) fn target<'a>(&'a self, path: &'a str) -> Option<Target<'a>> {
        let Some(own) = self.own_routes.iter().find(|own| own.path == path) else {
            return self.default_target(path);
        };
        Some(match &own.closure {
            Some(closure) => Target::Closure(own.probe, closure),
            None => Target::Probe(Root::of(own.probe)),
        })
    }

    #[inline]
    fn default_target<'a>(&self, path: &'a str) -> Option<Target<'a>> {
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
        if !self.default_routes {
            return None;
        }
        if matches!(rest, "" | "/") {
            return Some(Target::Probe(root));
        }
        let name = rest.strip_prefix('/')?;
        Some(Target::Named(root, name.strip_suffix('/').unwrap_or(name)))
    }

    /// The paths at which, and under which, the default routes are.
    pub(super) fn root_paths(&self) -> impl Iterator<Item = String> {
        let names =
            Root::ALL.map(Root::name).into_iter().chain(self.health_alias.then_some("health"));
        names.filter(|_| self.default_routes).map(|name| format!("{}/{name}", self.prefix))
    }

    /// The app's own paths, except those that a root path covers.
    pub(super) fn exact_paths(&self) -> impl Iterator<Item = String> {
        let paths = self.own_routes.iter().map(|own| &own.path);
        paths.filter(|path| self.default_target(path).is_none()).cloned()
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
