//! Which ClusterQueues' usage has moved since some moment, for whatever is kept up to date from it.

use std::collections::BTreeMap;

use crate::quota::NodeId;

#[derive(Default)]
pub struct Changes {
    now: u64,
    /// The latest change of each queue, by the root of its tree and its moment.
    log: BTreeMap<(NodeId, u64), NodeId>,
    latest: BTreeMap<NodeId, u64>,
}

impl Changes {
    pub(super) fn note(&mut self, root: NodeId, queue: NodeId) {
        self.now += 1;
        if let Some(earlier) = self.latest.insert(queue, self.now) {
            self.log.remove(&(root, earlier));
        }
        self.log.insert((root, self.now), queue);
    }

    pub fn now(&self) -> u64 {
        self.now
    }

    /// Since moment 0, that is every queue of the tree that has held anything.
    pub fn since(&self, root: NodeId, moment: u64) -> impl Iterator<Item = NodeId> {
        self.log.range((root, moment + 1)..(root, u64::MAX)).map(|(_, queue)| *queue)
    }
}
