//! What stops the real program from starting. Follows `Validate` in `pkg/config/validation.go`.

use std::{collections::BTreeSet, net::IpAddr};

use towtank_runtime::{
    json::{Value, items, text},
    names,
};

use super::{Config, NAME_LABEL, PreemptionStrategy::*, Version, integrations::FRAMEWORKS, keys::find};
use crate::release::{FeatureGate, rules::config as rules};

/// The path of a field, and what is wrong with it.
pub type Refusal = (String, String);

const INCREMENTAL: &str = "kueue.x-k8s.io/multikueue-dispatcher-incremental";

type Test = fn(&Value) -> bool;

/// Values that towtank does not read, each with a test that they must pass.
const UNREAD: [(&str, Test, &str); 15] = [
    ("clientConnection.burst", |burst| burst.as_i64().is_some(), "must be a whole number"),
    ("clientConnection.qps", Value::is_number, "must be a number"),
    (
        "multiKueue",
        |it| it["incrementalDispatcherConfig"].is_null() || it["dispatcherName"] == INCREMENTAL,
        "incrementalDispatcherConfig needs the incremental dispatcher",
    ),
    ("multiKueue.incrementalDispatcherConfig.stepSize", |size| size.as_i64() >= Some(1), "must be at least 1"),
    ("webhook.port", |port| port.as_i64().is_some(), "must be a whole number"),
    (
        "internalCertManagement.webhookSecretName",
        |name| names::subdomain(text(name)).is_empty(),
        "must be a DNS subdomain",
    ),
    (
        "internalCertManagement.webhookServiceName",
        |name| names::letter_label(text(name)).is_empty(),
        "must be a DNS label",
    ),
    ("metrics.customLabels.name", |name| is_metric_label(text(name)), "must match ^[a-zA-Z][a-zA-Z0-9_]*$"),
    ("multiKueue.gcInterval", |time| !text(time).starts_with('-'), "must not be negative"),
    ("multiKueue.workerLostTimeout", |time| !text(time).starts_with('-'), "must not be negative"),
    ("multiKueue.origin", |origin| names::label_value(text(origin)).is_empty(), "must be a label value"),
    ("multiKueue.externalFrameworks.name", |name| names_a_kind(text(name)), "must have the form Kind.version.group"),
    (
        "tls.minVersion",
        |version| ["", "VersionTLS12", "VersionTLS13"].contains(&text(version)),
        "must be VersionTLS12 or VersionTLS13",
    ),
    ("visibilityServer.bindAddress", |address| text(address).parse::<IpAddr>().is_ok(), "must be an IP address"),
    ("visibilityServer.bindPort", |port| matches!(port.as_i64(), Some(1..=65535)), "must be a port, from 1 to 65535"),
];

/// Lists in which a value must not come twice.
const DISTINCT: [&str; 6] = [
    "integrations.externalFrameworks",
    "integrations.frameworks",
    "metrics.customLabels.name",
    "multiKueue.externalFrameworks.name",
    "resources.deviceClassMappings.name",
    "resources.transformations.input",
];

impl Config {
    /// `written` is what it was read from.
    pub fn check(&self, written: &Value) -> Result<(), Refusal> {
        self.unknown_key(written).map_or(Ok(()), Err)?;
        self.check_gates()?;
        self.check_integrations(written)?;
        self.check_sections(written)?;
        for (key, is_valid, cause) in UNREAD {
            let invalid = find(written, key).into_iter().find(|(_, value)| !value.is_null() && !is_valid(value));
            invalid.map_or(Ok(()), |(path, _)| refuse(path, cause))?;
        }
        for key in DISTINCT {
            let mut seen = BTreeSet::new();
            let repeated = find(written, key).into_iter().find(|(_, value)| !seen.insert(text(value)));
            repeated.map_or(Ok(()), |(path, value)| refuse(path, format!("`{}` is listed twice", text(value))))?;
        }
        self.check_device_class_mappings()?;
        if self.tls["minVersion"] == "VersionTLS13" && !items(&self.tls["cipherSuites"]).is_empty() {
            return refuse("tls.cipherSuites", "may not be set when minVersion is VersionTLS13");
        }
        Ok(())
    }

    /// The first key or gate that this release does not have.
    pub fn unknown_key(&self, written: &Value) -> Option<Refusal> {
        let gate = || self.feature_gates.absent(self.release).map(at_gate);
        self.check_keys(written).err().or_else(gate)
    }

