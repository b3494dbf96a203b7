//! Pods, and what they ask of a node.

use std::sync::OnceLock;

use jiff::Timestamp;
use serde::{Deserialize, de::IgnoredAny};

use super::{Affinity, Condition, Conditions, Taint, Toleration, TopologySpreadConstraint};
use towtank_runtime::{
    CPU, Labels, MEMORY, Meta, ResourceList, Resources, Shared, View, json::Text, labels, object, part,
};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Pod {
    pub metadata: Meta,
    pub spec: Shared<PodSpec>,
    pub status: Shared<PodStatus>,
    #[serde(skip)]
    requests: OnceLock<Resources>,
    #[serde(skip)]
    pub scoring_requests: OnceLock<[i64; 2]>,
}

object!(Pod, "v1", "Pod", "pods", link = |pod| &pod.spec.node_name);
part!(PodSpec, PodStatus);

impl Pod {
    /// A pod that exists only in a simulation.
    pub fn imagined(metadata: Meta, spec: PodSpec) -> Self {
        Self { metadata, spec: spec.into(), ..Self::default() }
    }

    /// What it takes of a node, one of its `pods` included.
    pub fn requests(&self) -> &Resources {
        self.requests.get_or_init(|| {
            let mut requests = self.spec.requests();
            requests.pods = 1;
            requests
        })
    }

    pub fn priority(&self) -> i32 {
        self.spec.priority.unwrap_or_default()
    }

    pub fn is_bound(&self) -> bool {
        !self.spec.node_name.is_empty()
    }

    pub fn is_finished(&self) -> bool {
        matches!(self.status.phase, PodPhase::Succeeded | PodPhase::Failed)
    }

    /// Neither finished nor being deleted.
    pub fn is_active(&self) -> bool {
        !self.is_finished() && !self.is_deleting()
    }

    pub fn is_ready(&self) -> bool {
        self.status.conditions.is_true("Ready")
    }

    /// Whether the scheduler has tried it and found no node.
    pub fn is_unschedulable(&self) -> bool {
        let scheduled = self.status.conditions.of_type("PodScheduled");
        !self.is_bound()
            && scheduled.is_some_and(|condition| condition.is_false() && condition.reason == "Unschedulable")
    }

    pub fn is_controlled_by(&self, kind: &str) -> bool {
        self.controller().is_some_and(|owner| owner.kind == kind)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    pub containers: Shared<Vec<Container>>,
    pub init_containers: Vec<Container>,
    pub resources: ResourceRequirements,
    pub overhead: ResourceList,
    pub runtime_class_name: Option<String>,
    pub node_name: String,
    pub node_selector: Labels,
    pub affinity: Affinity,
    pub tolerations: Shared<Vec<Toleration>>,
    pub topology_spread_constraints: Vec<TopologySpreadConstraint>,
    pub scheduling_gates: Vec<Named>,
    pub scheduler_name: String,
    pub priority: Option<i32>,
    pub priority_class_name: String,
    pub preemption_policy: Option<String>,
    /// Empty means `Always`.
    pub restart_policy: String,
    pub termination_grace_period_seconds: Option<i64>,
    pub active_deadline_seconds: Option<i64>,
    pub host_network: bool,
    pub hostname: Text,
    pub subdomain: Text,
    pub volumes: Vec<Volume>,
    pub resource_claims: Vec<super::PodResourceClaim>,
    pub readiness_gates: Vec<ReadinessGate>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ReadinessGate {
    pub condition_type: String,
}

impl PodSpec {
    pub fn requests(&self) -> Resources {
        self.requests_with(|container| container.resources.effective_requests())
    }

    /// The most that the pod needs at any one time, given what each container does.
    pub fn requests_with(&self, of: impl Fn(&Container) -> Resources) -> Resources {
        let (mut running, mut peak) = (Resources::default(), Resources::default());
        for container in &self.init_containers {
            let mut during = of(container);
            during += &running;
            peak.raise_to(&during);
            if container.is_sidecar() {
                running = during;
            }
        }
        self.containers.iter().for_each(|container| running += &of(container));
        running.raise_to(&peak);
        for (name, quantity) in &self.resources.requests {
            if name == CPU || name == MEMORY || name.starts_with("hugepages-") {
                running.set(name, Resources::amount(name, *quantity));
            }
        }
        running += &Resources::from(&self.overhead);
        running
    }

    /// Whether its node selector and required node affinity allow a node.
    pub fn selects_node(&self, name: &str, labels: &Labels) -> bool {
        let required = self.affinity.node_affinity.required.as_ref();
        labels::contains_all(labels, &self.node_selector)
            && required
                .is_none_or(|required| required.node_selector_terms.iter().any(|term| term.matches(name, labels)))
    }

    /// The first taint that keeps it off a node.
    pub fn untolerated<'a>(&self, taints: &'a [Taint]) -> Option<&'a Taint> {
        taints.iter().find(|taint| taint.repels() && !taint.is_tolerated_by(&self.tolerations))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, serde::Serialize)]
