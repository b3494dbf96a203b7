//! How much of a node its pods ask for.
//!
//! Follows `Calculate` in `simulator/utilization/info.go`. A node with GPUs is judged by them alone, and else one with devices by those.

use std::fmt;

use towtank_fit::{NodeState, NodeUsage};
use towtank_runtime::{CPU, GPU, MEMORY, Resources};

use super::drainability::is_long_terminating;
use crate::{
    Config,
    cluster::{gpu_resource, is_daemon, is_mirror},
    now::Now,
    pools::Policy,
};

/// Fractions of allocatable.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Utilization {
    Gpu(&'static str, f64),
    Devices(f64),
    Plain { cpu: f64, memory: f64 },
}

impl Utilization {
    /// The gauge is the node's, and for most nodes tells all.
    pub fn of(node: &NodeState, gauge: &NodeUsage, has_gpu: bool, config: &Config, now: &Now) -> Self {
        let may_ignore = config.ignore_daemonsets_utilization || config.ignore_mirror_pods_utilization;
        if may_ignore || gauge.has_deleting_pods {
            return Self::of_pods(node, has_gpu, config, now);
        }
        if has_gpu {
            let gpu = gpu_resource(node.node()).unwrap_or(GPU);
            return Self::Gpu(gpu, fraction(node.requested().get(gpu), node.allocatable().get(gpu)));
        }
        let share = |at: usize| fraction(gauge.requested[at], gauge.allocatable[at]);
        Self::Plain { cpu: share(0), memory: share(1) }
    }

    fn of_pods(node: &NodeState, has_gpu: bool, config: &Config, now: &Now) -> Self {
        // The first kind counts as no part of the node, the second as idle.
        let (mut set_aside, mut given_up) = (Resources::default(), Resources::default());
        for pod in node.pods() {
            let is_ignored_daemon = config.ignore_daemonsets_utilization && is_daemon(pod);
            if is_ignored_daemon || (config.ignore_mirror_pods_utilization && is_mirror(pod)) {
                set_aside += pod.requests();
            } else if is_long_terminating(pod, now) {
                given_up += pod.requests();
            }
        }
        let share = |of: &dyn Fn(&Resources) -> i64| {
            let requested = of(node.requested()) - of(&set_aside) - of(&given_up);
            fraction(requested, of(node.allocatable()) - of(&set_aside))
        };
        if has_gpu {
            let gpu = gpu_resource(node.node()).unwrap_or(GPU);
            Self::Gpu(gpu, share(&|it| it.get(gpu)))
        } else {
            Self::Plain { cpu: share(&|it| it.cpu), memory: share(&|it| it.memory) }
        }
    }

    /// The resource that decides, and its fraction.
    pub fn highest(self) -> (&'static str, f64) {
        match self {
            Self::Gpu(name, gpu) => (name, gpu),
            Self::Devices(share) => ("devices", share),
            Self::Plain { cpu, memory } if cpu > memory => (CPU, cpu),
            Self::Plain { memory, .. } => (MEMORY, memory),
        }
    }

    /// Since 1.34.3 a node at exactly the threshold may go.
    pub fn is_low(self, policy: &Policy, config: &Config) -> bool {
        self.highest().1 <= self.threshold(policy, config).1
    }

    /// The setting that it is held against, and its value.
    pub fn threshold(self, policy: &Policy, config: &Config) -> (&'static str, f64) {
        let (own, flag) = match self {
            Self::Gpu(..) => (
                policy.gpu_threshold,
                ("scale-down-gpu-utilization-threshold", config.scale_down_gpu_utilization_threshold),
            ),
            Self::Plain { .. } | Self::Devices(_) => {
                (policy.threshold, ("scale-down-utilization-threshold", config.scale_down_utilization_threshold))
            }
        };
        own.map_or(flag, |own| ("its ComputeClass's threshold", own))
    }

    /// As Go prints upstream's struct in an event.
    pub fn as_upstream_prints_it(self) -> String {
        let (name, highest) = self.highest();
        match self {
            Self::Gpu(_, gpu) => format!("{{0 0 {gpu} 0 {name} {highest}}}"),
            Self::Devices(share) => format!("{{0 0 0 {share} {name} {highest}}}"),
            Self::Plain { cpu, memory } => format!("{{{cpu} {memory} 0 0 {name} {highest}}}"),
        }
    }
}

fn fraction(part: i64, whole: i64) -> f64 {
    if whole > 0 { part as f64 / whole as f64 } else { 0.0 }
}

/// `46% of its cpu`
impl fmt::Display for Utilization {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, fraction) = self.highest();
        write!(f, "{}% of its {name}", (fraction * 100.0).floor())
    }
}
