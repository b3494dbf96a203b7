//! How much of a node its pods ask for.

use std::fmt;

use towtank_runtime::{CPU, GPU, MEMORY, fit::NodeState};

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
        let (mut requested, mut size) = (node.requested().clone(), node.allocatable().clone());
        for pod in node.pods() {
            if (config.ignore_daemonsets_utilization && is_daemon(pod))
                || (config.ignore_mirror_pods_utilization && is_mirror(pod))
            {
                requested -= pod.requests();
                size -= pod.requests();
            } else if is_long_terminating(pod, now) {
                requested -= pod.requests();
            }
        }
        let share = |name| if size.get(name) > 0 { requested.get(name) as f64 / size.get(name) as f64 } else { 0.0 };
        if has_gpu { Self::Gpu(share(GPU)) } else { Self::Plain { cpu: share(CPU), memory: share(MEMORY) } }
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
