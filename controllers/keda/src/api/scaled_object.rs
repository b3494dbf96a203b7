//! ScaledObjects.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use towtank_objects::is_default;
use towtank_runtime::{Meta, Quantity, Shared, View, object, part};

use super::{API_VERSION, PAUSED, Trigger, TriggerStatus, is_switched_on};

pub const OBJECT_LABEL: &str = "scaledobject.keda.sh/name";
pub const PAUSED_REPLICAS: &str = "autoscaling.keda.sh/paused-replicas";
pub const PAUSED_SCALE_IN: &str = "autoscaling.keda.sh/paused-scale-in";
pub const PAUSED_SCALE_OUT: &str = "autoscaling.keda.sh/paused-scale-out";
pub const FORCE_ACTIVATION: &str = "autoscaling.keda.sh/force-activation";

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ScaledObject {
    pub metadata: Meta,
    pub spec: Shared<ObjectSpec>,
    pub status: ObjectStatus,
}

object!(ScaledObject, API_VERSION, "ScaledObject", "scaledobjects");
part!(ObjectSpec);

impl ScaledObject {
    pub fn is_paused(&self) -> bool {
        self.annotation(PAUSED_REPLICAS).is_some() || is_switched_on(self, PAUSED)
    }

    pub fn hpa_name(&self) -> String {
        match self.spec.advanced.horizontal_pod_autoscaler_config.name.as_str() {
            "" => format!("keda-hpa-{}", self.name()),
            chosen => chosen.into(),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ObjectSpec {
    pub scale_target_ref: ScaleTarget,
    pub triggers: Vec<Trigger>,
    pub polling_interval: Option<i32>,
    pub cooldown_period: Option<i32>,
    pub initial_cooldown_period: Option<i32>,
    pub idle_replica_count: Option<i32>,
    pub min_replica_count: Option<i32>,
    pub max_replica_count: Option<i32>,
    pub fallback: Option<Fallback>,
    #[serde(default)]
    pub advanced: Advanced,
}

impl ObjectSpec {
    pub fn min(&self) -> i32 {
        self.min_replica_count.unwrap_or(0)
    }

    pub fn max(&self) -> i32 {
        self.max_replica_count.unwrap_or(100)
    }

    pub fn modifiers(&self) -> Option<&Modifiers> {
        Some(&self.advanced.scaling_modifiers).filter(|modifiers| !is_default(*modifiers))
    }

    pub fn check_counts(&self) -> Result<(), String> {
        let (min, max) = (self.min_replica_count.map_or(0, |min| min.max(1)), self.max());
        match self.idle_replica_count {
            _ if min > max => Err(format!("MinReplicaCount={min} must be less than MaxReplicaCount={max}")),
            Some(idle) if idle >= min => {
                Err(format!("IdleReplicaCount={idle} must be less than MinReplicaCount={min}"))
            }
            _ => Ok(()),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ScaleTarget {
    pub name: String,
    #[serde(default)]
    api_version: String,
    #[serde(default)]
    kind: String,
    #[serde(default)]
    pub env_source_container_name: String,
}

impl ScaleTarget {
    pub fn api_version(&self) -> &str {
        if self.api_version.is_empty() { "apps/v1" } else { &self.api_version }
    }

    pub fn kind(&self) -> &str {
        if self.kind.is_empty() { "Deployment" } else { &self.kind }
    }

    /// `apps/v1.Deployment`
    pub fn full_kind(&self) -> String {
        format!("{}.{}", self.api_version(), self.kind())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Fallback {
    pub failure_threshold: i32,
    pub replicas: i32,
    #[serde(default)]
    #[schemars(extend("x-default" = "static"))]
    pub behavior: FallbackBehavior,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum FallbackBehavior {
    #[default]
    Static,
    CurrentReplicas,
    CurrentReplicasIfHigher,
    CurrentReplicasIfLower,
}

impl Fallback {
    pub fn replicas(self, current: i32) -> i32 {
        match self.behavior {
            FallbackBehavior::Static => self.replicas,
            FallbackBehavior::CurrentReplicas => current,
            FallbackBehavior::CurrentReplicasIfHigher => current.max(self.replicas),
            FallbackBehavior::CurrentReplicasIfLower => current.min(self.replicas),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Advanced {
    pub horizontal_pod_autoscaler_config: HpaConfig,
    pub restore_to_original_replica_count: bool,
    scaling_modifiers: Modifiers,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default)]
pub struct HpaConfig {
    pub name: String,
    pub behavior: Option<Behavior>,
}

/// It goes into the HPA as it is.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Behavior {
    scale_up: Option<Rules>,
    scale_down: Option<Rules>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Rules {
    stabilization_window_seconds: Option<i32>,
    select_policy: Option<String>,
    policies: Option<Vec<Policy>>,
    tolerance: Option<Quantity>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Policy {
    #[serde(rename = "type")]
    kind: String,
    value: i32,
    period_seconds: i32,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Modifiers {
    pub formula: String,
    pub target: String,
    pub activation_target: String,
    #[schemars(extend("enum" = ["AverageValue", "Value"]))]
    pub metric_type: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ObjectStatus {
    #[serde(flatten)]
    pub triggers: TriggerStatus,
    pub scale_target_kind: Option<String>,
    #[serde(rename = "scaleTargetGVKR")]
    pub scale_target_gvkr: Option<TargetKind>,
    pub original_replica_count: Option<i32>,
    pub paused_replica_count: Option<i32>,
    pub hpa_name: Option<String>,
    pub composite_scaler_name: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub resource_metric_names: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub health: BTreeMap<String, Health>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct TargetKind {
    pub group: String,
    pub version: String,
    pub kind: String,
    pub resource: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Health {
    pub number_of_failures: i32,
    pub status: String,
}
