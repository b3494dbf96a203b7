//! The cloud's CSI drivers, which make, attach and delete volumes.

mod attacher;
mod mounts;
mod provisioner;

use std::sync::Arc;

use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;
use towtank_objects::{CLAIMS_AND_VOLUMES, CLOUD_DISKS, CloudDisk, Node, PersistentVolume, Storage};
use towtank_runtime::{CPU, Manager, names};

pub(crate) use self::mounts::{Mounts, Unmountable};
use self::{attacher::Attacher, provisioner::Provisioner};
use crate::{Cloud, Invalid};

pub(crate) fn install(manager: &Manager, cloud: &Cloud) {
    let (cloud, drivers) = (cloud.clone(), cloud.volume_drivers().clone());
    manager.add_on_demand(
        "cloud-provisioner",
        CLAIMS_AND_VOLUMES,
        |_| true,
        move |cx| Provisioner::new(cx, cloud.clone()),
    );
    manager.add_on_demand("cloud-attacher", CLAIMS_AND_VOLUMES, |_| true, move |cx| Attacher::new(cx, drivers.clone()));
}

/// A CSI driver that the cloud runs.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct VolumeDriver {
    /// What a StorageClass names as its `provisioner`.
    pub name: String,
    /// Whether it makes disks, which lie in one zone and are attached to one node. If not, any node can reach its volumes.
    #[serde(default = "yes")]
    pub zonal: bool,
    /// How many of its volumes a node can have.
    #[serde(default)]
    pub attach_limit: Option<u16>,
}

fn yes() -> bool {
    true
}

impl VolumeDriver {
    pub(crate) fn check(&self) -> Result<(), Invalid> {
        let cause = match CloudDisk::migrated(&self.name) {
            Some(driver) => Some(format!("write the CSI driver that has taken its place, {driver}")),
            None if self.name.starts_with("kubernetes.io/") => Some("this is no external provisioner".to_owned()),
            None => names::qualified_name(&self.name.to_ascii_lowercase()).into_iter().next(),
        };
        cause.map_or(Ok(()), |cause| Err(("name".to_owned(), cause)))
    }

    fn cloud_disk(&self) -> Option<&'static CloudDisk> {
        CLOUD_DISKS.iter().find(|disk| disk.driver == self.name)
    }

    /// A provisioner such as `rancher.io/local-path` is no CSI driver, so it has no CSINode and attaches nothing.
    fn attaches(&self) -> bool {
        self.zonal && !self.name.contains('/')
    }

    /// The big clouds' limits are those of their usual sizes.
    fn limit_on(&self, node: &Node) -> Option<i64> {
        let cores = node.status.capacity.get(CPU).map_or(0, |cores| cores.value());
        self.attach_limit.map(i64::from).or(match self.name.as_str() {
            "ebs.csi.aws.com" => Some(25),
            "pd.csi.storage.gke.io" => Some(127),
            "disk.csi.azure.com" => Some(cores.saturating_mul(2).clamp(4, 32)),
            _ => None,
        })
    }
}

/// Those of the cluster file, those that plain manifests are assumed to have, and the big clouds'. Clones share them.
#[derive(Clone)]
pub struct VolumeDrivers(Arc<Mutex<Vec<VolumeDriver>>>);

impl VolumeDrivers {
    pub(crate) fn new(named: &[VolumeDriver]) -> Self {
        Self(Arc::new(Mutex::new(named.to_vec())))
    }

    pub fn find(&self, name: &str) -> Option<VolumeDriver> {
        let named = self.0.lock().iter().find(|driver| driver.name == name).cloned();
        let built_in = || VolumeDriver { name: name.to_owned(), zonal: true, attach_limit: None };
        named.or_else(|| CLOUD_DISKS.iter().any(|disk| disk.driver == name).then(built_in))
    }

    /// It serves the claims that come from now on.
    pub fn assume(&self, driver: VolumeDriver) {
        self.0.lock().push(driver);
    }

    /// The driver that must attach a volume before a pod can use it.
    fn attacher_of(&self, storage: &Storage, volume: &PersistentVolume) -> Option<VolumeDriver> {
        let driver = self.find(volume.disk()?.0).filter(VolumeDriver::attaches)?;
        storage.driver(&driver.name).is_none_or(|object| object.spec.attach_required != Some(false)).then_some(driver)
    }
}