    /// Once more after gates were set by a flag.
    pub fn check_gates(&self) -> Result<(), Refusal> {
        self.feature_gates.refused(self.release).map(at_gate).map_or(Ok(()), Err)
    }

    /// Once all gates are known. Follows `CanSupportIntegration`, which Kueue asks as it starts its controllers.
    pub fn check_gated_frameworks(&self) -> Result<(), Refusal> {
        let spark = "sparkoperator.k8s.io/sparkapplication";
        if self.integrations.lists(spark) && !self.enabled(FeatureGate::SparkApplicationIntegration) {
            return refuse("integrations.frameworks", format!("{spark} needs the gate SparkApplicationIntegration"));
        }
        self.check_gated_sources()
    }

    fn check_integrations(&self, written: &Value) -> Result<(), Refusal> {
        let mut faults = Vec::new();
        crate::webhooks::label_selector(
            &written["managedJobsNamespaceSelector"],
            "managedJobsNamespaceSelector",
            &mut faults,
        );
        faults.into_iter().try_for_each(|fault| refuse(fault.field, fault.message))?;
        for name in self.system_namespaces() {
            if self.manages_namespace(&[(NAME_LABEL.to_owned(), name.to_owned())].into()) {
                return refuse("managedJobsNamespaceSelector", format!("should not match the {name:?} namespace"));
            }
        }
        for (path, name) in find(written, "integrations.frameworks") {
            if name.as_str().is_some_and(|name| !FRAMEWORKS.contains(&name)) {
                return refuse(path, format!("`{}` is not one of {}", text(name), FRAMEWORKS.join(", ")));
            }
        }
        let integrations = self.in_effect().integrations;
        for (path, name) in find(written, "integrations.externalFrameworks") {
            let [kind, _, group] = text(name).splitn(3, '.').collect::<Vec<_>>()[..] else {
                return refuse(path, "must have the form Kind.version.group");
            };
            if integrations.enables(&format!("{group}/{}", kind.to_lowercase())) {
                return refuse(path, "is among `frameworks` too");
            }
        }
        Ok(())
    }

    fn check_sections(&self, written: &Value) -> Result<(), Refusal> {
        let config = self.in_effect();
        // In a cluster file, and in v1beta1, these have defaults.
        let must_say_all = self.is_whole_file && self.api_version == Version::V1beta2;
        if let Some(sharing) = &config.fair_sharing {
            let is_missing = must_say_all && written["fairSharing"]["preemptionStrategies"].is_null();
            if is_missing
                || !matches!(
                    sharing.preemption_strategies[..],
                    [_] | [LessThanOrEqualToFinalShare, LessThanInitialShare]
                )
            {
                let choices = "must be LessThanOrEqualToFinalShare, LessThanInitialShare, or both in that order";
                return refuse("fairSharing.preemptionStrategies", choices);
            }
        }
        let has_default = self.api_version == Version::V1beta2 && self.follows(rules::WAITS_FOR_PODS_READY_BY_DEFAULT);
        let is_said = must_say_all || !written["waitForPodsReady"]["timeout"].is_null();
        let is_zero = self.wait_for_pods_ready.as_ref().is_some_and(|waiting| waiting.timeout.0.is_zero());
        if config.wait_for_pods_ready.is_some() && is_zero && is_said && !has_default {
            return refuse("waitForPodsReady.timeout", "is required, and must be more than 0");
        }
        let mut weights = self.admission_fair_sharing.iter().flat_map(|sharing| &sharing.resource_weights);
        if let Some((name, _)) = weights.find(|(_, weight)| **weight < 0.0) {
            return refuse("admissionFairSharing.resourceWeights", format!("the weight of {name} is negative"));
        }
        if self.ignores_undeclared_resources() && !self.resources.exclude_resource_prefixes.is_empty() {
            return refuse("resources.quotaCheckStrategy", "IgnoreUndeclared does not go with excludeResourcePrefixes");
        }
        Ok(())
    }
}

fn at_gate((gate, cause): (FeatureGate, String)) -> Refusal {
    (format!("featureGates.{}", gate.name()), cause)
}

pub(super) fn refuse(path: impl Into<String>, cause: impl Into<String>) -> Result<(), Refusal> {
    Err((path.into(), cause.into()))
}

fn names_a_kind(name: &str) -> bool {
    name.matches('.').count() >= 2
}

fn is_metric_label(name: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_alphabetic())
        && name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_')
}
