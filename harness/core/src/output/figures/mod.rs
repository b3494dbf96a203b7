//! A run in numbers.

mod accessors;
mod text;
mod unit;

use serde::Serialize;
pub(crate) use unit::Unit;

/// A run in numbers, as `towtank run` gives them. See [`Tank::figures`](crate::Tank::figures).
///
/// It dereferences to the figures of all jobs, and prints as rounded tables that suit a snapshot.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Figures {
    #[serde(flatten)]
    pub(crate) all: JobFigures,
    /// Each priority, and then each queue as a whole and by priority.
    pub(crate) groups: Vec<JobFigures>,
    /// The waits of the groups that have a queue.
    pub(crate) waits_by_queue: Vec<Waits>,
    pub(crate) quotas: Vec<QuotaFigures>,
    pub(crate) machines: MachineFigures,
    pub(crate) pools: Vec<MachineFigures>,
    /// Those that could have had a node, and have had none.
    #[serde(skip)]
    pub(crate) unused_pools: Vec<MachineFigures>,
    /// With the jobs' cost and the idle cost, it adds up to the bill.
    pub(crate) cost_of_other_pods: Option<f64>,
}

impl std::ops::Deref for Figures {
    type Target = JobFigures;

    fn deref(&self) -> &JobFigures {
        &self.all
    }
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct QuotaFigures {
    pub(crate) queue: String,
    pub(crate) resource: String,
    /// Reserved over nominal, so borrowing can take it above 1. Nothing without a nominal quota.
    pub(crate) utilisation: Option<f64>,
}

/// How some nodes were used, and what they cost.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct MachineFigures {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) pool: Option<String>,
    /// Requested by bound pods over allocatable. Nothing where nothing was allocatable.
    pub(crate) cpu_utilisation: Option<f64>,
    pub(crate) gpu_utilisation: Option<f64>,
    pub(crate) idle_gpu_hours: f64,
    pub(crate) node_hours: f64,
    /// Nothing if a machine is unpriced, as a sum without it would favour the side that has it.
    pub(crate) cost: Option<f64>,
    /// The part that no pod took.
    pub(crate) idle_cost: Option<f64>,
}

/// The figures of all jobs, or of those of one queue, one priority or both.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct JobFigures {
    /// Absent for all, as is the priority.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) queue: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) priority: Option<String>,
    pub(crate) completed: usize,
    pub(crate) failed: usize,
    pub(crate) deleted: usize,
    pub(crate) unfinished: usize,
    pub(crate) waits: Waits,
    pub(crate) turnaround: Turnaround,
    pub(crate) slowdown: Slowdown,
    pub(crate) preemptions: Losses,
    pub(crate) other_evictions: Losses,
    pub(crate) work: Work,
    /// Nothing if the bill is not known, as is the share.
    pub(crate) cost_of_jobs: Option<f64>,
    pub(crate) cost_share: Option<f64>,
}

/// For some jobs, all the time between arrival and end in which a job lacked some of the pods that it needs at once.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Waits {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) queue: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) priority: Option<String>,
    pub(crate) jobs: usize,
    /// They count with their waits so far.
    pub(crate) never_ran: usize,
    pub(crate) median_seconds: f64,
    pub(crate) mean_seconds: f64,
    pub(crate) p95_seconds: f64,
    pub(crate) max_seconds: f64,
}

/// For some jobs, the time from arrival to end. An unfinished job counts with its time so far.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Turnaround {
    pub(crate) median_seconds: f64,
    pub(crate) p95_seconds: f64,
    pub(crate) max_seconds: f64,
}

/// For some jobs, the turnaround over the time that a job needs with nothing in its way, or over a minute if that is more.
#[derive(Clone, Debug, Serialize)]
pub struct Slowdown {
    pub(crate) median: f64,
    pub(crate) p95: f64,
    pub(crate) max: f64,
}

/// Jobs that were stopped, and the work that they lost.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Losses {
    pub(crate) count: usize,
    pub(crate) lost: Work,
}

/// How long pods ran, and that times what they asked for.
#[derive(Clone, Copy, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Work {
    pub pod_hours: f64,
    pub cpu_hours: f64,
    pub gpu_hours: f64,
}

impl std::ops::AddAssign for Work {
    fn add_assign(&mut self, other: Self) {
        self.pod_hours += other.pod_hours;
        self.cpu_hours += other.cpu_hours;
        self.gpu_hours += other.gpu_hours;
    }
}
