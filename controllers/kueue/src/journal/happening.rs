//! Kueue's entries in the timeline.

use std::{fmt, sync::Arc, time::Duration};

use towtank_runtime::{
    GoDuration, duration,
    journal::{Happening, Turn},
    json::Text,
};

use super::{Grant, plural};
use crate::{api::CheckState, jobs::Stop, pending::PendingStatus, preemption::PreemptionReason};

#[derive(Debug)]
pub enum Happened {
    // To a Workload, on its way in.
    Pending(Arc<PendingStatus>),
    Inadmissible(QueueFault),
    /// With the message of its condition.
    DevicesRefused(String),
    Gated {
        gates: String,
    },
    GatesCleared,
    BlockedByUnreadyPods,
    QuotaReserved {
        cluster_queue: Text,
        borrows: bool,
        admitted: bool,
        grant: Grant,
    },
    AdmittedAfterChecks {
        cluster_queue: Text,
    },
    SecondPass {
        grant: Grant,
        failed_node: Option<String>,
    },
    ProvisioningRequested {
        pods: i64,
        class: String,
        attempt: i32,
    },
    ProvisioningWithdrawn,
    CheckProvisioned {
        check: String,
    },
    CheckAsksRetry {
        check: String,
        seconds: i32,
        message: String,
    },
    CheckChanged {
        check: String,
        state: CheckState,
        message: String,
    },

    // To a Workload, on its way out.
    Preempted {
        by: String,
        reason: PreemptionReason,
        preemptor_priority: i64,
        priority: i64,
    },
    EvictedByChecks {
        checks: Vec<String>,
    },
    EvictedByDrain {
        kind: &'static str,
        name: Text,
    },
    EvictedByPodsReadyTimeout {
        backoff: Duration,
    },
    /// With upstream's message on why there is no other node.
    EvictedByNodeFailure {
        node: String,
        message: String,
    },
    EvictedByTwoNodeFailures {
        nodes: [String; 2],
    },
    /// With the message of `DeactivationTarget`, unless a user did it.
    Deactivated {
        due_to: Option<String>,
    },
    Requeued(Requeue),
    Finished {
        reason: Text,
        frees_quota: bool,
    },
    RetentionPassed,

    // To a Workload, after its job has changed.
    Discarded,
    Rewritten,
    Resized {
        pods: i64,
    },
    PutOnHold,
    TakenOffHold,
    Reprioritized {
        priority: i32,
    },
    Moved {
        local_queue: Text,
    },

    // To a job or a pod.
    WorkloadCreated {
        local_queue: Text,
        for_pod: bool,
    },
    SliceCreated {
        pods: i64,
    },
    Resumed,
    ResumedInPart {
        count: i32,
        asked: i32,
    },
    Suspended(Stop),
    ChildSuspended,
    DeletedAfterDeactivation {
        retention: GoDuration,
    },
    Ungated,
    PodStopped(Stop),
    ExcessPodDeleted,
    PodFailedOnAssignedNode,

    // To a ClusterQueue.
    Active,
    Inactive {
        message: String,
    },
}

#[derive(Clone, Copy, Debug)]
pub enum Requeue {
    Reactivated,
    BackoffFinished,
}

/// Its `Display` is upstream's message for the reason `Inadmissible`.
#[derive(Debug)]
pub struct QueueFault {
    pub kind: &'static str,
    pub name: Text,
    pub problem: QueueProblem,
}

#[derive(Clone, Copy, Debug)]
pub enum QueueProblem {
    Missing,
    Inactive,
    Stopped,
    TerminatingOrMissing,
}

impl Happening for Happened {
    fn turn(&self) -> Option<Turn<'_>> {
        match self {
            Self::QuotaReserved { admitted: true, .. } | Self::AdmittedAfterChecks { .. } => Some(Turn::Admitted),
            Self::Preempted { by, .. } => Some(Turn::Preempted { by }),
            Self::EvictedByChecks { .. }
            | Self::EvictedByDrain { .. }
            | Self::EvictedByPodsReadyTimeout { .. }
            | Self::EvictedByNodeFailure { .. }
            | Self::EvictedByTwoNodeFailures { .. } => Some(Turn::Evicted),
            Self::Deactivated { .. } | Self::RetentionPassed => Some(Turn::Stopped),
            _ => None,
        }
    }
}

impl fmt::Display for Happened {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Pending(status) => write!(f, "waits: {}", status.message),
            Self::Inadmissible(fault) => write!(f, "waits: {fault}"),
            Self::DevicesRefused(message) => write!(f, "waits: {message}"),
            Self::Gated { gates } => write!(f, "waits: its admission is gated by {gates}"),
            Self::GatesCleared => f.write_str("queued: its admission gates are gone"),
            Self::BlockedByUnreadyPods => f.write_str("waits for the pods of all admitted Workloads to be ready"),
            Self::QuotaReserved { cluster_queue, borrows, admitted, grant } => {
                let verb = if *admitted { "admitted by" } else { "quota reserved in" };
                write!(f, "{verb} ClusterQueue {cluster_queue}{}: {grant}", if *borrows { ", borrowing" } else { "" })
            }
            Self::AdmittedAfterChecks { cluster_queue } => write!(f, "admitted by ClusterQueue {cluster_queue}"),
            Self::SecondPass { grant, failed_node: None } => write!(f, "placed: {grant}"),
            Self::SecondPass { grant, failed_node: Some(node) } => {
                write!(f, "placed: {grant}, since node {node} has failed")
            }
            Self::ProvisioningRequested { pods, class, attempt } => {
                let class = class.strip_suffix(".autoscaling.x-k8s.io").unwrap_or(class);
                let again = if *attempt > 1 { format!(", attempt {attempt}") } else { String::new() };
                write!(f, "gets a ProvisioningRequest for {pods} pod{} ({class}{again})", plural(*pods))
            }
            Self::ProvisioningWithdrawn => f.write_str("loses its ProvisioningRequest"),
            Self::CheckProvisioned { check } => write!(f, "check {check} is Ready"),
            Self::CheckAsksRetry { check, seconds, message } => {
                write!(f, "check {check} says Retry in {seconds}s: {message}")
            }
            Self::CheckChanged { check, state, message } => write!(f, "check {check} is {state:?}: {message}"),

