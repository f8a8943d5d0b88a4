//! Where an adapter starts.

use std::fmt;
use std::sync::Arc;

use super::endpoints::Endpoints;
use super::route::{Route, Shared};
use crate::engine::Memos;
use crate::health::Health;

/// [`Endpoints`] at work: it tells which paths are health routes, and answers them.
///
/// Make one when the app starts. Clones are cheap and share their cached replies.
#[derive(Clone)]
pub struct Responder(Arc<Shared>);

impl Responder {
    /// Takes a [`Health`], or [`Endpoints`] with options. It starts nothing.
    pub fn new(endpoints: impl Into<Endpoints>) -> Self {
        Self(Arc::new(Shared { endpoints: endpoints.into(), memos: Memos::default() }))
    }

    /// The health route at `path`, or `None` if the path belongs to the app.
    ///
    /// Give it the whole path as the client sent it: not decoded, and without the query. It only
    /// compares bytes, so it can be called for every request.
    #[inline]
    pub fn route<'a>(&'a self, path: &'a str) -> Option<Route<'a>> {
        Some(Route { shared: &self.0, path, target: self.0.endpoints.target(path)? })
    }

    /// The checks that it answers for.
    #[inline]
    pub fn health(&self) -> &Health {
        &self.0.endpoints.health
    }

    /// For a router that must be told its paths: those that are ours together with everything under
    /// them, such as `/readyz`. The rest are in [`exact_paths`](Self::exact_paths).
    pub fn root_paths(&self) -> impl Iterator<Item = String> {
        self.0.endpoints.root_paths()
    }

    /// For a router that must be told its paths: those that are ours with nothing under them. None
    /// of them is at or under a [root path](Self::root_paths), so a router sees no conflict.
    pub fn exact_paths(&self) -> impl Iterator<Item = String> {
        self.0.endpoints.exact_paths()
    }
}

impl fmt::Debug for Responder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.endpoints.fmt(f)
    }
}
