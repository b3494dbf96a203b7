//! The cluster as the autoscaler sees it, kept up to date change by change.

use std::{
    cmp::{Ordering, Reverse},
    sync::Arc,
};

use towtank_cloud::node_of;
use towtank_fit::{Answer, Backlog, NodeState, Snapshot};
use towtank_objects::{NOT_READY_TAINT, Node, Pod};
use towtank_runtime::{Cache, Change, GPU, Timestamp, View};

use crate::{Config, verdict::PodVerdict};

pub(crate) const TO_BE_DELETED_TAINT: &str = "ToBeDeletedByClusterAutoscaler";
pub(crate) const CANDIDATE_TAINT: &str = "DeletionCandidateOfClusterAutoscaler";
const UNREADY_TAINTS: [&str; 3] =
    [NOT_READY_TAINT, "node.kubernetes.io/disk-pressure", "node.kubernetes.io/network-unavailable"];
const STARTUP_TAINT_PREFIXES: [&str; 2] =
    ["ignore-taint.cluster-autoscaler.kubernetes.io/", "startup-taint.cluster-autoscaler.kubernetes.io/"];

/// Upstream's `GPUVendorResourceNames`, and the TPUs that GKE treats alike.
pub(crate) const GPU_RESOURCES: [&str; 5] =
    [GPU, "habana.ai/gaudi", "amd.com/gpu", "microsoft.com/directx", towtank_cloud::gke::TPU];

#[derive(Default)]
pub(crate) struct Cluster {
    /// Without finished and expendable pods.
    pub snapshot: Snapshot,
    /// By the slot of each node.
    facts: Vec<Option<Facts>>,
    /// The pods that the scheduler has found no node for.
    pub pending: Backlog<PodVerdict>,
}

impl Answer for PodVerdict {
    /// The pods of draining nodes come after the pending ones of their priority.
    fn order(a: &Pod, b: &Pod) -> Ordering {
        let [a, b] = [a, b].map(|pod| (Reverse(pod.priority()), pod.is_bound(), pod.namespace(), pod.name()));
        a.cmp(&b)
    }
}

/// What every loop wants to know of a node.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Facts {
    /// The index of its pool, if that is autoscaled.
    pub pool: Option<usize>,
    pub readiness: Readiness,
    pub readiness_changed: Timestamp,
    /// Whether its machine is gone.
    pub deleted: bool,
    is_named_as_machine: bool,
    pub has_gpu: bool,
    pub has_candidate_taint: bool,
    pub scale_down_disabled: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Readiness {
    Ready,
    Unready,
    /// It has the label of a GPU node, but no GPU yet.
    LacksGpu,
}

impl Cluster {
    /// Nothing for a node that exists only in a simulation.
    pub fn facts(&self, node: &NodeState) -> Option<&Facts> {
        self.facts_at(node.slot())
    }

    pub fn facts_at(&self, slot: usize) -> Option<&Facts> {
        self.facts.get(slot)?.as_ref()
    }

    pub fn nodes(&self) -> impl Iterator<Item = (&Arc<NodeState>, &Facts)> {
        self.snapshot.slots().iter().zip(&self.facts).filter_map(|(node, facts)| node.as_ref().zip(facts.as_ref()))
    }

    /// `has_namesake` says by slot whether a machine of the node's name exists, which spares asking for most.
    pub fn mark_deleted(&mut self, has_namesake: &[bool], has_machine: impl Fn(&Node, usize) -> bool) {
        for (slot, facts) in self.facts.iter_mut().enumerate() {
            let Some(facts) = facts else { continue };
            let pool = facts.pool.filter(|_| !(facts.is_named_as_machine && has_namesake[slot]));
            facts.deleted = pool.is_some_and(|pool| !has_machine(self.snapshot.at(slot).node(), pool));
        }
    }

    /// The nodes that pods can go to now.
    pub fn usable(&self) -> impl Iterator<Item = (&Arc<NodeState>, &Facts)> {
        self.nodes().filter(|(node, facts)| facts.readiness == Readiness::Ready && !node.node().spec.unschedulable)
    }

