//! Which claim or volume holds a pod back. The scheduler's own message names none.

use std::{fmt, sync::Arc};

use towtank_objects::*;
use towtank_runtime::{Key, View, labels::Requirement};

use super::{TOPOLOGY_LABELS, VolumeState, is_in_zone_of, limits};
use crate::{NodeState, Rejection, Snapshot};

/// A claim for which no node will do. It displays as upstream's message.
#[derive(Clone, Debug, PartialEq)]
pub struct UnusableClaim {
    pub claim: Key,
    pub problem: ClaimProblem,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ClaimProblem {
    Absent,
    NotYetMade,
    /// With its volume's name, as has the next.
    Lost(String),
    VolumeAbsent(String),
    Deleting,
    /// With the pod.
    NotOwned(Key),
    UnboundImmediate,
    NoVolumeName,
}

impl UnusableClaim {
    pub(super) fn new(pod: &Pod, claim: &str, problem: ClaimProblem) -> Self {
        Self { claim: Key::new(pod.namespace(), claim), problem }
    }
}

impl fmt::Display for UnusableClaim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.claim.name.as_str();
        match &self.problem {
            ClaimProblem::Absent => write!(f, "persistentvolumeclaim {name:?} not found"),
            ClaimProblem::NotYetMade => {
                write!(f, "waiting for ephemeral volume controller to create the persistentvolumeclaim {name:?}")
            }
            ClaimProblem::Lost(volume) => {
                write!(f, "persistentvolumeclaim {name:?} bound to non-existent persistentvolume {volume:?}")
            }
            ClaimProblem::VolumeAbsent(volume) => write!(f, "persistentvolume {volume:?} not found"),
            ClaimProblem::Deleting => write!(f, "persistentvolumeclaim {name:?} is being deleted"),
            ClaimProblem::NotOwned(pod) => {
                write!(f, "PVC {} was not created for pod {pod} (pod is not owner)", self.claim)
            }
            ClaimProblem::UnboundImmediate => f.write_str("pod has unbound immediate PersistentVolumeClaims"),
            ClaimProblem::NoVolumeName => f.write_str("PersistentVolume had no name"),
        }
    }
}

#[derive(Clone, Debug)]
pub enum VolumeHold {
    Unusable(UnusableClaim),
    /// A bound volume that some nodes cannot reach.
    Confined {
        claim: Key,
        volume: Arc<PersistentVolume>,
    },
    /// A claim that waits for its first consumer, with how many free volumes suit it.
    Unprovided {
        claim: Arc<PersistentVolumeClaim>,
        class: Arc<StorageClass>,
        volumes: usize,
        lacks_room: bool,
    },
    InUse {
        claim: Key,
        by: Key,
    },
    DiskInUse {
        disk: String,
        by: Key,
    },
    AttachLimit {
        driver: String,
        node: String,
        limit: usize,
    },
}

impl VolumeState {
    /// What lies behind these rejections, each of the node in that slot.
    pub fn holds(&self, snapshot: &Snapshot, rejected: &[(usize, Rejection)]) -> Vec<VolumeHold> {
        let facts = &*self.facts;
        if let Some(unusable) = &facts.unusable {
            return vec![VolumeHold::Unusable(unusable.clone())];
        }
        let nodes = |is_it: fn(Rejection) -> bool| -> Vec<&NodeState> {
            rejected.iter().filter(|(_, it)| is_it(*it)).map(|(slot, _)| snapshot.at(*slot)).collect()
        };
        let mut holds = Vec::new();
        // A volume matters even if the nodes that it rules out have failed an earlier filter.
        let bound = facts.claims.bound.iter().filter_map(|(claim, volume)| Some((claim, volume.as_ref()?)));
        for (claim, volume) in bound {
            let reaches = |node: &Arc<NodeState>| volume.reaches(node.labels()) && is_in_zone_of(volume, node.labels());
            if !snapshot.nodes().all(reaches) || (snapshot.is_empty() && !places(volume).is_empty()) {
                holds.push(VolumeHold::Confined { claim: claim.key(), volume: volume.clone() });
            }
        }
        let unprovided = nodes(|it| matches!(it, Rejection::VolumeBinding(_)));
        for delayed in &facts.claims.delayed {
            let is_confined = snapshot.is_empty() && !delayed.class.allowed_topologies.is_empty();
            if is_confined || unprovided.iter().any(|node| !delayed.suits(node)) {
                let (claim, class, volumes) = (delayed.claim.clone(), delayed.class.clone(), delayed.candidates.len());
                holds.push(VolumeHold::Unprovided { claim, class, volumes, lacks_room: delayed.room.is_some() });
            }
        }
        for (other, _) in snapshot.pods().take_while(|_| self.conflicts > 0) {
            let in_use =
                |name: &String| VolumeHold::InUse { claim: Key::new(other.namespace(), name), by: other.key() };
            holds.extend(facts.contested_with(other).map(in_use));
        }
        let mut neighbours = nodes(|it| it == Rejection::DiskConflict).into_iter().flat_map(NodeState::pods);
        holds.extend(neighbours.find_map(|other| {
            Some(VolumeHold::DiskInUse { disk: facts.shared_disk(other)?.volume_handle.clone(), by: other.key() })
        }));
        holds.extend(nodes(|it| it == Rejection::NodeVolumeLimits).first().and_then(|node| {
            let (driver, limit) = limits::exceeded(&facts.storage, &facts.attachable, node)?;
            Some(VolumeHold::AttachLimit { driver: driver.to_owned(), node: node.name().to_owned(), limit })
        }));
        holds
    }
}

