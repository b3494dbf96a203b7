//! Makes a volume for each claim that asks one of the cloud's drivers, grows it, and deletes it once it is released.
//!
//! Upstream: the sidecars `external-provisioner` and `external-resizer` of kubernetes-csi. All of it takes no time.

use std::{collections::BTreeSet, fmt};

use towtank_objects::*;
use towtank_runtime::{
    journal::{Happening, Reason},
    json::{Value, json},
    quantity::Format,
    *,
};

use super::{VolumeDriver, VolumeDrivers};
use crate::Cloud;

const GIB: i64 = 1 << 30;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Task {
    Claim(Key),
    Volume(Key),
}

#[derive(Debug)]
enum Unprovisioned {
    NoDriver(String),
    /// A disk cannot hold a file system for several nodes.
    ManyWriters(String),
}

impl Reason for Unprovisioned {
    fn lines(&self) -> Vec<String> {
        vec![match self {
            Self::NoDriver(name) => format!("the cloud does not run {name}; cloud.volumeDrivers can name it"),
            Self::ManyWriters(name) => format!("{name} makes disks, which cannot be a ReadWriteMany file system"),
        }]
    }
}

#[derive(Debug)]
struct Provisioned {
    size: Quantity,
    zones: Vec<String>,
}

impl Happening for Provisioned {}

impl fmt::Display for Provisioned {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "gets a volume of {}", self.size)?;
        if self.zones.is_empty() { Ok(()) } else { write!(f, " in {}", self.zones.join(" and ")) }
    }
}

pub(crate) struct Provisioner {
    cx: Context,
    cloud: Cloud,
    drivers: VolumeDrivers,
    storage: StorageFeed,
    nodes: Cache<Node>,
}

impl Provisioner {
    pub fn new(cx: Context, cloud: Cloud) -> Self {
        Self { drivers: cloud.volume_drivers().clone(), cloud, storage: StorageFeed::new(&cx), nodes: cx.cache(), cx }
    }

    async fn provision(&self, claim: &PersistentVolumeClaim) -> Result<(), ApiError> {
        let name = format!("pvc-{}", claim.uid());
        let (Some(wanted), Some(class)) = (claim.annotation(STORAGE_PROVISIONER), self.storage.class_of(claim)) else {
            return Ok(());
        };
        let Some(driver) = self.drivers.find(wanted) else {
            self.cx.set_verdict(claim, Unprovisioned::NoDriver(wanted.to_owned()));
            return Ok(());
        };
        let node = match claim.annotation(SELECTED_NODE).map(|node| self.nodes.find("", node)) {
            _ if self.storage.volumes.find("", &name).is_some() => return Ok(()),
            None if class.waits_for_consumer() => return Ok(()),
            // This tells the scheduler to choose again.
            Some(None) => {
                return self
                    .cx
                    .patch(claim, json!({"metadata": {"annotations": {SELECTED_NODE: null}}}))
                    .await
                    .map(drop);
            }
            node => node.flatten(),
        };
        let message = format!("External provisioner is provisioning volume for claim \"{}\"", claim.key());
        self.cx.event(claim, EventType::Normal, "Provisioning", message);
        if driver.zonal
            && claim.spec.volume_mode != "Block"
            && claim.spec.access_modes.contains(&"ReadWriteMany".into())
        {
            let message = format!(
                "failed to provision volume with StorageClass {:?}: rpc error: code = InvalidArgument desc = Volume \
                 capabilities MULTI_NODE_MULTI_WRITER not supported",
                class.name()
            );
            self.cx.event(claim, EventType::Warning, "ProvisioningFailed", message);
            self.cx.set_verdict(claim, Unprovisioned::ManyWriters(driver.name));
            return Ok(());
        }
        let zones = if driver.zonal { self.choose_zones(claim, &class, node.as_deref()) } else { Vec::new() };
        let made = Provisioned { size: size_for(&driver, claim), zones };
        self.cx.create(&PersistentVolume::RESOURCE, manifest(&name, claim, &class, &driver, &made)).await?;
        let message = format!("Successfully provisioned volume {name}");
        self.cx.event(claim, EventType::Normal, "ProvisioningSucceeded", message);
        self.cx.note(claim, made);
        Ok(())
    }

    /// None for a disk that is in every zone, or in a cluster that has no zones.
    fn choose_zones(&self, claim: &PersistentVolumeClaim, class: &StorageClass, node: Option<&Node>) -> Vec<String> {
        let parameter = |name: &str| {
            let found = class.parameters.iter().find(|(key, _)| key.eq_ignore_ascii_case(name));
            found.map_or("", |(_, value)| value)
        };
        let count = if parameter("replication-type") == "regional-pd" { 2 } else { 1 };
        let chosen = node.map(|node| node.label(ZONE_LABEL));
        match chosen {
            _ if ["skuName", "storageAccountType"].iter().any(|key| parameter(key).ends_with("_ZRS")) => {
                return Vec::new();
            }
            Some(None) => return Vec::new(),
            Some(Some(zone)) if count == 1 => return vec![zone.to_owned()],
            _ => {}
        }
        let mut zones = self.zones_for(class);
        let first = chosen.flatten().and_then(|zone| zones.iter().position(|it| it == zone));
        let first = first.unwrap_or_else(|| turn_of(claim.name()) % zones.len().max(1));
        zones.rotate_left(first);
        zones.truncate(count);
        zones
    }

