//! The Secrets, ConfigMaps and claims that a pod cannot start without.
//!
//! After `makeEnvironmentVariables` in `pkg/kubelet/kubelet_pods.go`, `SetUpAt` of the volume plugins `secret`,
//! `configmap` and `projected`, and `getPVCExtractPV` in the volume manager's populator.

use std::{collections::BTreeSet, fmt, sync::Arc};

use parking_lot::Mutex;
use serde::Deserialize;
use towtank_objects::{Container, DataSource, Pod, PodSpec, Volume};
use towtank_runtime::{
    Key, Resource, View,
    json::{Value, items, text},
};

/// Admission adds it. Its ConfigMap is one that every namespace has.
const TOKEN_VOLUME: &str = "kube-api-access-";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum NeededKind {
    ConfigMap,
    Secret,
    PersistentVolumeClaim,
}

impl NeededKind {
    pub fn resource(self) -> Resource {
        match self {
            Self::ConfigMap => Resource::new("v1", "ConfigMap", "configmaps"),
            Self::Secret => Resource::new("v1", "Secret", "secrets"),
            Self::PersistentVolumeClaim => Resource::new("v1", "PersistentVolumeClaim", "persistentvolumeclaims"),
        }
    }
}

/// Secrets and ConfigMaps that are taken to exist, with any key, for as long as they do not. Clones share them.
#[derive(Clone, Default)]
pub struct Assumed(Arc<Mutex<BTreeSet<(NeededKind, Key)>>>);

impl Assumed {
    /// It holds for pods that start from now on.
    pub fn add(&self, kind: NeededKind, key: Key) {
        self.0.lock().insert((kind, key));
    }

    pub(super) fn includes(&self, kind: NeededKind, key: &Key) -> bool {
        self.0.lock().contains(&(kind, key.clone()))
    }
}

/// An object in the pod's namespace.
#[derive(Clone, Debug, PartialEq)]
pub struct Need {
    pub kind: NeededKind,
    pub name: String,
    keys: Vec<String>,
    /// Nothing for a variable.
    pub(super) volume: Option<String>,
}

/// The kubelet skips a volume that no container uses: `getExpectedVolumes` in `pkg/kubelet/volumemanager`.
fn volumes_in_use(spec: &PodSpec) -> impl Iterator<Item = &Volume> {
    spec.volumes.iter().filter(|volume| {
        let containers = spec.init_containers.iter().chain(&spec.containers);
        containers.flat_map(|it| it.volume_mounts.iter().chain(&it.volume_devices)).any(|used| used.name == volume.name)
    })
}

impl Need {
    /// All but the claims of ephemeral volumes, which are made for each pod.
    pub fn all_of(spec: &PodSpec) -> Vec<Self> {
        let containers = spec.init_containers.iter().chain(&spec.containers);
        // The scheduler minds a claim whether or not it is mounted.
        let claims = spec.volumes.iter().filter(|volume| volume.persistent_volume_claim.is_some());
        let volumes = volumes_in_use(spec).filter(|volume| volume.persistent_volume_claim.is_none()).chain(claims);
        volumes.flat_map(Self::of_volume).chain(containers.flat_map(Self::of_container)).collect()
    }

    pub(super) fn of_volumes(pod: &Pod) -> Vec<Self> {
        let mut needs = Vec::new();
        for volume in volumes_in_use(&pod.spec).filter(|volume| !volume.name.starts_with(TOKEN_VOLUME)) {
            needs.extend(Self::of_volume(volume));
            needs.extend(
                volume.ephemeral.iter().map(|_| Self::claim(format!("{}-{}", pod.name(), volume.name), volume)),
            );
        }
        needs
    }

    pub(super) fn of_container(container: &Container) -> Vec<Self> {
        let whole = container.env_from.iter().map(|from| (&from.config_map_ref, &from.secret_ref));
        let single = container.env.iter().filter_map(|variable| variable.value_from.as_ref());
        let sources = whole.chain(single.map(|from| (&from.config_map_key_ref, &from.secret_key_ref)));
        sources.filter_map(|(config_map, secret)| Self::data(config_map.as_ref(), secret.as_ref(), None)).collect()
    }

    fn of_volume(volume: &Volume) -> Vec<Self> {
        let read = |source: &Value| DataSource::deserialize(source).ok().filter(|_| !source.is_null());
        let projected = items(&volume.projected["sources"]).iter().filter_map(|source| {
            Self::data(read(&source["configMap"]).as_ref(), read(&source["secret"]).as_ref(), Some(volume))
        });
        let claim = volume.persistent_volume_claim.iter().map(|it| Self::claim(it.claim_name.to_string(), volume));
        let plain = Self::data(volume.config_map.as_deref(), volume.secret.as_deref(), Some(volume));
        plain.into_iter().chain(projected).chain(claim).collect()
    }

