//! Which requests one call of `Work::ignore` means.

use std::sync::Arc;

use super::activity::{ActivityKind, Name};

pub(super) struct Ignored {
    /// As the app wrote it.
    pub(super) given: Box<str>,
    method: Option<ActivityKind>,
    pub(super) pattern: Arc<str>,
    pub(super) has_matched: bool,
}

impl Ignored {
    pub(super) fn new(given: &str) -> Self {
        let (method, pattern) = match given.trim().split_once(' ') {
            Some((method, pattern)) if pattern.contains('/') => {
                (Some(ActivityKind::route(&method.to_ascii_uppercase())), pattern)
            }
            _ => (None, given),
        };
        Self { given: given.into(), method, pattern: pattern.trim().into(), has_matched: false }
    }

    pub(super) fn is(&self, Name { kind, text }: Name<'_>) -> bool {
        *self.pattern == *text && self.takes(kind)
    }

    fn takes(&self, kind: ActivityKind) -> bool {
        use ActivityKind::{Grpc, Route};
        let is_meant =
            |it| it == kind || kind == Grpc || (it, kind) == (Route("GET"), Route("HEAD"));
        kind.is_request() && self.method.is_none_or(is_meant)
    }

    /// Whether its pattern fits a request's own path. The framework's pattern, `matched`, can be
    /// missing, as in a nested service, or be a wrong guess, as in actix-web. But where that has a fixed
    /// segment, it wins over a parameter: `/users/{id}` does not mean the route `/users/me`.
    pub(super) fn fits(&self, kind: ActivityKind, path: &str, matched: Option<&str>) -> bool {
        let (mut path, mut matched) = (path.split('/'), matched.unwrap_or("").split('/'));
        for own in self.pattern.split('/') {
            let (segment, is_fixed) =
                (path.next(), matched.next().is_some_and(|it| !it.contains('{')));
            let is_parameter = own.starts_with('{') && !is_fixed;
            if segment.is_none_or(|segment| segment != own && !is_parameter) {
                return false;
            }
            // axum writes the rest of a path as `{*rest}`, and actix-web as `{rest:.*}`.
            if is_parameter && own.contains('*') {
                return self.takes(kind);
            }
        }
        path.next().is_none() && self.takes(kind)
    }
}
