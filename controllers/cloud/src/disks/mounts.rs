//! Whether a bound claim's volume can be mounted on a pod's node.
//!
//! Upstream: `GenerateMountVolumeFunc` in `pkg/volume/util/operationexecutor`, and `reportMultiAttachError` in the
//! reconciler of `pkg/controller/volume/attachdetach`.

use std::fmt;

use towtank_objects::{Node, Pod, StorageFeed};
use towtank_runtime::{Cache, Context, Key, View};

use super::VolumeDrivers;

/// Each has the volume's name. It displays in upstream's words.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Unmountable {
    /// Only a pod that named its node itself can meet this.
    OutOfReach(String),
    AttachedElsewhere {
        volume: String,
        node: String,
    },
    NotAttached(String),
}

impl Unmountable {
    pub fn summary(&self) -> String {
        match self {
            Self::OutOfReach(volume) => format!("has the volume {volume}, which this node cannot reach"),
            Self::AttachedElsewhere { volume, node } => format!("has the volume {volume}, which is attached to {node}"),
            Self::NotAttached(volume) => format!("has the volume {volume}, which is not attached yet"),
        }
    }

    /// None for what passes at once.
    pub fn event_reason(&self) -> Option<&'static str> {
        match self {
            Self::OutOfReach(_) => Some("FailedMount"),
            Self::AttachedElsewhere { .. } => Some("FailedAttachVolume"),
            Self::NotAttached(_) => None,
        }
    }
}

impl fmt::Display for Unmountable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OutOfReach(volume) => {
                write!(f, "MountVolume.NodeAffinity check failed for volume {volume:?} : no matching NodeSelectorTerms")
            }
            Self::AttachedElsewhere { volume, .. } => write!(
                f,
                "Multi-Attach error for volume {volume:?} Volume is already exclusively attached to one node and can't \
                 be attached to another"
            ),
            Self::NotAttached(volume) => {
                write!(f, "Volume not attached according to node status for volume {volume:?}")
            }
        }
    }
}

pub(crate) struct Mounts {
    cx: Context,
    drivers: VolumeDrivers,
    storage: StorageFeed,
    nodes: Cache<Node>,
    /// The claims whose volumes have changed, or have been attached or detached.
    changed: Vec<Key>,
}

impl Mounts {
    pub fn new(cx: &Context, drivers: VolumeDrivers) -> Self {
        Self { cx: cx.clone(), drivers, storage: StorageFeed::new(cx), nodes: cx.cache(), changed: Vec::new() }
    }

    fn follow(&mut self) {
        let Some(changes) = self.storage.drain(&self.cx) else { return };
        let attached = changes.attachments.iter().map(|it| it.source.persistent_volume_name.as_str());
        for volume in attached.chain(changes.volumes.iter().map(|change| change.latest().name())) {
            self.changed.extend(self.storage.claims.linked_to(volume).iter().map(View::key));
        }
    }

    pub async fn synced(&mut self) {
        self.follow();
        self.storage.synced().await;
    }

    pub fn drain(&mut self) -> Vec<Key> {
        self.follow();
        std::mem::take(&mut self.changed)
    }

    pub fn obstacle(&self, pod: &Pod, claim: &Key) -> Option<Unmountable> {
        let volume = self.storage.volume_of(&*self.storage.claims.get(claim)?)?;
        let (name, node) = (volume.name().to_owned(), self.nodes.find("", &pod.spec.node_name)?);
        if !volume.reaches(&node.metadata.labels) {
            return Some(Unmountable::OutOfReach(name));
        }
        self.drivers.attacher_of(&self.storage, &volume)?;
        let attachments = self.storage.attachments_of(&name);
        match attachments.first().filter(|_| !volume.is_for_many_nodes()) {
            _ if attachments.iter().any(|attachment| attachment.spec.node_name == node.name()) => None,
            Some(other) => Some(Unmountable::AttachedElsewhere { volume: name, node: other.spec.node_name.clone() }),
            None => Some(Unmountable::NotAttached(name)),
        }
    }
}
