//! Topology-aware scheduling: the room on the nodes of each flavor that names a Topology, and who is given it.
//!
//! `TASFlavorSnapshot` in `pkg/cache/scheduler/tas_flavor_snapshot.go`.

mod account;
mod balancing;
mod layout;
mod packing;
mod placing;
mod repair;
mod request;
mod rooms;
#[cfg(test)]
mod tests;
mod usage;

use std::{collections::BTreeMap, sync::Arc};

use layout::Layout;
pub use placing::{Misfit, Placements, PodSetOrder};
use towtank_objects::{Node, Pod};
use towtank_runtime::Resources;
pub use usage::Placed;

use crate::{config::Config, jobs::topology::is_asked_for, release::FeatureGate, snapshot::Setup};

/// Whether Kueue chose where the pod goes, and so counts it by its Workload.
pub fn is_placed(pod: &Pod) -> bool {
    is_asked_for(&pod.metadata.annotations)
}

/// What the pod takes of its node, if no Workload accounts for that.
pub fn bystanding(pod: &Pod) -> Option<&Resources> {
    (pod.is_bound() && !pod.is_finished() && !is_placed(pod)).then(|| pod.requests())
}

#[derive(Default)]
pub struct Topologies {
    config: Arc<Config>,
    /// By flavor.
    layouts: BTreeMap<String, Layout>,
    /// What the pods that Kueue did not place take of each node.
    bystanders: BTreeMap<String, Resources>,
}

impl Topologies {
    /// Leaves every layout without nodes or holders.
    pub fn rebuild(&mut self, setup: &Setup, config: &Arc<Config>) {
        let flavors = setup.flavors.iter().filter(|_| config.enabled(FeatureGate::TopologyAwareScheduling));
        let layouts = flavors.filter_map(|(name, flavor)| {
            let topology = setup.topologies.get(flavor.spec.topology_name.as_ref()?)?;
            Some((name.clone(), Layout::new(flavor, topology, config)))
        });
        self.layouts = layouts.collect();
        self.config = config.clone();
    }

    pub fn is_empty(&self) -> bool {
        self.layouts.is_empty()
    }

    pub fn covers(&self, flavor: &str) -> bool {
        self.layouts.contains_key(flavor)
    }

    /// The flavors whose layouts the node is part of, or could be once it is ready.
    pub fn flavors_of(&self, node: &Node) -> impl Iterator<Item = &String> {
        self.layouts.iter().filter(|(_, layout)| layout.selects(node)).map(|(flavor, _)| flavor)
    }

    pub fn survey(&mut self, nodes: &[Arc<Node>]) {
        self.layouts.values_mut().for_each(|layout| layout.survey(nodes, &self.bystanders));
    }

    /// Counts a pod in or out, if it is [`bystanding`].
    pub fn count_pod(&mut self, pod: &Pod, arrives: bool) {
        let Some(takes) = bystanding(pod) else { return };
        adjust(&mut self.bystanders, &pod.spec.node_name, takes, arrives);
        self.layouts.values_mut().for_each(|layout| layout.count_bystander(&pod.spec.node_name, takes, arrives));
    }
}

fn shift(total: &mut Resources, amounts: &Resources, up: bool) {
    if up {
        *total += amounts;
    } else {
        *total -= amounts;
    }
}

fn adjust<K: Ord + Clone>(totals: &mut BTreeMap<K, Resources>, key: &K, amounts: &Resources, arrives: bool) {
    let total = totals.entry(key.clone()).or_default();
    shift(total, amounts, arrives);
    if total.is_zero() {
        totals.remove(key);
    }
}