impl VolumeHold {
    /// Whether they say the same of two pods of one kin, each of its own claim.
    pub fn is_like(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Confined { volume: a, .. }, Self::Confined { volume: b, .. }) => places(a) == places(b),
            (
                Self::Unprovided { claim, class, volumes, lacks_room },
                Self::Unprovided { claim: its_claim, class: its_class, volumes: its_volumes, lacks_room: lacks_too },
            ) => {
                (&claim.spec, claim.annotation(SELECTED_NODE)) == (&its_claim.spec, its_claim.annotation(SELECTED_NODE))
                    && Arc::ptr_eq(class, its_class)
                    && (volumes, lacks_room) == (its_volumes, lacks_too)
            }
            _ => self.to_string() == other.to_string(),
        }
    }

    /// The claim whose own verdict may say more.
    pub fn claim(&self) -> Option<Key> {
        match self {
            Self::Unusable(unusable) => Some(unusable.claim.clone()),
            Self::Unprovided { claim, .. } if claim.annotation(SELECTED_NODE).is_some() => Some(claim.key()),
            _ => None,
        }
    }
}

impl fmt::Display for VolumeHold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unusable(UnusableClaim { claim, problem }) => {
                let state = match problem {
                    ClaimProblem::Absent | ClaimProblem::NotYetMade => "does not exist",
                    ClaimProblem::Lost(_) | ClaimProblem::VolumeAbsent(_) => "has lost its volume",
                    ClaimProblem::Deleting => "is being deleted",
                    ClaimProblem::NotOwned(_) => "belongs to something else",
                    ClaimProblem::UnboundImmediate | ClaimProblem::NoVolumeName => "is not bound",
                };
                write!(f, "its claim {claim} {state}")
            }
            Self::Confined { claim, volume } => {
                write!(f, "its claim {claim} has the volume {}, which is only {}", volume.name(), places(volume))
            }
            Self::Unprovided { claim, class, volumes, lacks_room } => {
                write!(f, "its claim {} ", claim.key())?;
                if let Some(node) = claim.annotation(SELECTED_NODE) {
                    return write!(f, "is being provisioned for {node}");
                }
                match volumes {
                    0 => write!(f, "finds no free volume of {}", claim.size()),
                    _ => write!(f, "suits only volumes that lie elsewhere"),
                }?;
                write!(f, ", and the class {} makes ", class.name())?;
                let terms: Vec<String> = class.allowed_topologies.iter().map(|it| spell(&it.requirements())).collect();
                match () {
                    () if class.provisioner == NO_PROVISIONER => f.write_str("none"),
                    () if terms.is_empty() => f.write_str("one only where a CSIStorageCapacity has room"),
                    () if *lacks_room => write!(f, "one only {}, if there is room", terms.join(" or ")),
                    () => write!(f, "one only {}", terms.join(" or ")),
                }
            }
            Self::InUse { claim, by } => write!(f, "its claim {claim} is ReadWriteOncePod, and Pod {by} uses it"),
            Self::DiskInUse { disk, by } => write!(f, "Pod {by} uses its disk {disk}"),
            Self::AttachLimit { driver, node, limit } => {
                write!(f, "its volumes would take {node} over its limit of {limit} for {driver}")
            }
        }
    }
}

/// `in zone a or in zone b`; empty for a volume that can be anywhere.
fn places(volume: &PersistentVolume) -> String {
    let terms = volume.spec.node_affinity.required.iter().flat_map(|required| &required.node_selector_terms);
    let affinity: Vec<String> = terms.map(|term| spell(&term.match_expressions)).collect();
    let labelled = TOPOLOGY_LABELS.iter().filter_map(|(key, current)| {
        let scope = if *current == ZONE_LABEL { "zone" } else { "region" };
        Some(format!("in {scope} {}", volume.label(key)?.replace("__", " or ")))
    });
    let mut all: Vec<String> = Some(affinity.join(" or ")).into_iter().chain(labelled).collect();
    all.retain(|place| !place.is_empty());
    all.dedup();
    all.join(" and ")
}

fn spell(requirements: &[Requirement]) -> String {
    let each = requirements.iter().map(|Requirement { key, operator, values }| {
        let values = values.join(" or ");
        match (operator, key.as_str()) {
            (towtank_runtime::labels::Operator::In, HOSTNAME_LABEL) => format!("on {values}"),
            (towtank_runtime::labels::Operator::In, _) if key.ends_with("/zone") => format!("in zone {values}"),
            _ => format!("where {key} {operator:?} {values}").trim_end().to_owned(),
        }
    });
    each.collect::<Vec<_>>().join(" and ")
}
