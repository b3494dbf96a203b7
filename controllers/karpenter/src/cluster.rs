//! A still picture of the cluster, on which every decision is made.
//!
//! A node is seen as by `StateNode` in `controllers/state/statenode.go`. Its `Taints` leaves out those of start-up
//! until the node is initialized, so a node that is stuck keeps the pods that were meant for it.

use std::{
    cmp::Reverse,
    collections::BTreeMap,
    sync::{Arc, OnceLock},
};

use towtank_fit::{HostPort, Line, host_ports};
use towtank_objects::{HOSTNAME_LABEL, Namespace, Node, Pod, PodDisruptionBudget, Taint, Toleration};
use towtank_runtime::{Labels, Meta, Resources, Timestamp, View};

use crate::{
    api::*,
    catalog::Catalog,
    pods,
    requirements::{Requirement, Requirements},
    scheduling::{Refusal, required_alternatives},
};

pub struct Cluster {
    pub now: Timestamp,
    /// In the order in which pods try them: initialized ones first, then by name.
    pub nodes: Vec<StateNode>,
    /// In the order in which pods try them: the heaviest first, then by name descending.
    pub pools: Vec<Pool>,
    /// By name, those that are in no herd.
    pub pending: Vec<Arc<Pod>>,
    /// The other pending pods.
    pub herded: Line<Refusal>,
    pub daemons: Vec<Daemon>,
    pub budgets: Vec<Arc<PodDisruptionBudget>>,
    pub namespaces: Vec<Arc<Namespace>>,
    pub storage: Option<Arc<towtank_objects::Storage>>,
}

pub struct Pool {
    pub object: Arc<NodePool>,
    pub catalog: Arc<Catalog>,
}

impl Cluster {
    pub fn sorted(mut self) -> Self {
        self.nodes.sort_by(|a, b| (!a.initialized, a.name()).cmp(&(!b.initialized, b.name())));
        self.pools.sort_by_cached_key(|pool| Reverse((pool.object.spec.weight, pool.object.name().to_owned())));
        self
    }

    pub fn pool(&self, name: &str) -> Option<&Pool> {
        self.pools.iter().find(|pool| pool.object.name() == name)
    }

    /// When a `do-not-disrupt` period next ends on a leaving node, so that its pod needs room elsewhere.
    pub fn next_release(&self) -> Option<Timestamp> {
        let stranded = self.nodes.iter().filter(|host| host.leaving).flat_map(|host| &host.pods);
        stranded.filter_map(|pod| pods::protected_until(pod, self.now)).filter(|until| *until < Timestamp::MAX).min()
    }

    /// The pods that a drain of the host would send elsewhere.
    pub fn movable_pods<'a>(&'a self, host: &'a StateNode) -> impl Iterator<Item = &'a Arc<Pod>> {
        host.pods.iter().filter(|pod| pods::will_move(pod, &self.budgets, self.now))
    }
}

/// What a DaemonSet takes of each node that it runs on.
pub struct Daemon {
    pub requests: Resources,
    pub ports: Vec<HostPort>,
    pub alternatives: Vec<Requirements>,
    tolerations: Vec<Toleration>,
}

impl Daemon {
    pub fn new(pod: &Pod) -> Self {
        Self {
            requests: pod.requests().clone(),
            ports: host_ports(&pod.spec).collect(),
            alternatives: required_alternatives(&pod.spec),
            tolerations: pod.spec.tolerations.to_vec(),
        }
    }

    pub fn tolerates(&self, taints: &[Taint]) -> bool {
        taints.iter().all(|taint| !taint.repels() || taint.is_tolerated_by(&self.tolerations))
    }
}

/// A Node, a launched NodeClaim, or the two together.
pub struct StateNode {
    pub node: Option<Arc<Node>>,
    pub claim: Option<Arc<NodeClaim>>,
    pub pods: Vec<Arc<Pod>>,
    pub initialized: bool,
    pub leaving: bool,
    pub capacity: Resources,
    /// Without those that it will lose as it starts.
    pub taints: Vec<Taint>,
    pub ports: Vec<HostPort>,
    /// What is left after its pods and the DaemonSet pods still to come.
    pub free: Resources,
    requirements: OnceLock<Requirements>,
}

