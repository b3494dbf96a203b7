//! What a Workload's own status does not say of its wait.

use std::fmt;

use towtank_runtime::{Quantity, json::Text};

use super::{Absence, Ceiling, Few, Gaps, Protection, Share, Title};
use crate::pending::FlavorReason;

#[derive(Clone, Debug)]
pub enum Hindrance {
    Ceiling(Ceiling),
    /// Each flavor has too little of it unused, and together they would have enough.
    SpreadOverFlavors {
        resource: Text,
    },

    // What Kueue's message leaves out, as that stops at the first fault.
    AlsoInvalid(String),
    AlsoUncovered(Vec<Text>),
    AlsoTooLarge {
        request: Quantity,
        ceiling: Ceiling,
    },
    /// With the pod set, if there are several.
    AlsoMismatched {
        pod_set: Option<Text>,
        reason: FlavorReason,
    },

    // Preemption.
    /// A request above the nominal quota is not even considered for preemption.
    AboveNominal {
        resource: Text,
        flavor: Text,
        request: Quantity,
        nominal: Quantity,
        is_fair: bool,
    },
    Protected {
        holders: Few<Title>,
        by: Protection,
    },
    MoreProtected(usize),
    TooLittleQuota {
        victims: Few<Title>,
        lacking: Quantity,
        resource: Text,
        flavor: Text,
    },
    TooLittleRoom {
        victims: Few<Title>,
        gaps: Gaps,
    },
    AwaitsVictims(Few<Title>),
    /// The flavor that it was given has no victims, and this one has.
    FlavorPassedOver {
        flavor: Text,
        victims: Few<Title>,
    },
    /// The class that gives it its priority, if any, and a class of its pods that does not.
    PrioritySource {
        class: Option<String>,
        of_pods: Option<String>,
    },

    // Placement.
    UnknownLevel {
        flavor: Text,
        levels: Vec<String>,
    },
    NoNodes {
        flavor: Text,
    },
    LeftOut {
        flavor: Text,
        nodes: Few<Text>,
        why: Absence,
    },
    /// With `is_vacant`, the gaps are those that no Workload could widen by leaving.
    NoRoom {
        flavor: Text,
        gaps: Gaps,
        is_vacant: bool,
    },
    Bystanders {
        resource: Text,
        takers: Few<Share>,
    },
    Tenants {
        resource: Text,
        takers: Few<Share>,
    },
    /// The second pass counts the quota that the Workload holds against it.
    QuotaAskedTwice,

    // Its turn.
    KeptForHead {
        head: Title,
        queue: Text,
        preempts: bool,
        message: String,
    },
    Unready(Few<Title>),
    /// With that LocalQueue of the head.
    UsedMore(Text),
    NotRetried {
        preempts: bool,
    },
}

impl Hindrance {
    pub fn is_about_priority(&self) -> bool {
        matches!(self, Self::Protected { by: Protection::Priority { .. } | Protection::NotNewer { .. }, .. })
    }
}

