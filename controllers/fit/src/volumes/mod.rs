//! The filters that a pod's volumes bring: `VolumeRestrictions`, `NodeVolumeLimits`, `VolumeBinding` and `VolumeZone`.
//!
//! Upstream: the folders of those names in `pkg/scheduler/framework/plugins`.

mod binding;
mod holds;
mod limits;
mod matching;

use std::sync::Arc;

use towtank_objects::*;
use towtank_runtime::{Labels, View};

use self::binding::PodVolumeClaims;
pub use self::{
    binding::{BindingConflicts, PodVolumes},
    holds::{ClaimProblem, UnusableClaim, VolumeHold},
    limits::{Attachable, attachable_volumes},
    matching::{VolumeMismatch, available_volumes, reserved_volume},
};
use crate::{Filters, NodeState, Plugin, Rejection, Snapshot};

/// Each label that confines a volume, with the node's label that can stand in for it.
const TOPOLOGY_LABELS: [(&str, &str); 4] = [
    ("failure-domain.beta.kubernetes.io/zone", ZONE_LABEL),
    ("failure-domain.beta.kubernetes.io/region", REGION_LABEL),
    (ZONE_LABEL, ZONE_LABEL),
    (REGION_LABEL, REGION_LABEL),
];
const REGION_LABEL: &str = "topology.kubernetes.io/region";

/// What is known of one pod's volumes. Make a new one when a storage object changes.
#[derive(Clone)]
pub struct VolumeState {
    facts: Arc<Facts>,
    /// How often other pods use one of its `ReadWriteOncePod` claims.
    conflicts: i64,
}

/// What a plugin that is switched off would read is left empty.
struct Facts {
    storage: Arc<Storage>,
    pod: Arc<Pod>,
    unusable: Option<UnusableClaim>,
    minds_inline_disks: bool,
    read_write_once_pod: Vec<String>,
    attachable: Attachable,
    claims: PodVolumeClaims,
    /// The volumes that have topology labels.
    labelled: Vec<Arc<PersistentVolume>>,
}

impl VolumeState {
    /// Nothing for a pod whose volumes can be anywhere.
    pub(crate) fn new(snapshot: &Snapshot, pod: &Arc<Pod>, filters: &Filters) -> Option<Self> {
        let storage = snapshot.storage().filter(|_| pod.spec.volumes.iter().any(Volume::is_persistent))?;
        let mut facts = Facts {
            storage: storage.clone(),
            pod: pod.clone(),
            unusable: None,
            minds_inline_disks: false,
            read_write_once_pod: Vec::new(),
            attachable: Attachable::new(),
            claims: PodVolumeClaims::default(),
            labelled: Vec::new(),
        };
        facts.unusable = facts.pre_filter(filters).err();
        let mut state = Self { facts: Arc::new(facts), conflicts: 0 };
        if !state.facts.read_write_once_pod.is_empty() {
            snapshot.pods().for_each(|(other, _)| state.count(other, 1));
        }
        Some(state)
    }

    /// The claim that keeps the pod off every node.
    pub fn unusable_claim(&self) -> Option<&UnusableClaim> {
        self.facts.unusable.as_ref()
    }

    /// The node must have passed the filters.
    pub fn pod_volumes(&self, node: &NodeState) -> PodVolumes {
        self.facts.claims.find_pod_volumes(node).unwrap_or_default()
    }

    pub(crate) fn count(&mut self, other: &Pod, by: i64) {
        self.conflicts += by * self.facts.contested_with(other).count() as i64;
    }

    pub(crate) fn check(&self, plugin: Plugin, node: &NodeState) -> Result<(), Rejection> {
        let facts = &*self.facts;
        let shares_disk = || facts.minds_inline_disks && node.pods().iter().any(|it| facts.shared_disk(it).is_some());
        let is_in_zone = || facts.labelled.iter().all(|volume| is_in_zone_of(volume, node.labels()));
        match plugin {
            Plugin::VolumeRestrictions if shares_disk() => Err(Rejection::DiskConflict),
            Plugin::VolumeRestrictions if self.conflicts > 0 => Err(Rejection::ReadWriteOncePodConflict),
            Plugin::NodeVolumeLimits if limits::exceeded(&facts.storage, &facts.attachable, node).is_some() => {
                Err(Rejection::NodeVolumeLimits)
            }
            Plugin::VolumeBinding => facts.claims.find_pod_volumes(node).map(drop),
            Plugin::VolumeZone if !is_in_zone() => Err(Rejection::VolumeZone),
            _ => Ok(()),
        }
    }
}

