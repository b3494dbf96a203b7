//! The storage kinds together. Only claims and volumes are watched from the start, and the rest once there is one.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Deref,
    sync::Arc,
};

use towtank_runtime::{Cache, Change, Context, Feed, Key, Object, Resource, View};

use super::*;
use crate::Pod;

/// No controller of storage has work before there is one of these.
pub const CLAIMS_AND_VOLUMES: [Resource; 2] = [PersistentVolumeClaim::RESOURCE, PersistentVolume::RESOURCE];

#[derive(Clone)]
pub struct Storage {
    pub claims: Cache<PersistentVolumeClaim>,
    pub volumes: Cache<PersistentVolume>,
    rest: Option<Rest>,
}

#[derive(Clone)]
struct Rest {
    classes: Cache<StorageClass>,
    nodes: Cache<CsiNode>,
    drivers: Cache<CsiDriver>,
    capacities: Cache<CsiStorageCapacity>,
    attachments: Cache<VolumeAttachment>,
    by_volume: Cache<AttachmentOfVolume>,
}

impl Storage {
    pub fn class(&self, name: &str) -> Option<Arc<StorageClass>> {
        self.rest.as_ref()?.classes.find("", name)
    }

    pub fn classes(&self) -> Vec<Arc<StorageClass>> {
        self.rest.as_ref().map(|rest| rest.classes.list()).unwrap_or_default()
    }

    pub fn class_of(&self, claim: &PersistentVolumeClaim) -> Option<Arc<StorageClass>> {
        self.class(claim.class()?)
    }

    pub fn volume_of(&self, claim: &PersistentVolumeClaim) -> Option<Arc<PersistentVolume>> {
        self.volumes.find("", &claim.spec.volume_name)
    }

    /// Those of its claims that exist.
    pub fn claims_of<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = Arc<PersistentVolumeClaim>> + 'a {
        pod.volume_claims().filter_map(|(name, _)| self.claims.find(pod.namespace(), &name))
    }

    pub fn csi_node(&self, name: &str) -> Option<Arc<CsiNode>> {
        self.rest.as_ref()?.nodes.find("", name)
    }

    pub fn driver(&self, name: &str) -> Option<Arc<CsiDriver>> {
        self.rest.as_ref()?.drivers.find("", name)
    }

    pub fn capacities(&self, class: &str) -> Vec<Arc<CsiStorageCapacity>> {
        self.rest.as_ref().map(|rest| rest.capacities.linked_to(class)).unwrap_or_default()
    }

    pub fn attachments(&self, node: &str) -> Vec<Arc<VolumeAttachment>> {
        self.rest.as_ref().map(|rest| rest.attachments.linked_to(node)).unwrap_or_default()
    }

    pub fn attachments_of(&self, volume: &str) -> Vec<Arc<AttachmentOfVolume>> {
        self.rest.as_ref().map(|rest| rest.by_volume.linked_to(volume)).unwrap_or_default()
    }

    /// A controller awaits this before it decides, as some caches may have just been asked for.
    pub async fn synced(&self) {
        if let Some(Rest { classes, nodes, drivers, capacities, attachments, by_volume }) = &self.rest {
            classes.synced().await;
            nodes.synced().await;
            drivers.synced().await;
            capacities.synced().await;
            attachments.synced().await;
            by_volume.synced().await;
        }
    }
}

pub struct StorageFeed {
    storage: Arc<Storage>,
    claims: Feed<PersistentVolumeClaim>,
    volumes: Feed<PersistentVolume>,
    rest: Option<RestFeeds>,
}

type RestFeeds = (
    Feed<StorageClass>,
    Feed<CsiNode>,
    Feed<CsiDriver>,
    Feed<CsiStorageCapacity>,
    Feed<VolumeAttachment>,
    Feed<AttachmentOfVolume>,
);

#[derive(Default)]
pub struct StorageChanges {
    pub claims: Vec<Change<PersistentVolumeClaim>>,
    pub volumes: Vec<Change<PersistentVolume>>,
    pub classes: Vec<Change<StorageClass>>,
    /// Those that came, changed or went.
    pub attachments: Vec<VolumeAttachmentSpec>,
    /// Of CSINodes, CSIDrivers or CSIStorageCapacities.
    pub of_drivers: bool,
}

impl StorageFeed {
    pub fn new(cx: &Context) -> Self {
        let storage = Arc::new(Storage { claims: cx.cache(), volumes: cx.cache(), rest: None });
        Self { storage, claims: cx.feed(), volumes: cx.feed(), rest: None }
    }

    /// Ask again after each change.
    pub fn shared(&self) -> Arc<Storage> {
        self.storage.clone()
    }

    /// Nothing if nothing has changed.
    pub fn drain(&mut self, cx: &Context) -> Option<StorageChanges> {
        let (claims, volumes) = (self.claims.drain(), self.volumes.drain());
        let is_quiet = claims.is_empty() && volumes.is_empty();
        if self.rest.is_none() && !is_quiet {
            self.rest =
                Some((cx.feed(), cx.feed(), cx.feed(), cx.feed(), cx.feed(), cx.feed_of(&VolumeAttachment::RESOURCE)));
            Arc::make_mut(&mut self.storage).rest = Some(Rest {
                classes: cx.cache(),
                nodes: cx.cache(),
                drivers: cx.cache(),
                capacities: cx.cache(),
                attachments: cx.cache(),
                by_volume: cx.cache_of(&VolumeAttachment::RESOURCE),
            });
        }
        let (classes, nodes, drivers, capacities, attachments, by_volume) = self.rest.as_ref()?;
        // The two caches of attachments move apart, so a change is told of when it reaches each.
        let mut attachments: Vec<_> = attachments.drain().iter().map(|change| change.latest().spec.clone()).collect();
        attachments.extend(by_volume.drain().iter().map(|change| change.latest().spec.clone()));
        let classes = classes.drain();
        let of_drivers = nodes.drain().len() + drivers.drain().len() + capacities.drain().len() > 0;
        (!is_quiet || of_drivers || !classes.is_empty() || !attachments.is_empty()).then_some(StorageChanges {
            claims,
            volumes,
            classes,
            attachments,
            of_drivers,
        })
    }
}

impl Deref for StorageFeed {
    type Target = Storage;

    fn deref(&self) -> &Storage {
        &self.storage
    }
}

/// The pods that use each claim.
pub struct ClaimUsers {
    pods: Feed<Pod>,
    by_claim: BTreeMap<Key, BTreeSet<Key>>,
}

impl ClaimUsers {
    pub fn new(cx: &Context) -> Self {
        Self {
            pods: cx.feed().only(|change: &Change<Pod>| change.latest().has_volume_claims()),
            by_claim: BTreeMap::new(),
        }
    }

    /// Gives the changes to pods that have claims.
    pub fn drain(&mut self) -> Vec<Change<Pod>> {
        let changes = self.pods.drain();
        for change in changes.iter().filter(|change| change.alters(|_| ())) {
            let pod = change.latest();
            for claim in pod.volume_claims().map(|(name, _)| Key::new(pod.namespace(), &name)) {
                let users = self.by_claim.entry(claim.clone()).or_default();
                if change.new.is_some() {
                    users.insert(pod.key());
                } else if users.remove(&pod.key()) && users.is_empty() {
                    self.by_claim.remove(&claim);
                }
            }
        }
        changes
    }

    pub fn of(&self, claim: &Key) -> Vec<Arc<Pod>> {
        self.by_claim.get(claim).into_iter().flatten().filter_map(|pod| self.pods.get(pod)).collect()
    }
}
