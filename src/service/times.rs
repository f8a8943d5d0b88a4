//! The times of a stop, and their defaults on each host.

use std::time::Duration;

/// What the tasks get at least, even if a request has used up the finish limit.
pub(super) const LAST_TURN: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug)]
pub(super) struct StopTimes {
    pub(super) drain_delay: Duration,
    /// `None` unless the app has set it.
    pub(super) finish_limit: Option<Duration>,
    /// How long after the signal the streams must be gone, for the tasks to end before the host's kill.
    pub(super) streams_until: Duration,
}

impl StopTimes {
    /// These fit the 10 s of Docker.
    pub(super) const ELSEWHERE: Self = Self::in_seconds(5, 8);

    /// `is_set` says whether the environment has a variable.
    pub(super) fn of_host(is_set: impl Fn(&str) -> bool) -> Self {
        let has_any = |names: &[&str]| names.iter().any(|name| is_set(name));
        let ecs = ["ECS_CONTAINER_METADATA_URI_V4", "ECS_CONTAINER_METADATA_URI"];
        if has_any(&["FLY_APP_NAME", "NOMAD_ALLOC_ID"]) {
            // These kill a process after 5 s, and the next two after 30 s.
            Self::in_seconds(2, 4)
        } else if is_set("KUBERNETES_SERVICE_HOST") || has_any(&ecs) {
            Self::in_seconds(5, 20)
        } else if has_any(&["K_SERVICE", "CLOUD_RUN_JOB", "CLOUD_RUN_WORKER_POOL"]) {
            // Cloud Run moves the traffic before the signal. Knative sets `K_SERVICE` too, on Kubernetes.
            Self::in_seconds(0, 8)
        } else {
            Self::ELSEWHERE
        }
    }

    const fn in_seconds(drain_delay: u64, streams_until: u64) -> Self {
        Self {
            drain_delay: Duration::from_secs(drain_delay),
            finish_limit: None,
            streams_until: Duration::from_secs(streams_until),
        }
    }

    /// How long after the delay requests, jobs and tasks may take.
    pub(super) fn finish_limit(self) -> Duration {
        self.finish_limit.unwrap_or(Duration::from_secs(20))
    }

    /// How long after the delay streams may take. Even after a long delay, they can say goodbye.
    pub(super) fn stream_limit(self) -> Duration {
        let most = self.finish_limit() / 4 * 3;
        match self.finish_limit {
            Some(_) => most,
            None => self.streams_until.saturating_sub(self.drain_delay).clamp(LAST_TURN, most),
        }
    }
}
