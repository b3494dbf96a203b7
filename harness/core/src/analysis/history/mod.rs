//! What became of each job, queue and pool over a run.
//!
//! Times are seconds since the cluster started.

mod costs;
mod crew;
mod devices;
mod figures;
mod job_figures;
mod jobs;
mod machines;
mod measures;
mod need;
mod quotas;
mod recorder;
mod series;
mod standing;

use std::sync::Arc;

pub(crate) use recorder::{Notes, Recording};
use serde::Serialize;
pub(crate) use series::Series;
use towtank_runtime::Timestamp;

pub(crate) use crate::output::figures::{Figures, JobFigures, MachineFigures, Waits, Work};

/// For its slowdown a shorter job counts as this long, or a few seconds' jobs would swamp the figure.
const SHORTEST_RUN: f64 = 60.0;

pub(crate) struct History {
    pub started: Timestamp,
    pub length: f64,
    /// In order of arrival.
    pub jobs: Vec<JobHistory>,
    pub quotas: Vec<QuotaHistory>,
    pub pools: Vec<PoolHistory>,
    /// The pools that could have had a node, each with whether it has a price.
    pub offered_pools: Vec<(String, bool)>,
    pub releases: crate::output::Releases,
    pub warnings: Vec<String>,
}

/// A job of any kind, or anything else that has a Workload.
#[derive(Clone, Default)]
pub(crate) struct JobHistory {
    /// `Job research/train`
    pub title: String,
    /// The title without what was generated, to find it again in another run.
    pub stable_title: String,
    /// Whether it is a job that no controller made.
    pub is_submitted: bool,
    /// Its LocalQueue as `namespace/name`, or empty.
    pub queue: Arc<str>,
    /// Its priority class, or empty.
    pub priority: Arc<str>,
    /// `2 pods with cpu 8, nvidia.com/gpu 4 each`
    pub size: Arc<str>,
    pub annotations: Vec<(String, String)>,
    pub arrived: f64,
    /// Each lasts until the next, and the last until the job or the run ends.
    pub spans: Vec<Span>,
    pub evictions: Vec<Eviction>,
    pub end: Option<(f64, Ending)>,
    /// What its pods have run, lost work included.
    pub work: Work,
    /// How long its pods that have succeeded ran, in all. A gang's do not count, as they also ran while they waited.
    pub done_pod_seconds: f64,
    /// The most pods that it has needed at once.
    pub width: usize,
    /// How long it says that it runs, or 0.
    pub declared_seconds: f64,
    /// Its part of the bill.
    pub cost: f64,
}

#[derive(Clone)]
pub(crate) struct Span {
    pub from: f64,
    pub phase: Phase,
    pub reason: Arc<str>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Phase {
    /// For quota.
    Waiting,
    /// It has quota, and waits for an admission check.
    Gated,
    /// It may run, and lacks some of the pods that it needs at once.
    Starting,
    Running,
    /// It has lost its quota, and has none again yet.
    Evicted,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Ending {
    Completed,
    Failed,
    Deleted,
}

/// The job lost its quota, or running pods.
#[derive(Clone)]
pub(crate) struct Eviction {
    pub at: f64,
    /// By Kueue or by the scheduler.
    pub is_preemption: bool,
    pub reason: String,
    pub lost: Work,
    /// The most that any one pod lost.
    pub lost_seconds: f64,
}

/// One resource of one ClusterQueue, over all its flavors.
#[derive(Clone, Default, Serialize)]
pub(crate) struct QuotaHistory {
    pub queue: String,
    pub resource: String,
    pub nominal: Series,
    pub reserved: Series,
}

#[derive(Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct PoolHistory {
    pub name: String,
    pub nodes: Series,
    pub cpus: Series,
    pub used_cpus: Series,
    pub gpus: Series,
    pub used_gpus: Series,
    pub hourly_cost: Series,
    /// Whether any of its machines has no price.
    pub is_unpriced: bool,
    /// Whether the cloud made any of its nodes.
    #[serde(skip)]
    pub is_billed: bool,
    /// The part of its cost that pods took, be they jobs' or not.
    #[serde(skip)]
    pub used_cost: f64,
}

impl Phase {
    pub const ALL: [Self; 5] = [Self::Waiting, Self::Gated, Self::Starting, Self::Running, Self::Evicted];

    pub fn name(self) -> &'static str {
        ["waiting", "gated", "starting", "running", "evicted"][self as usize]
    }
}

impl Ending {
    pub fn name(self) -> &'static str {
        ["completed", "failed", "deleted"][self as usize]
    }
}

impl JobHistory {
    /// All the time from its arrival to its end, or the run's, in which it did not run.
    pub fn wait(&self, run_length: f64) -> f64 {
        let ends = self.spans.iter().skip(1).map(|next| next.from).chain([self.end.map_or(run_length, |end| end.0)]);
        let idle = self.spans.iter().zip(ends).filter(|(span, _)| span.phase != Phase::Running);
        idle.fold(0.0, |sum, (span, end)| sum + end - span.from)
    }

    /// From its arrival to its end, or the run's.
    pub fn turnaround(&self, run_length: f64) -> f64 {
        self.end.map_or(run_length, |end| end.0) - self.arrived
    }

    /// Its turnaround over the time that it needs with nothing in its way.
    pub fn slowdown(&self, run_length: f64) -> f64 {
        let turnaround = self.turnaround(run_length);
        let lost: f64 = self.evictions.iter().map(|eviction| eviction.lost_seconds).sum();
        // Pods that took turns have worked while the job waited.
        let done = (turnaround - self.wait(run_length) - lost).max(self.done_pod_seconds / self.width.max(1) as f64);
        let is_over = matches!(self.end, Some((_, Ending::Completed | Ending::Failed))) && self.has_run();
        // A job that is cut short counts with the least that its slowdown could have come to.
        let left = if is_over { 0.0 } else { (self.declared_seconds - done).max(0.0) };
        ((turnaround + left) / (done + left).max(SHORTEST_RUN)).max(1.0)
    }

    pub fn has_run(&self) -> bool {
        self.spans.iter().any(|span| span.phase == Phase::Running) || matches!(self.end, Some((_, Ending::Completed)))
    }
}
