//! Kubernetes' controllers of volumes and claims.

mod binder;
mod ephemeral;
mod protection;
mod sync_claim;
mod sync_volume;

use towtank_objects::{CLAIMS_AND_VOLUMES, PersistentVolume, PersistentVolumeClaim};
use towtank_runtime::{Manager, Object};

pub fn install(manager: &Manager) {
    manager.add_on_demand("persistentvolume-binder", CLAIMS_AND_VOLUMES, |_| true, binder::Binder::new);
    manager.add_on_demand(
        "pvc-protection",
        [PersistentVolumeClaim::RESOURCE],
        |_| true,
        protection::ClaimProtection::new,
    );
    manager.add_on_demand("pv-protection", [PersistentVolume::RESOURCE], |_| true, protection::VolumeProtection::new);
    manager.add("ephemeral-volume", ephemeral::EphemeralVolumes::new);
}