impl Facts {
    fn pre_filter(&mut self, filters: &Filters) -> Result<(), UnusableClaim> {
        let (storage, pod) = (&*self.storage, &*self.pod);
        let named = || {
            let sources = pod.spec.volumes.iter().filter_map(|volume| volume.persistent_volume_claim.as_ref());
            sources.map(|ClaimSource { claim_name }| {
                let claim = storage.claims.find(pod.namespace(), claim_name);
                claim.ok_or_else(|| UnusableClaim::new(pod, claim_name, ClaimProblem::Absent))
            })
        };
        if filters.pre_filters.contains(&Plugin::VolumeRestrictions) {
            self.minds_inline_disks = pod.spec.volumes.iter().any(|it| it.inline_disks().iter().any(Option::is_some));
            for claim in named() {
                let claim = claim?;
                if claim.spec.access_modes.iter().any(|mode| mode == "ReadWriteOncePod") {
                    self.read_write_once_pod.push(claim.name().to_owned());
                }
            }
        }
        if filters.pre_filters.contains(&Plugin::NodeVolumeLimits) {
            self.attachable = attachable_volumes(storage, [pod]);
        }
        if filters.pre_filters.contains(&Plugin::VolumeBinding) {
            self.claims = PodVolumeClaims::of(storage, pod)?;
        }
        for claim in named().filter(|_| filters.pre_filters.contains(&Plugin::VolumeZone)) {
            let claim = claim?;
            let problem = match storage.volume_of(&claim) {
                Some(volume) => {
                    let is_labelled = TOPOLOGY_LABELS.iter().any(|(key, _)| volume.label(key).is_some());
                    self.labelled.extend(is_labelled.then_some(volume));
                    continue;
                }
                None if !claim.spec.volume_name.is_empty() => {
                    ClaimProblem::VolumeAbsent(claim.spec.volume_name.clone())
                }
                None if storage.class_of(&claim).is_some_and(|class| class.waits_for_consumer()) => continue,
                None => ClaimProblem::NoVolumeName,
            };
            return Err(UnusableClaim::new(pod, claim.name(), problem));
        }
        Ok(())
    }

    /// Its `ReadWriteOncePod` claims that another pod uses.
    fn contested_with<'a>(&'a self, other: &'a Pod) -> impl Iterator<Item = &'a String> {
        let uses = |name: &&String| {
            let mut sources = other.spec.volumes.iter().filter_map(|volume| volume.persistent_volume_claim.as_ref());
            other.namespace() == self.pod.namespace() && sources.any(|source| source.claim_name == **name)
        };
        self.read_write_once_pod.iter().filter(uses)
    }

    /// A disk that both pods name in their specs, and cannot share.
    fn shared_disk(&self, other: &Pod) -> Option<&DiskSource> {
        let clashes = |source: usize, own: &DiskSource, theirs: &DiskSource| {
            // The first source is EBS, which is not shared even for reading.
            (own.volume_handle == theirs.volume_handle && own.pool == theirs.pool)
                && (own.monitors.is_empty() || own.monitors.iter().any(|it| theirs.monitors.contains(it)))
                && (source == 0 || !(own.read_only && theirs.read_only))
        };
        self.pod.spec.volumes.iter().flat_map(|it| it.inline_disks().into_iter().enumerate()).find_map(
            |(source, own)| {
                let mut theirs = other.spec.volumes.iter().filter_map(|volume| volume.inline_disks()[source]);
                own.filter(|own| theirs.any(|theirs| clashes(source, own, theirs)))
            },
        )
    }
}

pub(crate) fn topology_labels(volume: &PersistentVolume) -> [Option<String>; 4] {
    TOPOLOGY_LABELS.map(|(key, _)| volume.label(key).map(str::to_owned))
}

/// A node without any topology label is taken to be in a cluster of one zone.
fn is_in_zone_of(volume: &PersistentVolume, node: &Labels) -> bool {
    TOPOLOGY_LABELS.iter().all(|(key, _)| !node.contains_key(key))
        || TOPOLOGY_LABELS.iter().all(|(key, current)| {
            let own = node.get(key).or(node.get(current));
            volume.label(key).is_none_or(|allowed| allowed.split("__").any(|value| Some(value.trim()) == own))
        })
}

/// The volumes that decide where a pod can run, for its [`SchedulingKey`](crate::SchedulingKey).
pub(crate) struct PersistentVolumesOf<'a>(pub &'a Pod);

impl PartialEq for PersistentVolumesOf<'_> {
    fn eq(&self, other: &Self) -> bool {
        let [own, theirs] = [self.0, other.0].map(|pod| pod.spec.volumes.iter().filter(|it| it.is_persistent()));
        // The claim of an ephemeral volume is the pod's alone.
        own.clone().eq(theirs) && (own.clone().all(|it| it.ephemeral.is_none()) || self.0.uid() == other.0.uid())
    }
}
