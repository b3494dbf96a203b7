//! Why the autoscaler leaves a pod or a ProvisioningRequest as it is, and the wording of that.

use std::{fmt, sync::Arc, time::Duration};

use towtank_cloud::Refusal;
use towtank_runtime::{
    Key, Timestamp, duration,
    journal::{Blamed, Obstacle, Reason},
};

use crate::{
    pool_verdict::{Upcoming, blame_pool},
    requests::{ATOMIC, CHECK_CAPACITY, MOST_PODS},
    scale_down::{BlockingPod, BlockingPodReason},
    scale_up::NoScaleUpReason,
};

/// On a pending pod.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum PodVerdict {
    Expendable,
    Fits,
    AwaitsNode(Arc<Upcoming>),
    /// The loop from which it counts, since the start of the run.
    TooYoung(Duration),
    ConsumesRequest(Key),
    ClusterUnhealthy,
    MaxNodesTotalReached(u32),
    NoScaleUp(Arc<[GroupReason]>),
    /// With why each priority creates no pool, and why each pool does not grow.
    NoPriority {
        class: String,
        uncreated: Arc<[String]>,
        groups: Arc<[GroupReason]>,
    },
    NoComputeClass(String),
}

/// Why one pool does not grow.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct GroupReason {
    pub pool: String,
    pub reason: NoScaleUpReason,
    /// The pod would fit but for the kube-proxy that a template from zero is given.
    pub blames_kube_proxy: bool,
}

/// On a ProvisioningRequest.
#[derive(Debug)]
pub(crate) enum RequestVerdict {
    Unanswered(Unsupported),
    AwaitsNodes,
    /// Azure has yet to answer the increase.
    AwaitsMachines,
    InQueue {
        pool: String,
        until: Timestamp,
    },
    AwaitsStock {
        pool: String,
        refusal: Refusal,
    },
    /// With the reason and the message of the condition, whoever wrote it.
    Failed(String, String),
    /// Another provider has it, and says this.
    Elsewhere(String),
}

/// Why this autoscaler leaves a request alone.
#[derive(Clone, Debug)]
pub(crate) enum Unsupported {
    Disabled,
    ProcessorInstance(String),
    Class(String),
}

#[derive(Clone, Debug)]
pub(crate) enum CapacityNotFound {
    TooManyPods,
    /// For a class that only checks.
    NoRoom(Room),
    NoScaleUp(Room, Vec<GroupReason>),
    IncreaseRefused(Room, IncreaseRefused),
    NodesDidNotCome,
}

/// How many of a request's pods fit without a new node.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Room {
    pub placed: usize,
    pub of: usize,
}

#[derive(Clone, Debug)]
pub(crate) struct IncreaseRefused {
    pub pool: String,
    pub refusal: Refusal,
}

impl Reason for PodVerdict {
    fn lines(&self) -> Vec<String> {
        let (uncreated, groups): (&[String], &[GroupReason]) = match self {
            Self::NoScaleUp(groups) => (&[], groups),
            Self::NoPriority { uncreated, groups, .. } => (uncreated, groups),
            _ => (&[], &[]),
        };
        [self.to_string()]
            .into_iter()
            .chain(uncreated.iter().cloned())
            .chain(groups.iter().map(ToString::to_string))
            .collect()
    }

    fn workings(&self) -> Vec<String> {
        let Self::AwaitsNode(upcoming) = self else { return Vec::new() };
        upcoming.workings()
    }

    fn blames(&self) -> Vec<Blamed> {
        match self {
            Self::AwaitsNode(upcoming) => vec![blame_pool(&upcoming.pool)],
            Self::NoScaleUp(groups) | Self::NoPriority { groups, .. } => {
                let backing_off = groups.iter().filter(|group| matches!(group.reason, NoScaleUpReason::Backoff(_)));
                backing_off.map(|group| blame_pool(&group.pool)).collect()
            }
            _ => Vec::new(),
        }
    }
}

impl Reason for RequestVerdict {
    fn lines(&self) -> Vec<String> {
        match self {
            Self::Unanswered(unsupported) => vec![format!("nothing answers it: {unsupported}")],
            Self::AwaitsNodes => vec!["it waits for its new nodes to be Ready".to_owned()],
            Self::AwaitsMachines => {
                vec!["it waits for Azure to create its machines, and so does the autoscaler".to_owned()]
            }
            Self::InQueue { pool, until } => vec![format!("it is in the cloud's queue for pool {pool}, until {until}")],
            Self::AwaitsStock { pool, refusal } => {
                vec![format!("it is in the cloud's queue for pool {pool}: {}", refusal.message)]
            }
            Self::Failed(reason, message) => vec![format!("it has failed ({reason}): {message}")],
            Self::Elsewhere(said) => vec![format!("another provider has taken it up, and says: {said}")],
        }
    }

    fn obstacles(&self) -> Vec<Obstacle> {
        let Self::Unanswered(unsupported) = self else { return Vec::new() };
        let remedy = "turn on the autoscaler's enable-provisioning-requests and use a provisioningClassName that it \
                      knows, or take the check off the ClusterQueue";
        vec![Obstacle::Unanswered { why: unsupported.to_string(), remedy: remedy.to_owned() }]
    }
}

impl Reason for CapacityNotFound {
    fn lines(&self) -> Vec<String> {
        let no_pool = |room: &Room| format!("{room}, and no pool can add all the rest");
        let mut lines = match self {
            Self::TooManyPods => vec![format!("it asks for more than the {MOST_PODS} pods that a cluster can have")],
            Self::NoRoom(room) => vec![format!("{room}, and its class adds no nodes")],
            Self::NoScaleUp(room, groups) => {
                std::iter::once(no_pool(room)).chain(groups.iter().map(ToString::to_string)).collect()
            }
            Self::IncreaseRefused(room, IncreaseRefused { pool, refusal }) => {
                vec![no_pool(room), format!("pool {pool}: {}", refusal.message)]
            }
            Self::NodesDidNotCome => vec!["its new nodes did not come".to_owned()],
        };
        lines.dedup();
        lines
    }
}

