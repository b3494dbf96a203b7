//! ScaledJobs.

use schemars::JsonSchema;
use serde::Deserialize;
use towtank_runtime::{Meta, json::Value, object};

use super::{API_VERSION, Trigger, TriggerStatus};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ScaledJob {
    pub metadata: Meta,
    pub spec: JobSpec,
    pub status: TriggerStatus,
}

object!(ScaledJob, API_VERSION, "ScaledJob", "scaledjobs");

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct JobSpec {
    #[schemars(extend("type" = "object", "x-kubernetes-preserve-unknown-fields" = true))]
    pub job_target_ref: Value,
    pub triggers: Vec<Trigger>,
    pub polling_interval: Option<i32>,
    min_replica_count: Option<i32>,
    max_replica_count: Option<i32>,
    pub successful_jobs_history_limit: Option<i32>,
    pub failed_jobs_history_limit: Option<i32>,
    #[serde(default)]
    pub env_source_container_name: String,
    /// The older spelling of `rollout.strategy`, which wins over it.
    #[serde(default)]
    pub rollout_strategy: String,
    #[serde(default)]
    pub rollout: Rollout,
    #[serde(default)]
    pub scaling_strategy: ScalingStrategy,
}

impl JobSpec {
    pub fn min(&self) -> i64 {
        self.min_replica_count.map_or(0, |min| min.min(self.max_replica_count.unwrap_or(min))).into()
    }

    /// How many Jobs there may be beyond the minimum.
    pub fn limit(&self) -> i64 {
        match self.max_replica_count {
            None => 100,
            Some(max) if self.min_replica_count > Some(max) => max.into(),
            Some(max) => i64::from(max) - self.min(),
        }
    }

    pub fn rolls_out_gradually(&self) -> bool {
        self.rollout_strategy == "gradual" || self.rollout_strategy.is_empty() && self.rollout.strategy == "gradual"
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Rollout {
    strategy: String,
    pub propagation_policy: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ScalingStrategy {
    pub strategy: String,
    pub custom_scaling_queue_length_deduction: i32,
    pub custom_scaling_running_job_percentage: String,
    pub pending_pod_conditions: Vec<String>,
    pub multiple_scalers_calculation: String,
}