#[serde(default)]
pub struct Named {
    pub name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Container {
    pub name: String,
    pub image: String,
    pub command: Vec<String>,
    pub args: Vec<String>,
    pub resources: ResourceRequirements,
    pub ports: Vec<ContainerPort>,
    pub env: Shared<Vec<super::EnvVar>>,
    pub env_from: Shared<Vec<super::EnvFromSource>>,
    pub volume_mounts: Shared<Vec<Named>>,
    pub volume_devices: Vec<Named>,
    pub startup_probe: Option<super::Probe>,
    pub readiness_probe: Option<super::Probe>,
    pub restart_policy: String,
}

impl Container {
    /// Of an init container.
    pub fn is_sidecar(&self) -> bool {
        self.restart_policy == "Always"
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct ResourceRequirements {
    pub requests: ResourceList,
    pub limits: ResourceList,
    pub claims: Vec<Named>,
}

impl ResourceRequirements {
    /// A limit stands in for a missing request, as it will when a template becomes a pod.
    pub fn effective_requests(&self) -> Resources {
        let amounts = self.limits.iter().chain(&self.requests);
        amounts.map(|(name, quantity)| (name.as_str(), Resources::amount(name, *quantity))).collect()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ContainerPort {
    pub name: Text,
    pub container_port: i32,
    pub host_port: i32,
    #[serde(rename = "hostIP")]
    pub host_ip: String,
    pub protocol: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Volume {
    pub name: String,
    pub secret: Option<Box<super::DataSource>>,
    pub config_map: Option<Box<super::DataSource>>,
    /// Left unread, as every pod has one for its token.
    pub projected: towtank_runtime::json::Value,
    pub empty_dir: Option<EmptyDir>,
    pub host_path: Option<IgnoredAny>,
    pub persistent_volume_claim: Option<super::ClaimSource>,
    pub ephemeral: Option<super::EphemeralSource>,
    pub aws_elastic_block_store: Option<Box<super::DiskSource>>,
    pub gce_persistent_disk: Option<Box<super::DiskSource>>,
    pub iscsi: Option<Box<super::DiskSource>>,
    pub rbd: Option<Box<super::DiskSource>>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct EmptyDir {
    pub medium: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub enum PodPhase {
    #[default]
    Pending,
    Running,
    Succeeded,
    Failed,
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodStatus {
    pub phase: PodPhase,
    pub reason: String,
    pub message: String,
    pub conditions: Vec<Condition>,
    pub nominated_node_name: String,
    #[serde(rename = "podIP")]
    pub pod_ip: Text,
    pub resource_claim_statuses: Vec<super::PodResourceClaim>,
    pub start_time: Option<Timestamp>,
    pub container_statuses: Vec<ContainerStatus>,
    pub init_container_statuses: Vec<ContainerStatus>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ContainerStatus {
    pub name: String,
    pub restart_count: i32,
    pub state: ContainerState,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct ContainerState {
    pub running: Option<ContainerRun>,
    pub terminated: Option<ContainerRun>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ContainerRun {
    pub started_at: Option<Timestamp>,
    pub finished_at: Option<Timestamp>,
    pub exit_code: i32,
}

#[cfg(test)]
mod tests {
    use towtank_runtime::json::json;

    use super::*;

    #[test]
    fn a_pod_asks_for_its_peak_plus_overhead() {
        let cpu = |amount: &str| json!({"requests": {"cpu": amount}});
        let spec = PodSpec::deserialize(&json!({
            "initContainers": [{"resources": cpu("1"), "restartPolicy": "Always"}, {"resources": cpu("3")}],
            "containers": [{"resources": cpu("2")}, {"resources": {"limits": {"memory": "1Ki"}}}],
            "overhead": {"cpu": "250m"},
        }));
        assert_eq!(spec.unwrap().requests().to_string(), "cpu 4250m, memory 1Ki");
    }
}
