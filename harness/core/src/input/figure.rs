//! The catalogue of figures: what each is called, what it is counted in, and what it can be narrowed to.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub(crate) use super::figure_claim::FigureClaim;
pub(crate) use crate::output::figures::Unit;

macro_rules! figures {
    ($($variant:ident $name:literal $title:literal $unit:ident $scope:ident,)*) => {
        /// One number about a run.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
        pub(crate) enum Figure {
            $(#[serde(rename = $name)] $variant,)*
        }

        impl Figure {
            pub const ALL: [Self; [$($name),*].len()] = [$(Self::$variant),*];

            /// As files and JSON have it.
            pub fn name(self) -> &'static str {
                [$($name),*][self as usize]
            }

            /// For a row of a table.
            pub fn title(self) -> &'static str {
                [$($title),*][self as usize]
            }

            pub fn unit(self) -> Unit {
                [$(Unit::$unit),*][self as usize]
            }

            pub fn scope(self) -> Scope {
                [$(Scope::$scope),*][self as usize]
            }
        }
    };
}

figures! {
    Jobs "jobs" "jobs" Count Jobs,
    Completed "completed" "jobs completed" Count Jobs,
    Failed "failed" "jobs failed" Count Jobs,
    Deleted "deleted" "jobs deleted" Count Jobs,
    Unfinished "unfinished" "jobs unfinished" Count Jobs,
    NeverRan "neverRan" "jobs that never ran" Count Jobs,
    WaitMedian "waitMedian" "median wait" Seconds Jobs,
    WaitMean "waitMean" "mean wait" Seconds Jobs,
    WaitP95 "waitP95" "p95 wait" Seconds Jobs,
    WaitMax "waitMax" "longest wait" Seconds Jobs,
    TurnaroundMedian "turnaroundMedian" "median turnaround" Seconds Jobs,
    TurnaroundP95 "turnaroundP95" "p95 turnaround" Seconds Jobs,
    TurnaroundMax "turnaroundMax" "longest turnaround" Seconds Jobs,
    SlowdownMedian "slowdownMedian" "median slowdown" Ratio Jobs,
    SlowdownP95 "slowdownP95" "p95 slowdown" Ratio Jobs,
    SlowdownMax "slowdownMax" "worst slowdown" Ratio Jobs,
    Preemptions "preemptions" "preemptions" Count Jobs,
    OtherEvictions "otherEvictions" "other evictions" Count Jobs,
    LostGpuHours "lostGpuHours" "GPU-hours lost" Hours Jobs,
    LostCpuHours "lostCpuHours" "CPU-hours lost" Hours Jobs,
    GpuHours "gpuHours" "GPU-hours run" Hours Jobs,
    CpuHours "cpuHours" "CPU-hours run" Hours Jobs,
    QuotaUsed "quotaUsed" "quota used" Share Quota,
    CpuUtilisation "cpuUtilisation" "CPU utilisation" Share Machines,
    GpuUtilisation "gpuUtilisation" "GPU utilisation" Share Machines,
    IdleGpuHours "idleGpuHours" "idle GPU-hours" Hours Machines,
    NodeHours "nodeHours" "node-hours" Hours Machines,
    Cost "cost" "cost" Money JobsOrMachines,
    IdleCost "idleCost" "idle cost" Money Machines,
    CostShare "costShare" "share of the cost" Share Jobs,
}

/// What a figure can be narrowed to.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Scope {
    /// A queue, a priority, or both.
    Jobs,
    /// A pool.
    Machines,
    JobsOrMachines,
    /// A ClusterQueue and a resource, which it must have.
    Quota,
}

/// A figure, and what it is narrowed to. An empty queue or priority stands for the jobs that have none.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Measure {
    pub figure: Figure,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub priority: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pool: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster_queue: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resource: Option<String>,
}

impl Measure {
    /// Of the whole run.
    pub fn of(figure: Figure) -> Self {
        Self { figure, queue: None, priority: None, pool: None, cluster_queue: None, resource: None }
    }

    /// The key that does not go with the figure, or is lacking, and why.
    pub fn misfit(&self) -> Option<(&'static str, String)> {
        let given = [
            ("queue", &self.queue),
            ("priority", &self.priority),
            ("pool", &self.pool),
            ("clusterQueue", &self.cluster_queue),
            ("resource", &self.resource),
        ];
        let (name, scope) = (self.figure.name(), self.figure.scope());
        let (fitting, words): (&[&str], _) = match scope {
            Scope::Jobs => (&["queue", "priority"], "`queue` and `priority`"),
            Scope::Machines => (&["pool"], "`pool`"),
            Scope::JobsOrMachines if self.pool.is_some() => (&["pool"], "either `pool`, or `queue` and `priority`"),
            Scope::JobsOrMachines => (&["queue", "priority"], "either `pool`, or `queue` and `priority`"),
            Scope::Quota => (&["clusterQueue", "resource"], "`clusterQueue` and `resource`"),
        };
        match given.into_iter().find(|(key, value)| value.is_some() && !fitting.contains(key)) {
            Some((key, _)) => Some((key, format!("`{key}` does not go with `{name}`, which takes {words}"))),
            None if scope == Scope::Quota && (self.cluster_queue.is_none() || self.resource.is_none()) => {
                Some(("figure", format!("`{name}` needs {words}")))
            }
            None => None,
        }
    }
}

/// `p95 wait in queue research/main at priority high`
impl fmt::Display for Measure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.figure.title())?;
        let parts = [
            (&self.queue, "in queue", "in no queue"),
            (&self.priority, "at priority", "at no priority"),
            (&self.pool, "of pool", ""),
            (&self.resource, "of", ""),
            (&self.cluster_queue, "in ClusterQueue", ""),
        ];
        parts.into_iter().try_for_each(|(name, before, without)| match name.as_deref() {
            None => Ok(()),
            Some("") => write!(f, " {without}"),
            Some(name) => write!(f, " {before} {}", crate::text::printable(name)),
        })
    }
}
