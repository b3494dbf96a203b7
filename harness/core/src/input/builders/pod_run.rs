//! A rule for how pods run.

use std::time::Duration;

use super::{Keys, add_entry, setters, span};

/// How some pods run and end, for [`Tank::pod_runs`](crate::Tank::pod_runs).
///
/// ```
/// use towtank::{PodRun, minutes};
///
/// let first_attempt_fails = PodRun::new().labelled("app", "train").count(1).run_for(minutes(5)).exit_code(1);
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct PodRun(Keys);

setters! { PodRun:
    /// Only for pods in this namespace.
    in_namespace(namespace: &str) => "namespace";
    /// Only for the first so many pods that match.
    count(pods: u32) => "count";
    /// How long the containers run.
    run_for(time: Duration) => "runFor";
    /// The code that they exit with.
    exit_code(code: u8) => "exitCode";
    /// The time from binding to the first container's start, such as an image pull.
    start_delay(time: Duration) => "startDelay";
    /// How long a deleted pod takes to stop, within its grace period.
    stop_delay(time: Duration) => "stopDelay";
}

impl PodRun {
    /// A rule for every pod, which changes nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Only for pods with this label, besides any given before.
    pub fn labelled(mut self, key: &str, value: &str) -> Self {
        add_entry(&mut self.0, "selector", key, value);
        self
    }

    /// Each pod draws how long it runs from this range.
    pub fn run_for_between(self, min: Duration, max: Duration) -> Self {
        self.set("runFor", span(min, max))
    }
}