impl StateNode {
    pub fn new(
        node: Option<Arc<Node>>,
        claim: Option<Arc<NodeClaim>>,
        pods: Vec<Arc<Pod>>,
        daemons: &[Daemon],
    ) -> Self {
        let initialized =
            claim.is_none() || node.as_ref().is_some_and(|it| it.label(INITIALIZED_LABEL) == Some("true"));
        let (mut capacity, mut free) = (Resources::default(), Resources::default());
        let mut taints = Vec::new();
        if let Some(claim) = claim.as_ref().filter(|_| !initialized) {
            (capacity, free) = (Resources::from(&claim.status.capacity), Resources::from(&claim.status.allocatable));
            taints.clone_from(&claim.spec.taints);
        }
        if let Some(node) = &node {
            Resources::from(&node.status.capacity).iter().for_each(|(name, amount)| capacity.set(name, amount));
            Resources::from(&node.status.allocatable).iter().for_each(|(name, amount)| free.set(name, amount));
            if claim.is_none() || is_registered(node) {
                taints.clone_from(&node.spec.taints);
            }
        }
        if let Some(claim) = claim.as_ref().filter(|_| !initialized) {
            let at_startup = |taint: &Taint| claim.spec.startup_taints.iter().any(|it| same_taint(it, taint));
            taints.retain(|taint| !is_ephemeral(taint) && !at_startup(taint));
        }
        capacity.set(NODES, 1);
        let leaving = claim.as_ref().map_or(node.as_ref().is_some_and(View::is_deleting), |claim| claim.is_leaving());
        let (ports, requirements) = (Vec::new(), OnceLock::new());
        let mut host = Self { node, claim, pods, initialized, leaving, capacity, taints, ports, free, requirements };
        host.make_room(daemons);
        host
    }

    fn make_room(&mut self, daemons: &[Daemon]) {
        let mut awaited = Resources::default();
        for daemon in daemons.iter().filter(|daemon| daemon.tolerates(&self.taints)) {
            if daemon.alternatives.iter().any(|requirements| requirements.are_met_by(self.labels())) {
                awaited += &daemon.requests;
            }
        }
        for pod in self.pods.iter().filter(|pod| !pod.is_finished()) {
            self.free -= pod.requests();
            self.ports.extend(host_ports(&pod.spec));
            if pods::is_daemon(pod) {
                awaited -= pod.requests();
            }
        }
        self.free -= &awaited.iter().filter(|(_, amount)| *amount > 0).collect();
    }

    /// The NodeClaim's until the Node has registered.
    pub fn meta(&self) -> &Meta {
        match (&self.node, &self.claim) {
            (Some(node), claim) if claim.is_none() || is_registered(node) => &node.metadata,
            (_, Some(claim)) => &claim.metadata,
            (_, None) => unreachable!("a host has a Node or a NodeClaim"),
        }
    }

    pub fn name(&self) -> &str {
        &self.meta().name
    }

    pub fn labels(&self) -> &Labels {
        &self.meta().labels
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels().get(key)
    }

    pub fn pool(&self) -> &str {
        self.label(NODE_POOL_LABEL).unwrap_or_default()
    }

    /// Its labels, with a host name even if it has no such label yet.
    pub fn requirements(&self) -> &Requirements {
        self.requirements.get_or_init(|| {
            let mut requirements = Requirements::default();
            requirements.add_labels(self.labels());
            let hostname = self.label(HOSTNAME_LABEL).unwrap_or(self.name());
            requirements.replace(HOSTNAME_LABEL.into(), Requirement::one_of([hostname]));
            requirements
        })
    }

    /// `nodeclaim/NAME, node/NAME`, as far as they exist.
    pub fn describe(&self) -> String {
        let claim = self.claim.iter().map(|claim| format!("nodeclaim/{}", claim.name()));
        claim.chain(self.node.iter().map(|node| format!("node/{}", node.name()))).collect::<Vec<_>>().join(", ")
    }
}

fn is_registered(node: &Node) -> bool {
    node.label(REGISTERED_LABEL) == Some("true")
}

/// For each resource that a pool limits, what is left after the given hosts.
pub fn headroom<'a>(pool: &NodePool, hosts: impl Iterator<Item = &'a StateNode>) -> BTreeMap<String, i64> {
    let limits = pool.spec.limits.iter();
    let mut left: BTreeMap<_, _> =
        limits.map(|(name, limit)| (name.clone(), Resources::amount(name, *limit))).collect();
    if !left.is_empty() {
        for host in hosts.filter(|host| host.pool() == pool.name()) {
            left.iter_mut().for_each(|(name, left)| *left = left.saturating_sub(host.capacity.get(name)));
        }
    }
    left
}
