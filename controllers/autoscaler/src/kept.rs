//! What keeps a node, and the wording of that. Times are those of loops, counted from the start of the run.

use std::{fmt, time::Duration};

use towtank_runtime::{
    Key,
    duration::format,
    journal::{Blamed, Obstacle, Pin, Reason},
};

use crate::{
    pool_verdict::blame_pool,
    scale_down::{BlockingPodReason, UnremovableReason},
};

#[derive(Debug)]
pub(crate) struct NodeVerdict {
    pub pool: String,
    pub reason: UnremovableReason,
    pub detail: Option<Detail>,
}

#[derive(Debug)]
pub(crate) enum Detail {
    Minimum(u32),
    Requests(Requesters),
    Unneeded {
        since: Duration,
        due: Duration,
    },
    CooldownEnds(Duration),
    /// When the system pod is old enough to be evicted.
    SystemPodLapses(Duration),
    /// The pod that blocked it has gone, which the autoscaler will see at this time.
    Recheck(Duration),
}

/// Whose requests make up a node's utilization.
#[derive(Debug)]
pub(crate) struct Requesters {
    /// The setting, and its value.
    pub threshold: (&'static str, f64),
    /// Whether it runs any pod but those of DaemonSets, and static ones.
    pub has_pods: bool,
    /// The share of the pods of DaemonSets, where it counts.
    pub daemons: f64,
    pub booked_by: Option<Key>,
    /// The pods that the simulation has put on it.
    pub expected: usize,
}

impl Reason for NodeVerdict {
    fn lines(&self) -> Vec<String> {
        vec![match (&self.reason, &self.detail) {
            (UnremovableReason::NotUnderutilized(share), Some(Detail::Requests(by))) => {
                match (&by.booked_by, by.has_pods) {
                    (Some(request), false) => format!(
                        "kept: it is empty, but the booking of ProvisioningRequest {request} brings it to {share}"
                    ),
                    (Some(request), true) => {
                        format!("kept: its pods and the booking of ProvisioningRequest {request} take {share}")
                    }
                    (None, false) if by.expected > 0 => {
                        format!("kept: it is empty, but the pods that are expected on it bring it to {share}")
                    }
                    (None, false) => format!("kept: it is empty, but DaemonSets and static pods request {share}"),
                    (None, true) => self.reason.to_string(),
                }
            }
            (UnremovableReason::BlockedByPod(blocking), Some(Detail::Recheck(due))) => format!(
                "kept until the autoscaler looks again at {} (unremovable-node-recheck-timeout): pod {} held it, and has gone",
                format(*due),
                blocking.pod
            ),
            (reason, _) => reason.to_string(),
        }]
    }

    fn workings(&self) -> Vec<String> {
        match &self.detail {
            Some(Detail::Minimum(min)) => vec![format!("the minimum of pool {} is {min}", self.pool)],
            Some(Detail::Requests(Requesters { threshold: (setting, threshold), daemons, .. })) => {
                let percent = |share: f64| (share * 1e3).round() / 10.0;
                let rule =
                    format!("it may go only at {}% or less ({setting}); requests count, not use", percent(*threshold));
                let daemons = (*daemons > 0.0).then(|| {
                    format!(
                        "DaemonSets' share is {}%, which counts unless ignore-daemonsets-utilization is on",
                        percent(*daemons)
                    )
                });
                [rule].into_iter().chain(daemons).collect()
            }
            Some(Detail::Unneeded { since, due }) => {
                vec![format!(
                    "it has been unneeded since {}, so it does not go before {}",
                    format(*since),
                    format(*due)
                )]
            }
            Some(Detail::CooldownEnds(time)) => {
                vec![format!("that is at {}, unless the delay starts again", format(*time))]
            }
            Some(Detail::SystemPodLapses(time)) => vec![format!(
                "the pod may be evicted from {}, when it is as old as blocking-system-pod-distruption-timeout",
                format(*time)
            )],
            Some(Detail::Recheck(_)) | None => Vec::new(),
        }
    }

    fn obstacles(&self) -> Vec<Obstacle> {
        use BlockingPodReason::*;
        let UnremovableReason::BlockedByPod(blocking) = &self.reason else { return Vec::new() };
        let pin = match blocking.reason {
            NotReplicated => Pin::NotReplicated,
            NotSafeToEvictAnnotation => Pin::NotSafeToEvictAnnotation,
            LocalStorageRequested(_) => Pin::LocalStorageRequested,
            NotEnoughPdb(_) => Pin::NotEnoughPdb,
            Booked(_) | ControllerNotFound | MinReplicasReached | CustomController(_) => return Vec::new(),
            UnmovableKubeSystemPod | NoPlaceToMovePods | NoOtherPlace => return Vec::new(),
        };
        vec![Obstacle::Pinned { pin, pod: Some(blocking.pod.clone()), why: blocking.to_string() }]
    }

    fn blames(&self) -> Vec<Blamed> {
        vec![blame_pool(&self.pool)]
    }
}

impl fmt::Display for UnremovableReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NodeGroupMinSizeReached => write!(f, "kept: its pool is at its minimum"),
            Self::ScaleDownInCooldown((flag, _)) => write!(f, "kept until {flag} has passed"),
            Self::ScaleDownDisabledAnnotation => write!(f, "kept: it is annotated scale-down-disabled"),
            Self::ScaleDownUnreadyDisabled => write!(f, "kept: it is not Ready, and scale-down-unready-enabled is off"),
            Self::NotUnderutilized(utilization) => write!(f, "kept: pods request {utilization}"),
            Self::BlockedByPod(blocking) => write!(f, "kept: {blocking}"),
            Self::CurrentlyBeingDeleted => write!(f, "it is being removed"),
            Self::NotUnneededLongEnough(grace) => write!(f, "unneeded: it may go after {grace} of that"),
            Self::NotUnneededOtherReason => {
                write!(f, "not weighed yet: more nodes are unneeded than max-scale-down-parallelism lets it look at")
            }
            Self::MinimalResourceLimitExceeded => {
                write!(
                    f,
                    "unneeded, but kept: the cluster would fall below the minimum of cores-total, memory-total or gpu-total"
                )
            }
            Self::AwaitsTurn => {
                write!(f, "unneeded, and waits its turn under max-scale-down-parallelism and max-drain-parallelism")
            }
            Self::AtomicScaleDownFailed => write!(f, "unneeded, but kept: its slice goes only whole"),
            Self::ScaleDownOff => write!(f, "kept: scale-down-enabled is off"),
            Self::ClusterUnhealthy => write!(f, "kept: no node is removed while too many are unready"),
        }
    }
}
