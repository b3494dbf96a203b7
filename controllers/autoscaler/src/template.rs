//! What a new node of a pool is expected to look like.
//!
//! Follows `SanitizedTemplateNodeInfoFromNodeInfo`, `SanitizedTemplateNodeInfoFromNodeGroup` and
//! `podsExpectedOnFreshNode` in `simulator/node_info_utils.go`.

use std::sync::Arc;

use serde::Deserialize;
use towtank_fit::{NodeState, Snapshot, daemon_pod, devices::NodeDevices};
use towtank_objects::{DaemonSet, HOSTNAME_LABEL, Node, Pod};
use towtank_runtime::{Labels, View, json::json};

use crate::{
    Config,
    cluster::{CANDIDATE_TAINT, TO_BE_DELETED_TAINT, is_daemon, is_mirror, is_startup_taint},
};

const CONDITION_TAINT_PREFIXES: [&str; 2] = ["node.kubernetes.io/", "node.cloudprovider.kubernetes.io/"];
const CONDITION_TAINTS: [&str; 9] = [
    "not-ready",
    "unreachable",
    "unschedulable",
    "memory-pressure",
    "disk-pressure",
    "network-unavailable",
    "pid-pressure",
    "uninitialized",
    "shutdown",
];

#[derive(Clone, Debug)]
pub(crate) struct TemplateNodeInfo {
    /// With the pods that come with every node.
    pub state: NodeState,
    /// The real node that it is a copy of, if any.
    pub model: Option<Arc<Node>>,
    pub devices: NodeDevices,
}

impl TemplateNodeInfo {
    pub fn copy(&mut self, model: &NodeState, pool: &str, daemon_sets: &[Arc<DaemonSet>], config: &Config) {
        let mut state = match &self.model {
            Some(last) if Arc::ptr_eq(last, model.node()) => NodeState::new(self.state.node().clone()),
            _ => blank(Node::clone(model.node()), pool, config),
        };
        let residents = model.pods().iter().filter(|pod| !pod.is_deleting() && (is_daemon(pod) || is_mirror(pod)));
        residents.for_each(|pod| state.add(pod.clone()));
        for daemon_set in daemon_sets {
            let spec = daemon_set.spec.template.spec();
            let pushes_in = spec.priority_class_name == "system-node-critical"
                && spec.preemption_policy.as_deref().is_none_or(|policy| policy == "PreemptLowerPriority");
            let is_its = |pod: &Arc<Pod>| pod.controller().is_some_and(|owner| owner.uid == daemon_set.uid());
            if (config.force_ds || pushes_in) && !state.pods().iter().any(is_its) {
                add_daemon(&mut state, daemon_set);
            }
        }
        *self = Self { state, model: Some(model.node().clone()), devices: NodeDevices::default() };
    }

    /// As upstream, it expects a kube-proxy of 100m whether or not the cluster has one.
    pub fn described_as(node: Node, pool: &str, daemon_sets: &[Arc<DaemonSet>], config: &Config) -> Self {
        let mut template = Self::as_it_will_be(node, pool, daemon_sets, config);
        let kube_proxy = Pod::deserialize(&json!({
            "metadata": {"name": "kube-proxy", "namespace": "kube-system"},
            "spec": {"containers": [{"resources": {"requests": {"cpu": "100m"}}}]},
        }));
        template.state.add(Arc::new(kube_proxy.unwrap_or_default()));
        template
    }

    pub fn as_it_will_be(node: Node, pool: &str, daemon_sets: &[Arc<DaemonSet>], config: &Config) -> Self {
        let mut state = blank(node, pool, config);
        daemon_sets.iter().for_each(|daemon_set| add_daemon(&mut state, daemon_set));
        Self { state, model: None, devices: NodeDevices::default() }
    }

    /// Adds one such node to a simulation, and gives its name.
    pub fn add_to(&self, snapshot: &mut Snapshot, suffix: &str) -> String {
        let name = format!("{}-{suffix}", self.state.name());
        snapshot.set_node(Arc::new(renamed(Node::clone(self.state.node()), name.clone())));
        for pod in self.state.pods() {
            snapshot.add_pod(&name, pod.clone());
        }
        snapshot.devices.iter_mut().for_each(|devices| devices.add_copy(&self.devices, &name));
        name
    }
}

fn add_daemon(state: &mut NodeState, daemon_set: &DaemonSet) {
    if let Some(pod) = daemon_pod(daemon_set, state.node()) {
        state.add(Arc::new(pod));
    }
}

fn blank(mut node: Node, pool: &str, config: &Config) -> NodeState {
    node.spec.taints.retain(|taint| !is_passing(&taint.key, config));
    node.status.conditions.clear();
    node.metadata.labels.insert("cluster-autoscaler.kubernetes.io/template-node", "true");
    node.metadata.annotations = Labels::new();
    NodeState::new(Arc::new(renamed(node, format!("template-node-for-{pool}"))))
}

/// Whether a taint says something of a node's state, and nothing of its kind.
fn is_passing(key: &str, config: &Config) -> bool {
    let mut names = CONDITION_TAINT_PREFIXES.iter().filter_map(|prefix| key.strip_prefix(prefix));
    matches!(key, TO_BE_DELETED_TAINT | CANDIDATE_TAINT)
        || names.any(|name| CONDITION_TAINTS.contains(&name))
        || is_startup_taint(key, config)
        || config.status_taint.has(key)
        || key.starts_with("status-taint.cluster-autoscaler.kubernetes.io/")
}

fn renamed(mut node: Node, name: String) -> Node {
    node.metadata.labels.insert(HOSTNAME_LABEL, &name);
    node.metadata.name = name.into();
    node
}
