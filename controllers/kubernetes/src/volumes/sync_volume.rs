//! What is to become of a volume.
//!
//! Upstream: `syncVolume` and `reclaimVolume` in `pkg/controller/volume/persistentvolume/pv_controller.go`.

use towtank_objects::*;
use towtank_runtime::{Key, View};

#[derive(Debug, PartialEq)]
pub enum VolumeStep {
    Enter(VolumePhase),
    /// The claim has yet to name it.
    Complete(Key),
    /// Its claim has another volume.
    Unbind,
    Recycle,
    Delete,
    /// With the Event's reason and message.
    Fail(&'static str, String),
    Rest,
}

pub fn next_step(storage: &Storage, volume: &PersistentVolume) -> VolumeStep {
    let Some(named) = volume.spec.claim_ref.as_ref().filter(|named| !named.uid.is_empty()) else {
        return VolumeStep::Enter(VolumePhase::Available);
    };
    let is_disposable =
        volume.annotation(PROVISIONED_BY).is_some() && volume.spec.persistent_volume_reclaim_policy == "Delete";
    match storage.claims.get(&named.key()).filter(|claim| claim.uid() == named.uid) {
        Some(claim) if claim.spec.volume_name.is_empty() => VolumeStep::Complete(claim.key()),
        Some(claim) if claim.spec.volume_name == volume.name() => VolumeStep::Enter(VolumePhase::Bound),
        Some(_) if !is_disposable => VolumeStep::Unbind,
        _ if matches!(volume.status.phase, VolumePhase::Released | VolumePhase::Failed) => reclaim(volume),
        _ => VolumeStep::Enter(VolumePhase::Released),
    }
}

fn reclaim(volume: &PersistentVolume) -> VolumeStep {
    let spec = &volume.spec;
    let is_external = volume.annotation(PROVISIONED_BY).is_some_and(|name| !name.starts_with("kubernetes.io/"));
    let failure = match (spec.persistent_volume_reclaim_policy.as_str(), &spec.host_path) {
        ("Recycle", path) if path.is_some() || spec.nfs.is_some() => return VolumeStep::Recycle,
        ("Recycle", _) => {
            return VolumeStep::Fail("VolumeFailedRecycle", "No recycler plugin found for the volume!".into());
        }
        // Its driver deletes it.
        ("Delete", _) if is_external || volume.disk().is_some() => return VolumeStep::Rest,
        ("Delete", Some(HostPath { path })) if path.split_once("/tmp/").is_some_and(|(_, rest)| !rest.is_empty()) => {
            return VolumeStep::Delete;
        }
        ("Delete", Some(HostPath { path })) => {
            format!("host_path deleter only supports /tmp/.+ but received provided {path}")
        }
        ("Delete", None) => format!(
            "error getting deleter volume plugin for volume {:?}: no deletable volume plugin matched",
            volume.name()
        ),
        _ => return VolumeStep::Rest,
    };
    VolumeStep::Fail("VolumeFailedDelete", failure)
}
