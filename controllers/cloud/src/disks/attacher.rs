//! Registers the cloud's drivers on its nodes, and attaches each disk where a pod needs it.
//!
//! Upstream: `nodeinfomanager` in `pkg/volume/csi`, and the reconciler of `pkg/controller/volume/attachdetach`. A driver
//! shows on the nodes only once a claim or a volume uses it.

use std::{collections::BTreeSet, sync::Arc};

use towtank_objects::*;
use towtank_runtime::{json::json, *};

use super::{VolumeDriver, VolumeDrivers};
use crate::node_of;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Task {
    Register,
    Volume(String),
}

pub(crate) struct Attacher {
    cx: Context,
    drivers: VolumeDrivers,
    storage: StorageFeed,
    users: ClaimUsers,
    nodes: Feed<Node>,
    in_use: Vec<VolumeDriver>,
    unregistered: BTreeSet<Key>,
}

impl Attacher {
    pub fn new(cx: Context, drivers: VolumeDrivers) -> Self {
        let (storage, users) = (StorageFeed::new(&cx), ClaimUsers::new(&cx));
        let nodes = cx.feed().only(|change| change.old.is_none());
        let (in_use, unregistered) = Default::default();
        Self { cx, drivers, storage, users, nodes, in_use, unregistered }
    }

    fn notice_driver(&mut self, name: &str) {
        if self.in_use.iter().all(|driver| driver.name != name)
            && let Some(driver) = self.drivers.find(name).filter(|it| it.attaches() || it.attach_limit.is_some())
        {
            self.in_use.push(driver);
            self.unregistered.extend(self.nodes.list().iter().map(View::key));
        }
    }

    async fn register(&self, node: Arc<Node>) -> Result<(), ApiError> {
        let known = self.storage.csi_node(node.name());
        let missing =
            || self.in_use.iter().filter(|it| known.as_ref().is_none_or(|known| known.driver(&it.name).is_none()));
        if missing().next().is_none() {
            return Ok(());
        }
        let zone = node.label(ZONE_LABEL);
        let zone_key = |driver: &VolumeDriver| zone.and(driver.cloud_disk()).map(|disk| disk.zone_key);
        let entry = |driver: &VolumeDriver| {
            let allocatable = driver.limit_on(&node).map(|count| json!({"count": count}));
            let keys = Vec::from_iter(zone.map(|_| ZONE_LABEL).into_iter().chain(zone_key(driver)));
            json!({"name": driver.name.replace('/', "."), "nodeID": node.name(), "allocatable": allocatable, "topologyKeys": keys})
        };
        let spec = json!({"drivers": missing().map(entry).collect::<json::Value>()});
        let labels: Labels = missing().filter_map(zone_key).zip(std::iter::repeat(zone.unwrap_or_default())).collect();
        if !labels.is_empty() {
            self.cx.patch(&node, json!({"metadata": {"labels": labels}})).await?;
        }
        match &known {
            Some(known) => self.cx.patch(known, Patch::Strategic(json!({"spec": spec}))).await,
            None => {
                let owner = OwnerReference { controller: false, block_owner_deletion: false, ..node.as_controller() };
                let metadata = json!({"name": node.name(), "ownerReferences": [owner]});
                self.cx.create(&CsiNode::RESOURCE, json!({"metadata": metadata, "spec": spec})).await
            }
        }
        .map(drop)
    }

