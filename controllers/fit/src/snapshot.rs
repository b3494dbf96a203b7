//! Nodes with their pods.

use std::{collections::BTreeMap, sync::Arc};

use super::{NodeState, NodeUsage, devices::Devices};
use towtank_objects::{Namespace, Node, Pod, Storage};
use towtank_runtime::{Labels, Lookup, View, json::Text};

/// The labels of each namespace, which affinity terms can select by.
pub type NamespaceLabels = Arc<BTreeMap<String, Labels>>;

/// A clone shares each node. `clone_from` into an earlier clone touches only the nodes that differ.
#[derive(Default)]
pub struct Snapshot {
    slots: Vec<Option<Arc<NodeState>>>,
    usages: Vec<NodeUsage>,
    free_slots: Vec<usize>,
    slot_of: Arc<Lookup<Text, usize>>,
    namespaces: NamespaceLabels,
    pods_with_affinity: usize,
    storage: Option<Arc<Storage>>,
    /// Without them, ResourceClaims keep no pod off any node.
    pub devices: Option<Devices>,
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

    /// Until it is set, volumes keep no pod off any node.
    pub fn set_storage(&mut self, storage: Arc<Storage>) {
        self.storage = Some(storage);
    }

    pub(crate) fn storage(&self) -> Option<&Arc<Storage>> {
        self.storage.as_ref()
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

    /// By slot too. That of an empty slot shows no room.
    pub fn usages(&self) -> &[NodeUsage] {
        &self.usages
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
        if let Some(slot) = self.slot_of(node.name()) {
            self.change(slot, |state| state.set_node(node));
            return;
        }
        let slot = self.free_slots.pop().unwrap_or(self.slots.len());
        if slot == self.slots.len() {
            self.slots.push(None);
            self.usages.push(NodeUsage::default());
        }
        Arc::make_mut(&mut self.slot_of).insert(node.name().into(), slot);
        self.usages[slot] = self.slots[slot].insert(Arc::new(NodeState::in_slot(node, slot))).usage();
    }

    /// Its pods go with it.
    pub fn remove_node(&mut self, name: &str) -> Option<Arc<NodeState>> {
        let slot = Arc::make_mut(&mut self.slot_of).remove(name)?;
        self.free_slots.push(slot);
        self.usages[slot] = NodeUsage::default();
        let removed = self.slots[slot].take()?;
        self.pods_with_affinity -= removed.pods_with_affinity().len();
        Some(removed)
    }

    /// Checks nothing but that the node exists, which it returns. The pod's own `nodeName` is not read.
    pub fn add_pod(&mut self, node: &str, pod: Arc<Pod>) -> bool {
        self.slot_of(node).map(|slot| self.add_pod_at(slot, pod)).is_some()
    }

    pub fn add_pod_at(&mut self, slot: usize, pod: Arc<Pod>) {
        self.change(slot, |state| state.add(pod));
    }

    /// See [`Devices::reserve`].
    pub fn reserve_claims(&mut self, slot: usize, pod: &Pod) -> Vec<Arc<towtank_objects::ResourceClaim>> {
        match (&mut self.devices, &self.slots[slot]) {
            (Some(devices), Some(node)) if !pod.spec.resource_claims.is_empty() => devices.reserve(pod, node.node()),
            _ => Vec::new(),
        }
    }

    /// Removes the pod of this namespace and name, and gives the copy that was held.
    pub fn remove_pod(&mut self, node: &str, pod: &Pod) -> Option<Arc<Pod>> {
        self.change(self.slot_of(node)?, |state| state.remove(pod))?
    }

    /// The pods that have pod affinity or anti-affinity terms, with their nodes.
    pub fn pods_with_affinity(&self) -> impl Iterator<Item = (&Arc<Pod>, &NodeState)> {
        let slots = if self.pods_with_affinity == 0 { &[] } else { self.slots.as_slice() };
        slots.iter().flatten().flat_map(|node| node.pods_with_affinity().iter().map(move |pod| (pod, &**node)))
    }

    /// Every pod, with its node.
    pub fn pods(&self) -> impl Iterator<Item = (&Arc<Pod>, &NodeState)> {
        self.nodes().flat_map(|node| node.pods().iter().map(move |pod| (pod, &**node)))
    }

    fn change<T>(&mut self, slot: usize, change: impl FnOnce(&mut NodeState) -> T) -> Option<T> {
        let state = Arc::make_mut(self.slots[slot].as_mut()?);
        self.pods_with_affinity -= state.pods_with_affinity().len();
        let outcome = change(state);
        self.pods_with_affinity += state.pods_with_affinity().len();
        self.usages[slot] = state.usage();
        Some(outcome)
    }
}

impl Clone for Snapshot {
    fn clone(&self) -> Self {
        let mut clone = Self::default();
        clone.clone_from(self);
        clone
    }

    fn clone_from(&mut self, source: &Self) {
        let Self { slots, usages, free_slots, slot_of, namespaces, pods_with_affinity, storage, devices } = source;
        self.devices.clone_from(devices);
        self.storage.clone_from(storage);
        self.slots.resize(slots.len(), None);
        for (own, wanted) in self.slots.iter_mut().zip(slots) {
            if own.as_ref().map(Arc::as_ptr) != wanted.as_ref().map(Arc::as_ptr) {
                own.clone_from(wanted);
            }
        }
        self.usages.clone_from(usages);
        self.free_slots.clone_from(free_slots);
        (self.slot_of, self.namespaces, self.pods_with_affinity) =
            (slot_of.clone(), namespaces.clone(), *pods_with_affinity);
    }
}
