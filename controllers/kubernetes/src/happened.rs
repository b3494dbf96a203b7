//! What the scheduler and the controllers of workloads do, for the timeline. The HPA has its own, in `hpa`.

use std::fmt;

use towtank_runtime::{
    Key,
    journal::{Happening, Turn},
    json::Text,
};

#[derive(Debug)]
pub enum Happened {
    Bound {
        node: Text,
    },
    /// With the scheduler's message, without its part on preemption.
    Unschedulable {
        message: String,
    },
    Preempted(Box<Preemption>),
    EvictedByTaint {
        node: Text,
        taint: Text,
    },
    /// The pod is deleted, as its node is gone.
    Orphaned {
        node: Text,
    },
    ClaimBound {
        volume: Text,
    },
    PodsCreated(usize),
    /// With the API server's refusal, as has the next.
    FailedCreate {
        refusal: String,
    },
    FailedDelete {
        refusal: String,
    },
    JobComplete {
        succeeded: i32,
        completions: i32,
    },
    /// With the reason of its condition.
    JobFailed {
        succeeded: i32,
        completions: i32,
        reason: Text,
    },
    JobExpired,
    JobStarted {
        name: Text,
    },
    RollingOut {
        revision: Text,
    },
    RolledOut {
        revision: Text,
        available: i32,
        replicas: i32,
    },
    ProgressDeadlineExceeded {
        available: i32,
        replicas: i32,
    },
}

#[derive(Debug)]
pub struct Preemption {
    pub node: Text,
    pub preemptor: Key,
    pub preemptor_priority: i32,
    pub victim_priority: i32,
}

impl Happening for Happened {
    fn turn(&self) -> Option<Turn<'_>> {
        match self {
            Self::JobComplete { .. } => Some(Turn::Succeeded),
            Self::EvictedByTaint { .. } => Some(Turn::Evicted),
            Self::Preempted(_) | Self::Orphaned { .. } => Some(Turn::Stopped),
            _ => None,
        }
    }
}

impl fmt::Display for Happened {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bound { node } => write!(f, "bound to {node}"),
            Self::Unschedulable { message } => write!(f, "unschedulable: {message}"),
            Self::Preempted(preemption) => {
                let Preemption { node, preemptor, preemptor_priority, victim_priority } = &**preemption;
                write!(f, "preempted on {node} by {preemptor} (priority {preemptor_priority} over {victim_priority})")
            }
            Self::EvictedByTaint { node, taint } => write!(f, "evicted from {node} by the taint {taint}"),
            Self::Orphaned { node } => write!(f, "removed, as its node {node} is gone"),
            Self::ClaimBound { volume } => write!(f, "bound to {volume}"),
            Self::PodsCreated(1) => f.write_str("created 1 pod"),
            Self::PodsCreated(count) => write!(f, "created {count} pods"),
            Self::FailedCreate { refusal } => write!(f, "FailedCreate: {refusal}"),
            Self::FailedDelete { refusal } => write!(f, "FailedDelete: {refusal}"),
            Self::JobComplete { succeeded, completions } => write!(f, "Complete {succeeded}/{completions}"),
            Self::JobFailed { succeeded, completions, reason } => {
                write!(f, "Failed {succeeded}/{completions}: {reason}")
            }
            Self::JobExpired => f.write_str("deleted, as its time to live has passed"),
            Self::JobStarted { name } => write!(f, "started Job {name}"),
            Self::RollingOut { revision } => write!(f, "rolling out revision {revision}"),
            Self::RolledOut { revision, available, replicas } => {
                write!(f, "rolled out revision {revision}: {available}/{replicas} available")
            }
            Self::ProgressDeadlineExceeded { available, replicas } => {
                write!(f, "passed its progress deadline: {available}/{replicas} available")
            }
        }
    }
}
