//! GKE's ComputeClass: the kinds of node that its pods may get, best first.
//!
//! The fields are those of `api/cloud.google.com/v1/types.go` in GoogleCloudPlatform/compute-class-api.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use towtank_cloud::{CapacityType, InstanceType, NodePool, gke};
use towtank_objects::{INSTANCE_TYPE_LABEL, NO_SCHEDULE, Node, Taint};
use towtank_runtime::{
    GPU, GoDuration, Labels, Meta, Object, Resources, View,
    crd::{Crd, Version, any_object},
    fingerprint,
    json::{Value, json},
    object,
};

use crate::pools::Policy;

/// GKE's limit for one zone of a pool.
const MOST_NODES: u32 = 1_000;
/// The GPUs that are attached to an N1 machine. Any other comes with sizes of its own.
const ATTACHED_GPUS: [&str; 4] = ["nvidia-tesla-t4", "nvidia-tesla-v100", "nvidia-tesla-p100", "nvidia-tesla-p4"];

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct ComputeClass {
    pub metadata: Meta,
    pub spec: ComputeClassSpec,
}

object!(ComputeClass, "cloud.google.com/v1", "ComputeClass", "computeclasses");

/// Settings that are stored as they are.
type Section = Option<BTreeMap<String, Value>>;

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ComputeClassSpec {
    priorities: Vec<Priority>,
    node_pool_auto_creation: AutoCreation,
    #[schemars(extend("enum" = ["ScaleUpAnyway", "DoNotScaleUp"], "x-default" = "DoNotScaleUp"))]
    when_unsatisfiable: String,
    autoscaling_policy: AutoscalingPolicy,
    node_pool_config: NodePoolConfig,
    priority_defaults: PriorityDefaults,
    active_migration: BTreeMap<String, bool>,
    autopilot: Section,
    minimum_capacity: Section,
    #[serde(flatten)]
    #[expect(dead_code, reason = "these change no outcome")]
    other: OtherOfClass,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct OtherOfClass {
    description: String,
    node_pool_group: Section,
    allocation_strategy_defaults: Section,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
struct AutoCreation {
    enabled: bool,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct AutoscalingPolicy {
    #[schemars(range(min = 1, max = 1440))]
    consolidation_delay_minutes: Option<u16>,
    #[schemars(range(min = 0, max = 100))]
    consolidation_threshold: Option<u8>,
    #[schemars(range(min = 0, max = 100))]
    gpu_consolidation_threshold: Option<u8>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
struct NodePoolConfig {
    node_labels: Labels,
    taints: Vec<Taint>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
struct PriorityDefaults {
    location: Option<Location>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
struct Location {
    zones: Vec<String>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Priority {
    machine_family: Option<String>,
    machine_type: Option<String>,
    min_cores: u32,
    min_memory_gb: u32,
    spot: Option<bool>,
    gpu: Option<Accelerator>,
    tpu: Option<Accelerator>,
    nodepools: Vec<String>,
    max_pods_per_node: Option<u32>,
    location: Option<Location>,
    node_labels: Labels,
    taints: Vec<Taint>,
    storage: Section,
    flex_start: Section,
    reservations: Section,
    minimum_capacity: Section,
    pod_family: Option<String>,
    priority_score: Option<i32>,
    max_run_duration_seconds: Option<i64>,
    #[serde(flatten)]
    #[expect(dead_code, reason = "these change no outcome")]
    other: OtherOfPriority,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct OtherOfPriority {
    node_system_config: Section,
    placement: Section,
    instance_metadata: Section,
    capacity_check_wait_time_seconds: i64,
    min_cpu_platform: String,
    accelerator_network_profile: String,
    gpu_direct: String,
    allocation_strategy: String,
    enable_nested_virtualization: bool,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
struct Accelerator {
    r#type: Option<String>,
    count: Option<i64>,
    topology: Option<String>,
    #[serde(rename = "gpuSharing")]
    gpu_sharing: Section,
}

pub(crate) fn crd() -> Value {
    let version = Version::new::<ComputeClassSpec>("v1").with_status(any_object());
    Crd::cluster_scoped(&ComputeClass::RESOURCE).short_names(&["cc", "ccs", "ccc"]).version(version).build()
}

impl ComputeClass {
    /// With `ScaleUpAnyway`, or with none at all, a last one takes any node.
    pub fn priorities(&self) -> Vec<Priority> {
        let ends_with_any = self.spec.when_unsatisfiable == "ScaleUpAnyway" || self.spec.priorities.is_empty();
        self.spec.priorities.iter().cloned().chain(ends_with_any.then(Priority::default)).collect()
    }

    pub fn creates_pools(&self) -> bool {
        self.spec.node_pool_auto_creation.enabled || self.spec.autopilot.as_ref().is_some_and(is_enabled)
    }

    pub fn policy(&self) -> Policy {
        let written = &self.spec.autoscaling_policy;
        let share = |percent: Option<u8>| percent.map(|percent| f64::from(percent) / 100.0);
        Policy {
            unneeded_time: written
                .consolidation_delay_minutes
                .map(|minutes| GoDuration::from_secs(u64::from(minutes) * 60)),
            threshold: share(written.consolidation_threshold),
            gpu_threshold: share(written.gpu_consolidation_threshold),
        }
    }

    pub fn unmodelled(&self) -> Vec<&'static str> {
        let (spec, any) = (&self.spec, |has: fn(&Priority) -> bool| self.spec.priorities.iter().any(has));
        let uses = [
            ("being the cluster's default class", self.name() == "default"),
            ("spec.activeMigration", spec.active_migration.values().any(|is_on| *is_on)),
            ("the sizing and billing of spec.autopilot", spec.autopilot.as_ref().is_some_and(is_enabled)),
            ("minimumCapacity", spec.minimum_capacity.is_some() || any(|it| it.minimum_capacity.is_some())),
            ("the wait and price of a priority's flexStart", any(|it| it.flex_start.as_ref().is_some_and(is_enabled))),
            ("the size of a priority's reservations", any(|it| it.reservations.is_some())),
            ("a priority's gpuSharing", any(|it| it.gpu.as_ref().is_some_and(|gpu| gpu.gpu_sharing.is_some()))),
            ("a priority's podFamily", any(|it| it.pod_family.is_some())),
            ("a priority's priorityScore", any(|it| it.priority_score.is_some())),
            ("a priority's maxRunDurationSeconds", any(|it| it.max_run_duration_seconds.is_some())),
        ];
        uses.into_iter().filter(|(_, is_used)| *is_used).map(|(what, _)| what).collect()
    }

    /// The pool of one size that GKE would create for a priority, if the size suits it. `wanted` is the pods' node selector.
    pub fn pool_for(&self, priority: &Priority, size: &InstanceType, gpus: i64, wanted: &Labels) -> Option<NodePool> {
        let gpu_type =
            priority.gpu.as_ref().and_then(|gpu| gpu.r#type.as_deref()).or(wanted.get(gke::ACCELERATOR_LABEL));
        let attached = gpu_type.filter(|name| ATTACHED_GPUS.contains(name));
        let usual_family = match (attached, &priority.machine_type) {
            (Some(_), _) => Some("n1"),
            (None, None) if gpu_type.is_none() && priority.tpu.is_none() && priority.machine_family.is_none() => {
                Some("e2")
            }
            _ => None,
        };
        let shares_a_core = size.nominal.is_some_and(|[cpu, _]| Resources::from(&size.allocatable).cpu * 2 < cpu);
        if usual_family.is_some_and(|family| size.labels.get(gke::MACHINE_FAMILY_LABEL) != Some(family))
            || (shares_a_core && priority.machine_type.is_none())
        {
            return None;
        }
        let config = &self.spec.node_pool_config;
        let mut labels = config.node_labels.clone();
        labels.extend(&priority.node_labels);
        labels.insert(gke::COMPUTE_CLASS, self.name());
        labels.extend(attached.map(|name| (gke::ACCELERATOR_LABEL.to_owned(), name.to_owned())));
        if priority.flex_start.as_ref().is_some_and(is_enabled) {
            labels.insert("cloud.google.com/gke-flex-start", "true");
        }
        let of_class = Taint::new(gke::COMPUTE_CLASS, self.name(), NO_SCHEDULE);
        let taints: Vec<&Taint> = [&of_class].into_iter().chain(&config.taints).chain(&priority.taints).collect();
        let topology = priority.tpu.as_ref().and_then(|tpu| tpu.topology.as_deref());
        let hosts =
            topology.map(|topology| gke::hosts_of_slice(topology, size)).transpose().ok()?.filter(|hosts| *hosts > 1);
        let zones = priority
            .location
            .as_ref()
            .or(self.spec.priority_defaults.location.as_ref())
            .map_or(&[][..], |it| &it.zones);
        let count = priority.gpu.as_ref().and_then(|gpu| gpu.count).unwrap_or(gpus.max(1));
        let mut written = json!({
            "instanceType": size.name.clone(), "minCount": 0, "maxCount": hosts.unwrap_or(MOST_NODES), "labels": labels, "taints": taints,
            "capacityType": if priority.spot == Some(true) { CapacityType::Spot } else { CapacityType::OnDemand },
            "zones": zones[..if hosts.is_some() { zones.len().min(1) } else { zones.len() }], "tpuTopology": topology,
            "maxPods": priority.max_pods_per_node, "diskSizeGb": priority.storage.as_ref().and_then(|it| it.get("bootDiskSize")),
            "allocatable": if attached.is_some() { json!({GPU: count}) } else { json!({}) },
        });
        written["name"] =
            format!("nap-{}-{:06x}", size.name, fingerprint(written.to_string().as_str()) & 0xff_ffff).into();
        Some(NodePool { is_unpriced: attached.is_some(), ..NodePool::deserialize(&written).ok()? })
    }
}

fn is_enabled(section: &BTreeMap<String, Value>) -> bool {
    section.get("enabled").is_some_and(|enabled| *enabled == true)
}

impl Priority {
    /// One that names pools creates none.
    pub fn names_pools(&self) -> bool {
        !self.nodepools.is_empty()
    }

    /// `nominal` is the millicores and bytes that the node's size is sold as.
    pub fn suits(&self, pool: &str, node: &Node, [cpu, memory]: [i64; 2]) -> bool {
        if self.names_pools() {
            return self.nodepools.iter().any(|named| named == pool);
        }
        let has =
            |key: &str, wanted: &Option<String>| wanted.as_deref().is_none_or(|wanted| node.label(key) == Some(wanted));
        let carries = |wanted: &Option<Accelerator>, label: &str, resource: &str| {
            let present = node.status.allocatable.get(resource).map_or(0, |amount| amount.value());
            wanted
                .as_ref()
                .is_none_or(|it| has(label, &it.r#type) && it.count.map_or(present > 0, |count| count == present))
        };
        let is_spot = node.label(towtank_cloud::GKE.spot_label.0).is_some();
        has(gke::MACHINE_FAMILY_LABEL, &self.machine_family)
            && has(INSTANCE_TYPE_LABEL, &self.machine_type)
            && cpu >= i64::from(self.min_cores) * 1_000
            && memory >= i64::from(self.min_memory_gb) << 30
            && self.spot.unwrap_or(false) == is_spot
            && carries(&self.gpu, gke::ACCELERATOR_LABEL, GPU)
            && carries(&self.tpu, gke::TPU_LABEL, gke::TPU)
            && self.tpu.as_ref().is_none_or(|tpu| has(gke::TPU_TOPOLOGY_LABEL, &tpu.topology))
    }
}
