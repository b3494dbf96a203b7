//! Keeps track of the room on the nodes of flavors with a topology.
//!
//! Follows `NotifyNodeUpdate` in `pkg/controller/tas/resource_flavor.go`, and `drainPendingNodes` in
//! `non_tas_usage_controller.go` beside it.

use std::{collections::BTreeSet, time::Duration};

use towtank_runtime::{Cache, Change};

use super::Observer;
use crate::{
    release::rules::topology as rules, scheduler::Machines, snapshot::ClusterQueueSnapshot, topology::bystanding,
};

/// How often upstream looks for nodes that pods which it did not place have left.
const FREED_NODES_PERIOD: Duration = Duration::from_secs(10);

impl Observer<'_> {
    pub(super) fn machines(&mut self) {
        if self.core.feeds.machines.is_none() && self.scheduler.snapshot.topologies.is_empty() {
            return;
        }
        let cx = &self.core.cx;
        let (nodes, pods) = self.core.feeds.machines.get_or_insert_with(|| (cx.feed(), cx.feed()));
        let lookups = &self.core.lookups;
        self.scheduler.machines.get_or_insert_with(|| Machines {
            nodes: Cache::clone(nodes),
            pods: Cache::clone(pods),
            lookups: lookups.clone(),
        });
        let topologies = &mut self.scheduler.snapshot.topologies;
        let (mut room_moved, mut freed) = (false, BTreeSet::new());
        for Change { old, new } in pods.drain() {
            let [before, after] = [&old, &new].map(|state| state.as_deref().and_then(bystanding));
            if before != after {
                room_moved = true;
                old.iter().for_each(|pod| topologies.count_pod(pod, false));
                new.iter().for_each(|pod| topologies.count_pod(pod, true));
                let has_shrunk = before.is_some_and(|before| after.is_none_or(|after| !before.fits_in(after)));
                let node = old.as_ref().filter(|_| has_shrunk).and_then(|pod| nodes.find("", &pod.spec.node_name));
                freed.extend(node.iter().flat_map(|node| topologies.flavors_of(node)).cloned());
            }
        }
        let nodes_changed = nodes.drain().iter().any(|change| {
            change.states().any(|node| topologies.flavors_of(node).next().is_some())
                && change.alters(|node| (&node.metadata.labels, &node.spec, &node.status.allocatable, node.is_ready()))
        });
        if nodes_changed {
            self.core.needs_survey = true;
            self.retry_queues(ClusterQueueSnapshot::is_active);
            self.progress();
        }
        if nodes_changed || room_moved {
            self.scheduler.room_moved();
        }
        if !freed.is_empty() && self.core.config.follows(rules::FREED_NODE_CAUSES_RETRY) {
            let clock = self.core.cx.clock();
            let noticed = clock.next_tick(clock.started(), FREED_NODES_PERIOD, clock.now());
            self.retry_queues_from(noticed, |cq| cq.spec().flavors().any(|flavor| freed.contains(flavor)));
        }
    }
}
