//! What CSI drivers say of themselves and of nodes.

use serde::Deserialize;
use towtank_runtime::{LabelSelector, Meta, Quantity, object};

/// The block storage of one of the big clouds.
pub struct CloudDisk {
    pub driver: &'static str,
    /// The provisioner that Kubernetes once had built in.
    pub in_tree: &'static str,
    /// The label under which the driver repeats a node's zone.
    pub zone_key: &'static str,
}

pub const CLOUD_DISKS: [CloudDisk; 3] = [
    CloudDisk {
        driver: "ebs.csi.aws.com",
        in_tree: "kubernetes.io/aws-ebs",
        zone_key: "topology.ebs.csi.aws.com/zone",
    },
    CloudDisk { driver: "pd.csi.storage.gke.io", in_tree: "kubernetes.io/gce-pd", zone_key: "topology.gke.io/zone" },
    CloudDisk {
        driver: "disk.csi.azure.com",
        in_tree: "kubernetes.io/azure-disk",
        zone_key: "topology.disk.csi.azure.com/zone",
    },
];

const OTHER_MIGRATIONS: [(&str, &str); 4] = [
    ("kubernetes.io/azure-file", "file.csi.azure.com"),
    ("kubernetes.io/cinder", "cinder.csi.openstack.org"),
    ("kubernetes.io/portworx-volume", "pxd.portworx.com"),
    ("kubernetes.io/vsphere-volume", "csi.vsphere.vmware.com"),
];

impl CloudDisk {
    /// The CSI driver that serves an in-tree provisioner.
    pub fn migrated(provisioner: &str) -> Option<&'static str> {
        let mut all = CLOUD_DISKS.iter().map(|disk| (disk.in_tree, disk.driver)).chain(OTHER_MIGRATIONS);
        all.find(|(in_tree, _)| *in_tree == provisioner).map(|(_, driver)| driver)
    }

    pub fn is_zone_key(key: &str) -> bool {
        CLOUD_DISKS.iter().any(|disk| disk.zone_key == key)
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct CsiNode {
    pub metadata: Meta,
    pub spec: CsiNodeSpec,
}

object!(CsiNode, "storage.k8s.io/v1", "CSINode", "csinodes");

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct CsiNodeSpec {
    pub drivers: Option<Vec<CsiNodeDriver>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct CsiNodeDriver {
    pub name: String,
    pub allocatable: VolumeNodeResources,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct VolumeNodeResources {
    pub count: Option<usize>,
}

impl CsiNode {
    pub fn driver(&self, name: &str) -> Option<&CsiNodeDriver> {
        self.spec.drivers.iter().flatten().find(|driver| driver.name == name)
    }

    /// How many volumes of the driver the node can have.
    pub fn limit(&self, driver: &str) -> Option<usize> {
        self.driver(driver)?.allocatable.count
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct CsiDriver {
    pub metadata: Meta,
    pub spec: CsiDriverSpec,
}

object!(CsiDriver, "storage.k8s.io/v1", "CSIDriver", "csidrivers");

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CsiDriverSpec {
    pub attach_required: Option<bool>,
    pub storage_capacity: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CsiStorageCapacity {
    pub metadata: Meta,
    pub storage_class_name: String,
    pub node_topology: Option<LabelSelector>,
    pub capacity: Option<Quantity>,
    pub maximum_volume_size: Option<Quantity>,
}

object!(
    CsiStorageCapacity,
    "storage.k8s.io/v1",
    "CSIStorageCapacity",
    "csistoragecapacities",
    link = |capacity| &capacity.storage_class_name
);

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct VolumeAttachment {
    pub metadata: Meta,
    pub spec: VolumeAttachmentSpec,
}

object!(
    VolumeAttachment,
    "storage.k8s.io/v1",
    "VolumeAttachment",
    "volumeattachments",
    link = |attachment| &attachment.spec.node_name
);

/// The same, found by its volume.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct AttachmentOfVolume {
    pub metadata: Meta,
    pub spec: VolumeAttachmentSpec,
}

object!(AttachmentOfVolume, link = |attachment| &attachment.spec.source.persistent_volume_name);

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VolumeAttachmentSpec {
    pub attacher: String,
    pub node_name: String,
    pub source: VolumeAttachmentSource,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VolumeAttachmentSource {
    pub persistent_volume_name: String,
}
