//! Deployments, ReplicaSets, StatefulSets and DaemonSets.

use serde::{Deserialize, Deserializer, Serialize};

use super::{Condition, IntOrPercent, PodTemplate};
use towtank_runtime::{LabelSelector, Meta, json, object};

macro_rules! pod_set_kind {
    ($kind:ident, $plural:literal, $status:ty) => {
        #[derive(Clone, Debug, Default, Deserialize)]
        #[serde(default)]
        pub struct $kind {
            pub metadata: Meta,
            pub spec: PodSetSpec,
            pub status: $status,
        }

        object!($kind, "apps/v1", stringify!($kind), $plural);
    };
}

pod_set_kind!(Deployment, "deployments", DeploymentStatus);
pod_set_kind!(ReplicaSet, "replicasets", ReplicaSetStatus);
pod_set_kind!(StatefulSet, "statefulsets", StatefulSetStatus);
pod_set_kind!(DaemonSet, "daemonsets", DaemonSetStatus);

/// A ReplicaSet in all but the form of its selector.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ReplicationController {
    pub metadata: Meta,
    #[serde(deserialize_with = "with_plain_selector")]
    pub spec: PodSetSpec,
    pub status: ReplicaSetStatus,
}

object!(ReplicationController, "v1", "ReplicationController", "replicationcontrollers");

fn with_plain_selector<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PodSetSpec, D::Error> {
    let mut spec = json::Value::deserialize(deserializer)?;
    spec["selector"] = json::json!({"matchLabels": spec["selector"]});
    json::from_value(&spec).map_err(serde::de::Error::custom)
}

/// The spec of all four kinds; each leaves the fields of the others empty.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSetSpec {
    pub replicas: i32,
    pub selector: LabelSelector,
    pub template: PodTemplate,
    pub min_ready_seconds: i32,
    #[serde(alias = "updateStrategy")]
    pub strategy: UpdateStrategy,
    pub revision_history_limit: Option<i32>,
    pub paused: bool,
    pub progress_deadline_seconds: Option<i32>,
    pub service_name: String,
    pub pod_management_policy: String,
    pub ordinals: Ordinals,
    pub volume_claim_templates: Vec<towtank_runtime::json::Value>,
    pub persistent_volume_claim_retention_policy: ClaimRetention,
}

/// Each is `Retain` or `Delete`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClaimRetention {
    pub when_deleted: String,
    pub when_scaled: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct UpdateStrategy {
    #[serde(rename = "type")]
    pub kind: String,
    pub rolling_update: RollingUpdate,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RollingUpdate {
    pub max_surge: Option<IntOrPercent>,
    pub max_unavailable: Option<IntOrPercent>,
    pub partition: i32,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Ordinals {
    pub start: i32,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DeploymentStatus {
    pub observed_generation: i64,
    pub replicas: i32,
    pub updated_replicas: i32,
    pub ready_replicas: i32,
    pub available_replicas: i32,
    pub unavailable_replicas: i32,
    pub collision_count: Option<i32>,
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ReplicaSetStatus {
    pub observed_generation: i64,
    pub replicas: i32,
    pub fully_labeled_replicas: i32,
    pub ready_replicas: i32,
    pub available_replicas: i32,
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StatefulSetStatus {
    pub observed_generation: i64,
    pub replicas: i32,
    pub ready_replicas: i32,
    pub available_replicas: i32,
    pub current_replicas: i32,
    pub updated_replicas: i32,
    pub current_revision: String,
    pub update_revision: String,
    pub collision_count: Option<i32>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DaemonSetStatus {
    pub observed_generation: i64,
    pub desired_number_scheduled: i32,
    pub current_number_scheduled: i32,
    pub updated_number_scheduled: i32,
    pub number_misscheduled: i32,
    pub number_ready: i32,
    pub number_available: i32,
    pub number_unavailable: i32,
}
