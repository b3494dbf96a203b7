//! PersistentVolumes, their claims and their classes.

use std::borrow::Cow;

use serde::{Deserialize, Serialize, de::IgnoredAny};
use towtank_runtime::{
    Addressed, Key, LabelSelector, Labels, Meta, Quantity, View, if_unchanged,
    json::{Value, json},
    labels::{Operator, Requirement},
    object,
};

use super::{CLOUD_DISKS, CloudDisk};
use crate::{NodeSelector, Pod, Volume, ZONE_LABEL};

pub const BIND_COMPLETED: &str = "pv.kubernetes.io/bind-completed";
pub const BOUND_BY_CONTROLLER: &str = "pv.kubernetes.io/bound-by-controller";
pub const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";
pub const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
pub const STORAGE_PROVISIONER: &str = "volume.kubernetes.io/storage-provisioner";
pub const DEFAULT_CLASS: &str = "storageclass.kubernetes.io/is-default-class";
pub const NO_PROVISIONER: &str = "kubernetes.io/no-provisioner";
/// The link of a volume that names no claim, and of a claim that names no volume. No object can have this name.
pub const UNPAIRED: &str = "/";
const BETA_CLASS: &str = "volume.beta.kubernetes.io/storage-class";
const BETA_DEFAULT_CLASS: &str = "storageclass.beta.kubernetes.io/is-default-class";

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct PersistentVolumeClaim {
    pub metadata: Meta,
    pub spec: VolumeClaimSpec,
    pub status: VolumeClaimStatus,
}

