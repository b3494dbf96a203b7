//! The figures as a Rust test reads them.

use std::time::Duration;

use super::{Figures, JobFigures, Losses, MachineFigures, Slowdown, Turnaround, Waits};

impl JobFigures {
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

    /// How long they waited.
    pub fn waits(&self) -> &Waits {
        &self.waits
    }

    /// How long they took from arrival to end.
    pub fn turnaround(&self) -> &Turnaround {
        &self.turnaround
    }

    /// How many times longer they took than they need.
    pub fn slowdown(&self) -> &Slowdown {
        &self.slowdown
    }

    /// By Kueue or the scheduler.
    pub fn preemptions(&self) -> &Losses {
        &self.preemptions
    }

    /// Drains, lost nodes, and Kueue's evictions other than preemptions.
    pub fn other_evictions(&self) -> &Losses {
        &self.other_evictions
    }

    /// How long their pods ran, times their CPUs. Lost work counts too.
    pub fn cpu_hours(&self) -> f64 {
        self.work.cpu_hours
    }

    /// The same for GPUs.
    pub fn gpu_hours(&self) -> f64 {
        self.work.gpu_hours
    }

    /// The part of the bill that their pods took, if all machines have a price.
    pub fn cost_of_jobs(&self) -> Option<f64> {
        self.cost_of_jobs
    }

    /// That part over the whole bill, if anything has been spent.
    pub fn cost_share(&self) -> Option<f64> {
        self.cost_share
    }
}

impl Figures {
    /// Of the LocalQueue `namespace/name`, if it has had a job.
    pub fn queue(&self, queue: &str) -> Option<&JobFigures> {
        self.group(Some(queue), None)
    }

    /// Of a priority class in all queues, if a job has had it.
    pub fn priority(&self, priority: &str) -> Option<&JobFigures> {
        self.group(None, Some(priority))
    }

    /// Of a priority class in the LocalQueue `namespace/name`, if a job has had both.
    pub fn queue_at_priority(&self, queue: &str, priority: &str) -> Option<&JobFigures> {
        self.group(Some(queue), Some(priority))
    }

    fn group(&self, queue: Option<&str>, priority: Option<&str>) -> Option<&JobFigures> {
        self.groups.iter().find(|jobs| (jobs.queue.as_deref(), jobs.priority.as_deref()) == (queue, priority))
    }

    /// The waits in the LocalQueue `namespace/name`, if it has had a job.
    pub fn waits_in(&self, queue: &str) -> Option<&Waits> {
        self.queue(queue).map(JobFigures::waits)
    }

    /// The part of the bill that pods of no job took, such as those of Deployments and DaemonSets.
    pub fn cost_of_other_pods(&self) -> Option<f64> {
        self.cost_of_other_pods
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

    /// How many of them have never had all their pods running. They count with their waits so far.
    pub fn never_ran(&self) -> usize {
        self.never_ran
    }

    /// The median, by nearest rank.
    pub fn median(&self) -> Duration {
        in_whole_millis(self.median_seconds)
    }

    /// The mean.
    pub fn mean(&self) -> Duration {
        in_whole_millis(self.mean_seconds)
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

impl Turnaround {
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

impl Slowdown {
    /// The median, by nearest rank.
    pub fn median(&self) -> f64 {
        self.median
    }

    /// The 95th percentile, by nearest rank.
    pub fn p95(&self) -> f64 {
        self.p95
    }

    /// The worst.
    pub fn max(&self) -> f64 {
        self.max
    }
}

impl Losses {
    /// How many times a job was stopped.
    pub fn count(&self) -> usize {
        self.count
    }

    /// How long the stopped pods had run since their last checkpoint, times their CPUs.
    pub fn cpu_hours(&self) -> f64 {
        self.lost.cpu_hours
    }

    /// How long the stopped pods had run since their last checkpoint, times their GPUs.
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

    /// The part of that which no pod took.
    pub fn idle_cost(&self) -> Option<f64> {
        self.idle_cost
    }
}

fn in_whole_millis(seconds: f64) -> Duration {
    Duration::from_millis((seconds * 1e3).round() as u64)
}