            Self::Preempted { by, reason, preemptor_priority, priority } => {
                let (_, why) = reason.spelled();
                write!(f, "preempted by {by} for {why} (priority {preemptor_priority} against {priority})")
            }
            Self::EvictedByChecks { checks } => {
                write!(f, "evicted: admission check {} asks for a retry", checks.join(","))
            }
            Self::EvictedByDrain { kind, name } => write!(f, "evicted: {kind} {name} is drained"),
            Self::EvictedByPodsReadyTimeout { backoff } => {
                write!(f, "evicted: its pods were not ready in time; it is requeued in {}", duration::format(*backoff))
            }
            Self::EvictedByNodeFailure { node, message } => write!(f, "evicted: node {node} has failed, and {message}"),
            Self::EvictedByTwoNodeFailures { nodes } => {
                write!(f, "evicted: nodes {} have both failed", nodes.join(", "))
            }
            Self::Deactivated { due_to: None } => f.write_str("deactivated"),
            Self::Deactivated { due_to: Some(cause) } => write!(f, "deactivated due to {cause}"),
            Self::Requeued(Requeue::Reactivated) => f.write_str("requeued: was reactivated"),
            Self::Requeued(Requeue::BackoffFinished) => f.write_str("requeued: backoff was finished"),
            Self::Finished { reason, frees_quota } => {
                write!(f, "finished ({reason}){}", if *frees_quota { ", and its quota is free" } else { "" })
            }
            Self::RetentionPassed => f.write_str("deleted: its retention has passed"),

            Self::Discarded => f.write_str("deleted, as its job has changed"),
            Self::Rewritten => f.write_str("updated, as its job has changed"),
            Self::Resized { pods } => write!(f, "resized to {pods} pod{}, as its job was", plural(*pods)),
            Self::PutOnHold => f.write_str("put on hold, and its quota is free"),
            Self::TakenOffHold => f.write_str("queued again: no longer on hold"),
            Self::Reprioritized { priority } => write!(f, "has priority {priority}, as its job names another class"),
            Self::Moved { local_queue } => write!(f, "moved to LocalQueue {local_queue}"),

            Self::WorkloadCreated { local_queue, .. } if local_queue.is_empty() => {
                f.write_str("gets a Workload that names no LocalQueue")
            }
            // A note on pods may stand for several.
            Self::WorkloadCreated { local_queue, for_pod: true } => write!(f, "queued in LocalQueue {local_queue}"),
            Self::WorkloadCreated { local_queue, .. } => write!(f, "gets a Workload in LocalQueue {local_queue}"),
            Self::SliceCreated { pods } => {
                write!(f, "has grown to {pods} pod{}, and gets a Workload to replace its own", plural(*pods))
            }
            Self::Resumed => f.write_str("resumed"),
            Self::ResumedInPart { count, asked } => write!(f, "resumed with {count} of {asked} pods"),
            Self::Suspended(why) => write!(f, "suspended, as {}", cause(why)),
            Self::ChildSuspended => f.write_str("suspended, as its owner is not admitted"),
            Self::DeletedAfterDeactivation { retention } => {
                write!(f, "deleted, {retention} after Kueue deactivated its Workload")
            }
            Self::Ungated => f.write_str("ungated"),
            Self::PodStopped(why) => write!(f, "deleted, as {}", cause(why)),
            Self::ExcessPodDeleted => f.write_str("deleted, as its group has enough pods"),
            Self::PodFailedOnAssignedNode => f.write_str("failed: the node that it was assigned cannot take it"),

            Self::Active => f.write_str("is active"),
            Self::Inactive { message } => write!(f, "is inactive: {message}"),
        }
    }
}

fn cause(stop: &Stop) -> String {
    match stop {
        Stop::WorkloadDeleted => "its Workload is deleted".to_owned(),
        Stop::Evicted { reason, .. } => format!("its Workload is evicted ({reason})"),
        Stop::NoMatchingWorkload(_) => "no Workload matches it".to_owned(),
        Stop::NotAdmitted => "its Workload is not admitted".to_owned(),
    }
}

impl fmt::Display for QueueFault {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let problem = match self.problem {
            QueueProblem::Missing => "doesn't exist",
            QueueProblem::Inactive => "is inactive",
            QueueProblem::Stopped => "is stopped",
            QueueProblem::TerminatingOrMissing => "is terminating or missing",
        };
        write!(f, "{} {} {problem}", self.kind, self.name)
    }
}
