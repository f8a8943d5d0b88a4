//! Compiles and runs the code in the README and the manual.

macro_rules! page {
    ($name:ident, $path:literal $(, $feature:literal)*) => {
        #[cfg(all($(feature = $feature),*))]
        #[doc = include_str!($path)]
        mod $name {}
    };
}

page!(readme, "../README.md", "axum", "actix");
page!(checks, "../docs/checks.md");
page!(frameworks, "../docs/frameworks.md", "axum", "actix");
page!(http, "../docs/http.md");
page!(operating, "../docs/operating.md");
page!(patterns, "../docs/patterns.md", "kube");
page!(
    ready_made,
    "../docs/ready-made.md",
    "axum",
    "disk",
    "dns",
    "http",
    "memory",
    "redis",
    "sqlx",
    "tcp",
    "testing"
);
page!(settings, "../docs/settings.md", "settings");
