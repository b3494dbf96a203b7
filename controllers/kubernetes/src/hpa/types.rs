//! The `autoscaling/v2` HorizontalPodAutoscaler.

use serde::{Deserialize, Serialize};
use towtank_objects::Condition;
use towtank_runtime::{LabelSelector, Meta, Quantity, Shared, Timestamp, json::Value, object, part};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Hpa {
    pub metadata: Meta,
    pub spec: Shared<Spec>,
    pub status: Status,
}

object!(Hpa, "autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers");
part!(Spec);

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub scale_target_ref: Reference,
    pub min_replicas: i32,
    pub max_replicas: i32,
    pub metrics: Vec<Metric>,
    pub behavior: Option<Behavior>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Reference {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub api_version: String,
    pub kind: String,
    pub name: String,
}

/// The API server sees to it that only the source which the type names is there.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Metric {
    #[serde(rename = "type")]
    pub kind: MetricKind,
    #[serde(alias = "resource", alias = "containerResource", alias = "pods", alias = "object", alias = "external")]
    pub source: Source,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
pub enum MetricKind {
    Resource,
    ContainerResource,
    Pods,
    Object,
    External,
}

/// The source of any kind of metric; each leaves the fields of the others empty.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Source {
    /// Of a resource.
    pub name: String,
    pub container: String,
    pub metric: Identifier,
    pub described_object: Reference,
    pub target: Amounts,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Identifier {
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<LabelSelector>,
}

/// A target, or what was measured against one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Amounts {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<Quantity>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub average_value: Option<Quantity>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub average_utilization: Option<i32>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Behavior {
    pub scale_up: Rules,
    pub scale_down: Rules,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Rules {
    pub stabilization_window_seconds: Option<u64>,
    pub select_policy: Select,
    pub policies: Vec<Policy>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
pub enum Select {
    #[default]
    Max,
    Min,
    Disabled,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Policy {
    #[serde(rename = "type")]
    pub unit: Unit,
    pub value: i32,
    pub period_seconds: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub enum Unit {
    Pods,
    Percent,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub conditions: Shared<Vec<Condition>>,
    pub current_metrics: Option<Vec<Value>>,
    pub current_replicas: i32,
    pub desired_replicas: i32,
    pub last_scale_time: Option<Timestamp>,
}
