//! How much of a node its pods ask for.

use std::fmt;

use towtank_runtime::{CPU, GPU, MEMORY, Resources, fit::NodeState};

use super::blockers::is_long_terminating;
use crate::{
    Config,
    cluster::{is_daemon, is_mirror},
    now::Now,
};

/// Fractions of allocatable.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Utilization {
    Gpu(f64),
    Plain { cpu: f64, memory: f64 },
}

impl Utilization {
    pub fn of(node: &NodeState, has_gpu: bool, config: &Config, now: &Now) -> Self {
        // The first kind counts as no part of the node, the second as idle.
        let (mut set_aside, mut given_up) = (Resources::default(), Resources::default());
        let may_ignore = config.ignore_daemonsets_utilization || config.ignore_mirror_pods_utilization;
        for pod in if may_ignore || node.has_deleting_pods() { node.pods() } else { &[] } {
            let is_ignored_daemon = config.ignore_daemonsets_utilization && is_daemon(pod);
            if is_ignored_daemon || (config.ignore_mirror_pods_utilization && is_mirror(pod)) {
                set_aside += pod.requests();
            } else if is_long_terminating(pod, now) {
                given_up += pod.requests();
            }
        }
        let share = |of: fn(&Resources) -> i64| {
            let requested = of(node.requested()) - of(&set_aside) - of(&given_up);
            let size = of(node.allocatable()) - of(&set_aside);
            if size > 0 { requested as f64 / size as f64 } else { 0.0 }
        };
        if has_gpu {
            Self::Gpu(share(|it| it.get(GPU)))
        } else {
            Self::Plain { cpu: share(|it| it.cpu), memory: share(|it| it.memory) }
        }
    }

    /// The resource that decides, and its fraction.
    pub fn highest(self) -> (&'static str, f64) {
        match self {
            Self::Gpu(gpu) => (GPU, gpu),
            Self::Plain { cpu, memory } if cpu > memory => (CPU, cpu),
            Self::Plain { memory, .. } => (MEMORY, memory),
        }
    }

    pub fn is_low(self, config: &Config) -> bool {
        self.highest().1
            < match self {
                Self::Gpu(_) => config.scale_down_gpu_utilization_threshold,
                Self::Plain { .. } => config.scale_down_utilization_threshold,
            }
    }

    /// As Go prints upstream's struct in an event.
    pub fn as_upstream_prints_it(self) -> String {
        let (name, highest) = self.highest();
        match self {
            Self::Gpu(gpu) => format!("{{0 0 {gpu} 0 {name} {highest}}}"),
            Self::Plain { cpu, memory } => format!("{{{cpu} {memory} 0 0 {name} {highest}}}"),
        }
    }
}

/// `46% of its cpu`
impl fmt::Display for Utilization {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, fraction) = self.highest();
        write!(f, "{}% of its {name}", (fraction * 100.0).floor())
    }
}
