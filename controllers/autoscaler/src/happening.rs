//! What the autoscaler notes in the journal.

use std::{fmt, sync::Arc};

use towtank_cloud::Refusal;
use towtank_runtime::{
    GoDuration, Key,
    journal::{Happening, Reason, Turn},
};

use crate::{
    requests::{Capacity, Nodes},
    scale_down::{BlockingPod, Utilization},
    verdict::CapacityNotFound,
};

/// Each `message` is upstream's.
#[derive(Debug)]
pub(crate) enum AutoscalerHappening {
    // To a pool.
    ScaledUp { from: u32, to: u32, purpose: Purpose, expander: Option<&'static str> },
    ScaleUpFailed { from: u32, to: u32, refusal: Refusal, backoff: GoDuration },
    ScaleUpTimedOut { waited: GoDuration, backoff: GoDuration },
    UnregisteredRemoved { from: u32, to: u32, nodes: Vec<String> },
    ScaledDown { from: usize, node: String },
    PoolCreated { class: String, priority: usize },

    // To a node. An empty one has no utilization.
    BlockedByPod(Arc<BlockingPod>),
    ToBeDeleted { is_ready: bool, utilization: Option<Utilization>, unneeded_for: GoDuration },
    ScaleDownFailed(ScaleDownFailure),

    // To a pod.
    NotTriggerScaleUp { message: String },
    PodEvicted { node: String },

    // To a ProvisioningRequest.
    Provisioned(Capacity, Nodes),
    NotProvisioned(CapacityNotFound),
    RequestFailed(CapacityNotFound),
    RequestWithoutPods { message: String },
    BoughtTooFew { pool: String, bought: u32, needed: u32 },
    Queued { pool: String, nodes: u32 },
    CapacityRevoked { nodes: usize },
    RequestExpired,
    BookingExpired,
    RequestDeleted,
}

/// What a pool grows for.
#[derive(Clone, Debug)]
pub(crate) enum Purpose {
    PendingPods(usize),
    Request(Key),
    MinSize,
}

/// Why a node that was tainted for deletion stays.
#[derive(Debug)]
pub(crate) enum ScaleDownFailure {
    BlockedByPod(BlockingPod),
    NewPods,
    EvictionTimedOut { pod: Key, last_error: String },
    PodsRemaining,
    MinSizeReached,
}

impl Happening for AutoscalerHappening {
    fn turn(&self) -> Option<Turn<'_>> {
        match self {
            Self::PodEvicted { .. } => Some(Turn::Evicted),
            Self::BoughtTooFew { pool, bought, needed } => {
                Some(Turn::BoughtTooFew { pool, bought: *bought, needed: *needed })
            }
            _ => None,
        }
    }
}

impl fmt::Display for AutoscalerHappening {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ScaledUp { from, to, purpose, expander } => {
                write!(f, "{from} → {to} for {purpose}")?;
                expander.map_or(Ok(()), |expander| write!(f, " (expander {expander})"))
            }
            Self::ScaleUpFailed { from, to, refusal, backoff } => {
                write!(f, "backs off for {backoff}: {from} → {to} was refused, {}", refusal.message)
            }
            Self::ScaleUpTimedOut { waited, backoff } => {
                write!(f, "backs off for {backoff}: new nodes have not come in {waited}")
            }
            Self::UnregisteredRemoved { from, to, nodes } => {
                write!(f, "{from} → {to}: {} never joined", nodes.join(", "))
            }
            Self::ScaledDown { from, node } => write!(f, "{from} → {}: {node} removed", from - 1),
            Self::BlockedByPod(blocking) => write!(f, "kept: {blocking}"),
            Self::ToBeDeleted { is_ready, utilization, unneeded_for } => {
                match (is_ready, utilization) {
                    (false, _) => write!(f, "to be removed: not Ready"),
                    (true, None) => write!(f, "to be removed: empty"),
                    (true, Some(utilization)) => write!(f, "to be removed: at {utilization}"),
                }?;
                write!(f, ", and unneeded for {unneeded_for}")
            }
            Self::ScaleDownFailed(failure) => write!(f, "stays after all: {failure}"),
            Self::NotTriggerScaleUp { message } => write!(f, "left without a new node: {message}"),
            Self::PodEvicted { node } => write!(f, "evicted from {node} for scale-down"),
            Self::Provisioned(Capacity::IsFound, _) => write!(f, "provisioned: the cluster has room"),
            Self::Provisioned(_, Nodes::Promised) => write!(f, "provisioned: the cloud has accepted the increase"),
            Self::Provisioned(_, Nodes::Created) => write!(f, "provisioned: its machines exist"),
            Self::Provisioned(_, Nodes::Ready) => write!(f, "provisioned: its new nodes are Ready"),
            Self::NotProvisioned(cause) => write!(f, "not provisioned: {}", cause.lines().join("; ")),
            Self::RequestFailed(cause) => write!(f, "failed: {}", cause.lines().join("; ")),
            Self::RequestWithoutPods { message } => write!(f, "failed: {message}"),
            Self::PoolCreated { class, priority } => {
                write!(f, "created for priority {priority} of ComputeClass {class}")
            }
            Self::BoughtTooFew { pool, bought, needed } => {
                write!(f, "gets {bought} of the {needed} nodes of {pool} that it needs")
            }
            Self::Queued { pool, nodes } => write!(f, "queued for {nodes} of pool {pool}'s machines"),
            Self::CapacityRevoked { nodes } => write!(
                f,
                "capacity revoked: its run duration is over, and the cloud takes {nodes} of its machines back"
            ),
            Self::RequestExpired => write!(f, "failed: seven days without capacity"),
            Self::BookingExpired => write!(f, "booking expired"),
            Self::RequestDeleted => write!(f, "deleted: its answer is seven days old"),
        }
    }
}

impl fmt::Display for Purpose {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::PendingPods(1) => write!(f, "1 pending pod"),
            Self::PendingPods(count) => write!(f, "{count} pending pods"),
            Self::Request(key) => write!(f, "ProvisioningRequest {key}"),
            Self::MinSize => write!(f, "its minimum"),
        }
    }
}

impl fmt::Display for ScaleDownFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::BlockedByPod(blocking) => write!(f, "{blocking}"),
            Self::NewPods => write!(f, "new pods scheduled"),
            Self::EvictionTimedOut { pod, last_error } => {
                write!(f, "failed to evict pod {pod} within allowed timeout (last error: {last_error})")
            }
            Self::PodsRemaining => write!(f, "pods remaining after timeout"),
            Self::MinSizeReached => write!(f, "min size reached, nodes will not be deleted"),
        }
    }
}
