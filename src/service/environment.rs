//! What the `HEALTHZ_*` variables say.

use std::collections::BTreeMap;
use std::error::Error;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::time::Duration;
use std::{fmt, io, vec};

use healthz_core::adapter::log;
use serde_json::{Value, json};

use super::times::StopTimes;
use crate::{ConfigError, Settings};

const PREFIX: &str = "HEALTHZ_";
/// Tomcat, WebLogic and Open Liberty call a request hung after this long.
pub(super) const STUCK_LIMIT: Duration = Duration::from_secs(600);

pub(super) struct Environment {
    pub(super) address: Option<Address>,
    pub(super) times: StopTimes,
    pub(super) runtime_limit: Option<Duration>,
    pub(super) stuck_limit: Option<Duration>,
    pub(super) exit_unless_live: Option<Duration>,
    /// The keys of `Settings`, as a file would have them.
    settings: Value,
    /// The variables that they came from.
    setting_variables: Vec<String>,
}

impl Environment {
    /// As if no variable were set.
    pub(super) fn with_times(times: StopTimes) -> Self {
        Self {
            address: None,
            times,
            runtime_limit: Some(Duration::from_secs(30)),
            stuck_limit: Some(STUCK_LIMIT),
            exit_unless_live: None,
            settings: json!({}),
            setting_variables: Vec::new(),
        }
    }

    pub(super) fn read() -> Result<Self, ConfigError> {
        let mut environment = Self::with_times(StopTimes::of_host(|name| variable(name).is_some()));
        // Sorted, so that the same environment always gives the same error.
        for (name, value) in std::env::vars_os().collect::<BTreeMap<_, _>>() {
            let (name, value) = (name.to_string_lossy(), value.to_string_lossy());
            // A template often leaves a variable empty where it has no value for it.
            if let Some(key) = name.strip_prefix(PREFIX).filter(|_| !value.trim().is_empty()) {
                environment
                    .set(key, value.trim())
                    .map_err(|cause| ConfigError::new(format!("{name}: {cause}")))?;
            }
        }
        Ok(environment)
    }

    pub(super) fn settings(&self) -> Result<Settings, ConfigError> {
        serde_json::from_value(self.settings.clone()).map_err(ConfigError::new)
    }

    /// For an error of `build`, which knows the check and the option, but not who set that.
    pub(super) fn with_variables(&self, error: ConfigError) -> ConfigError {
        if self.setting_variables.is_empty() {
            return error;
        }
        let variables = self.setting_variables.join(", ");
        ConfigError::new(format!("{error} (the environment sets {variables})"))
    }

    fn set(&mut self, key: &str, value: &str) -> Result<(), Box<dyn Error>> {
        match key {
            "ADDR" => self.address = Some(Address(value.into())),
            "DRAIN_DELAY" => self.times.drain_delay = Settings::parse_duration(value)?,
            "FINISH_LIMIT" => self.times.finish_limit = Some(Settings::parse_duration(value)?),
            "RUNTIME_LIMIT" => self.runtime_limit = limit_or_off(value)?,
            "STUCK_LIMIT" => self.stuck_limit = limit_or_off(value)?,
            "EXIT_UNLESS_LIVE" => self.exit_unless_live = limit_or_off(value)?,
            "DEADLINE" | "TTL" | "FAILURE_TTL" | "TIMEOUT" | "ALLOW_UNKNOWN_CHECKS" => {
                self.add_setting(key, &[key], value)?
            }
            _ => match key.split("__").collect::<Vec<_>>()[..] {
                ref path @ ["CHECKS", _, _] => self.add_setting(key, path, value)?,
                _ if is_service_link(key, value) => {}
                _ if key.starts_with("CHECKS_") => {
                    return Err(format!("the form is {PREFIX}CHECKS__NAME__OPTION").into());
                }
                // It may be the app's own, or be meant for a later version.
                _ => {
                    let variable = format!("{PREFIX}{key}");
                    log(move || {
                        tracing::warn!(target: "healthz", ?variable, "setting ignored: unknown variable");
                    });
                }
            },
        }
        Ok(())
    }

    fn add_setting(&mut self, key: &str, path: &[&str], value: &str) -> Result<(), Box<dyn Error>> {
        let place =
            path.iter().fold(&mut self.settings, |table, key| &mut table[key.to_lowercase()]);
        *place = value.into();
        // The earlier variables were good, so an error is this one's.
        self.settings()?;
        self.setting_variables.push(format!("{PREFIX}{key}"));
        Ok(())
    }
}

/// `host:port`, or a port alone, as in `:8081` or `8081`, which stands for every address.
pub(super) struct Address(pub(super) String);

impl ToSocketAddrs for Address {
    type Iter = vec::IntoIter<SocketAddr>;

    fn to_socket_addrs(&self) -> io::Result<Self::Iter> {
        let Ok(port) = self.0.strip_prefix(':').unwrap_or(&self.0).parse::<u16>() else {
            return self.0.to_socket_addrs();
        };
        // The first that can be bound is used. `[::]` takes IPv4 too, except on Windows.
        let all = [(Ipv6Addr::UNSPECIFIED, port).into(), (Ipv4Addr::UNSPECIFIED, port).into()];
        Ok(Vec::from(&all[usize::from(cfg!(windows))..]).into_iter())
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The value of a variable, unless it is empty.
pub(super) fn variable(name: &str) -> Option<String> {
    Some(std::env::var(name).ok()?.trim().to_owned()).filter(|value| !value.is_empty())
}

/// In a container, this is the name of the pod or the container's id. It is empty if unknown.
pub(super) fn host_name() -> String {
    variable("HOSTNAME")
        .or_else(|| variable("COMPUTERNAME"))
        .or_else(|| std::fs::read_to_string("/proc/sys/kernel/hostname").ok())
        .unwrap_or_default()
}

/// Kubernetes gives each pod such variables for a Service whose name begins with `healthz`.
fn is_service_link(key: &str, value: &str) -> bool {
    match key {
        // Kubernetes gives a URL. A number is from someone who meant `HEALTHZ_ADDR`.
        "PORT" => value.contains("://"),
        _ => key.ends_with("SERVICE_HOST") || key.split('_').any(|word| word == "PORT"),
    }
}

fn limit_or_off(text: &str) -> Result<Option<Duration>, Box<dyn Error>> {
    // YAML 1.1 reads a bare `off` as false.
    if ["off", "false", "never"].iter().any(|off| text.eq_ignore_ascii_case(off)) {
        return Ok(None);
    }
    match Settings::parse_duration(text)? {
        Duration::ZERO => Err("it must be greater than zero, or \"off\"".into()),
        limit => Ok(Some(limit)),
    }
}
