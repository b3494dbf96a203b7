//! Nodes with their pods.

use std::{collections::BTreeMap, sync::Arc};

use crate::{
    CPU, Labels, Lookup, MEMORY, Resources, View,
    json::Text,
    objects::{Affinity, Container, Namespace, Node, Pod, PodAffinity, PodSpec},
};

const ASSUMED_CPU: i64 = 100;
const ASSUMED_MEMORY: i64 = 200 << 20;

/// The labels of each namespace, which affinity terms can select by.
pub type NamespaceLabels = Arc<BTreeMap<String, Labels>>;

/// A clone costs one pointer for each node.
#[derive(Clone, Default)]
pub struct Snapshot {
    slots: Vec<Option<Arc<NodeState>>>,
    free_slots: Vec<usize>,
    slot_of: Arc<Lookup<Text, usize>>,
    namespaces: NamespaceLabels,
    sociable_pods: usize,
}

impl Snapshot {
    /// Pods that are finished, or bound to none of these nodes, are left out.
    pub fn new(nodes: &[Arc<Node>], pods: &[Arc<Pod>], namespaces: &[Arc<Namespace>]) -> Self {
        let mut snapshot = Self::default();
        snapshot.set_namespaces(namespaces);
        for node in nodes {
            snapshot.set_node(node.clone());
        }
        for pod in pods.iter().filter(|pod| !pod.is_finished()) {
            snapshot.add_pod(&pod.spec.node_name, pod.clone());
        }
        snapshot
    }

    pub fn set_namespaces(&mut self, namespaces: &[Arc<Namespace>]) {
        let labels = namespaces.iter().map(|found| (found.name().to_owned(), found.metadata.labels.clone()));
        self.namespaces = Arc::new(labels.collect());
    }

    pub fn namespaces(&self) -> &NamespaceLabels {
        &self.namespaces
    }

    pub fn len(&self) -> usize {
        self.slot_of.len()
    }

    pub fn is_empty(&self) -> bool {
        self.slot_of.is_empty()
    }

    /// In the order of their adding, except that a new node takes the place of a removed one.
    pub fn nodes(&self) -> impl Iterator<Item = &Arc<NodeState>> + Clone {
        self.slots.iter().flatten()
    }

    /// Indexed by [`NodeState::slot`].
    pub fn slots(&self) -> &[Option<Arc<NodeState>>] {
        &self.slots
    }

    /// The slot must hold a node.
    pub fn at(&self, slot: usize) -> &NodeState {
        self.slots[slot].as_deref().expect("the slot holds a node")
    }

    pub fn slot_of(&self, name: &str) -> Option<usize> {
        self.slot_of.get(name).copied()
    }

    pub fn node(&self, name: &str) -> Option<&Arc<NodeState>> {
        self.slots[*self.slot_of.get(name)?].as_ref()
    }

    /// Adds a node, or replaces the one of its name and keeps its pods.
    pub fn set_node(&mut self, node: Arc<Node>) {
        if let Some(state) = self.node_mut(node.name()) {
            (state.allocatable, state.is_open) = (Resources::from(&node.status.allocatable), is_open(&node));
            state.node = node;
            return;
        }
        let slot = self.free_slots.pop().unwrap_or(self.slots.len());
        self.slots.resize(self.slots.len().max(slot + 1), None);
        Arc::make_mut(&mut self.slot_of).insert(node.name().into(), slot);
        self.slots[slot] = Some(Arc::new(NodeState { slot, ..NodeState::new(node) }));
    }

    /// Its pods go with it.
    pub fn remove_node(&mut self, name: &str) -> Option<Arc<NodeState>> {
        let slot = Arc::make_mut(&mut self.slot_of).remove(name)?;
        self.free_slots.push(slot);
        let removed = self.slots[slot].take()?;
        self.sociable_pods -= removed.sociable.len();
        Some(removed)
    }

    /// Checks nothing but that the node exists, which it returns. The pod's own `nodeName` is not read.
    pub fn add_pod(&mut self, node: &str, pod: Arc<Pod>) -> bool {
        self.slot_of.get(node).copied().map(|slot| self.add_pod_at(slot, pod)).is_some()
    }

    pub fn add_pod_at(&mut self, slot: usize, pod: Arc<Pod>) {
        if let Some(state) = &mut self.slots[slot] {
            self.sociable_pods += usize::from(is_sociable(&pod.spec.affinity));
            Arc::make_mut(state).add(pod);
        }
    }

    /// Removes the pod of this namespace and name, and gives the copy that was held.
    pub fn remove_pod(&mut self, node: &str, pod: &Pod) -> Option<Arc<Pod>> {
        let removed = self.node_mut(node)?.remove(pod)?;
        self.sociable_pods -= usize::from(is_sociable(&removed.spec.affinity));
        Some(removed)
    }

    /// The pods that have pod affinity or anti-affinity terms, with their nodes.
    pub fn sociable_pods(&self) -> impl Iterator<Item = (&Arc<Pod>, &NodeState)> {
        let slots = if self.sociable_pods == 0 { &[] } else { self.slots.as_slice() };
        slots.iter().flatten().flat_map(|node| node.sociable.iter().map(move |pod| (pod, &**node)))
    }

    /// Every pod, with its node.
    pub fn pods(&self) -> impl Iterator<Item = (&Arc<Pod>, &NodeState)> {
        self.nodes().flat_map(|node| node.pods.iter().map(move |pod| (pod, &**node)))
    }

    fn node_mut(&mut self, name: &str) -> Option<&mut NodeState> {
        self.slots[*self.slot_of.get(name)?].as_mut().map(Arc::make_mut)
    }
}

fn is_open(node: &Node) -> bool {
    node.spec.taints.is_empty() && !node.spec.unschedulable
}

