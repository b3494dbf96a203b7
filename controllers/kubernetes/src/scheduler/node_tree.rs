//! The order in which a search walks the nodes: one of each zone in turn, so that every sample holds all zones.
//!
//! Upstream: `nodeTree` in `pkg/scheduler/backend/cache/node_tree.go`.

use towtank_objects::{Node, ZONE_LABEL};
use towtank_runtime::View;

const ZONE_LABELS: [[&str; 2]; 2] = [
    ["failure-domain.beta.kubernetes.io/region", "topology.kubernetes.io/region"],
    ["failure-domain.beta.kubernetes.io/zone", ZONE_LABEL],
];

#[derive(Default)]
pub struct NodeTree {
    /// Each region and zone, with its nodes' slots.
    zones: Vec<([String; 2], Vec<usize>)>,
    /// Empty after a change.
    list: Vec<usize>,
}

fn zone_of(node: &Node) -> [&str; 2] {
    ZONE_LABELS.map(|keys| keys.iter().find_map(|key| node.label(key)).unwrap_or_default())
}

impl NodeTree {
    /// The node in a slot came, went or changed.
    pub fn update(&mut self, slot: usize, old: Option<&Node>, new: Option<&Node>) {
        let (old, new) = (old.map(zone_of), new.map(zone_of));
        if old == new {
            return;
        }
        self.list.clear();
        if let Some((_, slots)) = old.and_then(|old| self.zones.iter_mut().find(|(zone, _)| *zone == old)) {
            slots.retain(|other| *other != slot);
            self.zones.retain(|(_, slots)| !slots.is_empty());
        }
        let Some(new) = new else { return };
        match self.zones.iter_mut().find(|(zone, _)| *zone == new) {
            Some((_, slots)) => slots.push(slot),
            None => self.zones.push((new.map(Into::into), vec![slot])),
        }
    }

    /// Nothing if there is only one zone, where any order is as good.
    pub fn list(&mut self) -> Option<&[usize]> {
        if self.zones.len() < 2 {
            return None;
        }
        if self.list.is_empty() {
            let largest = self.zones.iter().map(|(_, slots)| slots.len()).max().unwrap_or(0);
            self.list
                .extend((0..largest).flat_map(|turn| self.zones.iter().filter_map(move |(_, slots)| slots.get(turn))));
        }
        Some(&self.list)
    }
}
