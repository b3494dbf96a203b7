//! The figures as a Rust test reads them.

use std::time::Duration;

use super::{Figures, Losses, MachineFigures, Waits};

impl Figures {
    /// How many jobs have completed.
    pub fn completed(&self) -> usize {
        self.completed
    }

    /// How many jobs have failed.
    pub fn failed(&self) -> usize {
        self.failed
    }

    /// How many jobs were deleted before they ended.
    pub fn deleted(&self) -> usize {
        self.deleted
    }

    /// How many jobs still wait or run.
    pub fn unfinished(&self) -> usize {
        self.unfinished
    }

    /// The waits of all jobs.
    pub fn waits(&self) -> &Waits {
        &self.waits
    }

    /// The waits in the LocalQueue `namespace/name`, if it has had a job.
    pub fn waits_in(&self, queue: &str) -> Option<&Waits> {
        self.waits_by_queue.iter().find(|waits| waits.queue.as_deref() == Some(queue) && waits.priority.is_none())
    }

    /// By Kueue or the scheduler.
    pub fn preemptions(&self) -> &Losses {
        &self.preemptions
    }

    /// Drains, lost nodes, and Kueue's evictions other than preemptions.
    pub fn other_evictions(&self) -> &Losses {
        &self.other_evictions
    }

    /// Reserved over nominal quota, if the ClusterQueue has had any of the resource. Borrowing takes it above 1.
    pub fn quota_used(&self, cluster_queue: &str, resource: &str) -> Option<f64> {
        self.quotas.iter().find(|quota| quota.queue == cluster_queue && quota.resource == resource)?.utilisation
    }

    /// Of all nodes.
    pub fn machines(&self) -> &MachineFigures {
        &self.machines
    }

    /// Of one node pool or Karpenter NodePool, if it has had a node.
    pub fn pool(&self, name: &str) -> Option<&MachineFigures> {
        self.pools.iter().find(|machines| machines.pool.as_deref() == Some(name))
    }
}

impl Waits {
    /// How many jobs these are.
    pub fn jobs(&self) -> usize {
        self.jobs
    }

    /// How many of them have not run yet. They count with their waits so far.
    pub fn never_ran(&self) -> usize {
        self.never_ran
    }

    /// The median, by nearest rank.
    pub fn median(&self) -> Duration {
        in_whole_millis(self.median_seconds)
    }

    /// The 95th percentile, by nearest rank.
    pub fn p95(&self) -> Duration {
        in_whole_millis(self.p95_seconds)
    }

    /// The longest.
    pub fn max(&self) -> Duration {
        in_whole_millis(self.max_seconds)
    }
}

impl Losses {
    /// How many times a job was stopped.
    pub fn count(&self) -> usize {
        self.count
    }

    /// How long the stopped pods had run, times their CPUs.
    pub fn cpu_hours(&self) -> f64 {
        self.lost.cpu_hours
    }

    /// How long the stopped pods had run, times their GPUs.
    pub fn gpu_hours(&self) -> f64 {
        self.lost.gpu_hours
    }
}

impl MachineFigures {
    /// What bound pods requested over what was allocatable, if anything was.
    pub fn cpu_utilisation(&self) -> Option<f64> {
        self.cpu_utilisation
    }

    /// The same for GPUs.
    pub fn gpu_utilisation(&self) -> Option<f64> {
        self.gpu_utilisation
    }

    /// How long GPUs went unrequested, in all.
    pub fn idle_gpu_hours(&self) -> f64 {
        self.idle_gpu_hours
    }

    /// How long Nodes existed, in all.
    pub fn node_hours(&self) -> f64 {
        self.node_hours
    }

    /// What the machines cost, if all have a price.
    pub fn cost(&self) -> Option<f64> {
        self.cost
    }
}

fn in_whole_millis(seconds: f64) -> Duration {
    Duration::from_millis((seconds * 1e3).round() as u64)
}
