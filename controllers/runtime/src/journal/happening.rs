//! What a controller did, as a value. Each system has an enum of its own, whose `Display` is the timeline's wording.

use std::fmt::{Debug, Display};

/// It reads on after its subject's kind and name: `admitted by ClusterQueue research`.
pub trait Happening: Debug + Display + Send + Sync + 'static {
    /// What it means for a job. Analysis goes by this, and never by the wording.
    fn turn(&self) -> Option<Turn<'_>> {
        None
    }
}

/// A turn in the life of a job, a Workload or a pod.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Turn<'a> {
    /// Kueue has admitted the Workload.
    Admitted,
    /// Kueue has taken the Workload's quota for another, which has this title, such as `Job research/train`.
    Preempted { by: &'a str },
    /// Kueue has evicted the Workload for another cause, or somebody has evicted the pod.
    Evicted,
    /// The Workload is deactivated, or the pod is preempted by the scheduler or removed with its node.
    Stopped,
    /// The job is complete, or the pod has succeeded.
    Succeeded,
    /// With no node to copy, the autoscaler has taken a pool's nodes for larger than they are.
    BoughtTooFew { pool: &'a str, bought: u32, needed: u32 },
}
