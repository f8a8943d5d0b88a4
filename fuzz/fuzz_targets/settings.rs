//! Any text as a duration: an error or a working check, never a panic.

#![no_main]

use healthz_core::{Check, Health, Settings};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let options = serde_json::json!({ "checks": { "db": { "every": text, "timeout": text, "tolerate": text } } });
    match serde_json::from_value::<Settings>(options) {
        Ok(settings) => {
            let built = Health::builder()
                .check(Check::readiness("db", || async { Ok(()) }))
                .settings(settings)
                .build();
            assert!(
                built.is_ok()
                    || built.is_err_and(|error| error.to_string().contains("greater than zero"))
            );
        }
        Err(error) => assert!(error.to_string().contains("`checks.db.")),
    }
});
