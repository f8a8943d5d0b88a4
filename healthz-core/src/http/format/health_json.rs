//! The IETF draft "Health Check Response Format for HTTP APIs".

use std::borrow::Cow;
use std::time::SystemTime;

use indexmap::IndexMap;
use serde::{Serialize, Serializer};

use super::{Page, timestamp};
use crate::failure::Failure;
use crate::measure::{Measurement, Unit};
use crate::probe::Status;
use crate::report::CheckReport;

/// The draft gives each key a list, for the nodes of one component.
type Checks<'a> = IndexMap<Cow<'a, str>, Vec<Component<'a>>>;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Document<'a> {
    status: &'static str,
    #[serde(skip_serializing_if = "String::is_empty")]
    output: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    description: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    version: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    release_id: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    service_id: Option<&'a str>,
    #[serde(serialize_with = "in_order")]
    checks: Checks<'a>,
}

/// A check, or one value that it has measured.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Component<'a> {
    component_id: &'a str,
    component_type: &'static str,
    #[serde(flatten)]
    observation: Observation<'a>,
    observed_value: f64,
    observed_unit: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    enabled: Option<bool>,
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
    let identity = page.identity();
    let identity = identity.as_ref();
    let version = identity.and_then(|identity| identity.version.as_deref());
    let document = Document {
        status: word(page.status),
        output: page.report.reason(),
        description: identity.and_then(|identity| identity.name.as_deref()),
        version,
        release_id: version,
        service_id: identity.and_then(|identity| identity.instance.as_deref()),
        checks: checks(page),
    };
    serde_json::to_vec(&document).expect("every key is a string")
}

fn checks<'a>(page: &Page<'a>) -> Checks<'a> {
    let now = SystemTime::now();
    let entry = |check: &'a CheckReport| (check.name().into(), vec![component(page, check, now)]);
    let mut checks: Checks<'a> = page.report.checks().map(entry).collect();
    for check in page.report.checks() {
        for measurement in page.measurements(check) {
            // The draft keeps the colon for between the two parts. No name has a `%` of its own.
            let key = format!("{}:{}", check.name().replace(':', "%3A"), measurement.name());
            // A check can have this key for its name. It stays first in the list.
            checks.entry(key.into()).or_default().push(measured(check, measurement, now));
        }
    }
    checks
}

fn component<'a>(page: &Page<'_>, check: &'a CheckReport, now: SystemTime) -> Component<'a> {
    let observation = |status, failure: Option<&'a Failure>, time| Observation {
        status: word(status),
        output: failure.map(Failure::reason),
        detail: page.detail(failure),
        time: timestamp(time),
    };
    Component {
        component_id: check.name(),
        component_type: "component",
        observation: observation(check.status(), check.failure(), observed_at(check, now)),
        observed_value: check.duration().unwrap_or_default().as_micros() as f64 / 1000.0,
        observed_unit: "ms",
        enabled: (!check.is_enabled()).then_some(false),
        description: check.description(),
        history: check
            .history()
            .map(|change| observation(change.status(), change.failure(), change.time()))
            .collect(),
    }
}

/// It has every field that a check always has, for clients that go through all the keys.
fn measured<'a>(check: &'a CheckReport, value: &Measurement, now: SystemTime) -> Component<'a> {
    let (status, time) = (word(check.status()), timestamp(observed_at(check, now)));
    Component {
        component_id: check.name(),
        component_type: "component",
        observation: Observation { status, output: None, detail: None, time },
        observed_value: value.value(),
        observed_unit: match value.unit() {
            Unit::Count => "count",
            Unit::Seconds => "s",
            Unit::Bytes => "bytes",
            Unit::Percent => "percent",
        },
        enabled: None,
        description: None,
        history: Vec::new(),
    }
}

/// A handle is read now, and in no time.
fn observed_at(check: &CheckReport, now: SystemTime) -> SystemTime {
    check.age().and_then(|age| now.checked_sub(age)).unwrap_or(now)
}

fn word(status: Status) -> &'static str {
    match status {
        Status::Passing => "pass",
        Status::Degraded => "warn",
        Status::Failing => "fail",
    }
}

fn in_order<S: Serializer>(checks: &Checks<'_>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(checks)
}
