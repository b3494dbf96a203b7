//! Which volume suits a claim.
//!
//! Upstream: `FindMatchingVolume` in component-helpers' `storage/volume/pv_helpers.go`, and `checkVolumeSatisfyClaim` in
//! `pkg/controller/volume/persistentvolume/pv_controller.go`.

use std::{fmt, sync::Arc};

use towtank_objects::{PersistentVolume, PersistentVolumeClaim, Storage, UNPAIRED, VolumePhase};
use towtank_runtime::View;

#[derive(Clone, Debug, PartialEq)]
pub enum VolumeMismatch {
    Deleting(String),
    TooSmall,
    Class,
    AttributesClass,
    VolumeMode,
    AccessMode,
}

impl VolumeMismatch {
    pub fn between(volume: &PersistentVolume, claim: &PersistentVolumeClaim) -> Option<Self> {
        Self::all(volume, claim).next()
    }

    fn all(volume: &PersistentVolume, claim: &PersistentVolumeClaim) -> impl Iterator<Item = Self> {
        let (has, wants) = (&volume.spec, &claim.spec);
        let mismatches = [
            volume.is_deleting().then(|| Self::Deleting(volume.name().to_owned())),
            (has.capacity.storage < claim.size()).then_some(Self::TooSmall),
            (volume.class() != claim.class().unwrap_or_default()).then_some(Self::Class),
            (has.volume_attributes_class_name != wants.volume_attributes_class_name).then_some(Self::AttributesClass),
            ((has.volume_mode == "Block") != (wants.volume_mode == "Block")).then_some(Self::VolumeMode),
            wants.access_modes.iter().any(|mode| !has.access_modes.contains(mode)).then_some(Self::AccessMode),
        ];
        mismatches.into_iter().flatten()
    }
}

impl fmt::Display for VolumeMismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Deleting(name) => return write!(f, "the volume is marked for deletion {name:?}"),
            Self::TooSmall => "requested PV is too small",
            Self::Class => "storageClassName does not match",
            Self::AttributesClass => "volumeAttributesClassName does not match",
            Self::VolumeMode => "incompatible volumeMode",
            Self::AccessMode => "incompatible accessMode",
        })
    }
}

/// The volume that names the claim. It need be neither of its class nor chosen by its selector.
pub fn reserved_volume(storage: &Storage, claim: &PersistentVolumeClaim) -> Option<Arc<PersistentVolume>> {
    let suits = |volume: &PersistentVolume| VolumeMismatch::all(volume, claim).all(|it| it == VolumeMismatch::Class);
    storage.volumes.linked_to(claim.name()).into_iter().find(|volume| volume.names(claim) && suits(volume))
}

/// The free volumes that suit the claim, the smallest first.
pub fn available_volumes(storage: &Storage, claim: &PersistentVolumeClaim) -> Vec<Arc<PersistentVolume>> {
    let mut volumes = storage.volumes.linked_to(UNPAIRED);
    volumes.retain(|volume| {
        volume.status.phase == VolumePhase::Available
            && VolumeMismatch::between(volume, claim).is_none()
            && claim.spec.selector.as_ref().is_none_or(|selector| selector.matches(&volume.metadata.labels))
    });
    volumes.sort_by_key(|volume| volume.spec.capacity.storage);
    volumes
}
