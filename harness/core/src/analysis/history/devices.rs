//! The GPUs that are devices: which node has each, and who holds it.

use std::collections::BTreeMap;

use towtank_objects::{Pod, ResourceClaim, ResourceSlice};
use towtank_runtime::{Change, View};

use crate::analysis::gpus::{gpu_devices, gpus_in};

/// Driver, pool and name.
type DeviceId = [String; 3];

#[derive(Clone, Default)]
pub(super) struct Devices {
    /// A device's node, and how many slices list it. While a pool changes, two can.
    listed: BTreeMap<DeviceId, (String, i64)>,
    /// The node of each GPU of a claim, by the claim's UID. It outlasts the slices.
    held: BTreeMap<String, Vec<String>>,
    /// By pod and claim. Pods that share a claim share its GPUs.
    shares: BTreeMap<String, BTreeMap<String, f64>>,
}

impl Devices {
    /// Gives the nodes that gain or lose a GPU.
    pub fn on_slice(&mut self, change: &Change<ResourceSlice>) -> Vec<(String, i64)> {
        let mut changes = Vec::new();
        for (slice, sign) in [(&change.new, 1), (&change.old, -1)] {
            let Some(slice) = slice else { continue };
            for device in gpu_devices(slice) {
                let id = [slice.spec.driver.clone(), slice.spec.pool.name.clone(), device.name.clone()];
                let (node, slices) = self.listed.remove(&id).unwrap_or((slice.spec.node_name.clone(), 0));
                if slices == 0 || slices + sign == 0 {
                    changes.push((node.clone(), sign));
                }
                if slices + sign > 0 {
                    self.listed.insert(id, (node, slices + sign));
                }
            }
        }
        changes
    }

    /// Gives the nodes where a GPU is taken or freed.
    pub fn on_claim(&mut self, change: &Change<ResourceClaim>) -> Vec<(String, i64)> {
        let uid = change.latest().uid();
        let mut changes: Vec<_> = self.held.remove(uid).into_iter().flatten().map(|node| (node, -1)).collect();
        let Some(claim) = &change.new else { return changes };
        let listed = claim
            .held_devices()
            .filter_map(|it| self.listed.get(&[it.driver.clone(), it.pool.clone(), it.device.clone()]));
        let nodes: Vec<String> = listed.map(|(node, _)| node.clone()).collect();
        if nodes.is_empty() {
            return changes;
        }
        let consumers = &claim.status.reserved_for;
        for consumer in consumers {
            let share = nodes.len() as f64 / consumers.len() as f64;
            self.shares.entry(consumer.uid.clone()).or_default().insert(uid.to_owned(), share);
        }
        changes.extend(nodes.iter().map(|node| (node.clone(), 1)));
        self.held.insert(uid.to_owned(), nodes);
        changes
    }

    /// By both routes. It is known until the pod is forgotten, though a claim may be freed first.
    pub fn gpus_of(&self, pod: &Pod) -> f64 {
        gpus_in(pod.requests()) as f64 + self.shares.get(pod.uid()).map_or(0.0, |claims| claims.values().sum())
    }

    pub fn forget(&mut self, pod: &Pod) {
        self.shares.remove(pod.uid());
    }
}
