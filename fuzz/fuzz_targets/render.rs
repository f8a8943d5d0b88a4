//! Any reason, detail and description, in every format.

#![no_main]

use healthz_core::{Check, Details, Endpoints, Failure, Flag, Format, Health};
use healthz_fuzz::{Raw, ask};

fn bodies(reason: &str, detail: &str, description: &str) -> [String; 6] {
    let flag = Flag::new();
    flag.fail(Failure::new(reason.to_owned()).detail(detail));
    let checks =
        (0..5).map(|n| Check::readiness(format!("c{n}"), flag.clone()).describe(description));
    let health =
        checks.fold(Health::builder(), |builder, check| builder.check(check)).build().unwrap();
    [
        (Format::Etcd, "/readyz", ""),
        (Format::Etcd, "/readyz", "verbose"),
        (Format::Etcd, "/readyz", "format=html"),
        (Format::Etcd, "/readyz", "format=health-json"),
        (Format::Kubernetes, "/readyz", "verbose"),
        (Format::Kubernetes, "/readyz/c0", ""),
    ]
    .map(|(format, path, query)| {
        let endpoints =
            Endpoints::new(health.clone()).format(format).details(Details::always()).html();
        let (status, body) =
            ask(endpoints, &Raw { path, query: Some(query), ..Raw::default() }).unwrap();
        assert!(status >= 500);
        body
    })
}

libfuzzer_sys::fuzz_target!(|input: (&str, &str, &str)| {
    let (given, harmless) = (bodies(input.0, input.1, input.2), bodies("x", "x", "x"));
    let count = |body: &str, characters: &[char]| body.matches(characters).count();
    for (given, harmless) in given.iter().zip(&harmless) {
        assert_eq!(given.lines().count(), harmless.lines().count());
    }
    assert_eq!(
        count(&given[2], &['<', '>', '"', '\'']),
        count(&harmless[2], &['<', '>', '"', '\''])
    );
    let etcd: serde_json::Value = serde_json::from_str(&given[0]).unwrap();
    assert!(etcd["health"] == "false" && etcd["reason"].as_str().unwrap().len() <= 1024);
    assert!(given[1].lines().all(|line| line.len() < 256 + 2048 + 32));
});
