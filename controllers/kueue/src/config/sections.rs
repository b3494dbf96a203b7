//! The sections of the Configuration that decisions read.

use std::{collections::BTreeMap, time::Duration};

use schemars::JsonSchema;
use serde::Deserialize;
use towtank_runtime::{GoDuration, ResourceList};

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct WaitForPodsReady {
    pub(super) enable: Option<bool>,
    pub timeout: GoDuration,
    pub(super) block_admission: Option<bool>,
    pub requeuing_strategy: RequeuingStrategy,
    recovery_timeout: Option<GoDuration>,
}

impl WaitForPodsReady {
    /// How long pods that were ready may take to be ready again; `None` is for ever.
    pub fn recovery_timeout(&self) -> Option<Duration> {
        Some(self.recovery_timeout.unwrap_or(self.timeout).0).filter(|timeout| !timeout.is_zero())
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct RequeuingStrategy {
    pub timestamp: RequeuingTimestamp,
    pub backoff_limit_count: Option<u32>,
    pub backoff_base_seconds: u32,
    pub backoff_max_seconds: u32,
}

impl Default for RequeuingStrategy {
    fn default() -> Self {
        let timestamp = RequeuingTimestamp::Eviction;
        Self { timestamp, backoff_limit_count: None, backoff_base_seconds: 60, backoff_max_seconds: 3600 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
pub enum RequeuingTimestamp {
    Creation,
    Eviction,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct FairSharing {
    pub(super) enable: Option<bool>,
    pub preemption_strategies: Vec<PreemptionStrategy>,
}

impl Default for FairSharing {
    fn default() -> Self {
        use PreemptionStrategy::*;
        Self { enable: None, preemption_strategies: vec![LessThanOrEqualToFinalShare, LessThanInitialShare] }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
pub enum PreemptionStrategy {
    LessThanOrEqualToFinalShare,
    LessThanInitialShare,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct AdmissionFairSharing {
    pub usage_half_life_time: GoDuration,
    usage_sampling_interval: GoDuration,
    pub resource_weights: BTreeMap<String, f64>,
}

impl AdmissionFairSharing {
    pub fn sampling_interval(&self) -> Duration {
        Some(self.usage_sampling_interval.0).filter(|set| !set.is_zero()).unwrap_or(Duration::from_secs(300))
    }
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct ResourceRules {
    pub exclude_resource_prefixes: Vec<String>,
    pub transformations: Vec<Transformation>,
    pub device_class_mappings: Vec<super::DeviceClassMapping>,
    pub(super) quota_check_strategy: QuotaCheckStrategy,
}

/// What becomes of a request for a resource that the ClusterQueue does not cover.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
pub enum QuotaCheckStrategy {
    #[default]
    BlockUndeclared,
    IgnoreUndeclared,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Transformation {
    pub input: String,
    #[serde(default)]
    pub strategy: TransformationStrategy,
    pub multiply_by: Option<String>,
    #[serde(default)]
    pub outputs: ResourceList,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
pub enum TransformationStrategy {
    #[default]
    Retain,
    Replace,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RetentionPolicies {
    pub workloads: WorkloadRetention,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct WorkloadRetention {
    pub after_finished: Option<GoDuration>,
    pub after_deactivated_by_kueue: Option<GoDuration>,
}