    /// Those that the class allows, or else those that have a node, or else those that a pool could have one in.
    fn zones_for(&self, class: &StorageClass) -> Vec<String> {
        let allowed = class.allowed_topologies.iter().flat_map(|term| &term.match_label_expressions);
        let allowed = allowed.filter(|it| it.key.ends_with("/zone")).flat_map(|it| it.values.iter().cloned());
        let mut zones: BTreeSet<String> = allowed.collect();
        if zones.is_empty() {
            zones.extend(self.nodes.list().iter().filter_map(|node| node.label(ZONE_LABEL)).map(str::to_owned));
        }
        if zones.is_empty() {
            zones.extend(self.cloud.pools().flat_map(|pool| self.cloud.zones_of(&pool.name).cloned()));
        }
        zones.into_iter().collect()
    }

    async fn resize(&self, claim: &PersistentVolumeClaim) -> Result<(), ApiError> {
        let is_short = claim.status.phase == VolumePhase::Bound && claim.status.capacity.storage < claim.size();
        let Some(volume) = self.storage.volume_of(claim).filter(|_| is_short) else { return Ok(()) };
        let Some(driver) = self.driver_of(&volume) else { return Ok(()) };
        let capacity = StorageSize { storage: size_for(&driver, claim).max(volume.spec.capacity.storage) };
        self.cx.patch(&volume, json!({"spec": {"capacity": capacity}})).await?;
        self.cx.patch_status(claim, json!({"status": {"capacity": capacity}})).await?;
        self.cx.event(claim, EventType::Normal, "VolumeResizeSuccessful", "Resize volume succeeded");
        Ok(())
    }

    /// The driver that made it.
    fn driver_of(&self, volume: &PersistentVolume) -> Option<VolumeDriver> {
        let maker = volume.annotation(PROVISIONED_BY)?;
        self.drivers.find(CloudDisk::migrated(maker).unwrap_or(maker))
    }
}

/// The big clouds sell whole gibibytes.
fn size_for(driver: &VolumeDriver, claim: &PersistentVolumeClaim) -> Quantity {
    let whole = (claim.size().value().saturating_add(GIB - 1) / GIB) * GIB;
    if driver.cloud_disk().is_some() { Quantity::from_value(whole, Format::Binary) } else { claim.size() }
}

/// The claims of a StatefulSet take the zones in turn, and those of one pod get the same.
fn turn_of(claim: &str) -> usize {
    let numbered = claim.rsplit_once('-').and_then(|(stem, ordinal)| Some((stem, ordinal.parse::<u32>().ok()?)));
    let (stem, ordinal) = numbered.map_or((claim, 0), |(stem, at)| (stem.rsplit('-').next().unwrap_or(stem), at));
    (fingerprint(stem) % 1_000) as usize + ordinal as usize
}

fn manifest(
    name: &str,
    claim: &PersistentVolumeClaim,
    class: &StorageClass,
    driver: &VolumeDriver,
    Provisioned { size, zones }: &Provisioned,
) -> Value {
    let mut spec = json!({
        "capacity": {"storage": size}, "accessModes": claim.spec.access_modes, "volumeMode": claim.spec.volume_mode,
        "claimRef": claim.as_claim_ref(), "storageClassName": class.name(), "mountOptions": class.mount_options,
        "persistentVolumeReclaimPolicy": class.reclaim_policy,
        "csi": {"driver": driver.name.replace('/', "."), "volumeHandle": name},
    });
    if !claim.spec.volume_attributes_class_name.is_empty() {
        spec["volumeAttributesClassName"] = claim.spec.volume_attributes_class_name.as_str().into();
    }
    if !zones.is_empty() {
        let term =
            |zone: &String| json!({"matchExpressions": [{"key": ZONE_LABEL, "operator": "In", "values": [zone]}]});
        spec["nodeAffinity"] = json!({"required": {"nodeSelectorTerms": zones.iter().map(term).collect::<Value>()}});
    }
    json!({"metadata": {"name": name, "annotations": {PROVISIONED_BY: driver.name}}, "spec": spec})
}

impl Controller for Provisioner {
    type Key = Task;

    fn observe(&mut self, queue: &mut Queue<Task>) {
        let Some(changes) = self.storage.drain(&self.cx) else { return };
        changes.claims.iter().for_each(|change| queue.add(Task::Claim(change.latest().key())));
        changes.volumes.iter().for_each(|change| queue.add(Task::Volume(change.latest().key())));
        if !changes.classes.is_empty() {
            self.storage.claims.linked_to(UNPAIRED).iter().for_each(|claim| queue.add(Task::Claim(claim.key())));
        }
    }

    async fn reconcile(&mut self, task: &Task) -> Result<Wake, ApiError> {
        self.storage.synced().await;
        match task {
            Task::Claim(key) if let Some(claim) = self.storage.claims.get(key).filter(|it| !it.is_deleting()) => {
                if claim.spec.volume_name.is_empty() {
                    self.provision(&claim).await?;
                } else {
                    self.cx.clear_verdict(&claim);
                    self.resize(&claim).await?;
                }
            }
            Task::Volume(key) if let Some(volume) = self.storage.volumes.get(key).filter(|it| !it.is_deleting()) => {
                let is_due = volume.status.phase == VolumePhase::Released
                    && volume.spec.persistent_volume_reclaim_policy == "Delete";
                if is_due && self.driver_of(&volume).is_some() {
                    self.cx.delete(&volume, Delete::Gracefully).await?;
                }
            }
            _ => {}
        }
        Ok(Wake::OnChange)
    }
}