    fn claim(name: String, volume: &Volume) -> Self {
        Self { kind: NeededKind::PersistentVolumeClaim, name, keys: Vec::new(), volume: Some(volume.name.clone()) }
    }

    fn data(config_map: Option<&DataSource>, secret: Option<&DataSource>, volume: Option<&Volume>) -> Option<Self> {
        let (kind, source) =
            config_map.map(|it| (NeededKind::ConfigMap, it)).or(secret.map(|it| (NeededKind::Secret, it)))?;
        let keys = source.key.iter().chain(source.items.iter().map(|item| &item.key)).cloned().collect();
        let volume = volume.map(|volume| volume.name.clone());
        (!source.optional).then(|| Self { kind, name: source.name.clone(), keys, volume })
    }

    /// What is wrong with the object, or with its absence.
    pub(super) fn defect(&self, object: Option<&Value>) -> Option<Defect> {
        let Some(object) = object else { return Some(Defect::Absent) };
        if self.kind == NeededKind::PersistentVolumeClaim {
            let is_bound = object["status"]["phase"] == "Bound" && !text(&object["spec"]["volumeName"]).is_empty();
            let is_deleting = !object["metadata"]["deletionTimestamp"].is_null();
            return is_deleting.then_some(Defect::Deleting).or((!is_bound).then_some(Defect::Unbound));
        }
        // A variable cannot take binary data.
        let has = |key: &str| {
            !object["data"][key].is_null() || (self.volume.is_some() && !object["binaryData"][key].is_null())
        };
        self.keys.iter().find(|key| !has(key)).cloned().map(Defect::NoKey)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Defect {
    Absent,
    NoKey(String),
    Unbound,
    Deleting,
    Unmountable(crate::disks::Unmountable),
}

/// A need that is not met. It is displayed in upstream's words.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Lack {
    pub need: Need,
    pub object: Key,
    pub defect: Defect,
}

impl Lack {
    /// Of the Event for a volume, if it gets one.
    pub fn event_reason(&self) -> Option<&'static str> {
        if let Defect::Unmountable(why) = &self.defect { why.event_reason() } else { Some("FailedMount") }
    }

    /// In our own words, with the object's whole name.
    pub fn summary(&self) -> String {
        let what = match &self.defect {
            Defect::Absent => "does not exist".to_owned(),
            Defect::NoKey(key) => format!("has no key {key}"),
            Defect::Unbound => "is not bound".to_owned(),
            Defect::Deleting => "is being deleted".to_owned(),
            Defect::Unmountable(why) => why.summary(),
        };
        format!("{:?} {} {what}", self.need.kind, self.object)
    }
}

impl fmt::Display for Lack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { need: Need { kind, name, volume, .. }, object, defect } = self;
        match (volume, kind) {
            _ if matches!(defect, Defect::Unmountable(_)) => {}
            (Some(volume), NeededKind::PersistentVolumeClaim) => write!(
                f,
                "Unable to attach or mount volumes: unmounted volumes=[{volume}], unattached volumes=[], \
                 failed to process volumes=[{volume}]: error processing PVC {object}: "
            )?,
            (Some(volume), _) => write!(f, "MountVolume.SetUp failed for volume {volume:?} : ")?,
            (None, _) => {}
        }
        match (defect, kind) {
            (Defect::Absent, NeededKind::ConfigMap) => write!(f, "configmap {name:?} not found"),
            (Defect::Absent, NeededKind::Secret) => write!(f, "secret {name:?} not found"),
            (Defect::Absent, _) => {
                write!(f, "failed to fetch PVC from API server: persistentvolumeclaims {name:?} not found")
            }
            (Defect::NoKey(key), _) if volume.is_none() => write!(f, "couldn't find key {key} in {kind:?} {object}"),
            (Defect::NoKey(key), NeededKind::Secret) => write!(f, "references non-existent secret key: {key}"),
            (Defect::NoKey(key), _) => write!(f, "configmap references non-existent config key: {key}"),
            (Defect::Unmountable(why), _) => write!(f, "{why}"),
            (Defect::Unbound, _) => write!(f, "PVC is not bound"),
            (Defect::Deleting, _) => write!(f, "PVC is being deleted"),
        }
    }
}
