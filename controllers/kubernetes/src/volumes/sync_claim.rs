//! What is to become of a claim.
//!
//! Upstream: `syncUnboundClaim`, `syncBoundClaim` and `provisionClaim` in
//! `pkg/controller/volume/persistentvolume/pv_controller.go`.

use std::{cmp::Reverse, sync::Arc};

use towtank_fit::{VolumeMismatch, available_volumes, reserved_volume};
use towtank_objects::*;
use towtank_runtime::{EventType, View, journal::Reason};

pub enum ClaimStep {
    Bind(Arc<PersistentVolume>),
    AssignClass(Arc<StorageClass>),
    Wait(Unbound),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Unbound {
    /// With the pods that use it and have no node.
    ForConsumer(Vec<String>),
    /// With the CSI driver, and whether it has taken over from an in-tree provisioner.
    ForProvisioner {
        driver: String,
        is_migrated: bool,
    },
    NoClass {
        wants_none: bool,
    },
    ClassAbsent(String),
    NoPlugin(String),
    VolumeAbsent(String),
    Mismatch(String, VolumeMismatch),
    Taken(String),
    LostReference,
    LostVolume(String),
    Misbound(String),
}

pub fn next_step(storage: &Storage, claim: &PersistentVolumeClaim, users: &ClaimUsers) -> ClaimStep {
    let (name, was_bound) = (claim.spec.volume_name.clone(), claim.annotation(BIND_COMPLETED).is_some());
    ClaimStep::Wait(match (storage.volume_of(claim), was_bound) {
        (None, false) if name.is_empty() => return find_volume(storage, claim, users),
        (None, false) => Unbound::VolumeAbsent(name),
        (None, true) if name.is_empty() => Unbound::LostReference,
        (None, true) => Unbound::LostVolume(name),
        (Some(volume), _) if volume.names(claim) => return ClaimStep::Bind(volume),
        (Some(volume), _) if volume.spec.claim_ref.is_none() => match VolumeMismatch::between(&volume, claim) {
            Some(mismatch) if !was_bound => Unbound::Mismatch(name, mismatch),
            _ => return ClaimStep::Bind(volume),
        },
        (Some(_), false) => Unbound::Taken(name),
        (Some(_), true) => Unbound::Misbound(name),
    })
}

fn find_volume(storage: &Storage, claim: &PersistentVolumeClaim, users: &ClaimUsers) -> ClaimStep {
    let class = storage.class_of(claim);
    let is_delayed = class.as_ref().is_some_and(|class| class.waits_for_consumer());
    // A volume with more access modes than are needed is taken only if no other will do.
    let best = || available_volumes(storage, claim).into_iter().min_by_key(|volume| volume.spec.access_modes.len());
    if let Some(volume) = reserved_volume(storage, claim).or_else(|| if is_delayed { None } else { best() }) {
        return ClaimStep::Bind(volume);
    }
    ClaimStep::Wait(match (claim.class(), class) {
        (None, _) => {
            match storage.classes().into_iter().filter(|it| it.is_default()).min_by_key(|it| Reverse(it.created())) {
                Some(newest) => return ClaimStep::AssignClass(newest),
                None => Unbound::NoClass { wants_none: false },
            }
        }
        (Some(""), _) => Unbound::NoClass { wants_none: true },
        (Some(name), None) => Unbound::ClassAbsent(name.to_owned()),
        _ if is_delayed && claim.annotation(SELECTED_NODE).is_none() => {
            let pods = users.of(&claim.key()).into_iter().filter(|pod| !pod.is_bound() && !pod.is_finished());
            Unbound::ForConsumer(pods.map(|pod| pod.name().to_owned()).collect())
        }
        (_, Some(class)) if class.driver().starts_with("kubernetes.io/") => {
            Unbound::NoPlugin(class.provisioner.clone())
        }
        (_, Some(class)) => Unbound::ForProvisioner {
            driver: class.driver().to_owned(),
            is_migrated: class.driver() != class.provisioner,
        },
    })
}

impl Unbound {
    pub fn phase(&self) -> VolumePhase {
        match self {
            Self::LostReference | Self::LostVolume(_) | Self::Misbound(_) => VolumePhase::Lost,
            _ => VolumePhase::Pending,
        }
    }

    pub fn event(&self) -> Option<(EventType, &'static str, String)> {
        use EventType::{Normal, Warning};
        Some(match self {
            Self::ForConsumer(pods) if pods.is_empty() => {
                (Normal, "WaitForFirstConsumer", "waiting for first consumer to be created before binding".into())
            }
            Self::ForConsumer(pods) => {
                let noun = if pods.len() > 1 { "pods" } else { "pod" };
                (Normal, "WaitForPodScheduled", format!("waiting for {noun} {} to be scheduled", pods.join(",")))
            }
            Self::ForProvisioner { driver, .. } => (
                Normal,
                "ExternalProvisioning",
                format!(
                    "Waiting for a volume to be created either by the external provisioner '{driver}' or manually by \
                     the system administrator. If volume creation is delayed, please verify that the provisioner is \
                     running and correctly registered."
                ),
            ),
            Self::NoClass { .. } => (
                Normal,
                "FailedBinding",
                "no persistent volumes available for this claim and no storage class is set".into(),
            ),
            Self::ClassAbsent(name) => {
                (Warning, "ProvisioningFailed", format!("storageclass.storage.k8s.io {name:?} not found"))
            }
            Self::NoPlugin(name) => (Warning, "ProvisioningFailed", format!("no volume plugin matched name: {name}")),
            Self::VolumeAbsent(_) => return None,
            Self::Mismatch(volume, mismatch) => {
                (Warning, "VolumeMismatch", format!("Cannot bind to requested volume {volume:?}: {mismatch}"))
            }
            Self::Taken(volume) => {
                (Warning, "FailedBinding", format!("volume {volume:?} already bound to a different claim."))
            }
            Self::LostReference => (
                Warning,
                "ClaimLost",
                "Bound claim has lost reference to PersistentVolume. Data on the volume is lost!".into(),
            ),
            Self::LostVolume(_) => {
                (Warning, "ClaimLost", "Bound claim has lost its PersistentVolume. Data on the volume is lost!".into())
            }
            Self::Misbound(_) => (
                Warning,
                "ClaimMisbound",
                "Two claims are bound to the same volume, this one is bound incorrectly".into(),
            ),
        })
    }
}

impl Reason for Unbound {
    fn lines(&self) -> Vec<String> {
        let detail = match self {
            Self::ForProvisioner { driver, .. } => return vec![format!("it waits for the provisioner {driver}")],
            Self::VolumeAbsent(volume) => return vec![format!("it names the volume {volume}, which does not exist")],
            Self::NoClass { wants_none: false } => Some("no StorageClass is the default".to_owned()),
            Self::ClassAbsent(_) | Self::NoPlugin(_) => Some("no free volume suits it".to_owned()),
            Self::LostVolume(volume) | Self::Misbound(volume) => Some(format!("its volume was {volume}")),
            _ => None,
        };
        self.event().map(|(_, _, message)| message).into_iter().chain(detail).collect()
    }
}
