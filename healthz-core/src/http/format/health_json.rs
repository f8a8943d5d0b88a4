//! The IETF draft "Health Check Response Format for HTTP APIs".

use std::time::SystemTime;

use serde::{Serialize, Serializer};

use super::{Page, timestamp};
use crate::failure::Failure;
use crate::probe::Status;
use crate::report::CheckReport;

#[derive(Serialize)]
struct Document<'a> {
    status: &'static str,
    #[serde(skip_serializing_if = "String::is_empty")]
    output: String,
    /// The draft gives each name a list of nodes; here there is one.
    #[serde(serialize_with = "in_order")]
    checks: Vec<(&'a str, [Component<'a>; 1])>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Component<'a> {
    #[serde(flatten)]
    observation: Observation<'a>,
    observed_value: f64,
    observed_unit: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    description: Option<&'a str>,
    history: Vec<Observation<'a>>,
}

#[derive(Serialize)]
struct Observation<'a> {
    status: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    output: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    detail: Option<&'a str>,
    time: String,
}

pub(super) fn render(page: &Page<'_>) -> Vec<u8> {
    let now = SystemTime::now();
    let checks =
        page.report.checks().map(|check| (check.name(), [component(page, check, now)])).collect();
    let document = Document { status: word(page.status), output: page.report.reason(), checks };
    serde_json::to_vec(&document).expect("every key is a string")
}

fn component<'a>(page: &Page<'_>, check: &'a CheckReport, now: SystemTime) -> Component<'a> {
    let observation = |status, failure: Option<&'a Failure>, time| Observation {
        status: word(status),
        output: failure.map(Failure::reason),
        detail: page.detail(failure),
        time: timestamp(time),
    };
    // A handle is read now, and in no time.
    let ended = check.age().and_then(|age| now.checked_sub(age)).unwrap_or(now);
    Component {
        observation: observation(check.status(), check.failure(), ended),
        observed_value: check.duration().unwrap_or_default().as_micros() as f64 / 1000.0,
        observed_unit: "ms",
        description: check.description(),
        history: check
            .history()
            .map(|change| observation(change.status(), change.failure(), change.time()))
            .collect(),
    }
}

fn word(status: Status) -> &'static str {
    match status {
        Status::Passing => "pass",
        Status::Degraded => "warn",
        Status::Failing => "fail",
    }
}

fn in_order<S: Serializer>(
    checks: &[(&str, [Component<'_>; 1])],
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_map(checks.iter().map(|(name, nodes)| (name, nodes)))
}
