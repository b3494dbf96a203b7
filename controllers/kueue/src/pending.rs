//! Why a cycle gave a Workload no quota. `Display` gives the message of its `QuotaReserved` condition.
//!
//! Upstream's `entry.inadmissibleMsg` and `requeueAndUpdate` in `pkg/scheduler/scheduler.go`, and `Assignment.Message`
//! in `pkg/scheduler/flavorassigner/flavorassigner.go`.

use std::{
    fmt,
    mem::discriminant,
    sync::{Arc, LazyLock},
};

use towtank_runtime::{Quantity, fingerprint, json::Text};

/// A reason with its message, which is spelled once for all the Workloads that share it.
#[derive(Debug)]
pub struct PendingStatus {
    pub reason: PendingReason,
    pub message: String,
    pub digest: Digest,
}

/// What is kept of a status to compare it with the next.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Digest {
    pub message: u64,
    /// The same for reasons that differ only in their amounts. Unknown for a message that somebody else wrote.
    pub cause: Option<u64>,
}

#[derive(Clone, Debug)]
pub enum PendingReason {
    FailedAdmissionChecks,
    CohortCycle {
        cluster_queue: Text,
    },
    NamespaceMismatch {
        is_capitalised: bool,
    },
    /// With the field errors of `ValidateResources` or `ValidateLimitRange`.
    InvalidResources(String),
    /// No flavors fit now. If there are targets, some will once those have gone.
    Unassigned {
        pod_sets: Vec<UnassignedPodSet>,
        targets: usize,
    },
    /// A pod set that is to be placed has not exactly one flavor with a topology.
    NoSite {
        pod_set: Text,
        fault: SiteFault,
    },
    Skipped(Skip),
}

#[derive(Clone, Debug)]
pub enum SiteFault {
    NoneInQueue,
    NoneAssigned,
    /// With their names.
    Several(String),
}

/// Why a nomination came to nothing, though it will be made again.
#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum Skip {
    OverlappingTargets,
    NoLongerFits,
    /// Upstream tries to write it for ever, and says nothing.
    Unstorable,
}

#[derive(Clone, Debug)]
pub struct UnassignedPodSet {
    pub name: Text,
    pub reasons: Vec<FlavorReason>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum FlavorReason {
    ResourceUnavailable {
        resource: Text,
    },
    OnlyTopologyAware {
        flavor: Text,
    },
    NotTopologyAware {
        flavor: Text,
    },
    MissingLevel {
        flavor: Text,
    },
    NotNominated {
        flavor: Text,
        resource: Text,
    },
    UntoleratedTaint {
        flavor: Text,
        key: String,
        value: String,
        effect: String,
    },
    NodeAffinity {
        flavor: Text,
    },
    NotTheSlicesFlavor {
        flavor: Text,
        original: Text,
    },
    InsufficientQuota {
        flavor: Text,
        resource: Text,
        earlier: Quantity,
        request: Quantity,
        capacity: Quantity,
    },
    InsufficientUnusedQuota {
        flavor: Text,
        resource: Text,
        lacking: Quantity,
    },
    /// With the text of upstream's `notFitMessage`.
    NoRoomInTopology(String),
}

impl PendingStatus {
    pub fn new(reason: PendingReason) -> Arc<Self> {
        let message = reason.to_string();
        let digest = Digest { cause: Some(reason.cause()), ..Digest::of_message(&message) };
        Arc::new(Self { reason, message, digest })
    }

    pub fn skipped(why: Skip) -> Arc<Self> {
        // When some quota is freed, nearly every head of a cohort comes to this.
        static NO_LONGER_FITS: LazyLock<Arc<PendingStatus>> =
            LazyLock::new(|| PendingStatus::new(PendingReason::Skipped(Skip::NoLongerFits)));
        if why == Skip::NoLongerFits { NO_LONGER_FITS.clone() } else { Self::new(PendingReason::Skipped(why)) }
    }
}

impl Digest {
    pub fn of_message(message: &str) -> Self {
        Self { message: fingerprint(message), cause: None }
    }
}

impl PendingReason {
    /// The same reason, once the eviction of so many Workloads has been asked for.
    pub fn awaiting(&self, targets: usize) -> Self {
        match self {
            Self::Unassigned { pod_sets, .. } => Self::Unassigned { pod_sets: pod_sets.clone(), targets },
            other => other.clone(),
        }
    }

    pub fn awaits_preemption(&self) -> bool {
        matches!(self, Self::Unassigned { targets: 1.., .. })
    }

    /// The first resource that no resource group of the ClusterQueue covers.
    pub fn unavailable_resource(&self) -> Option<&Text> {
        let Self::Unassigned { pod_sets, .. } = self else { return None };
        pod_sets.iter().flat_map(|pod_set| &pod_set.reasons).find_map(|reason| match reason {
            FlavorReason::ResourceUnavailable { resource } => Some(resource),
            _ => None,
        })
    }