fn is_sociable(affinity: &Affinity) -> bool {
    affinity.pod_affinity != PodAffinity::default() || affinity.pod_anti_affinity != PodAffinity::default()
}

/// One node with its pods. One that is in no snapshot can be probed too, but is no domain for topology spread.
#[derive(Clone, Debug)]
pub struct NodeState {
    node: Arc<Node>,
    slot: usize,
    is_open: bool,
    allocatable: Resources,
    requested: Resources,
    scoring_requested: [i64; 2],
    pods: Vec<Arc<Pod>>,
    deleting_pods: usize,
    sociable: Vec<Arc<Pod>>,
    ports: Vec<HostPort>,
}

impl NodeState {
    pub fn new(node: Arc<Node>) -> Self {
        Self {
            allocatable: Resources::from(&node.status.allocatable),
            is_open: is_open(&node),
            node,
            slot: usize::MAX,
            requested: Resources::default(),
            scoring_requested: [0; 2],
            pods: Vec::new(),
            deleting_pods: 0,
            sociable: Vec::new(),
            ports: Vec::new(),
        }
    }

    pub fn node(&self) -> &Arc<Node> {
        &self.node
    }

    pub fn name(&self) -> &str {
        self.node.name()
    }

    pub fn labels(&self) -> &Labels {
        &self.node.metadata.labels
    }

    /// A small number that is the node's for as long as it is in its snapshot.
    pub fn slot(&self) -> usize {
        self.slot
    }

    /// Whether it has neither a taint nor a cordon. A search that asks this first need not fetch most nodes' specs.
    pub fn is_open(&self) -> bool {
        self.is_open
    }

    pub fn pods(&self) -> &[Arc<Pod>] {
        &self.pods
    }

    pub fn has_deleting_pods(&self) -> bool {
        self.deleting_pods > 0
    }

    pub fn allocatable(&self) -> &Resources {
        &self.allocatable
    }

    pub fn requested(&self) -> &Resources {
        &self.requested
    }

    pub fn free(&self) -> Resources {
        let mut free = self.allocatable.clone();
        free -= &self.requested;
        free
    }

    /// The sum of its pods' [`scoring_requests`].
    pub fn scoring_requested(&self) -> [i64; 2] {
        self.scoring_requested
    }

    pub fn add(&mut self, pod: Arc<Pod>) {
        self.requested += pod.requests();
        self.count_for_scoring(&pod, 1);
        self.ports.extend(host_ports(&pod.spec));
        if is_sociable(&pod.spec.affinity) {
            self.sociable.push(pod.clone());
        }
        self.deleting_pods += usize::from(pod.is_deleting());
        self.pods.push(pod);
    }

    /// Removes the pod of this namespace and name, and gives the copy that was held.
    pub fn remove(&mut self, pod: &Pod) -> Option<Arc<Pod>> {
        let is_it = |held: &Arc<Pod>| held.name() == pod.name() && held.namespace() == pod.namespace();
        let removed = self.pods.remove(self.pods.iter().rposition(is_it)?);
        if let Some(index) = self.sociable.iter().position(|held| Arc::ptr_eq(held, &removed)) {
            self.sociable.remove(index);
        }
        for port in host_ports(&removed.spec) {
            if let Some(index) = self.ports.iter().position(|held| *held == port) {
                self.ports.swap_remove(index);
            }
        }
        self.deleting_pods -= usize::from(removed.is_deleting());
        self.requested -= removed.requests();
        self.count_for_scoring(&removed, -1);
        Some(removed)
    }

    pub(super) fn has_free(&self, port: &HostPort) -> bool {
        !self.ports.iter().any(|held| held.clashes_with(port))
    }

    fn count_for_scoring(&mut self, pod: &Pod, sign: i64) {
        for (total, amount) in
            self.scoring_requested.iter_mut().zip(*pod.scoring_requests.get_or_init(|| scoring_requests(&pod.spec)))
        {
            *total = total.saturating_add(amount.saturating_mul(sign));
        }
    }
}

/// CPU and memory as the scores count them: a container that names no request is still assumed to use some.
pub fn scoring_requests(spec: &PodSpec) -> [i64; 2] {
    let requests = spec.requests_with(|Container { resources, .. }| {
        let amount = |name: &str, assumed: i64| {
            let asked = resources.requests.get(name).or(resources.limits.get(name));
            asked.map_or(assumed, |quantity| Resources::amount(name, *quantity))
        };
        [(CPU, amount(CPU, ASSUMED_CPU)), (MEMORY, amount(MEMORY, ASSUMED_MEMORY))].into_iter().collect()
    });
    [requests.cpu, requests.memory]
}

#[derive(Clone, Debug, PartialEq)]
pub struct HostPort {
    number: i32,
    protocol: String,
    /// `None` is every address.
    address: Option<String>,
}

impl HostPort {
    pub fn clashes_with(&self, other: &Self) -> bool {
        (self.number, &self.protocol) == (other.number, &other.protocol)
            && (self.address.is_none() || other.address.is_none() || self.address == other.address)
    }
}

/// A template has yet to get the defaults of a pod, so they are applied here.
pub fn host_ports(spec: &PodSpec) -> impl Iterator<Item = HostPort> {
    let lasting = spec.init_containers.iter().filter(|container| container.is_sidecar()).chain(&spec.containers);
    lasting.flat_map(|container| &container.ports).filter_map(|port| {
        let number = if port.host_port == 0 && spec.host_network { port.container_port } else { port.host_port };
        (number > 0).then(|| HostPort {
            number,
            protocol: if port.protocol.is_empty() { "TCP".to_owned() } else { port.protocol.clone() },
            address: (!matches!(port.host_ip.as_str(), "" | "0.0.0.0")).then(|| port.host_ip.clone()),
        })
    })
}