    /// A disk for one node stays where it is until its last pod there has ended.
    async fn attach(&self, name: &str) -> Result<(), ApiError> {
        let volume = self.storage.volumes.find("", name);
        let driver = volume.as_ref().and_then(|volume| self.drivers.attacher_of(&self.storage, volume));
        let claims = self.storage.claims.linked_to(name);
        let mut pods: Vec<Arc<Pod>> = claims.iter().flat_map(|claim| self.users.of(&claim.key())).collect();
        pods.retain(|pod| pod.is_bound() && !pod.is_finished());
        pods.sort_by_key(|pod| (pod.status.phase != PodPhase::Running, pod.created()));
        let mut attached = BTreeSet::new();
        let attachments = self.storage.attachments_of(name);
        for attachment in &attachments {
            if pods.iter().any(|pod| pod.spec.node_name == attachment.spec.node_name) {
                attached.insert(attachment.spec.node_name.as_str());
            } else if self.drivers.find(&attachment.spec.attacher).is_some() {
                // The driver's own finalizer is there on one that is from a dump.
                let target = attachment.reference_as(&VolumeAttachment::RESOURCE);
                if !attachment.metadata.finalizers.is_empty() {
                    self.cx.patch(&target, json!({"metadata": {"finalizers": null}})).await?;
                }
                self.cx.delete(&target, Delete::Gracefully).await?;
            }
        }
        let (Some(volume), Some(driver)) = (volume, driver) else { return Ok(()) };
        let is_shared = volume.is_for_many_nodes();
        for pod in &pods {
            let node = pod.spec.node_name.as_str();
            let is_in_reach = self.nodes.find("", node).is_some_and(|node| volume.reaches(&node.metadata.labels));
            if is_in_reach && (is_shared || attached.is_empty()) && attached.insert(node) {
                let attachment = json!({
                    "metadata": {"name": format!("csi-{:016x}", fingerprint((name, node)))},
                    "spec": {"attacher": driver.name, "nodeName": node, "source": {"persistentVolumeName": name}},
                });
                let made: VolumeAttachment = self.cx.create(&VolumeAttachment::RESOURCE, attachment).await?.parse()?;
                self.cx.patch_status(&made, json!({"status": {"attached": true}})).await?;
                let message = format!("AttachVolume.Attach succeeded for volume {name:?} ");
                self.cx.event(pod, EventType::Normal, "SuccessfulAttachVolume", message);
            }
        }
        Ok(())
    }

    fn observe_storage(&mut self, changes: &StorageChanges, queue: &mut Queue<Task>) {
        changes.attachments.iter().for_each(|it| queue.add(Task::Volume(it.source.persistent_volume_name.clone())));
        for change in changes.volumes.iter().filter(|change| change.alters(|_| ())) {
            change.latest().disk().into_iter().for_each(|(driver, _)| self.notice_driver(driver));
            queue.add(Task::Volume(change.latest().name().to_owned()));
        }
        for change in changes.claims.iter().filter(|change| change.alters(|claim| &claim.spec)) {
            self.storage.class_of(change.latest()).into_iter().for_each(|class| self.notice_driver(class.driver()));
            queue.add(Task::Volume(change.latest().spec.volume_name.clone()));
        }
        for class in changes.classes.iter().filter_map(|change| change.new.as_ref()) {
            if self.storage.claims.linked_to(UNPAIRED).iter().any(|claim| claim.class() == Some(class.name())) {
                self.notice_driver(class.driver());
            }
        }
    }
}

impl Controller for Attacher {
    type Key = Task;

    fn observe(&mut self, queue: &mut Queue<Task>) {
        if let Some(changes) = self.storage.drain(&self.cx) {
            self.observe_storage(&changes, queue);
        }
        for change in self.users.drain().iter().filter(|it| it.alters(|pod| pod.is_bound() && !pod.is_finished())) {
            let claims = self.storage.claims_of(change.latest());
            claims.for_each(|claim| queue.add(Task::Volume(claim.spec.volume_name.clone())));
        }
        self.unregistered.extend(self.nodes.drain().iter().map(|change| change.latest().key()));
        if self.in_use.is_empty() {
            self.unregistered.clear();
        } else if !self.unregistered.is_empty() {
            queue.add(Task::Register);
        }
    }

    async fn reconcile(&mut self, task: &Task) -> Result<Wake, ApiError> {
        self.storage.synced().await;
        match task {
            Task::Volume(name) => self.attach(name).await?,
            Task::Register => {
                let nodes = self.unregistered.iter().filter_map(|key| self.nodes.get(key));
                let own: Vec<Arc<Node>> = nodes.filter(|node| !node_of(&node.spec.provider_id).is_empty()).collect();
                let mut requests = Vec::new();
                own.into_iter().for_each(|node| requests.push(self.register(node)));
                join_all(requests).await.into_iter().collect::<Result<(), _>>()?;
                self.unregistered.clear();
            }
        }
        Ok(Wake::OnChange)
    }
}