impl fmt::Display for PodVerdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Expendable => {
                write!(f, "no node is added for it: its priority is below expendable-pods-priority-cutoff")
            }
            Self::Fits => write!(f, "it fits on a node that is there or on its way"),
            Self::AwaitsNode(upcoming) => {
                write!(f, "it fits on a node that is there or on its way: a new one of pool {}", upcoming.pool)
            }
            Self::TooYoung(until) => write!(
                f,
                "no node is added for it before {}: new-pod-scale-up-delay, or its own pod-scale-up-delay, has not passed",
                duration::format(*until)
            ),
            Self::ConsumesRequest(key) => write!(f, "no node is added for it: it consumes ProvisioningRequest {key}"),
            Self::ClusterUnhealthy => write!(f, "no pool grows while too many nodes are unready"),
            Self::MaxNodesTotalReached(most) => {
                write!(f, "no pool can grow for it: max total nodes in cluster reached ({most})")
            }
            Self::NoScaleUp(_) => write!(f, "no pool can grow for it"),
            Self::NoPriority { class, .. } => write!(f, "no priority of ComputeClass {class} can give it a node"),
            Self::NoComputeClass(class) => write!(f, "no pool can grow for it: there is no ComputeClass {class}"),
        }
    }
}

impl fmt::Display for GroupReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "pool {}: {}", self.pool, self.reason)?;
        if let NoScaleUpReason::Filtered { details, .. } = &self.reason {
            details.iter().try_for_each(|detail| write!(f, "; {detail}"))?;
        }
        if self.blames_kube_proxy {
            write!(f, " (with no node to copy, the autoscaler sets 100m aside for kube-proxy)")?;
        }
        Ok(())
    }
}

impl fmt::Display for Unsupported {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Disabled => write!(f, "the autoscaler has enable-provisioning-requests off"),
            Self::ProcessorInstance(instance) => write!(f, "it is meant for the autoscaler instance {instance}"),
            Self::Class(other) => {
                write!(f, "the autoscaler knows the classes {ATOMIC} and {CHECK_CAPACITY}, not {other}")?;
                if other == towtank_cloud::gke::QUEUED_CLASS {
                    write!(f, ", which needs a pool with queuedProvisioning")
                } else {
                    Ok(())
                }
            }
        }
    }
}

impl fmt::Display for Room {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the cluster has room for {}/{} of its pods", self.placed, self.of)
    }
}

impl fmt::Display for BlockingPod {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pod = &self.pod;
        match &self.reason {
            BlockingPodReason::Booked(request) => {
                write!(f, "ProvisioningRequest {}/{request} has booked room on it", pod.namespace)
            }
            BlockingPodReason::ControllerNotFound => write!(f, "the controller of pod {pod} is gone"),
            BlockingPodReason::MinReplicasReached => write!(f, "pod {pod} has fewer replicas than min-replica-count"),
            BlockingPodReason::NotReplicated => write!(f, "pod {pod} has no controller to replace it"),
            BlockingPodReason::CustomController(kind) => {
                write!(f, "pod {pod} belongs to a {kind}, which the autoscaler does not know")
            }
            BlockingPodReason::UnmovableKubeSystemPod => {
                write!(f, "pod {pod} is a system pod without a PodDisruptionBudget")
            }
            BlockingPodReason::NotSafeToEvictAnnotation => write!(f, "pod {pod} is annotated safe-to-evict: \"false\""),
            BlockingPodReason::LocalStorageRequested(volume) => {
                write!(f, "pod {pod} has local storage in its volume {volume}")
            }
            BlockingPodReason::NotEnoughPdb(budget) => {
                write!(f, "PodDisruptionBudget {budget} allows no disruption of pod {pod}")
            }
            BlockingPodReason::NoOtherPlace => write!(f, "pod {pod} needs room on it, and fits on no other node"),
            BlockingPodReason::NoPlaceToMovePods => write!(f, "pod {pod} fits on no other node"),
        }
    }
}

impl NoScaleUpReason {
    /// In upstream's words. It has none for a pool that would take such pods.
    pub fn reasons(&self) -> Option<Vec<String>> {
        let reason = match self {
            Self::OnlyQueued => "grows only for queued provisioning requests".to_owned(),
            Self::NotQueued => "queued provisioning is off".to_owned(),
            Self::NotInPriorities => "not among the priorities of its ComputeClass".to_owned(),
            Self::Unhealthy => "not ready for scale-up".to_owned(),
            Self::Backoff(_) => "in backoff after failed scale-up".to_owned(),
            Self::MaxLimitReached => "max node group size reached".to_owned(),
            Self::ClusterLimits(names) => format!("max cluster {} limit reached", names.join(", ")),
            Self::AllOrNothing => "not all pods would fit and scale-up is using all-or-nothing strategy".to_owned(),
            Self::Filtered { reasons, .. } => return Some(reasons.clone()),
            Self::TooFew { .. } => return None,
        };
        Some(vec![reason])
    }
}

impl fmt::Display for NoScaleUpReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TooFew { held, of } => write!(f, "at its largest it holds {held}/{of} of the pods left over"),
            Self::Backoff(cause) => write!(f, "in backoff after failed scale-up ({cause})"),
            _ => f.write_str(&self.reasons().unwrap_or_default().join(", ")),
        }
    }
}