    fn cause(&self) -> u64 {
        match self {
            Self::Unassigned { pod_sets, targets } => {
                let reasons = pod_sets.iter().flat_map(|set| set.reasons.iter().map(|reason| (&set.name, reason)));
                reasons.fold(u64::from(*targets > 0), |all, (name, reason)| fingerprint((all, name, reason.cause())))
            }
            Self::Skipped(skip) => fingerprint((discriminant(self), skip)),
            _ => fingerprint(discriminant(self)),
        }
    }
}

impl FlavorReason {
    /// An amount in another unit has moved far, and counts as another cause.
    fn cause(&self) -> u64 {
        let unit = |amount: &Quantity| fingerprint(amount.to_string().trim_start_matches(char::is_numeric));
        let subject = match self {
            Self::ResourceUnavailable { resource } => fingerprint(resource),
            Self::OnlyTopologyAware { flavor }
            | Self::NotTopologyAware { flavor }
            | Self::MissingLevel { flavor }
            | Self::NotTheSlicesFlavor { flavor, .. }
            | Self::NotNominated { flavor, .. }
            | Self::NodeAffinity { flavor } => fingerprint(flavor),
            Self::UntoleratedTaint { flavor, key, value, effect } => fingerprint((flavor, key, value, effect)),
            Self::InsufficientQuota { flavor, resource, earlier, request, capacity } => {
                fingerprint((flavor, resource, [earlier, request, capacity].map(unit)))
            }
            Self::InsufficientUnusedQuota { flavor, resource, lacking } => {
                fingerprint((flavor, resource, unit(lacking)))
            }
            Self::NoRoomInTopology(_) => 0,
        };
        fingerprint((discriminant(self), subject))
    }
}

impl fmt::Display for PendingReason {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::FailedAdmissionChecks => f.write_str("The workload has failed admission checks"),
            Self::CohortCycle { cluster_queue } => write!(f, "ClusterQueue {cluster_queue} is inactive"),
            Self::NamespaceMismatch { is_capitalised } => {
                write!(
                    f,
                    "{}orkload namespace doesn't match ClusterQueue selector",
                    if *is_capitalised { 'W' } else { 'w' }
                )
            }
            Self::InvalidResources(errors) => f.write_str(errors),
            Self::Unassigned { pod_sets, targets } => {
                for (index, pod_set) in pod_sets.iter().enumerate() {
                    write!(f, "{}{pod_set}", if index == 0 { "" } else { "; " })?;
                }
                if *targets > 0 { write!(f, ". Pending the preemption of {targets} workload(s)") } else { Ok(()) }
            }
            Self::NoSite { pod_set, fault } => {
                write!(f, "failed to assign flavors to pod set {pod_set}: ")?;
                match fault {
                    SiteFault::NoneInQueue => {
                        f.write_str("workload requires Topology, but there is no TAS cache information")
                    }
                    SiteFault::NoneAssigned => f.write_str("no TAS flavor assigned"),
                    SiteFault::Several(flavors) => write!(f, "more than one TAS flavor assigned: {flavors}"),
                }
            }
            Self::Skipped(Skip::OverlappingTargets) => {
                f.write_str("Workload has overlapping preemption targets with another workload")
            }
            Self::Skipped(Skip::Unstorable) => {
                f.write_str("Failed to admit workload: its topology assignment is empty or has a negative count")
            }
            Self::Skipped(Skip::NoLongerFits) => {
                f.write_str("Workload no longer fits after processing another workload")
            }
        }
    }
}

impl fmt::Display for UnassignedPodSet {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut reasons: Vec<_> = self.reasons.iter().map(FlavorReason::to_string).collect();
        reasons.sort();
        write!(f, "couldn't assign flavors to pod set {}: {}", self.name, reasons.join(", "))
    }
}

impl fmt::Display for FlavorReason {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::ResourceUnavailable { resource } => write!(f, "resource {resource} unavailable in ClusterQueue"),
            Self::OnlyTopologyAware { flavor } => {
                write!(f, "Flavor {:?} supports only TopologyAwareScheduling", flavor.as_str())
            }
            Self::NotTopologyAware { flavor } => {
                write!(f, "Flavor {:?} does not support TopologyAwareScheduling", flavor.as_str())
            }
            Self::MissingLevel { flavor } => {
                write!(f, "Flavor {:?} does not contain the requested level", flavor.as_str())
            }
            Self::NotNominated { flavor, resource } => {
                write!(
                    f,
                    "skipping flavor {flavor} as it is not found in the nomination mapping for resource {resource}"
                )
            }
            Self::UntoleratedTaint { flavor, key, value, effect } => {
                write!(f, "untolerated taint {{{key} {value} {effect} <nil>}} in flavor {flavor}")
            }
            Self::NodeAffinity { flavor } => write!(f, "flavor {flavor} doesn't match node affinity"),
            Self::NotTheSlicesFlavor { flavor, original } => {
                write!(f, "could not assign {flavor} flavor since the original workload is assigned: {original}")
            }
            Self::InsufficientQuota { flavor, resource, earlier, request, capacity } => write!(
                f,
                "insufficient quota for {resource} in flavor {flavor}, previously considered podsets requests \
                 ({earlier}) + current podset request ({request}) > maximum capacity ({capacity})"
            ),
            Self::InsufficientUnusedQuota { flavor, resource, lacking } => {
                write!(f, "insufficient unused quota for {resource} in flavor {flavor}, {lacking} more needed")
            }
            Self::NoRoomInTopology(message) => f.write_str(message),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_amount_is_the_same_cause_and_another_flavor_is_not() {
        let digest = |flavor: &str, cpus: i64| {
            let (flavor, lacking) = (flavor.into(), Quantity::from_milli(cpus * 1000));
            let reasons = vec![FlavorReason::InsufficientUnusedQuota { flavor, resource: "cpu".into(), lacking }];
            let pod_sets = vec![UnassignedPodSet { name: "main".into(), reasons }];
            PendingStatus::new(PendingReason::Unassigned { pod_sets, targets: 0 }).digest
        };
        assert_eq!(digest("spot", 1).cause, digest("spot", 12).cause);
        assert_ne!(digest("spot", 1).message, digest("spot", 12).message);
        assert_ne!(digest("spot", 1).cause, digest("steady", 1).cause);
    }
}