object!(
    PersistentVolumeClaim,
    "v1",
    "PersistentVolumeClaim",
    "persistentvolumeclaims",
    link = |claim| if claim.spec.volume_name.is_empty() { UNPAIRED } else { &claim.spec.volume_name }
);

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VolumeClaimSpec {
    pub access_modes: Vec<String>,
    pub selector: Option<LabelSelector>,
    pub resources: VolumeResources,
    pub volume_name: String,
    pub storage_class_name: Option<String>,
    pub volume_mode: String,
    pub volume_attributes_class_name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct VolumeResources {
    pub requests: StorageSize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct StorageSize {
    pub storage: Quantity,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VolumeClaimStatus {
    pub phase: VolumePhase,
    pub access_modes: Vec<String>,
    pub capacity: StorageSize,
}

/// Of a volume or a claim.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
pub enum VolumePhase {
    Available,
    Bound,
    Released,
    Failed,
    Lost,
    #[default]
    #[serde(other)]
    Pending,
}

impl PersistentVolumeClaim {
    /// Absent for a claim that is still to get the default class, and empty for one that wants none.
    pub fn class(&self) -> Option<&str> {
        self.annotation(BETA_CLASS).or(self.spec.storage_class_name.as_deref())
    }

    pub fn size(&self) -> Quantity {
        self.spec.resources.requests.storage
    }

    pub fn is_fully_bound(&self) -> bool {
        !self.spec.volume_name.is_empty() && self.annotation(BIND_COMPLETED).is_some()
    }

    /// What a volume's `claimRef` says of it.
    pub fn as_claim_ref(&self) -> Value {
        json!({
            "apiVersion": "v1", "kind": "PersistentVolumeClaim", "namespace": self.namespace(), "name": self.name(),
            "uid": self.uid(), "resourceVersion": self.resource_version().to_string(),
        })
    }

    /// An ephemeral volume may use only a claim that its pod controls.
    pub fn is_for(&self, pod: &Pod) -> bool {
        self.controller().is_some_and(|owner| owner.uid == pod.uid())
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct PersistentVolume {
    pub metadata: Meta,
    pub spec: PersistentVolumeSpec,
    pub status: PersistentVolumeStatus,
}

object!(
    PersistentVolume,
    "v1",
    "PersistentVolume",
    "persistentvolumes",
    link = |volume| volume.spec.claim_ref.as_ref().map_or(UNPAIRED, |claim| &claim.name)
);

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PersistentVolumeSpec {
    pub capacity: StorageSize,
    pub access_modes: Vec<String>,
    pub claim_ref: Option<ClaimRef>,
    pub persistent_volume_reclaim_policy: String,
    pub storage_class_name: String,
    pub volume_mode: String,
    pub volume_attributes_class_name: String,
    pub node_affinity: VolumeNodeAffinity,
    pub csi: Option<DiskSource>,
    pub aws_elastic_block_store: Option<DiskSource>,
    pub gce_persistent_disk: Option<DiskSource>,
    pub azure_disk: Option<DiskSource>,
    pub host_path: Option<HostPath>,
    pub local: Option<IgnoredAny>,
    pub nfs: Option<IgnoredAny>,
}

/// Any source that names a disk.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DiskSource {
    pub driver: String,
    #[serde(alias = "volumeID", alias = "pdName", alias = "diskURI", alias = "iqn", alias = "image")]
    pub volume_handle: String,
    pub read_only: bool,
    /// These two are Ceph's.
    pub pool: String,
    pub monitors: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct HostPath {
    pub path: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct ClaimRef {
    pub namespace: String,
    pub name: String,
    /// Empty while the volume is only reserved for the claim.
    pub uid: String,
}

impl ClaimRef {
    pub fn key(&self) -> Key {
        Key::new(&self.namespace, &self.name)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct VolumeNodeAffinity {
    pub required: Option<NodeSelector>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct PersistentVolumeStatus {
    pub phase: VolumePhase,
}

impl PersistentVolume {
    pub fn class(&self) -> &str {
        self.annotation(BETA_CLASS).unwrap_or(&self.spec.storage_class_name)
    }

    /// Whether it is bound to the claim, or reserved for it.
    pub fn names(&self, claim: &PersistentVolumeClaim) -> bool {
        self.spec.claim_ref.as_ref().is_some_and(|named| {
            named.name == claim.name()
                && named.namespace == claim.namespace()
                && (named.uid.is_empty() || named.uid == claim.uid())
        })
    }

    /// The patch that binds it to the claim, unless it is bound already.
    pub fn binding_to(&self, claim: &PersistentVolumeClaim) -> Option<Value> {
        if self.names(claim) && self.spec.claim_ref.as_ref().is_some_and(|named| !named.uid.is_empty()) {
            return None;
        }
        let mut patch = json!({"spec": {"claimRef": claim.as_claim_ref()}});
        if !self.names(claim) {
            patch["metadata"] = json!({"annotations": {BOUND_BY_CONTROLLER: "yes"}});
        }
        Some(if_unchanged(self, patch))
    }

    /// Its CSI driver and its handle there, also for an in-tree source that has migrated.
    pub fn disk(&self) -> Option<(&str, &str)> {
        let spec = &self.spec;
        let in_tree = [&spec.aws_elastic_block_store, &spec.gce_persistent_disk, &spec.azure_disk];
        let mut migrated =
            CLOUD_DISKS.iter().zip(in_tree).filter_map(|(it, source)| Some((it.driver, source.as_ref()?)));
        let (driver, source) = spec.csi.as_ref().map(|csi| (csi.driver.as_str(), csi)).or_else(|| migrated.next())?;
        Some((driver, &source.volume_handle))
    }

    pub fn is_for_many_nodes(&self) -> bool {
        self.spec.access_modes.iter().any(|mode| mode.ends_with("Many"))
    }

    /// Whether its node affinity allows a node. As upstream, that is judged by the labels alone.
    pub fn reaches(&self, node: &Labels) -> bool {
        self.spec.node_affinity.required.as_ref().is_none_or(|required| {
            let mut terms = required.node_selector_terms.iter();
            terms.any(|term| {
                !(term.match_expressions.is_empty() && term.match_fields.is_empty())
                    && term.match_expressions.iter().all(|it| it.admits(topology_value(node, &it.key)))
            })
        })
    }
}

/// A cloud's driver repeats a node's zone under a key of its own, which a node that is only planned does not have yet.
fn topology_value<'a>(node: &'a Labels, key: &str) -> Option<&'a str> {
    node.get(key).or_else(|| node.get(ZONE_LABEL).filter(|_| CloudDisk::is_zone_key(key)))
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StorageClass {
    pub metadata: Meta,
    pub provisioner: String,
    pub parameters: Labels,
    pub reclaim_policy: String,
    pub mount_options: Vec<String>,
    pub volume_binding_mode: String,
    pub allowed_topologies: Vec<TopologySelectorTerm>,
}

object!(StorageClass, "storage.k8s.io/v1", "StorageClass", "storageclasses");

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TopologySelectorTerm {
    pub match_label_expressions: Vec<TopologyValues>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct TopologyValues {
    pub key: String,
    pub values: Vec<String>,
}

impl TopologySelectorTerm {
    pub fn requirements(&self) -> Vec<Requirement> {
        let requirement = |it: &TopologyValues| Requirement {
            key: it.key.clone(),
            operator: Operator::In,
            values: it.values.clone(),
        };
        self.match_label_expressions.iter().map(requirement).collect()
    }
}

impl StorageClass {
    pub fn waits_for_consumer(&self) -> bool {
        self.volume_binding_mode == "WaitForFirstConsumer"
    }

    pub fn is_default(&self) -> bool {
        [DEFAULT_CLASS, BETA_DEFAULT_CLASS].iter().any(|key| self.annotation(key) == Some("true"))
    }

    /// Its provisioner, or the CSI driver that has taken over from it.
    pub fn driver(&self) -> &str {
        CloudDisk::migrated(&self.provisioner).unwrap_or(&self.provisioner)
    }

    /// Whether its `allowedTopologies` allow a node.
    pub fn allows(&self, node: &Labels) -> bool {
        let holds = |it: &TopologyValues| it.values.iter().any(|value| Some(&**value) == topology_value(node, &it.key));
        let mut terms = self.allowed_topologies.iter().map(|term| &term.match_label_expressions);
        self.allowed_topologies.is_empty() || terms.any(|term| !term.is_empty() && term.iter().all(holds))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClaimSource {
    pub claim_name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct EphemeralSource {
    pub volume_claim_template: Value,
}

impl Volume {
    pub fn has_claim(&self) -> bool {
        self.persistent_volume_claim.is_some() || self.ephemeral.is_some()
    }

    /// The disks that it names itself, one for each source that two pods cannot freely share.
    pub fn inline_disks(&self) -> [Option<&DiskSource>; 4] {
        [&self.aws_elastic_block_store, &self.gce_persistent_disk, &self.iscsi, &self.rbd].map(Option::as_deref)
    }

    /// Whether it has a say in where its pod can run.
    pub fn is_persistent(&self) -> bool {
        self.has_claim() || self.inline_disks().iter().any(Option::is_some)
    }
}

impl Pod {
    /// The name of each claim that it uses, with the volume that does.
    pub fn volume_claims(&self) -> impl Iterator<Item = (Cow<'_, str>, &Volume)> {
        self.spec.volumes.iter().filter_map(|volume| match (&volume.persistent_volume_claim, &volume.ephemeral) {
            (Some(source), _) => Some((source.claim_name.as_str().into(), volume)),
            (_, Some(_)) => Some((format!("{}-{}", self.name(), volume.name).into(), volume)),
            _ => None,
        })
    }

    pub fn has_volume_claims(&self) -> bool {
        self.spec.volumes.iter().any(Volume::has_claim)
    }
}