impl fmt::Display for Hindrance {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Ceiling(ceiling) => ceiling.fmt(f),
            Self::SpreadOverFlavors { resource } => write!(
                f,
                "its flavors have enough {resource} only together: a pod set takes all of a resource group from one"
            ),
            Self::AlsoInvalid(errors) => write!(f, "besides, {errors}"),
            Self::AlsoUncovered(resources) => {
                let resources = Vec::from_iter(resources.iter().map(Text::as_str)).join(", ");
                write!(f, "besides, it asks for {resources}, which the coveredResources of its ClusterQueue lack")
            }
            Self::AlsoTooLarge { request, ceiling } => {
                write!(f, "besides, it needs {request} {}, more than it can ever have: {ceiling}", ceiling.resource)
            }
            Self::AlsoMismatched { pod_set: None, reason } => write!(f, "besides, {reason}"),
            Self::AlsoMismatched { pod_set: Some(name), reason } => write!(f, "besides, for pod set {name}: {reason}"),
            Self::AboveNominal { resource, flavor, request, nominal, is_fair } => write!(
                f,
                "it preempts nothing in flavor {flavor}, not even in its own queue: it would have to borrow, as \
                 {request} {resource} is above its nominalQuota of {nominal}, and {} is Never",
                if *is_fair { "reclaimWithinCohort" } else { "borrowWithinCohort" }
            ),
            Self::Protected { holders, by } => write!(f, "it may not preempt {holders}: {by}"),
            Self::MoreProtected(count) => write!(f, "nor may it preempt {count} more"),
            Self::TooLittleQuota { victims, lacking, resource, flavor } => write!(
                f,
                "it may preempt {victims}, but does not: it would still lack {lacking} {resource} in flavor {flavor}"
            ),
            Self::TooLittleRoom { victims, gaps } => {
                write!(f, "it may preempt {victims}, but does not, as evictions would free ")?;
                match gaps.is_scattered {
                    true => write!(f, "{} only on different nodes: {gaps}", gaps.resource),
                    false => write!(f, "too little room: {gaps}"),
                }
            }
            Self::AwaitsVictims(victims) => {
                write!(f, "it waits for the preempted {victims} to stop and give up the quota")
            }
            Self::FlavorPassedOver { flavor, victims } => write!(
                f,
                "preempting {victims} would free the quota in flavor {flavor}, but flavorFungibility ranks \
                 another flavor higher, where no eviction helps"
            ),
            Self::PrioritySource { class, of_pods } => {
                match class {
                    Some(class) => write!(f, "its priority is that of {class}")?,
                    None => f.write_str("its Workload has no priority class")?,
                }
                of_pods.iter().try_for_each(|class| write!(f, "; its pods' PriorityClass {class} does not count here"))
            }
            Self::UnknownLevel { flavor, levels } => {
                write!(f, "the Topology of flavor {flavor} has only the levels {}", levels.join(", "))
            }
            Self::NoNodes { flavor } => {
                write!(f, "flavor {flavor} has no node that it may use, and a topology counts only nodes that exist")
            }
            Self::LeftOut { flavor, nodes, why } => f.write_str(&why.line(flavor, nodes)),
            Self::NoRoom { flavor, gaps, is_vacant: true } => {
                write!(f, "the nodes of flavor {flavor} would not hold it even with no Workload on them: {gaps}")
            }
            Self::NoRoom { flavor, gaps, .. } => write!(f, "on the nodes of flavor {flavor} {gaps}"),
            Self::Bystanders { resource, takers } => {
                write!(f, "pods that Kueue did not place, and cannot preempt, take {resource} there: {takers}")
            }
            Self::Tenants { resource, takers } => write!(f, "Workloads take {resource} there: {takers}"),
            Self::QuotaAskedTwice => f.write_str(
                "this release of Kueue asks for the quota again before it places the pods, on top of what they hold",
            ),
            Self::KeptForHead { head, queue, preempts, message } => {
                write!(f, "{head}, the blocked head of ClusterQueue {queue}, goes first in each cycle, and ")?;
                match preempts {
                    true => f.write_str("what it needs is kept for it while its victims stop"),
                    false => write!(
                        f,
                        "unused quota is kept for it, as that queue's reclaimWithinCohort is not Any. It waits: {message}"
                    ),
                }
            }
            Self::Unready(holders) => write!(f, "the pods of {holders} are not all ready"),
            Self::UsedMore(local_queue) => {
                write!(f, "admission fair sharing puts LocalQueue {local_queue} first, which has used less of late")
            }
            Self::NotRetried { preempts } => write!(
                f,
                "it would fit now{}, but Kueue has not tried it again: it does when quota is freed in the same \
                 cohort, or a queue or a node changes",
                if *preempts { " by preempting" } else { "" }
            ),
        }
    }
}
