//! The devices of a node that exists only in a simulation.
//!
//! Upstream: `SanitizedNodeResourceSlices` and `SanitizedPodResourceClaims` in the autoscaler's
//! `simulator/dynamicresources/utils/sanitize.go`.

use std::sync::Arc;

use towtank_objects::{Pod, ResourceSlice};
use towtank_runtime::{Key, View};

use super::{Devices, current};

/// What each new node of one kind will publish.
#[derive(Clone, Debug, Default)]
pub struct NodeDevices(pub Vec<ResourceSlice>);

impl Devices {
    /// A node's own devices, but for those of the pods that come with every node.
    pub fn copy_from(&self, node: &str, residents: &[Arc<Pod>]) -> NodeDevices {
        let keys = residents.iter().flat_map(|pod| pod.resource_claim_names().map(|it| Key::new(pod.namespace(), it)));
        let theirs: Vec<Key> = keys.collect();
        let copies = current(self.slices.get(node).into_iter().flatten()).into_iter().map(|slice| {
            let left = slice.offers().filter(|offer| self.holder(offer).is_none_or(|holder| !theirs.contains(holder)));
            let mut copy = ResourceSlice::clone(&slice.object);
            copy.spec.devices = left.map(|offer| offer.device.clone()).collect();
            copy
        });
        NodeDevices(copies.collect())
    }

    /// In pools of its own, so that they are all free.
    pub fn add_copy(&mut self, template: &NodeDevices, node: &str) {
        for mut slice in template.0.iter().cloned() {
            slice.spec.pool.name = format!("{}-{node}", slice.spec.pool.name);
            slice.spec.node_name = node.to_owned();
            self.remove_slice(&slice);
            self.add_slice(Arc::new(slice));
        }
    }
}
