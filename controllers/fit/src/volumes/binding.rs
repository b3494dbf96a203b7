//! Whether a node can reach a pod's volumes, or get those that it still lacks.
//!
//! Upstream: `PreFilter` in `pkg/scheduler/framework/plugins/volumebinding/volume_binding.go`, and `FindPodVolumes` in
//! `binder.go` beside it.

use std::sync::Arc;

use towtank_objects::*;
use towtank_runtime::{Labels, View};

use super::{ClaimProblem, UnusableClaim, available_volumes, reserved_volume};
use crate::{NodeState, Rejection};

#[derive(Debug, Default)]
pub(super) struct PodVolumeClaims {
    /// Each with its volume, unless that is gone.
    pub bound: Vec<(Arc<PersistentVolumeClaim>, Option<Arc<PersistentVolume>>)>,
    /// The smallest first.
    pub delayed: Vec<DelayedClaim>,
}

/// One that waits for its first consumer.
#[derive(Debug)]
pub(super) struct DelayedClaim {
    pub claim: Arc<PersistentVolumeClaim>,
    pub class: Arc<StorageClass>,
    pub candidates: Vec<Arc<PersistentVolume>>,
    /// Where there is room for it, if its driver tells.
    pub room: Option<Vec<Arc<CsiStorageCapacity>>>,
}

/// What must be written before a pod can be bound to a node: each claim with its volume, or none if one is to be made.
pub type PodVolumes = Vec<(Arc<PersistentVolumeClaim>, Option<Arc<PersistentVolume>>)>;

/// A node can fail in several of these ways at once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct BindingConflicts {
    node_conflict: bool,
    bind_conflict: bool,
    not_enough_space: bool,
    pv_not_exist: bool,
}

impl BindingConflicts {
    pub(crate) fn reasons(self) -> Vec<String> {
        let reasons = [
            (self.node_conflict, "didn't match PersistentVolume's node affinity"),
            (self.bind_conflict, "didn't find available persistent volumes to bind"),
            (self.not_enough_space, "did not have enough free storage"),
            (self.pv_not_exist, "unavailable due to one or more pvc(s) bound to non-existent pv(s)"),
        ];
        reasons.into_iter().filter(|(holds, _)| *holds).map(|(_, reason)| format!("node(s) {reason}")).collect()
    }
}

impl PodVolumeClaims {
    pub fn of(storage: &Storage, pod: &Pod) -> Result<Self, UnusableClaim> {
        let (mut claims, mut immediate) = (Self::default(), None);
        for (name, volume) in pod.volume_claims() {
            let unusable = |problem| UnusableClaim::new(pod, &name, problem);
            let is_ephemeral = volume.ephemeral.is_some();
            let Some(claim) = storage.claims.find(pod.namespace(), &name) else {
                return Err(unusable(if is_ephemeral { ClaimProblem::NotYetMade } else { ClaimProblem::Absent }));
            };
            let class = storage.class_of(&claim).filter(|class| class.waits_for_consumer());
            if claim.status.phase == VolumePhase::Lost {
                return Err(unusable(ClaimProblem::Lost(claim.spec.volume_name.clone())));
            } else if claim.is_deleting() {
                return Err(unusable(ClaimProblem::Deleting));
            } else if is_ephemeral && !claim.is_for(pod) {
                return Err(unusable(ClaimProblem::NotOwned(pod.key())));
            } else if claim.is_fully_bound() {
                claims.bound.push((claim.clone(), storage.volume_of(&claim)));
            } else if let Some(class) = class.filter(|_| claim.spec.volume_name.is_empty()) {
                if !claims.delayed.iter().any(|known| known.claim.name() == claim.name()) {
                    claims.delayed.push(DelayedClaim::new(storage, claim, class));
                }
            } else {
                immediate.get_or_insert_with(|| unusable(ClaimProblem::UnboundImmediate));
            }
        }
        claims.delayed.sort_by_key(|delayed| delayed.claim.size());
        immediate.map_or(Ok(claims), Err)
    }

    pub fn find_pod_volumes(&self, node: &NodeState) -> Result<PodVolumes, Rejection> {
        let (labels, mut conflicts, mut chosen) = (node.labels(), BindingConflicts::default(), PodVolumes::new());
        match self.bound.iter().find(|(_, volume)| volume.as_ref().is_none_or(|volume| !volume.reaches(labels))) {
            Some((_, Some(_))) => conflicts.node_conflict = true,
            Some((_, None)) => conflicts.pv_not_exist = true,
            None => {}
        }
        for delayed in &self.delayed {
            let selected = delayed.claim.annotation(SELECTED_NODE);
            let is_free = |volume: &&Arc<PersistentVolume>| {
                !chosen.iter().any(|(_, taken)| taken.as_ref().is_some_and(|taken| taken.name() == volume.name()))
            };
            let mut candidates = delayed.candidates.iter().filter(|_| selected.is_none()).filter(is_free);
            let volume = candidates.find(|volume| volume.reaches(labels)).cloned();
            if volume.is_none() {
                conflicts.bind_conflict = selected.is_some_and(|it| it != node.name()) || !delayed.can_be_made(labels);
                conflicts.not_enough_space = !conflicts.bind_conflict && !delayed.has_room(labels);
                if conflicts.bind_conflict || conflicts.not_enough_space {
                    break;
                }
            }
            chosen.push((delayed.claim.clone(), volume));
        }
        if conflicts == BindingConflicts::default() { Ok(chosen) } else { Err(Rejection::VolumeBinding(conflicts)) }
    }
}

impl DelayedClaim {
    fn new(storage: &Storage, claim: Arc<PersistentVolumeClaim>, class: Arc<StorageClass>) -> Self {
        let reserved = reserved_volume(storage, &claim).filter(|volume| volume.class() == class.name());
        let candidates = reserved.map_or_else(|| available_volumes(storage, &claim), |volume| vec![volume]);
        let room = storage.driver(&class.provisioner).filter(|driver| driver.spec.storage_capacity).map(|_| {
            let mut capacities = storage.capacities(class.name());
            capacities.retain(|it| it.maximum_volume_size.or(it.capacity).is_some_and(|most| most >= claim.size()));
            capacities
        });
        Self { claim, class, candidates, room }
    }

    /// Whether it can get a volume there, were it the pod's only claim.
    pub fn suits(&self, node: &NodeState) -> bool {
        let labels = node.labels();
        match self.claim.annotation(SELECTED_NODE) {
            Some(selected) => selected == node.name(),
            None => {
                self.candidates.iter().any(|it| it.reaches(labels))
                    || (self.can_be_made(labels) && self.has_room(labels))
            }
        }
    }

    fn can_be_made(&self, node: &Labels) -> bool {
        self.class.provisioner != NO_PROVISIONER && self.class.allows(node)
    }

    fn has_room(&self, node: &Labels) -> bool {
        let reaches = |it: &Arc<CsiStorageCapacity>| it.node_topology.as_ref().is_some_and(|nodes| nodes.matches(node));
        self.room.as_ref().is_none_or(|room| room.iter().any(reaches))
    }
}