    /// Says whether the change can matter to a loop.
    pub fn see_pod(&mut self, change: &Change<Pod>, config: &Config) -> bool {
        let counts = |pod: &&Arc<Pod>| takes_room(pod, config);
        let (was_held, is_held) = (change.old.as_ref().filter(counts), change.new.as_ref().filter(counts));
        let differs = change.alters(|pod| {
            let meta = &pod.metadata;
            (meta.generation, meta.deletion_timestamp, &meta.labels, &meta.annotations, &meta.owner_references)
        });
        let moved = was_held.is_some() != is_held.is_some() || (differs && is_held.is_some());
        if moved {
            was_held.map(|pod| self.snapshot.remove_pod(&pod.spec.node_name, pod));
            is_held.map(|pod| self.snapshot.add_pod(&pod.spec.node_name, pod.clone()));
        }
        let waits = |pod: &Pod| pod.is_unschedulable() && pod.is_active();
        self.pending.see_pod(change, waits);
        match [&change.old, &change.new].map(|pod| pod.as_deref().is_some_and(waits)) {
            [false, false] => moved,
            [true, true] => differs || change.alters(|pod| &pod.status.nominated_node_name),
            _ => true,
        }
    }

    /// A new node takes its pods from the cache, so changes to pods must have been seen first.
    pub fn set_node(&mut self, node: &Arc<Node>, pool: Option<usize>, pods: Option<&Cache<Pod>>, config: &Config) {
        let is_new = self.snapshot.node(node.name()).is_none();
        self.snapshot.set_node(node.clone());
        let bound = pods.filter(|_| is_new).map(|pods| pods.linked_to(node.name())).unwrap_or_default();
        for pod in bound.into_iter().filter(|pod| takes_room(pod, config)) {
            self.snapshot.add_pod(node.name(), pod);
        }
        let slot = self.snapshot.node(node.name()).map_or(0, |node| node.slot());
        self.facts.resize(self.facts.len().max(slot + 1), None);
        let deleted = self.facts[slot].is_some_and(|facts| facts.deleted);
        self.facts[slot] = Some(Facts { deleted, ..Facts::of(node, pool, config) });
    }

    pub fn remove_node(&mut self, name: &str) {
        if let Some(node) = self.snapshot.remove_node(name) {
            self.facts[node.slot()] = None;
        }
    }
}

impl Facts {
    fn of(node: &Node, pool: Option<usize>, config: &Config) -> Self {
        let is_telling = |kind: &str| matches!(kind, "Ready" | "DiskPressure" | "NetworkUnavailable");
        let telling = || node.status.conditions.iter().filter(|condition| is_telling(&condition.kind));
        let has_gpus = gpu_resource(node).is_some();
        let has_gpu_label = gpu_type(node, config.cloud.autoscaler.gpu_labels).is_some();
        let holds_back = |key: &str| UNREADY_TAINTS.contains(&key) || is_startup_taint(key, config);
        let ready = node.is_ready()
            && telling().all(|condition| condition.kind == "Ready" || !condition.is_true())
            && !node.spec.taints.iter().any(|taint| holds_back(&taint.key));
        Self {
            pool,
            readiness: match (ready, has_gpu_label && !has_gpus) {
                (false, _) => Readiness::Unready,
                (true, true) => Readiness::LacksGpu,
                (true, false) => Readiness::Ready,
            },
            readiness_changed: telling()
                .filter_map(|condition| condition.last_transition_time)
                .max()
                .unwrap_or_default(),
            deleted: false,
            is_named_as_machine: node_of(&node.spec.provider_id) == node.name(),
            has_candidate_taint: node.has_taint(CANDIDATE_TAINT),
            has_gpu: has_gpus || has_gpu_label,
            scale_down_disabled: node.annotation("cluster-autoscaler.kubernetes.io/scale-down-disabled")
                == Some("true"),
        }
    }
}

pub(crate) fn gpu_resource(node: &Node) -> Option<&'static str> {
    GPU_RESOURCES.into_iter().find(|name| node.status.allocatable.get(*name).is_some_and(|gpus| !gpus.is_zero()))
}

pub(crate) fn gpu_type<'a>(node: &'a Node, labels: &[&str]) -> Option<&'a str> {
    labels.iter().find_map(|label| node.label(label))
}

pub(crate) fn is_startup_taint(key: &str, config: &Config) -> bool {
    config.startup_taint.has(key) || STARTUP_TAINT_PREFIXES.iter().any(|prefix| key.starts_with(prefix))
}

pub(crate) fn takes_room(pod: &Pod, config: &Config) -> bool {
    pod.is_bound() && !pod.is_finished() && !is_expendable(pod, config)
}

pub(crate) fn is_expendable(pod: &Pod, config: &Config) -> bool {
    pod.spec.priority.is_some_and(|priority| priority < config.expendable_pods_priority_cutoff)
}

pub(crate) fn is_daemon(pod: &Pod) -> bool {
    pod.is_controlled_by("DaemonSet")
        || pod.annotation("cluster-autoscaler.kubernetes.io/daemonset-pod") == Some("true")
}

pub(crate) fn is_mirror(pod: &Pod) -> bool {
    pod.annotation("kubernetes.io/config.mirror").is_some()
}
