//! Kueue's `Configuration`, whole or in part. What is left out is as in the configuration that Kueue ships.

mod devices;
mod feature_gates;
mod integrations;
mod keys;
mod sections;
mod validation;

use std::collections::BTreeMap;

pub use devices::{DeviceClassMapping, DeviceSource};
use feature_gates::FeatureGates;
pub use integrations::Integrations;
use schemars::JsonSchema;
pub use sections::*;
use serde::Deserialize;
use towtank_runtime::{GoDuration, LabelSelector, Labels, json::Value};

use crate::release::{FeatureGate, Release, Rule, rules::config as rules};

const NAME_LABEL: &str = "kubernetes.io/metadata.name";

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Config {
    #[serde(skip)]
    pub release: Release,
    /// Whether it is Kueue's own file, in which nothing stands for the shipped configuration.
    #[serde(skip)]
    is_whole_file: bool,
    api_version: Version,
    kind: Option<DocumentKind>,
    namespace: Option<String>,
    pub manage_jobs_without_queue_name: bool,
    /// Ours, not Kueue's: refuses a job whose label names a LocalQueue that does not exist.
    pub reject_unknown_queues: bool,
    managed_jobs_namespace_selector: Option<LabelSelector>,
    pub wait_for_pods_ready: Option<WaitForPodsReady>,
    pub integrations: Integrations,
    pub fair_sharing: Option<FairSharing>,
    pub admission_fair_sharing: Option<AdmissionFairSharing>,
    pub resources: ResourceRules,
    #[schemars(with = "BTreeMap<String, bool>")]
    feature_gates: FeatureGates,
    pub object_retention_policies: RetentionPolicies,
    multi_kueue: Option<Value>,

    // These concern Kueue's process, and none of its decisions.
    client_connection: Value,
    controller: Value,
    health: Value,
    internal_cert_management: Value,
    leader_election: Value,
    pub(crate) metrics: crate::metrics::Settings,
    pprof_bind_address: Value,
    queue_visibility: Value,
    tls: Value,
    visibility_server: Value,
    webhook: Value,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
enum Version {
    #[serde(rename = "config.kueue.x-k8s.io/v1beta1")]
    V1beta1,
    #[default]
    #[serde(rename = "config.kueue.x-k8s.io/v1beta2")]
    V1beta2,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
enum DocumentKind {
    Configuration,
}

impl Config {
    /// Without the sections that are switched off: v1beta1 has a switch where v1beta2 goes by the section's presence.
    pub(crate) fn in_effect(&self) -> Self {
        let mut config = self.clone();
        let on_by_default = self.api_version == Version::V1beta2;
        config.wait_for_pods_ready.take_if(|waiting| !waiting.enable.unwrap_or(on_by_default));
        let waits_by_default = on_by_default && self.follows(rules::WAITS_FOR_PODS_READY_BY_DEFAULT);
        if waits_by_default {
            config.wait_for_pods_ready.get_or_insert_default();
        }
        config.wait_for_pods_ready.take_if(|_| self.enabled(FeatureGate::DisableWaitForPodsReady));
        if let Some(waiting) = &mut config.wait_for_pods_ready {
            // v1beta1 blocks admission unless it is told not to.
            waiting.block_admission.get_or_insert(!on_by_default);
            if waiting.timeout.0.is_zero() {
                waiting.timeout = GoDuration::from_secs(if waits_by_default { 1800 } else { 300 });
            }
        }
        config.integrations.frameworks.get_or_insert_with(|| integrations::shipped_frameworks(self.release));
        config.fair_sharing.take_if(|sharing| !sharing.enable.unwrap_or(on_by_default));
        if !on_by_default
            && config.fair_sharing.as_ref().is_some_and(|sharing| sharing.preemption_strategies.is_empty())
        {
            config.fair_sharing = Some(FairSharing::default());
        }
        config.admission_fair_sharing.take_if(|_| !self.enabled(FeatureGate::AdmissionFairSharing));
        config
    }

    /// As Kueue takes its own file, where no framework means Jobs alone, and no namespace the one that it runs in.
    #[must_use]
    pub fn as_whole_file(mut self, written: &Value, namespace: Option<&str>) -> Self {
        if written["integrations"]["frameworks"].is_null() {
            self.integrations.frameworks = Some(Vec::new());
        }
        self.is_whole_file = true;
        self.namespace = self.namespace.or(namespace.map(str::to_owned));
        self
    }

    /// Takes one setting of the flag `--feature-gates`, such as `PartialAdmission=false`.
    pub fn set_gate(&mut self, setting: &str) -> Result<(), String> {
        let parts = setting.split_once('=').and_then(|(name, on)| Some((name, on.to_lowercase().parse().ok()?)));
        let (name, on) = parts.ok_or_else(|| format!("`{setting}` is not Name=true or Name=false"))?;
        self.feature_gates.set(self.release, name, on)
    }

    pub fn enabled(&self, gate: FeatureGate) -> bool {
        self.feature_gates.enabled(self.release, gate)
    }

    pub fn follows(&self, rule: Rule) -> bool {
        self.release.follows(rule)
    }

    /// Takes a name of `integrations.frameworks`.
    pub fn manages_framework(&self, framework: &str) -> bool {
        self.in_effect().integrations.enables(framework)
    }

    pub(crate) fn elects_a_leader(&self) -> bool {
        self.leader_election["leaderElect"] != false
    }

    pub(crate) fn blocks_admission(&self) -> bool {
        self.wait_for_pods_ready.as_ref().is_some_and(|waiting| waiting.block_admission == Some(true))
    }

    pub(crate) fn ignores_undeclared_resources(&self) -> bool {
        self.resources.quota_check_strategy == QuotaCheckStrategy::IgnoreUndeclared
            && self.enabled(FeatureGate::QuotaCheckStrategy)
    }

    /// Whether `managedJobsNamespaceSelector` matches a namespace with these labels.
    pub fn manages_namespace(&self, labels: &Labels) -> bool {
        match &self.managed_jobs_namespace_selector {
            Some(selector) => selector.matches(labels),
            None => labels.get(NAME_LABEL).is_none_or(|name| !self.system_namespaces().contains(&name)),
        }
    }

    pub(crate) fn system_namespaces(&self) -> [&str; 2] {
        ["kube-system", self.namespace.as_deref().unwrap_or("kueue-system")]
    }

    /// The settings that would change what Kueue does, and that are not modelled.
    pub fn not_modelled(&self) -> Vec<String> {
        let keys = [
            ("multiKueue", self.multi_kueue.is_some()),
            ("integrations.podOptions", self.integrations.pod_options.is_some()),
        ];
        let keys = keys.into_iter().filter(|(_, set)| *set).map(|(key, _)| key.to_owned());
        keys.chain(self.feature_gates.not_modelled(self.release).map(|gate| format!("featureGates.{gate}"))).collect()
    }
}

#[cfg(test)]
mod tests;
